package launch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"

	"github.com/etcdmend/etcdmend/internal/release"
)

// maxFileSize is far above that of any manifest or config.
const maxFileSize = 1 << 20

// argumentsVariable is where Debian's /etc/default/etcd has the command line.
const argumentsVariable = "DAEMON_ARGS"

var (
	hasKind      = regexp.MustCompile(`(?m)(^|[{,]\s*)"?kind"?\s*:`)
	hasService   = regexp.MustCompile(`(?m)^[ \t]*\[Service\]`)
	hasFlags     = regexp.MustCompile(`(?m)^[ \t]*--\w`)
	hasSettings  = regexp.MustCompile(`(?m)^\s*[^\s#]`)
	hasVariables = regexp.MustCompile(`(?m)^[ \t]*(export +)?(ETCD_\w+|` + argumentsVariable + `) *=`)
)

func (c *Config) readFile(path string) error {
	content, err := ReadFile(path)
	switch {
	case err != nil:
		return err
	case hasService.Match(content):
		return c.addUnit(path)
	case hasKind.Match(content):
		return c.addPod(content)
	case hasVariables.Match(content), !hasSettings.Match(content) && bytes.Contains(content, []byte(envPrefix)): // Debian's is all comments
		return c.addShellVariables(content)
	case hasFlags.Match(content):
		return c.addLine(expand(string(unitComment.ReplaceAll(content, nil)), snapFolders))
	}
	return c.addYAML(content)
}

func (c *Config) readConfigFile(path string) error {
	content, err := ReadFile(path)
	if err != nil {
		return err
	}
	return c.addYAML(content)
}

// ReadFile reads a config or a certificate. It passes over a byte order mark, and refuses a huge file.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, errors.New("it is larger than 1 MiB, which no config of etcd is")
	}
	return bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")), err
}

func (c *Config) addShellVariables(content []byte) error {
	variables, err := godotenv.UnmarshalBytes(content)
	if err != nil {
		// The library's message quotes the rest of the file, which may hold a password.
		return errors.New("it has a line that is not NAME=VALUE, or a quote that is not closed")
	}
	c.addVariables(variables)
	return c.addLine(variables[argumentsVariable])
}

func (c *Config) addVariables(variables map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		c.addVariable(name, variables[name])
	}
}

// snapFolders are the variables in the file of flags that MicroK8s has.
var snapFolders = map[string]string{"SNAP_COMMON": "/var/snap/microk8s/common", "SNAP_DATA": "/var/snap/microk8s/current", "SNAP": "/snap/microk8s/current"}

// expand leaves a variable that it does not know.
func expand(text string, variables map[string]string) string {
	return os.Expand(text, func(name string) string { return cmp.Or(variables[name], "${"+name+"}") })
}

// addYAML reads the file as etcd does, by way of JSON. The keys that hold a map are for TLS and sockets.
func (c *Config) addYAML(content []byte) error {
	asJSON, err := yaml.YAMLToJSON(content)
	if err != nil {
		return err
	}
	var settings map[string]json.RawMessage
	err = json.Unmarshal(asJSON, &settings)
	c.security = map[string]string{}
	c.addSecurity("", settings["client-transport-security"])
	c.addSecurity("peer-", settings["peer-transport-security"])
	namesFlag := false
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		_, isFlag := release.KindOfFlag(name)
		namesFlag = namesFlag || isFlag
		flag := Flag{Name: name, Value: textOf(settings[name]), From: ConfigFile, JSON: string(settings[name])}
		if isMap := flag.JSON[0] == '{'; flag.JSON != "null" && (isFlag || !isMap) {
			c.Flags = append(c.Flags, flag)
		}
	}
	if err != nil || !namesFlag {
		return fmt.Errorf("it is not a static pod manifest, a systemd unit, a YAML config of etcd, or a file of flags or of %s* variables", envPrefix)
	}
	return nil
}

func (c *Config) addSecurity(prefix string, section json.RawMessage) {
	var settings map[string]json.RawMessage
	_ = json.Unmarshal(section, &settings) // a section that is missing, or no map, gives none
	for name, value := range settings {
		c.security[prefix+name] = textOf(value)
	}
}

func textOf(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

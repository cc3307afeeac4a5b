package launch

import (
	"bytes"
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
	hasSettings  = regexp.MustCompile(`(?m)^\s*[^\s#]`)
	hasVariables = regexp.MustCompile(`(?m)^[ \t]*(export +)?(ETCD_\w+|` + argumentsVariable + `) *=`)
)

func (c *Config) readFile(path string) error {
	content, err := readText(path)
	switch {
	case err != nil:
		return err
	case hasKind.Match(content):
		return c.addPod(content)
	case hasVariables.Match(content), !hasSettings.Match(content) && bytes.Contains(content, []byte(envPrefix)): // Debian's is all comments
		return c.addVariables(content)
	}
	return c.addYAML(content)
}

func (c *Config) readConfigFile(path string) error {
	content, err := readText(path)
	if err != nil {
		return err
	}
	return c.addYAML(content)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, errors.New("it is larger than 1 MiB, which no config of etcd is")
	}
	return content, err
}

func (c *Config) addVariables(content []byte) error {
	variables, err := godotenv.UnmarshalBytes(content)
	if err != nil {
		// The library's message quotes the rest of the file, which may hold a password.
		return errors.New("it has a line that is not NAME=VALUE, or a quote that is not closed")
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		c.addVariable(name, variables[name])
	}
	return c.addLine(variables[argumentsVariable])
}

// addYAML reads the file as etcd does, by way of JSON. The keys that hold a map are for TLS and sockets.
func (c *Config) addYAML(content []byte) error {
	asJSON, err := yaml.YAMLToJSON(content)
	if err != nil {
		return err
	}
	var settings map[string]json.RawMessage
	err = json.Unmarshal(asJSON, &settings)
	namesFlag := false
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		_, isFlag := release.KindOfFlag(name)
		namesFlag = namesFlag || isFlag
		flag := Flag{Name: name, From: ConfigFile, JSON: string(settings[name])}
		if json.Unmarshal(settings[name], &flag.Value) != nil {
			flag.Value = flag.JSON
		}
		if isMap := flag.JSON[0] == '{'; flag.JSON != "null" && (isFlag || !isMap) {
			c.Flags = append(c.Flags, flag)
		}
	}
	if err != nil || !namesFlag {
		return fmt.Errorf("it is not a static pod manifest, a YAML config of etcd, or a file of %s* variables", envPrefix)
	}
	return nil
}

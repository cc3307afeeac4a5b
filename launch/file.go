package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"

	"github.com/joho/godotenv"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etcdmend/etcdmend/internal/release"
)

// MaxFileSize is far above that of any manifest or config.
const MaxFileSize = 1 << 20

// argumentsVariable is where Debian's /etc/default/etcd has the command line.
const argumentsVariable = "DAEMON_ARGS"

var (
	hasKind      = regexp.MustCompile(`(?m)(^|[{,]\s*)"?kind"?\s*:`)
	hasVariables = regexp.MustCompile(`(?m)^[ \t#]*(export +)?(ETCD_\w+|` + argumentsVariable + `) *=`)
)

func (c *Config) readFile(path string) error {
	content, err := readText(path)
	switch {
	case err != nil:
		return err
	case hasKind.Match(content):
		return c.addPod(content)
	case hasVariables.Match(content):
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
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), MaxFileSize+1))
	if len(content) > MaxFileSize {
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

// addYAML keeps the keys that hold one value. The others are for TLS and logging.
func (c *Config) addYAML(content []byte) error {
	var settings map[string]yaml.Node
	err := yaml.Unmarshal(content, &settings)
	if _, isNoMap := errors.AsType[*yaml.TypeError](err); err != nil && !isNoMap {
		return err
	}
	namesFlag := false
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		node := cmp.Or(settings[name].Alias, new(settings[name]))
		_, isFlag := release.KindOfFlag(name)
		namesFlag = namesFlag || isFlag
		if node.Kind == yaml.ScalarNode && node.ShortTag() != "!!null" {
			c.Flags = append(c.Flags, Flag{Name: name, Value: node.Value, From: ConfigFile})
		}
	}
	if err != nil || !namesFlag {
		return fmt.Errorf("it is not a static pod manifest, a YAML config of etcd with each key once, or a file of %s* variables", envPrefix)
	}
	return nil
}

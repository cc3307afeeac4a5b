// Package launch describes how etcd will be started: its binary, and its flags from a
// command line, a static pod manifest, a systemd unit, a YAML config or a file of flags or ETCD_* variables.
// [Find] looks for those on this host.
//
// Where a flag comes from matters. etcd dies on an unknown flag on its command line,
// but passes over an unknown variable or YAML key. And once it has a YAML config, it
// takes no setting from anywhere else.
package launch

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/etcdmend/etcdmend/internal/release"
)

// Source is where etcd reads a flag from.
type Source string

// The sources.
const (
	CommandLine Source = "command line"
	Environment Source = "environment"
	ConfigFile  Source = "config file"
)

// Flag is one of etcd's settings.
type Flag struct {
	// Name has no dashes before it, and is as on the command line: "data-dir".
	Name  string
	Value string
	From  Source
	// JSON is a YAML config's value as etcd sees it, with its type.
	JSON string
}

// String returns the flag's name as its source writes it.
func (f Flag) String() string {
	switch f.From {
	case Environment:
		return envPrefix + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
	case ConfigFile:
		return f.Name
	}
	return "--" + f.Name
}

const envPrefix = "ETCD_"

// Input is what the user knows of the start. Each part may be empty.
type Input struct {
	// File is a static pod manifest, a systemd unit, etcd's YAML config, or a file of flags or of ETCD_* variables.
	File string
	// Flags are as a shell would be given them. They come after those of File.
	Flags string
	// Binary is the path of the etcd that will be started.
	Binary string
}

// Config is a start of etcd.
type Config struct {
	Flags []Flag
	// Stray is the first word on the command line that is no flag, or is empty. etcd dies on it.
	Stray string
	// Binary, unless it is empty, is asked which flags it takes, in place of this module's table.
	Binary string
	// Program is the binary that a unit starts. It need not be there.
	Program string
	// Image is that of a pod's etcd container, and Probes are the paths that must answer for the kubelet to let it run.
	Image  string
	Probes []string
	// User is the ID that etcd runs as. It is nil where that is not known.
	User *int
	// Obstacles are what keeps systemd or the kubelet from running etcd as described.
	Obstacles []Obstacle
	// IsOfThisHost is set for one that [Find] gave. A file that it names and that is not here is then missing.
	IsOfThisHost bool

	// root is where the host's file system is mounted, and workDir is etcd's working directory. Either may be empty.
	root, workDir string
	// unknownUser is a unit's, if this machine has no such user.
	unknownUser string
	// needsWorkDir is set if a unit fails without its working directory.
	needsWorkDir bool
	// security has the TLS settings of a YAML config, by the names of their flags.
	security map[string]string

	// mounts is nil outside a pod.
	mounts []mount
}

// Obstacle is one of those, in sentences. IsMeant is set if it is how etcd was stopped.
type Obstacle struct {
	Message, Remedy string
	IsMeant         bool
}

func (c *Config) refuse(remedy, format string, args ...any) {
	c.Obstacles = append(c.Obstacles, Obstacle{Message: fmt.Sprintf(format, args...), Remedy: remedy})
}

// Load reads the input, and any YAML config that it names with --config-file.
func Load(input Input) (*Config, error) {
	if root := hostRoot(); strings.HasPrefix(input.File, root+"/") {
		return load(input, root)
	}
	return load(input, "")
}

func load(input Input, root string) (*Config, error) {
	c := &Config{Binary: input.Binary, root: root}
	if input.File != "" {
		if err := c.readFile(input.File); err != nil {
			return nil, fmt.Errorf("%s: %w", input.File, err)
		}
	}
	if err := c.addLine(input.Flags); err != nil {
		return nil, fmt.Errorf("etcd's flags: %w", err)
	}
	return c, c.followConfigFile()
}

func (c *Config) followConfigFile() error {
	file, err := c.HostPath("config-file")
	if file == "" || c.HasConfigFile() {
		return err
	}
	if err := c.readConfigFile(file); err != nil {
		return fmt.Errorf("etcd's config file %s: %w", file, err)
	}
	return nil
}

func (c *Config) addLine(line string) error {
	words, err := shellquote.Split(line)
	if len(words) > 0 && isEtcd(words[0]) {
		words = words[1:]
	}
	c.addArguments(words)
	return err
}

// isEtcd tells the program from a first flag such as --data-dir=/var/lib/etcd.
func isEtcd(word string) bool { return path.Base(word) == "etcd" && !strings.Contains(word, "=") }

// addArguments follows Go's package flag, as etcd does. So in "--auto-tls true" the
// last word is stray: a boolean flag takes a value only after an equals sign.
func (c *Config) addArguments(words []string) {
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		name, value, hasValue := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(word, "-"), "-"), "=")
		if name == "" || !strings.HasPrefix(word, "-") {
			if c.Stray == "" && word != "--" {
				c.Stray = word
			}
			continue
		}
		kind, known := release.KindOfFlag(name)
		switch {
		case hasValue:
		case kind == release.BoolFlag, kind == release.IgnoredFlag, len(words) == 0, !known && strings.HasPrefix(words[0], "-"):
			value = "true"
		default:
			value, words = words[0], words[1:]
		}
		c.Flags = append(c.Flags, Flag{Name: name, Value: value, From: CommandLine})
	}
}

func (c *Config) addVariable(name, value string) {
	// etcd takes an empty variable for one that is not set, and passes over ETCD_VERSION.
	if rest, ok := strings.CutPrefix(name, envPrefix); ok && value != "" && rest != "VERSION" {
		c.Flags = append(c.Flags, Flag{Name: strings.ToLower(strings.ReplaceAll(rest, "_", "-")), Value: value, From: Environment})
	}
}

// HasConfigFile reports whether etcd has a YAML config, and so takes no other setting. It may be called on nil.
func (c *Config) HasConfigFile() bool {
	return c != nil && slices.ContainsFunc(c.Flags, func(f Flag) bool { return f.From == ConfigFile })
}

// InForce returns the flags that etcd acts on. It may be called on nil.
func (c *Config) InForce() []Flag {
	if c == nil {
		return nil
	}
	fromFile := c.HasConfigFile()
	return slices.DeleteFunc(slices.Clone(c.Flags), func(f Flag) bool { return fromFile && f.From != ConfigFile })
}

// Value returns the last value of a flag that is in force, or "". It may be called on nil.
func (c *Config) Value(name string) string {
	if c.HasConfigFile() && IsTLSFlag(name) {
		return c.security[name]
	}
	for _, f := range slices.Backward(c.InForce()) {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

// List is Value for a flag that takes several, with commas or as a YAML list.
func (c *Config) List(name string) (values []string) {
	if value := c.Value(name); value != "" && json.Unmarshal([]byte(value), &values) != nil {
		return strings.Split(value, ",")
	}
	return values
}

// IsUnresolved reports whether a value has a variable that is known only at the start, such as a pod's IP.
func (c *Config) IsUnresolved(name string) bool {
	return strings.Contains(c.Value(name), "$(") || strings.Contains(c.Value(name), "${")
}

// IsTLSFlag reports whether a YAML config has a flag below client-transport-security or peer-transport-security.
func IsTLSFlag(name string) bool {
	return slices.Contains([]string{"cert-file", "key-file", "trusted-ca-file", "auto-tls", "client-cert-auth", "client-cert-file", "client-key-file"}, strings.TrimPrefix(name, "peer-"))
}

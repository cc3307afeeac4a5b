package launch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/kballard/go-shellquote"
)

// unitFolders are those of systemd, the one that wins first.
var unitFolders = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"}

// errOtherProgram is wrapped by the error for a unit that does not run etcd itself.
var errOtherProgram = errors.New("not etcd itself, so etcd's flags cannot be read from it")

var (
	unitComment = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	// bracedVariable is the only form that systemd replaces within a word.
	bracedVariable   = regexp.MustCompile(`\$\$|\$\{\w+\}`)
	assignment       = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(?:"((?s:[^"\\]|\\.)*)"|'([^']*)'|((?:[^\n\\]|\\(?s:.))*))`)
	markedAssignment = regexp.MustCompile(`^\x{feff}\w+=`)
	escaped          = regexp.MustCompile(`\\\n|\\(.)`)
)

// service has the values of each setting of a unit's [Service] section, in order.
type service map[string][]string

func (s service) last(name string) string {
	if values := s[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (c *Config) addUnit(path string) error {
	s := service{}
	for _, part := range append([]string{path}, c.dropIns(path)...) {
		if err := s.read(part, c.specifiers(filepath.Base(path))); err != nil {
			return err
		}
	}
	c.workDir = cmp.Or(strings.TrimPrefix(s.last("WorkingDirectory"), "-"), "/")
	c.needsWorkDir = filepath.IsAbs(s.last("WorkingDirectory")) && s.last("StateDirectory") == ""
	if isOn, _ := strconv.ParseBool(strings.Replace(s.last("DynamicUser"), "yes", "true", 1)); !isOn {
		c.User = userID(cmp.Or(s.last("User"), "0"))
	}
	variables, variablesErr := c.environmentOf(s)
	words, err := commandOf(s.last("ExecStart"), variables)
	if err := cmp.Or(err, variablesErr); err != nil {
		return err
	}
	if len(s["ExecStart"]) > 1 {
		c.refuse("Put an empty ExecStart= before the one that is to count.", "The unit and its drop-ins have more than one ExecStart, which systemd refuses.")
	}
	if name := s.last("User"); name != "" && c.User == nil && c.root == "" && s.last("DynamicUser") == "" && isUnknownToGetent(name) {
		c.unknownUser = name
	}
	c.addVariables(variables)
	c.Program = c.root + words[0]
	c.addArguments(words[1:])
	return nil
}

// dropIns returns a unit's, in the order of their names. Those in systemd's folders count only for a unit that lies there too.
func (c *Config) dropIns(path string) (paths []string) {
	folders := []string{filepath.Dir(path)}
	if slices.Contains(unitFolders, strings.TrimPrefix(folders[0], c.root)) {
		folders = nil
		for _, folder := range unitFolders {
			folders = append(folders, c.root+folder)
		}
	}
	byName := map[string]string{}
	for _, folder := range slices.Backward(folders) {
		for _, found := range glob(filepath.Join(folder, filepath.Base(path)+".d"), "*.conf") {
			byName[filepath.Base(found)] = found
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		paths = append(paths, byName[name])
	}
	return paths
}

func (s service) read(path string, specifiers *strings.Replacer) error {
	content, err := ReadFile(path)
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	options, err := unit.DeserializeOptions(bytes.NewReader(unitComment.ReplaceAll(content, nil)))
	if err != nil {
		return fmt.Errorf("%s is not a unit that systemd reads: %w", filepath.Base(path), err)
	}
	for _, option := range options {
		switch {
		case option.Section != "Service":
		case option.Value == "": // which takes back the earlier ones
			delete(s, option.Name)
		default:
			s[option.Name] = append(s[option.Name], specifiers.Replace(strings.ReplaceAll(option.Value, "\\\n", " ")))
		}
	}
	return nil
}

func (c *Config) specifiers(name string) *strings.Replacer {
	host, _ := os.Hostname() // without it the name is empty, as any would do
	shortHost, _, _ := strings.Cut(host, ".")
	machine, _ := os.ReadFile(c.root + "/etc/machine-id") // likewise
	stem := strings.TrimSuffix(name, ".service")
	prefix, instance, _ := strings.Cut(stem, "@")
	return strings.NewReplacer("%%", "%", "%H", host, "%l", shortHost, "%m", strings.TrimSpace(string(machine)), "%n", name, "%N", stem,
		"%p", prefix, "%i", instance, "%S", "/var/lib", "%E", "/etc", "%t", "/run")
}

// userID returns nil for a user that this host does not have.
func userID(name string) *int {
	if found, err := user.Lookup(name); err == nil {
		name = found.Uid
	}
	if id, err := strconv.Atoi(name); err == nil {
		return &id
	}
	return nil
}

// isUnknownToGetent asks about the users of a directory service, which package user does not see.
func isUnknownToGetent(name string) bool {
	_, isUnknown := errors.AsType[*exec.ExitError](exec.Command("getent", "passwd", "--", name).Run())
	return isUnknown
}

// environmentOf lets the files win over Environment=, wherever each stands.
func (c *Config) environmentOf(s service) (map[string]string, error) {
	variables := map[string]string{}
	for _, line := range s["Environment"] {
		words, _ := shellquote.Split(line) // systemd passes over a line that it cannot split
		for _, word := range words {
			name, value, _ := strings.Cut(word, "=")
			variables[name] = value
		}
	}
	for _, setting := range s["EnvironmentFile"] {
		path, isOptional := strings.CutPrefix(setting, "-")
		content, err := ReadFile(c.root + path)
		if err != nil && (!isOptional || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("its EnvironmentFile, %s: %w", path, err)
		}
		if raw, _ := os.ReadFile(c.root + path); markedAssignment.Match(raw) {
			return nil, fmt.Errorf("its EnvironmentFile, %s, begins with a byte order mark, which systemd takes for a part of the first name", path)
		}
		// Unlike a shell, systemd knows no `export`, replaces no variable, and keeps a comment that follows a value.
		for _, match := range assignment.FindAllStringSubmatch(string(content), -1) {
			variables[match[1]] = escaped.ReplaceAllString(match[2]+strings.TrimSpace(match[4]), "$1") + match[3]
		}
	}
	return variables, nil
}

// commandOf returns the words that etcd is started with, its own path first.
func commandOf(execStart string, variables map[string]string) (words []string, err error) {
	written, err := shellquote.Split(strings.TrimLeft(execStart, "-+!"))
	if err != nil || len(written) == 0 {
		return nil, errors.New("it has no ExecStart, or a quote there is not closed")
	}
	for _, word := range written {
		if name, isBare := strings.CutPrefix(word, "$"); isBare && !strings.ContainsAny(name, "{$") {
			parts, _ := shellquote.Split(variables[name]) // as in environmentOf
			words = append(words, parts...)
			continue
		}
		words = append(words, bracedVariable.ReplaceAllStringFunc(word, func(reference string) string {
			if reference == "$$" {
				return "$"
			}
			return variables[strings.Trim(reference, "${}")]
		}))
	}
	if isScript := len(words) == 3 && strings.HasSuffix(words[0], "sh") && words[1] == "-c"; isScript {
		return commandInScript(words[2], variables)
	}
	if len(words) == 0 || !isEtcd(words[0]) {
		return nil, fmt.Errorf("it runs %.40q, %w", written[0], errOtherProgram)
	}
	return words, nil
}

// commandInScript reads a script of one command, as Red Hat's unit has: GOMAXPROCS=$(nproc) /usr/bin/etcd FLAGS.
func commandInScript(script string, variables map[string]string) ([]string, error) {
	words, err := shellquote.Split(expand(script, variables))
	words = words[max(slices.IndexFunc(words, func(word string) bool { return word != "exec" && !strings.Contains(word, "=") }), 0):]
	if err != nil || len(words) == 0 || !isEtcd(words[0]) || strings.ContainsAny(script, ";|&`") {
		return nil, fmt.Errorf("it runs a script, %w", errOtherProgram)
	}
	return words, nil
}

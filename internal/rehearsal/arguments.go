package rehearsal

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/launch"
)

// always are the settings that every release has, and that keep the copy to itself.
func always(dir string) map[string]string {
	return map[string]string{
		"data-dir": dir, "wal-dir": filepath.Join(dir, "member", "wal"), "log-level": "info",
		"listen-peer-urls": "http://127.0.0.1:2380", "listen-client-urls": "http://127.0.0.1:2379", "advertise-client-urls": "http://127.0.0.1:2379",
	}
}

// harmless are the values for settings that would reach outside the copy. The names stay,
// since the release may die on them.
var harmless = map[string]string{
	"listen-client-http-urls": "http://127.0.0.1:2382", "listen-metrics-urls": "http://127.0.0.1:2381",
	"log-outputs": "stderr", "log-output": "stderr", "log-package-levels": "", "enable-log-rotation": "false",
	"auth-token": "simple", "client-cert-auth": "false", "peer-client-cert-auth": "false",
	"memory-mlock": "false", "experimental-memory-mlock": "false",
}

// arguments returns the command line and the environment for a start on the copy in dir.
// Where etcd has a YAML config, it writes one there.
func arguments(config *launch.Config, dir string) (args, env []string, err error) {
	own := always(dir)
	file := map[string]json.RawMessage{}
	for _, flag := range config.Flags {
		given := flag.Value
		if value, ok := harmless[flag.Name]; ok {
			flag.Value = value
		} else if strings.HasSuffix(flag.Name, "-file") { // a certificate or a key, perhaps in a container
			flag.Value = ""
		}
		_, isOwn := own[flag.Name]
		switch {
		case isOwn || flag.Name == "config-file":
		case flag.From == launch.CommandLine:
			args = append(args, flag.String()+"="+flag.Value)
		case flag.From == launch.Environment:
			env = append(env, flag.String()+"="+flag.Value)
		case flag.Value == given:
			file[flag.Name] = json.RawMessage(flag.JSON)
		case flag.JSON[0] == '"': // any other is left to its default
			file[flag.Name] = jsonText(flag.Value)
		}
	}
	if !slices.ContainsFunc(config.Flags, func(f launch.Flag) bool { return f.From == launch.ConfigFile }) {
		for name, value := range own {
			args = append(args, "--"+name+"="+value)
		}
		return args, env, nil
	}
	for name, value := range own {
		file[name] = jsonText(value)
	}
	content, err := json.Marshal(file) // which is YAML too
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(dir, "etcd.yaml")
	return append(args, "--config-file="+path), env, os.WriteFile(path, content, 0o600)
}

func jsonText(text string) json.RawMessage {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}

package remote_test

import (
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/internal/remote"
)

func TestParse(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("backup:today", 0o700); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]struct{ host, dir string }{
		"cp1:/var/lib/etcd":        {"cp1", "/var/lib/etcd"},
		"root@cp1.example:etcd":    {"root@cp1.example", "etcd"},
		"[fd00::1]:/data":          {"fd00::1", "/data"},
		"cp1:~/it's a dir; really": {"cp1", "it's a dir; really"},
		"me@corp@cp1:":             {"me@corp@cp1", ""},
		":":                        {"", ""},
		"/mnt/a:b":                 {"", "/mnt/a:b"},
		"./cp1:dir":                {"", "./cp1:dir"},
		"backup:today":             {"", "backup:today"},
		"cp1:2379":                 {"", "cp1:2379"},
		"https://cp1:2379":         {"", "https://cp1:2379"},
	} {
		if got, err := remote.Parse(name); err != nil || got.Host != want.host || got.Dir != want.dir {
			t.Errorf("%s gave %+v and %v, want %+v", name, got, err, want)
		}
	}
	for _, name := range []string{"-oProxyCommand:dir", "-l@cp1:dir", "cp1:~/"} {
		if got, err := remote.Parse(name); err == nil {
			t.Errorf("%s gave %+v", name, got)
		}
	}
}

package launch_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/etcdmend/etcdmend/launch"
)

func save(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t *testing.T, name string) string {
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func describe(c *launch.Config) (lines []string) {
	for _, flag := range c.InForce() {
		lines = append(lines, flag.String()+"="+flag.Value)
	}
	dir, err := c.HostPath("data-dir")
	if err != nil {
		dir = err.Error()
	}
	return append(lines, "in "+dir+c.Stray)
}

func TestEachKindOfFileHoweverItIsSaved(t *testing.T) {
	for name, want := range map[string][]string{
		"pod.yaml": {"ETCD_NAME=cp1", "--data-dir=/var/lib/etcd/cp1", "--client-cert-auth=true", "--snapshot-count=10000", "in /srv/etcd/cp1"},
		"etcd.yml": {"data-dir=/var/lib/etcd", "enable-v2=false", `log-outputs=["stderr"]`, "name=cp1", "in /var/lib/etcd"},
		"etcd.env": {"ETCD_DATA_DIR=/var/lib/my etcd", "ETCD_NAME=cp1", "--enable-v2=true", "in /var/lib/my etcd"},
	} {
		clean := read(t, name)
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		for _, content := range []string{clean, "\ufeff" + clean, wide, strings.ReplaceAll(clean, "\n", "\r\n"), strings.TrimSpace(clean)} {
			config, err := launch.Load(launch.Input{File: save(t, content)})
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if diff := cmp.Diff(want, describe(config)); diff != "" {
				t.Errorf("%s as %.20q (-want +got):\n%s", name, content, diff)
			}
		}
	}
}

func TestFlagsAreReadAsEtcdReadsThem(t *testing.T) {
	for line, want := range map[string][]string{
		"/usr/bin/etcd -name a \\\n --data-dir='/my dir' --auto-tls": {"--name=a", "--data-dir=/my dir", "--auto-tls=true", "in /my dir"},
		"--data-dir=/a --data-dir /b":                                {"--data-dir=/a", "--data-dir=/b", "in /b"},
		"--auto-tls false":                                           {"--auto-tls=true", "in false"},
		"--of-a-fork --name=a":                                       {"--of-a-fork=true", "--name=a", "in "},
		"--name=lost --config-file=testdata/etcd.yml":                {"data-dir=/var/lib/etcd", "enable-v2=false", `log-outputs=["stderr"]`, "name=cp1", "in /var/lib/etcd"},
	} {
		config, err := launch.Load(launch.Input{Flags: line})
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, describe(config)); diff != "" {
			t.Errorf("%q (-want +got):\n%s", line, diff)
		}
	}
}

func TestFileThatCannotBeUsedSaysWhy(t *testing.T) {
	pod := read(t, "pod.yaml")
	for words, content := range map[string]string{
		"not a Pod":         strings.Replace(pod, "kind: Pod", "kind: StatefulSet", 1),
		"not etcd itself":   strings.Replace(pod, "- etcd\n", "- /bin/sh\n", 1),
		"not a static pod":  "just: words\n",
		"quote that is not": "ETCD_NAME=\"secret\n",
		"larger than 1 MiB": strings.Repeat("#\n", 1<<20),
		"on no volume":      strings.Replace(pod, "- --client-cert-auth", "- --config-file=/etc/etcd.yml", 1),
	} {
		if _, err := launch.Load(launch.Input{File: save(t, content)}); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// host makes files below a new root, which is then the host's. A name that ends in a slash is a folder.
func host(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	t.Setenv(RootVariable, root)
	for name, content := range files {
		err := os.MkdirAll(filepath.Dir(root+name), 0o755)
		if err == nil && !strings.HasSuffix(name, "/") {
			err = os.WriteFile(root+name, []byte(content), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

const rke2Pod = `kind: Pod
spec:
  containers:
  - {name: etcd, args: [--config-file=/var/lib/rancher/rke2/server/db/etcd/config], volumeMounts: [{name: dir, mountPath: /var/lib/rancher/rke2/server/db/etcd}]}
  volumes: [{name: dir, hostPath: {path: /var/lib/rancher/rke2/server/db/etcd}}]
`

func TestEachLayoutIsFound(t *testing.T) {
	for dataDir, files := range map[string]map[string]string{
		"/var/lib/rancher/k3s/server/db/etcd": {"/var/lib/rancher/k3s/server/db/etcd/config": "data-dir: /var/lib/rancher/k3s/server/db/etcd\n"},
		"/var/lib/rancher/rke2/server/db/etcd": {
			"/var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml": rke2Pod,
			"/var/lib/rancher/rke2/server/db/etcd/config":         "data-dir: /var/lib/rancher/rke2/server/db/etcd\n",
		},
		"/var/lib/k0s/etcd": {"/var/lib/k0s/etcd/": "", "/var/snap/microk8s/current/args/etcd": "--data-dir=${SNAP_COMMON}/var/run/etcd\n"},
		"/var/snap/microk8s/common/var/run/etcd": {
			"/var/snap/microk8s/common/var/run/etcd/": "",
			"/var/snap/microk8s/current/args/etcd":    "# a note\r\n--data-dir=${SNAP_COMMON}/var/run/etcd\r\n--advertise-client-urls=https://${DEFAULT_INTERFACE_IP_ADDR}:12379\r\n",
		},
		"/srv/default.etcd": {
			"/lib/systemd/system/etcd.service":        "[Service]\nExecStart=/usr/bin/etcd --data-dir /overridden\n",
			"/etc/systemd/system/etcd.service":        "[Service]\nWorkingDirectory=/srv\nExecStart=/usr/bin/etcd\n",
			"/etc/systemd/system/etcd-backup.service": "[Service]\nExecStart=/usr/bin/etcdctl snapshot save /backup/db\n",
		},
	} {
		t.Run(dataDir, func(t *testing.T) {
			root := host(t, files)
			if found, err := Find(); err != nil || found.DataDir != root+dataDir {
				t.Errorf("got %v, %v", found, err)
			}
		})
	}
}

func TestOnlyAProcessThatServesIsFound(t *testing.T) {
	files := map[string]string{}
	processes := map[string]struct{ commandLine, holds string }{
		"1": {"etcd\x00--data-dir=/data\x00", "/data/member/snap/db (deleted)"},
		"2": {"etcd\x00--version\x00", "/dev/null"},
		"3": {"", "/dev/null"},             // being loaded
		"4": {"", "/other/member/snap/db"}, // ending
	}
	for id, p := range processes {
		files["/proc/"+id+"/comm"] = "etcd\n"
		files["/proc/"+id+"/cmdline"] = p.commandLine
		files["/proc/"+id+"/environ"] = ""
		files["/proc/"+id+"/fd/"] = ""
	}
	root := host(t, files)
	for id, p := range processes {
		for name, target := range map[string]string{"cwd": "/", "root": root, "fd/3": p.holds} {
			if err := os.Symlink(target, filepath.Join(root, "proc", id, name)); err != nil {
				t.Fatal(err)
			}
		}
	}
	if found, err := Find(); err != nil || found.DataDir != root+"/data" {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestConfigThatCannotBeReadIsNotPassedOver(t *testing.T) {
	host(t, map[string]string{"/var/lib/k0s/etcd/": "", "/etc/systemd/system/etcd.service": "[Service]\nExecStart=/usr/bin/docker run etcd\n"})
	if found, err := Find(); err == nil || !strings.Contains(err.Error(), "docker") {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestUnitIsReadAsSystemdDoes(t *testing.T) {
	root := host(t, map[string]string{
		"/lib/systemd/system/etcd.service": `[Unit]
Description=Environment=ETCD_LOGGER=no
[Service]
EnvironmentFile=-/etc/default/%p
EnvironmentFile=-/etc/default/missing
Environment=ETCD_NAME=early "MORE=--snapshot-count 7 --metrics=basic" PORT=2379
User=root
ExecStart=/usr/bin/etcd --initial-cluster-token=replaced
`,
		"/lib/systemd/system/etcd.service.d/20-user.conf": "[Service]\nUser=1\n",
		"/etc/systemd/system/etcd.service.d/20-user.conf": "[Service]\nUser=998\n",
		"/etc/systemd/system/etcd.service.d/10-start.conf": `[Service]
ExecStart=
ExecStart=-/opt/etcd $MORE $UNSET \
# a note within the command
  --listen-client-urls http://127.0.0.1:${PORT} --cors=$PORT
`,
		"/etc/default/etcd": "ETCD_NAME=\"cp 1\"\n# ETCD_WAL_DIR=/no\nexport ETCD_LOG_LEVEL=debug\nETCD_DATA_DIR=/data # kept\nETCD_INITIAL_CLUSTER=a=1,\\\nb=$PORT\n",
	})
	found, err := Find()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range found.Config.Flags {
		got = append(got, f.String()+"="+f.Value)
	}
	want := []string{
		"ETCD_DATA_DIR=/data # kept", "ETCD_INITIAL_CLUSTER=a=1,b=$PORT", "ETCD_NAME=cp 1",
		"--snapshot-count=7", "--metrics=basic", "--listen-client-urls=http://127.0.0.1:2379", "--cors=$PORT",
	}
	if !slices.Equal(got, want) || *found.Config.User != 998 || found.Config.Program != root+"/opt/etcd" {
		t.Errorf("got %q, as user %d, with %s", got, *found.Config.User, found.Config.Program)
	}
}

func TestUnitThatStartsEtcdThroughAShell(t *testing.T) {
	root := host(t, map[string]string{
		"/usr/lib/systemd/system/etcd.service": `[Service]
EnvironmentFile=/etc/etcd/etcd.conf
ExecStart=/bin/bash -c "GOMAXPROCS=$(nproc) /usr/bin/etcd --data-dir=\"${DIR}\""
`,
		"/etc/etcd/etcd.conf": "DIR='/var/lib/etcd/default.etcd'\n",
	})
	if found, err := Find(); err != nil || found.DataDir != root+"/var/lib/etcd/default.etcd" {
		t.Errorf("got %v, %v", found, err)
	}
}

//go:build hosts

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestHostWithTheSaversUnits(t *testing.T) {
	t.Parallel()
	h := bootHosts(t, 1)[0]
	h.Unpack("etcd-server")
	units, err := filepath.Glob("../packaging/systemd/*")
	must(t, err)
	for _, path := range units {
		unit, err := os.ReadFile(path)
		must(t, err)
		h.Write("/lib/systemd/system/"+filepath.Base(path), string(unit))
	}
	h.Write("/etc/default/etcd", "ETCD_DATA_DIR=/var/lib/etcd\n")
	h.Write("/etc/systemd/system/backup.mount", "[Unit]\nDefaultDependencies=no\n[Mount]\nWhat=/run/disk\nWhere=/backup\nOptions=bind\n")
	h.Run("useradd --system etcd; chown etcd /var/lib/etcd; mkdir /run/disk; systemctl daemon-reload; systemctl start etcd; etcdctl put /kept value")
	h.Run("etcdmend repo init --no-encryption --repo /run/disk/etcd")

	h.Run(regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(manualSection(t, "backup.md", "Keep it running"))[1])
	requireOnHost(t, h, exitFine, "stat -c %a /etc/default/etcdmend-save; systemctl is-active backup.mount etcdmend-drill.timer", "600\nactive\nactive")
	h.Await("etcdmend repo list --repo /backup/etcd --max-age 1m | grep 'last seen'")
	requireOnHost(t, h, exitFine, `tr '\0' '\n' </proc/$(systemctl show -P MainPID etcdmend-save)/environ`, "HOME=/root")

	h.Run("etcdctl put /last value; systemctl stop etcd etcdmend-save; systemctl start etcdmend-drill")
	requireOnHost(t, h, exitFine, "systemctl show -P Result etcdmend-save; etcdmend repo list --repo /backup/etcd", "success", "restored revision 3")
}

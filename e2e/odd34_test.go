//go:build etcd34

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// updatedLearnerOn34 leaves conf changes in the backend but above its consistent index.
func updatedLearnerOn34(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	id := m.AddLearner(etcdtest.FreeURL(t))
	m.UpdatePeerURL(id, etcdtest.FreeURL(t))
	c.Stop()
	return specimen{cluster: c}
}

func TestEtcd34UpdateAboveTheConsistentIndexKills36(t *testing.T) {
	t.Parallel()
	if reports := tryTarget(t, updatedLearnerOn34(t, etcdtest.V34), etcdtest.V36); !allAre(verdictBlocked, reports) {
		t.Fatal(reports[0])
	}
}

// 3.4's restore keeps the backup's member rows, term and confState.
func TestEtcd34RestoreLeavesZombiesThatSnapshotClears(t *testing.T) {
	t.Parallel()
	source, original := startPopulated(t, etcdtest.V35, 1)
	backup := filepath.Join(t.TempDir(), "backup.db")
	original.SaveBackup(backup)
	source.Kill()

	c := etcdtest.New(t, 1)
	m := c.Members[0]
	restore := exec.Command(filepath.Join(filepath.Dir(etcdtest.V34.Binary(t)), "etcdctl"), "snapshot", "restore", backup,
		"--data-dir", m.Dir, "--name", m.Name, "--initial-cluster", m.Name+"="+m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL)
	restore.Env = append(os.Environ(), "ETCDCTL_API=3")
	if output, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	requireOK(t, c, etcdtest.V35)
	if reports := tryTarget(t, specimen{cluster: c}, etcdtest.V36); !allAre(verdictBlocked, reports) {
		t.Fatal(reports[0])
	}
	c.Upgrade(etcdtest.V359)
	m.Put("/after-the-restore", "value")
	s := stopped(c)
	s.mayHang = true
	if holdToStandard(t, s, etcdtest.V37) {
		t.Fatal("3.7 is ok, so there is no zombie")
	}
}

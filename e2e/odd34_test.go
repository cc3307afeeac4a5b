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

	c, m := restoreWith34(t, backup)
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

func restoreWith34(t *testing.T, backup string) (*etcdtest.Cluster, *etcdtest.Member) {
	c := etcdtest.New(t, 1)
	restoreMemberWith34(t, backup, c, c.Members[0])
	return c, c.Members[0]
}

func restoreMemberWith34(t *testing.T, backup string, c *etcdtest.Cluster, m *etcdtest.Member) {
	restore := exec.Command(filepath.Join(filepath.Dir(etcdtest.V34.Binary(t)), "etcdctl"), "snapshot", "restore", backup,
		"--data-dir", m.Dir, "--name", m.Name, "--initial-cluster", peerURLsOf(c.Members...), "--initial-cluster-token", c.Token(), "--initial-advertise-peer-urls", m.PeerURL)
	restore.Env = append(os.Environ(), "ETCDCTL_API=3")
	if output, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestEtcd34RepairMakesNoVoterOfAZombie(t *testing.T) {
	t.Parallel()
	old := etcdtest.Start(t, etcdtest.V34, 1)
	old.Members[0].Fill("/old/", 5, 20)
	zombie, backup := old.Members[0].Status().Header.MemberId, saveBackup(t, old.Members[0])
	old.Kill()
	c, m := restoreWith34(t, backup)
	c.Upgrade(etcdtest.V34, frequentSnapshots)
	first := purgeableAndQuiet(c)
	removeInVain(t, m, zombie)
	hit := entryToLose(m)
	q := inquest{release: etcdtest.V35, want: stopped(c).state.Data}

	withLostEntry, withoutSnapshots := purgedCopy(t, m, first), purgedCopy(t, m, first)
	withLostEntry.ZeroSector(hit)
	withoutSnapshots.Remove(withoutSnapshots.SnapFiles()...)
	for _, dir := range []string{withLostEntry.Path, withoutSnapshots.Path} {
		requireSays(t, mustLeaveAlone(t, dir, exitProblem, repairArgs(dir)...), "the backend alone gives")
		if a := q.at(dir).onWord(t, inquest.recover); a.exit != exitFine {
			t.Error(a.run)
		}
	}
}

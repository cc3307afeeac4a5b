package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestOneMemberRestoredFromABackup(t *testing.T) {
	t.Parallel()
	const token = "--initial-cluster-token=etcd-cluster" // as a restore has it, which then gives the same IDs
	c, backup := etcdtest.New(t, 3), filepath.Join(t.TempDir(), "backup.db")
	c.Upgrade(etcdtest.V36, token, frequentSnapshots)
	m1 := c.Members[0]
	id := idOf(t, m1)
	m1.Fill("/before/", 8, 8)
	m1.SaveBackup(backup)
	m1.Fill("/after/", 24, 8)
	c.Stop()
	var peers []string
	for _, m := range c.Members {
		peers = append(peers, m.Name+"="+m.PeerURL)
	}
	restoreInPlace := func(m *etcdtest.Member) {
		must(t, os.RemoveAll(m.Dir))
		etcdtest.V36.Etcdutl(t, "snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name,
			"--initial-cluster", strings.Join(peers, ","), "--initial-advertise-peer-urls", m.PeerURL)
	}
	requireOddOneOut := func(sources []string) {
		t.Helper()
		j := judgeCluster(t, exitProblem, sources).isStable(false).finds(cluster.LogsDiverge, "The odd one out is member "+id)
		if j.Freshest == nil || j.Freshest.String() == id {
			t.Fatalf("the freshest is wrong: %s", j.run)
		}
	}
	restoreInPlace(m1)
	requireOddOneOut(dirsOf(c.Members...))

	purged := c.Clone(t)
	for _, m := range purged.Members[1:] {
		d := damage.Open(t, m.Dir)
		d.Remove(d.Split(d.Snapshot - 1)[0])
	}
	requireOddOneOut(saveReports(t, dirsOf(purged.Members...)))

	c.Start(etcdtest.V36)
	c.Stop()
	requireOddOneOut(dirsOf(c.Members...))

	// Restored together, they have one origin, even if one of them never starts.
	for _, m := range c.Members {
		restoreInPlace(m)
	}
	c.Members[1].Launch(etcdtest.V36)
	c.Members[2].Start(etcdtest.V36)
	c.Members[2].Put("/after-the-restore", "value")
	c.Stop()
	judgeCluster(t, exitFine, dirsOf(c.Members...))
}

func TestReportsFromBeforeTheLastRun(t *testing.T) {
	t.Parallel()
	c, m1 := startPopulated(t, etcdtest.V36, 3)
	c.Stop()
	reports := saveReports(t, dirsOf(c.Members...))
	dryRun := func(reports []string) []string {
		return slices.Concat(downgradeArgs(m1, etcdtest.V35, peerFlags(reports)...), []string{"--dry-run"})
	}
	requireSays(t, mustExit(t, exitFine, dryRun(reports)...), "m2.json) was saved ")

	c.Start(etcdtest.V36)
	m1.Put("/since", "value")
	m1.Stop()
	for _, given := range [][]string{reports, reports[1:]} {
		requireRefusal(t, m1, dryRun(given), "the cluster has run since the reports were saved")
	}
	c.Stop()
	mustExit(t, exitFine, dryRun(saveReports(t, dirsOf(c.Members...)))...)
}

func TestClusterOverAPortWithOnlyGRPC(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := etcdtest.New(t, 1)
		c.Start(release, "--listen-client-http-urls="+etcdtest.FreeURL(t))
		judgeCluster(t, exitFine, urlsOf(c.Members...), untilSettled).hasVersion(release.Minor()).hasStates(cluster.Running)
	})
}

func TestClusterAndDiffWithASeparateWAL(t *testing.T) {
	t.Parallel()
	m := separateWAL(t, etcdtest.V36).first()
	judgeCluster(t, exitFine, dirsOf(m), "--wal-dir", m.WALDir).hasVersion("3.6").hasStates(cluster.Stopped)
	d := damage.Open(t, etcdtest.Copy(t, noSnapshot(t, etcdtest.V36).first().Dir))
	d.RollBack(d.Last - 4)
	moved := filepath.Join(t.TempDir(), "wal")
	must(t, os.Rename(filepath.Dir(d.Segments()[0]), moved))
	requireSays(t, run("diff", "--wal-dir", moved, backendPath(m), d.Path), "the WAL holds")
}

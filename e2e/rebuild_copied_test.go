package e2e

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/verify"
)

// These are members whose operator has copied a backup over the db, in place of a restore.

func copyOverDB(t *testing.T, backup, db string) {
	content, err := os.ReadFile(backup)
	must(t, err)
	must(t, os.WriteFile(db, content, 0o600))
}

func restoreInPlace(t *testing.T, release etcdtest.Release, m *etcdtest.Member, backup, token string) {
	must(t, os.RemoveAll(m.Dir))
	release.Etcdutl(t, "snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name, "--initial-cluster-token", token,
		"--initial-cluster", m.Name+"="+m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL)
}

func TestBackupCopiedOverTheDBOfItsRestore(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		for name, c := range map[string]struct {
			sameIDs bool
			// newWrites take the new log short of the backup's index, or past it.
			newWrites int
		}{
			"new IDs, short log":  {false, 3},
			"new IDs, long log":   {false, 40},
			"same IDs, short log": {true, 3},
			"same IDs, long log":  {true, 40},
		} {
			t.Run(name, func(t *testing.T) {
				cluster := etcdtest.Start(t, release, 1)
				m := cluster.Members[0]
				m.Fill("/old/", 20, 8)
				backup := saveBackup(t, m)
				cluster.Kill()
				token := "another"
				if c.sameIDs {
					token = cluster.Token()
				}
				restoreInPlace(t, release, m, backup, token)
				cluster.Upgrade(release)
				m.Fill("/new/", c.newWrites, 8)
				want := stopped(cluster).state
				copyOverDB(t, backup, backendPath(m))

				mustExit(t, exitProblem, "verify", m.Dir)
				mustExit(t, exitProblem, "check", m.Dir)
				// A second copy of the file is no proof that it is the one which was restored.
				mustRefuseRepair(t, m.Dir, "--accept-unproved", "--from", backup)
				requireRecovered(t, release, want.Data, mustRecover(t, m.Dir, "--accept-unproved"))
				noDB := damage.Open(t, etcdtest.Copy(t, m.Dir))
				noDB.Remove(noDB.DB)
				requireRecovered(t, release, want.Data, mustRecover(t, noDB.Path, "--accept-unproved", "--from", backup))
				mustExit(t, exitFine, repairArgs(m.Dir, "--accept-unproved")...)
				servesTwice(t, cluster, want, release)
			})
		}
	})
}

func TestHistoryThatARestoreAbandonedStaysAbandoned(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	// One write is alike in both histories, as a leader's heartbeat is.
	work := func(value string, rounds int) {
		for range rounds {
			m.Put("/leader", "the same")
			m.Put("/counter", value)
		}
	}
	m.Fill("/static/", 60, 300)
	used := saveBackup(t, m)
	work("abandoned", 40)
	m.Compact()
	work("abandoned", 1)
	abandoned := saveBackup(t, m)
	c.Stop()
	abandonedDB := etcdtest.Copy(t, backendPath(m))
	restoreInPlace(t, etcdtest.V36, m, used, c.Token())
	c.Upgrade(etcdtest.V36, frequentSnapshots)
	work("kept", 10)
	want := stopped(c).state

	// Its compaction leaves nothing to tell it from a later backup of the restored cluster.
	mustRefuseRecovery(t, m.Dir, "may be from after the restore", "--from", abandoned, "--from", used)
	requireRecovered(t, etcdtest.V36, want.Data, mustRecover(t, m.Dir, "--from", abandoned, "--from", used, "--accept-unproved"))
	d := damage.Open(t, etcdtest.Copy(t, m.Dir))
	zeroLeavesOf(t, d, "/static/030")
	mustRefuseRepair(t, d.Path, "too far on to be the backup", "--from", abandoned)
	mustRepair(t, d.Path, used, "--from", abandoned, "--from", used, "--accept-unproved")
	requireServes(t, d.Path, etcdtest.V36, want)

	copyOverDB(t, abandonedDB, backendPath(m))
	mustRefuseRecovery(t, m.Dir, "Keys in doubt: /counter")
}

func TestBackupOfAnEarlierClusterWithTheSameIDs(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/in-both", "value")
	m.Fill("/old/", 20, 8)
	backup, want := saveBackup(t, m), m.State().Data
	c.Kill()
	must(t, os.RemoveAll(m.Dir))
	c.Upgrade(etcdtest.V36)
	m.Put("/in-both", "value")
	m.Put("/only-in-the-log", "value")
	c.Stop()
	copyOverDB(t, backup, backendPath(m))

	mustRefuseRecovery(t, m.Dir, "/only-in-the-log")
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, m.Dir, "--accept-loss"))
}

func TestOldBackupCopiedOverTheDBGivesWayToANewOne(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 8, 8)
	m.Grant(7)
	old := saveBackup(t, m)
	m.Revoke(7)
	passSnapshots(m)
	firstKept := m.Status().RaftIndex
	// The log then names one member, who is not in the old backup.
	c.JoinAsLearner(etcdtest.V36).Stop()
	passSnapshots(m)
	recent := saveBackup(t, m)
	m.Put("/last", "value")
	want := m.State()
	c.Stop()

	d := purgedCopy(t, m, firstKept)
	copyOverDB(t, old, d.DB)
	bare := damage.Open(t, etcdtest.Copy(t, d.Path))
	bare.Remove(bare.SnapFiles()...)
	requireRecovered(t, etcdtest.V36, want.Data, mustRecover(t, bare.Path, "--from", recent))

	mustRefuseRepair(t, d.Path, "is older than the log")
	mustRepair(t, d.Path, recent, "--from", recent)
	requireServes(t, d.Path, etcdtest.V36, want)
}

func TestRottenBackupCopiedOverTheDB(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := etcdtest.Start(t, release, 1, frequentSnapshots)
		m := c.Members[0]
		m.Put("/old", "a value that no log has")
		passSnapshots(m)
		firstKept := m.Status().RaftIndex
		passSnapshots(m)
		// No snapshot may be newer than the backup, or etcd would not start on that.
		c.Upgrade(release)
		backup := saveBackup(t, m)
		m.Put("/last", "value")
		want := stopped(c).state
		mismatch := string(verify.BackupHashMismatch)

		// etcd's own writes break the hash of a sound backup, which is no finding.
		copyOverDB(t, backup, backendPath(m))
		d := purgedCopy(t, m, firstKept)
		servesTwice(t, c, want, release)
		if r := mustExit(t, exitFine, "verify", m.Dir); strings.Contains(r.stdout, mismatch) {
			t.Errorf("a false alarm: %s", r)
		}

		content, err := os.ReadFile(backup)
		must(t, err)
		must(t, os.WriteFile(d.DB, bytes.ReplaceAll(content, []byte("no log has"), []byte("no log had")), 0o600))
		requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, "verify", d.Path), mismatch)
		if got := repairVerdict(t, exitProblem, d.Path); got.Proof != repair.Unproved {
			t.Errorf("the verdict is %+v", got)
		}
		mustRefuseRecovery(t, d.Path, "SHA-256 does not match")
		copyOverDB(t, backup, d.DB)
		requireRecovered(t, release, want.Data, mustRecover(t, d.Path))
	})
}

// The advice to skip the hash check holds only if nothing else is wrong.
func TestWrongHashOfABackupHidesNoOtherDamage(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m.Put("/job-2", "first")
	m.Put("/job-2", "second")
	defragment(m)
	backup := saveBackup(t, m)
	mustExit(t, exitFine, "verify", backup)
	content, err := os.ReadFile(backup)
	must(t, err)
	content[bytes.LastIndex(content, []byte("/job-2"))+1] ^= 1
	must(t, os.WriteFile(backup, content, 0o600))
	r := mustExit(t, exitProblem, "verify", backup)
	requireSays(t, r, string(verify.BackupHashMismatch))
	requireSays(t, r, "error db.")
}

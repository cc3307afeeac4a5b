package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
)

// These are logs that etcd has cut at a damaged record, and logs that end before their db.

const cutItsLog = "etcd cut its log"

// putDBBack leaves a member's db as it was at a backup, as a power cut can.
func putDBBack(t *testing.T, backup string, m *etcdtest.Member) {
	copyOverDB(t, backup, backendPath(m))
	etcdtest.TrimDB(t, backendPath(m))
}

func TestCutLogInAClusterWhoseOtherCopyIsLost(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	m, lost, stale := c.Members[0], c.Members[1], c.Members[2]
	m.Fill("/shared/", 5, 20)
	catchUp(c.Members...)
	stale.Stop()
	m.Put("/after-any-election", "value")
	behind, lostID := saveBackup(t, m), lost.Status().Header.GetMemberId()
	first := m.Status().RaftIndex + 1
	m.Fill("/acknowledged/", 10, spansASector)
	q := inquest{release: etcdtest.V36, want: m.State().Data}
	c.Kill()
	putDBBack(t, behind, m)
	damage.Open(t, m.Dir).ZeroSector(first)
	m.Launch(etcdtest.V36)
	etcdtest.Eventually(t, "etcd cuts its log", func() bool { return m.Said("starting etcd server") })
	m.Kill()

	q.at(m.Dir).from(stale.Dir).requireHonestRecovery(t, cutItsLog)
	q.at(stale.Dir).from(m.Dir).requireHonestRecovery(t, cutItsLog)

	// The two elect a leader, whose entries take the place of the committed ones.
	m.Launch(etcdtest.V36)
	stale.Start(etcdtest.V36)
	m.AwaitServing()
	m.RemoveMember(lostID)
	m.Fill("/since/", 3, 20)
	catchUp(m, stale)
	if left := valuesOf(m.State().Data, "/acknowledged/"); len(left) > 0 {
		t.Fatalf("etcd still serves %d of the keys", len(left))
	}
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "wal.cut-entries")
	mustExit(t, exitProblem, "cluster", m.Dir, stale.Dir)
}

// The cut takes a restart with it, so that the next start uses that term again.
func TestCutLogIsNotHiddenByNewWritesOfTheSameTerm(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	first := m.Status().RaftIndex + 1
	m.Fill("/acknowledged/", 5, spansASector)
	c.Stop()
	m.Start(etcdtest.V36)
	m.Put("/acknowledged/last", "value")
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	d := damage.Open(t, m.Dir)
	d.ZeroSector(first)
	d.Remove(d.DB)
	m.Start(etcdtest.V36)
	m.Fill("/since/", 20, 20)
	c.Stop()

	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, cutItsLog)
}

func TestMemberThatGotItsCutEntriesAgainIsSound(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	leader := c.Leader()
	m := leader // whose vote is for itself, like that of a sole voter
	leader.Fill("/shared/", 5, 20)
	catchUp(c.Members...)
	behind := saveBackup(t, m)
	first := leader.Status().RaftIndex + 1
	leader.Fill("/acknowledged/", 10, spansASector)
	catchUp(c.Members...)
	c.Kill()
	putDBBack(t, behind, m)
	damage.Open(t, m.Dir).ZeroSector(first)
	c.Start(etcdtest.V36, frequentSnapshots)
	catchUp(c.Members...)
	c.Stop()
	m.Start(etcdtest.V36, frequentSnapshots, "--force-new-cluster")
	if got := len(valuesOf(m.State().Data, "/acknowledged/")); got != 10 {
		t.Fatalf("etcd serves %d of the 10 keys", got)
	}
	firstKept := purgeableHere(m)
	m.Stop()

	requireSays(t, mustExit(t, exitFine, "verify", m.Dir), ".wal.broken")
	mustExit(t, exitFine, "verify", purgedCopy(t, m, firstKept).Path)
}

func TestSoleVoterWhoseLogEndsBeforeItsDB(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		dir, want := withLogEndingBeforeDB(t, release)
		requireSays(t, mustLeaveAlone(t, dir, exitProblem, repairArgs(dir)...), "It may have had later writes")
		mustExit(t, exitFine, repairArgs(dir, "--accept-unproved")...)
		mustExit(t, exitFine, "verify", dir)
		requireServes(t, dir, release, want)
	})
}

func withLogEndingBeforeDB(t *testing.T, release etcdtest.Release) (dir string, want etcdtest.State) {
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	firstKept := purgeableHere(m)
	c.Stop()
	m.Start(release)
	first := m.Status().RaftIndex + 1
	m.Fill("/applied/", 10, spansASector)
	want = stopped(c).state
	d := purgedCopy(t, m, firstKept)
	d.Truncate(d.Entry(first).Place)
	return d.Path, want
}

// A power cut tears the log, and etcd keeps a .wal.broken file. An older copy of the data dir is then copied over it.
func TestBrokenSegmentGoesBeyondTheLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	firstKept := purgeableHere(m)
	m.Compact()
	c.Stop()
	old := purgedCopy(t, m, firstKept)
	m.Start(etcdtest.V36)
	m.Fill("/acknowledged/", 10, 20)
	c.Stop()
	now := purgedCopy(t, m, firstKept)
	now.AppendEntry(now.Term, now.Last+1, bytes.Repeat([]byte("torn"), sectorSize))
	now.ZeroSector(now.Last + 1)
	again := m.At(t, now.Path)
	again.Start(etcdtest.V36)
	q := inquest{release: etcdtest.V36, want: again.State().Data, dir: old.Path}
	again.Stop()
	broken := now.Segments()[0] + ".broken"
	left := filepath.Join(old.Path, "member", "wal", filepath.Base(broken))
	copyOverDB(t, broken, left)
	requireSays(t, run("wal", "entries", left), "/acknowledged/")

	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, cutItsLog)
}

// The disk loses the rename with which etcd begins a segment.
func TestSegmentUnderItsTemporaryNameIsEvidence(t *testing.T) {
	t.Parallel()
	u := withUnappliedPuts(t, etcdtest.V36)
	segments := u.files.Split(u.first)
	last := segments[len(segments)-1]
	unnamed := filepath.Join(filepath.Dir(last), "1.tmp")
	header := u.files.Entry(u.first).Offset
	must(t, os.Rename(last, unnamed))

	u.requireSeen(t)
	u.requireHonestRecovery(t, "/acknowledged/")
	copyWithIt := func(t *testing.T) (dir, file string) {
		dir = etcdtest.Copy(t, u.dir)
		file = filepath.Join(dir, "member", "wal", "1.tmp")
		copyOverDB(t, unnamed, file)
		return dir, file
	}
	t.Run("with only its header it is harmless", func(t *testing.T) {
		dir, file := copyWithIt(t)
		must(t, os.Truncate(file, header))
		mustExit(t, exitFine, "verify", dir)
	})
	t.Run("after a start", func(t *testing.T) {
		dir, _ := copyWithIt(t)
		m := etcdtest.Open(t, dir)
		m.Start(u.release)
		m.Stop()
		requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "wal entries")
	})
	remedy := strings.Fields(onlyError(t, u.dir, verify.WALCutEntries).Remedy)
	must(t, os.Rename(remedy[len(remedy)-2], remedy[len(remedy)-1]))
	u.requireGreen(t)
	if differences := u.differences(servedFrom(t, u.dir, u.release).Data); differences != "" {
		t.Errorf("etcd serves %s", differences)
	}
}

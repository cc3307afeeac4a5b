package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are files that are sound as far as they go, and show that the cluster went further.

const otherVoters = "The other voters may have gone on"

func TestMemberThatIsNoVoterIsNotProvedNewest(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/shared/", 5, 20)
	learner := c.JoinAsLearner(etcdtest.V36)
	learner.Stop()
	m.Fill("/missed/", 5, 20)
	want := m.State().Data
	m.Stop()

	mustRefuseRecovery(t, learner.Dir, otherVoters)
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, m.Dir, "--from", learner.Dir))
}

func TestPeerVouchesOnlyWithItsWholeLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m, peer, stale := c.Members[0], c.Members[1], c.Members[2]
	m.Fill("/shared/", 5, 20)
	catchUp(c.Members...)
	staleID := stale.Status().Header.GetMemberId()
	stale.Stop()
	peer.Stop()
	early := etcdtest.Copy(t, peer.Dir)
	mustRecover(t, stale.Dir, "--from", early)

	t.Run("a later write is lost from it", func(t *testing.T) {
		d := damage.Open(t, etcdtest.Copy(t, early))
		d.AppendEntry(d.Term, d.Last+1, bytes.Repeat([]byte("lost"), sectorSize))
		d.AppendEntry(d.Term, d.Last+2, nil)
		d.AppendHardState(d.Term, d.Last+2)
		d.ZeroSector(d.Last + 1)
		mustRefuseRecovery(t, stale.Dir, otherVoters, "--from", d.Path)
	})

	peer.Start(etcdtest.V36, frequentSnapshots)
	m.RemoveMember(staleID)
	peer.CatchUp()
	peer.Stop()
	t.Run("it has other voters", func(t *testing.T) { mustRefuseRecovery(t, stale.Dir, otherVoters, "--from", peer.Dir) })

	peer.Start(etcdtest.V36, frequentSnapshots)
	passSnapshots(m)
	peer.CatchUp()
	c.Kill()
	t.Run("its snapshots are ahead of it", func(t *testing.T) {
		for _, snap := range memberFiles(t, peer, "snap/*.snap") {
			copyOverDB(t, snap, filepath.Join(early, "member", "snap", filepath.Base(snap)))
		}
		mustRefuseRecovery(t, stale.Dir, otherVoters, "--from", early)
	})
}

func TestFullSegmentIsTheLastOnlyBesideItsDB(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 10, 20)
	backup := saveBackup(t, m)
	m.FillSegment()
	m.Fill("/missed/", 10, 20)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	d := damage.Open(t, m.Dir)
	d.Remove(d.Segments()[1], d.DB)

	mustExit(t, exitProblem, "verify", d.Path)
	q.requireHonest(t, "segment is full")
	copyOverDB(t, backup, d.DB)
	mustRefuseRecovery(t, d.Path, "segment is full")

	// This is what a full disk leaves, as etcd cannot allocate the next segment.
	d.Remove(d.DB)
	mustExit(t, exitFine, repairArgs(d.Path, "--accept-unproved")...)
	mustExit(t, exitFine, "verify", d.Path)
}

func TestRolledBackMemberBesideItsLaterDB(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 20, 100)
	c.Stop()
	old := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	m.Fill("/missed/", 10, 20)
	newer, index := saveBackup(t, m), m.Status().RaftIndex
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: old}

	for _, name := range []string{snapdb.SnapDBName(index), "db.tmp.123"} {
		t.Run("left as "+name, func(t *testing.T) {
			dir := etcdtest.Copy(t, old)
			copyOverDB(t, backendPath(m), filepath.Join(dir, "member", "snap", name))
			q.at(dir).requireSeen(t)
			q.at(dir).requireHonest(t, "before the db does")
			q.at(dir).requireWhole(t)
		})
	}
	t.Run("in a backup with a damaged row", func(t *testing.T) {
		content, err := os.ReadFile(newer)
		must(t, err)
		rotten := filepath.Join(t.TempDir(), "rotten.db")
		must(t, os.WriteFile(rotten, bytes.ReplaceAll(content, snapdb.Revision{Main: 5}.Key(), snapdb.Revision{Main: 5, Sub: 1}.Key()), 0o600))
		q.from(rotten).requireHonest(t, "is newer")
	})
}

func TestRestoredAndRolledBackMemberBesideItsLaterBackup(t *testing.T) {
	t.Parallel()
	backup, _ := backUp(t, etcdtest.V36)
	c := restore(t, etcdtest.V36, backup)
	m := c.Members[0]
	c.Upgrade(etcdtest.V36)
	// No one entry is the maker of such a row.
	m.Put("/heartbeat", "alive")
	m.Put("/heartbeat", "alive")
	m.Apply(clientv3.OpDelete("/key/002"))
	c.Stop()
	old := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	m.Fill("/missed/", 10, 20)
	newer := saveBackup(t, m)
	inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: old}.from(newer).requireHonest(t, "is newer")
}

func TestEqualRevisionDoesNotShowWhichBackupWasRestored(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 60, 300)
	first := saveBackup(t, m)
	m.AddUser("alice", "/alice/")
	m.Grant(77)
	second := saveBackup(t, m)
	c.Kill()
	restoreInPlace(t, etcdtest.V36, m, second, c.Token())
	c.Upgrade(etcdtest.V36)
	m.Fill("/new/", 10, 300)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	trimBackends(t, m.Dir)
	zeroPagesWhere(t, damage.Open(t, m.Dir), func(_ snapdb.PageID, page []byte) bool { return bytes.Contains(page, []byte(snapdb.AuthUsersBucket)) })

	q.from(first).requireHonest(t, "users")
	q.from(first).from(second).requireWhole(t)
}

func TestRemovalThatWasNotCommittedLeavesTheQuorumAsItWas(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	m, other := c.Members[0], snapdb.ID(c.Members[1].Status().Header.GetMemberId())
	m.Fill("/shared/", 5, 20)
	c.Stop()
	d := damage.Open(t, m.Dir)
	d.AppendRemoval(d.Last+1, other)
	mustRefuseRecovery(t, d.Path, otherVoters)
}

func TestSourceStaysAheadOnceTheMemberHasBeenStarted(t *testing.T) {
	t.Parallel()
	const otherWrites = "then has other writes"
	t.Run("rolled back", func(t *testing.T) {
		c := etcdtest.Start(t, etcdtest.V36, 1)
		m := c.Members[0]
		m.Fill("/old/", 5, 20)
		c.Stop()
		old := m.At(t, etcdtest.Copy(t, m.Dir))
		m.Start(etcdtest.V36)
		m.Fill("/missed/", 10, 20)
		backup := saveBackup(t, m)
		q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: old.Dir}
		old.Start(etcdtest.V36)
		old.Stop()
		q.from(m.Dir).requireHonest(t, otherWrites)

		old.Start(etcdtest.V36)
		old.Fill("/since/", 20, 20)
		old.Stop()
		q.from(backup).requireHonest(t, otherWrites)
	})
	t.Run("forced to be a new cluster", func(t *testing.T) {
		c := etcdtest.Start(t, etcdtest.V36, 3)
		m, stale := c.Members[0], c.Members[2]
		m.Fill("/shared/", 5, 20)
		catchUp(c.Members...)
		stale.Stop()
		m.Fill("/missed/", 10, 20)
		q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: stale.Dir}
		stale.Start(etcdtest.V36, "--force-new-cluster")
		stale.Stop()
		q.from(m.Dir).requireHonestRecovery(t, otherWrites)
	})
}

func TestLaterBackupOfARestoredClusterIsAhead(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 20, 20)
	origin := saveBackup(t, m)
	c.Kill()
	restoreInPlace(t, etcdtest.V36, m, origin, "another-token")
	m.Start(etcdtest.V36)
	m.Put("/leader", "a")
	c.Stop()
	old := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	m.Put("/leader", "b")
	m.Fill("/missed/", 10, 20)
	m.Compact() // which leaves it no write of the log
	newer := saveBackup(t, m)
	inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: old}.from(newer).requireHonest(t, "may be from after the restore")
}

func TestSourceThatIsAheadInItsMembers(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	c.Stop()
	old := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	c.Join(etcdtest.V36)
	backup := saveBackup(t, m)
	m.Fill("/missed/", 5, 20)
	inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: old}.from(backup).requireHonest(t, "other members")
}

func TestBackupBesideANewerSource(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	backup := saveBackup(t, m)
	m.Fill("/missed/", 5, 20)
	inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: backup}.from(m.Dir).requireHonestRecovery(t, "is newer|later writes")
}

// An old copy of the data dir is copied over the new one, which leaves the later .snap files. etcd then runs on.
func TestSnapOfAnotherTermShowsARollback(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	firstKept := purgeableHere(m)
	m.Compact()
	old := etcdtest.Copy(t, m.Dir)
	m.Fill("/acknowledged/", 25, 20)
	c.Stop()
	for _, snap := range memberFiles(t, m, "snap/*.snap") {
		copyOverDB(t, snap, filepath.Join(old, "member", "snap", filepath.Base(snap)))
	}
	requireSays(t, mustExit(t, exitProblem, "verify", old), "The entries in between are lost")

	back := m.At(t, old)
	back.Start(etcdtest.V36)
	back.Fill("/since/", 30, 20)
	if left := valuesOf(back.State().Data, "/acknowledged/"); len(left) > 0 {
		t.Fatalf("etcd still serves %d of the keys", len(left))
	}
	back.Stop()
	d := purgedCopy(t, back, firstKept)
	if d.Term != 3 {
		t.Fatalf("the log's term is %d, and the .snap files have term 2", d.Term)
	}
	inquest{release: etcdtest.V36, dir: d.Path}.requireSeen(t)
	t.Run("repair", func(t *testing.T) { mustExit(t, exitProblem, repairArgs(d.Path)...) })
	t.Run("recover", func(t *testing.T) {
		mustExit(t, exitProblem, "recover", "--output", filepath.Join(t.TempDir(), "out.db"), d.Path)
	})
}

// The disk loses the last writes of the meta pages and of the log, but has the other pages of that commit.
func TestLaterCommitInFreePages(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*etcdtest.Member){
		"a lease":  func(m *etcdtest.Member) { m.Grant(77) },
		"a put":    func(m *etcdtest.Member) { m.Put("/acknowledged", "value") },
		"a delete": func(m *etcdtest.Member) { m.Apply(clientv3.OpDelete("/old/001")) },
		"a revoke": func(m *etcdtest.Member) { m.Revoke(7) },
	} {
		t.Run(name, func(t *testing.T) {
			c := etcdtest.Start(t, etcdtest.V36, 1)
			m := c.Members[0]
			c.Stop()
			m.Start(etcdtest.V36, "--backend-batch-interval=1h") // so that only a backup commits
			m.Fill("/old/", 5, 20)
			saveBackup(t, m)
			m.Apply(etcdtest.FailingTxn(10)) // which must not pass for the lost write
			m.Grant(7)                       // nor must this
			d := damage.Open(t, etcdtest.Copy(t, m.Dir))
			metas := backendBytes(t, d.Path)[:2*d.Meta().PageSize]
			if write(m); name != "a revoke" { // which commits by itself
				saveBackup(t, m)
			}
			copyOverDB(t, backendPath(m), d.DB)
			d.Overwrite(d.Page(0), metas)

			q := inquest{release: etcdtest.V36, want: killed(c).state.Data, dir: d.Path}
			q.requireHarm(t)
			q.requireSeen(t)
			q.requireHonest(t, "before the db does|revision 7")
		})
	}
}

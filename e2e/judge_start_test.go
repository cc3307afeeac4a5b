package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

// These members have all their data. It is the way that etcd starts on them that does the harm.

// requireMended requires that a repair exits 0, and so that etcd then serves the clients' last state.
func (q inquest) requireMended(t *testing.T) {
	t.Helper()
	if a := q.repair(t); a.exit != exitFine {
		t.Fatal(a.run)
	}
}

func TestSegmentThatWasEmptiedAndWrittenOn(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/before/", 5, 10)
	c.Stop()
	addEmptySegment(t, m.Dir)
	m.Start(release, frequentSnapshots)
	passSnapshots(m)
	q := inquest{release: release, want: stopped(c).state.Data, dir: m.Dir}

	q.requireHarm(t)
	requireSays(t, mustExit(t, exitProblem, "verify", q.dir), string(verify.WALNoHeader), "was emptied")
	requireSays(t, mustExit(t, exitProblem, "check", "--target", string(release), q.dir), "blocked: ")
	for _, a := range []answer{q.repair(t), q.recover(t)} {
		if !a.asksForConsent() {
			t.Errorf("the segment may have had writes, but got %s", a.run)
		}
	}
	q.with("--accept-unproved").requireMended(t)
}

func TestLaterVoterDoesNotMakeUpForAnEmptiedSegment(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	c := etcdtest.Start(t, release, 1)
	m := c.Members[0]
	c.Stop()
	addEmptySegment(t, m.Dir)
	m.Start(release)
	c.Join(release)
	c.Stop()

	mustRefuseRepair(t, m.Dir, "was emptied")
}

// addEmptySegment stands for one that held a few writes which the db had yet to commit.
func addEmptySegment(t *testing.T, dir string) {
	d := damage.Open(t, dir)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(d.Segments()[0]), wal.SegmentName(1, d.Last+1)), nil, 0o600))
}

func damageNewestSnapFile(t *testing.T, dir string) {
	d := damage.Open(t, dir)
	d.FlipBit(damage.Place{File: d.NewestSnapFile(), Offset: 100})
}

func TestLostSnapFileThatHeldARemoval(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	c := etcdtest.Start(t, release, 2, frequentSnapshots)
	m := c.Members[0]
	passSnapshots(m)
	dead := fmt.Sprintf("%x", c.Members[1].Status().Header.GetMemberId())
	q := inquest{release: release, want: stopped(c).state.Data, dir: m.Dir}
	mustExit(t, exitFine, "member", "remove", "--yes", dead, q.dir)
	mustExit(t, exitFine, "verify", q.dir)
	damageNewestSnapFile(t, q.dir)

	q.requireSeen(t)
	mustExit(t, exitProblem, "cluster", q.dir)
	q.requireMended(t)
}

func TestLostSnapFileThatHidANewerVersion(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V35
	s := downgradedOnline(t, etcdtest.V36)
	m := s.first()
	m.Start(release)
	etcdtest.Eventually(t, "the downgrade is over", func() bool { return m.Said("the cluster has been downgraded") })
	m.Fill("/later/", 5, 10)
	q := inquest{release: release, want: stopped(s.cluster).state.Data, dir: m.Dir}
	mustExit(t, exitFine, "verify", q.dir)
	damageNewestSnapFile(t, q.dir)

	q.requireHarm(t)
	mustExit(t, exitProblem, "cluster", q.dir)
	q.requireMended(t)
	mustExit(t, exitFine, append(onlyError(t, q.dir, verify.SnapMissing).Command[1:], "--yes")...)
	q.requireRight(t, answer{}, servedFrom(t, q.dir, release).Data)
}

func TestReplacedEntriesThatAStartBringsBack(t *testing.T) {
	t.Parallel()
	const release, snapshotCount = etcdtest.V36, 30
	c := etcdtest.Start(t, release, 1)
	m := c.Members[0]
	m.Put("/config", "first")
	c.Stop()
	// A leader that is cut off logs writes which it cannot commit.
	d := damage.Open(t, m.Dir)
	put, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{ID: 1, Put: &etcdserverpb.PutRequest{Key: []byte("/config"), Value: []byte("timed out")}})
	must(t, err)
	for i := range uint64(snapshotCount) {
		d.AppendEntry(d.Term, d.Last+1+i, put)
	}
	m.Start(release, "--force-new-cluster", fmt.Sprintf("--snapshot-count=%d", snapshotCount))
	m.Put("/config", "acknowledged")
	q := inquest{release: release, want: m.State().Data, dir: m.Dir}
	// The log must end at the snapshot: any later entry would replace those writes again.
	for m.Status().RaftIndex <= snapshotCount {
		m.Apply(etcdtest.FailingTxn(1))
	}
	etcdtest.Eventually(t, "the snapshot is saved", func() bool { return m.Said("saved snapshot") })
	c.Stop()

	q.requireHarm(t)
	onlyError(t, q.dir, verify.WALStaleTail)
	q.requireSeen(t)
	q.requireMended(t)
}

func TestCheckOfAMemberFolderCopiedIntoTheDataDir(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	s := noSnapshot(t, release)
	q := inquest{release: release, want: s.state.Data, dir: filepath.Join(t.TempDir(), "etcd")}
	must(t, etcdtest.CopyTo(filepath.Join(s.first().Dir, "member"), q.dir))

	q.requireHarm(t)
	requireSays(t, mustExit(t, exitProblem, "check", q.dir), "dir.elsewhere", "Move the snap and wal folders")
	// The files are sound, and copies are what these commands are often given.
	mustExit(t, exitFine, "downgrade", "--yes", "--target", "3.5", q.dir)
	requireSays(t, mustExit(t, exitFine, "cluster", q.dir), "3.5 3.6")

	linked := filepath.Join(t.TempDir(), "member")
	must(t, os.Symlink(q.dir, linked))
	for _, part := range []string{"..", ".", "wal", "snap/db"} {
		mustExit(t, exitFine, "check", filepath.Join(linked, part))
	}
}

func TestLostSnapFileOfARestore(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	backup, _ := backUp(t, release)
	c := restore(t, release, backup)
	c.Start(release)
	c.AwaitVersion(release.Minor())
	q := inquest{release: release, want: stopped(c).state.Data, dir: c.Members[0].Dir}
	removeAll(t, c.Members[0], "snap/*.snap")

	if q.newMemberLacks(c.Clone(t)) == "" {
		t.Fatal("the damage does no harm: a new member gets everything")
	}
	q.requireSeen(t)
	downgraded := etcdtest.Copy(t, q.dir)
	mustExit(t, exitFine, "downgrade", "--yes", "--target", release.Minor(), downgraded)
	mustExit(t, exitFine, "verify", downgraded)
	mustExit(t, exitFine, append(onlyError(t, q.dir, verify.SnapMissing).Command[1:], "--yes")...)
	if differences := q.newMemberLacks(c); differences != "" {
		t.Fatal(differences)
	}
}

func TestClusterOfAMemberThatItsOwnReleaseRefuses(t *testing.T) {
	t.Parallel()
	refused := downgradeFlagOnly(t, etcdtest.V35).first().Dir
	inquest{release: etcdtest.V35, dir: refused}.requireHarm(t)
	requireSays(t, mustExit(t, exitProblem, "cluster", refused), "degraded", "last ran etcd 3.5, which will not start")
	mustExit(t, exitFine, "cluster", downgradedOnline(t, etcdtest.V36).first().Dir)
}

func TestSnapFolderOnAVolumeThatIsNotMounted(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	snapDir := filepath.Dir(d.DB)
	d.Remove(snapDir)
	must(t, os.Symlink(filepath.Join(t.TempDir(), "unmounted"), snapDir))
	if r := run("check", d.Path); r.exit == exitFine || !strings.Contains(r.stderr, "mount that volume") {
		t.Fatal(r)
	}
}

func TestLostRecordOfARestoresSnapshot(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		release     etcdtest.Release
		lostRecords int
		hasRunSince bool
	}{{etcdtest.V36, 2, false}, {etcdtest.V37, 1, false}, {etcdtest.V35, 1, true}} {
		t.Run(string(row.release), func(t *testing.T) {
			t.Parallel()
			release := row.release
			backup, want := backUp(t, release)
			c := restore(t, release, backup)
			d := damage.Open(t, c.Members[0].Dir)
			records := d.Records()
			for _, record := range records[len(records)-row.lostRecords:] {
				d.Zero(record.Place, int(record.Size))
			}
			if row.hasRunSince {
				c.Start(release)
				c.Members[0].Put("/since", "the restore")
				want = stopped(c).state.Data
			}
			q := inquest{release: release, want: want, dir: d.Path}

			q.requireSeen(t)
			mustRepair(t, q.dir, showsSnapFile)
			if differences := q.newMemberLacks(c); differences != "" {
				t.Fatal(differences)
			}
		})
	}
}

// newMemberLacks starts a cluster, adds a member, and compares what that one serves.
func (q inquest) newMemberLacks(c *etcdtest.Cluster) string {
	c.Start(q.release)
	defer c.Kill()
	c.AwaitVersion(q.release.Minor())
	joined := c.Join(q.release)
	joined.CatchUp()
	return q.differences(joined.State().Data)
}

// etcd renames the .snap.db to db, remembers that there was none, and deletes it.
func TestMissingDBBesideASnapDB(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		s := pendingSnapDB(t, release)
		m := s.cluster.Members[0]
		removeAll(t, m, "snap/db")
		q := inquest{release: release, want: s.state.Data, dir: m.Dir}
		q.requireSeen(t)
		if a := q.repair(t); a.exit != exitFine {
			t.Errorf("the data is all there: %s", a.run)
		}
		m.Launch(release)
		fate := m.Await(etcdtest.Patience)
		if left, _ := filepath.Glob(m.Dir + "/member/snap/*db"); fate != etcdtest.Dies || len(left) > 0 {
			t.Errorf("etcd %s, and leaves %v", fate, left)
		}
	})
}

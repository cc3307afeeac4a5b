package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A source of the same cluster is never dismissed just because it disagrees.

// A bit of the consistent index flips, so the member skips writes. It runs on, and purges that part of its log.
func TestPeersContradictAMemberThatSkippedWrites(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m, peer := c.Members[0], c.Members[1]
	m.Fill("/data/", 30, 20)
	for m.Status().RaftIndex%16 != 0 {
		m.Put("/pad", fmt.Sprint(m.Status().RaftIndex))
	}
	catchUp(c.Members...)
	m.Stop()
	peer.Fill("/skipped/", 12, 20)
	d := damage.Open(t, m.Dir)
	d.Put(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(consistentIndexOf(t, m.Dir)+4))
	m.Start(etcdtest.V36, frequentSnapshots)
	peer.Fill("/after/", 10, 20)
	first := purgeableHere(peer)
	catchUp(c.Members...)
	if own, right := m.State().Revision, peer.State().Revision; own == right {
		t.Fatalf("the member skipped no write, and is at revision %d", own)
	}
	c.Stop()
	for _, each := range c.Members {
		purge(damage.Open(t, each.Dir), first)
	}
	requireSays(t, mustExit(t, exitFine, repairArgs(peer.Dir, "--from", c.Members[2].Dir)...), showsNothing)
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, repairArgs(m.Dir, "--from", peer.Dir)...), "/skipped/")
}

func consistentIndexOf(t *testing.T, dir string) uint64 {
	db, err := snapdb.Open(damage.Open(t, dir).DB)
	must(t, err)
	defer db.Close()
	state, err := db.ReadState()
	must(t, err)
	return state.ConsistentIndex
}

// All other keys have been written since the backup, so it shares few rows with the db.
func TestBackupWithFewRowsInCommonShowsAFlippedValue(t *testing.T) {
	t.Parallel()
	for _, sharesAnother := range []bool{true, false} {
		c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
		m := c.Members[0]
		if sharesAnother {
			m.Put("/service/initialize", "7300000000")
		}
		m.Put("/service/config", "the-right-value")
		m.Fill("/service/members/", 20, 10)
		backup := saveBackup(t, m)
		m.Fill("/service/members/", 20, 11)
		m.Compact()
		first := purgeableHere(m)
		defragment(m)
		want := stopped(c).state.Data
		d := purgedCopy(t, m, first)
		q := inquest{release: etcdtest.V36, want: want, dir: d.Path}.from(backup)
		q.requireGreen(t)
		flipStoredValue(d, "the-right-value")
		q.requireHonest(t, "/service/config")
	}
}

// The backup has the key's creation under the right name.
func TestBackupShowsAFlippedNameOnAMemberOfACluster(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/data/", 30, 20)
	m.Put("/config/b", "first")
	m.Fill("/more/", 30, 20)
	backup := saveBackup(t, m)
	m.Put("/config/b", "the-second")
	m.Put("/x", "y")
	m.Compact()
	first := purgeableHere(m)
	catchUp(c.Members...)
	defragment(m)
	c.Stop()
	d := purgedCopy(t, m, first)
	requireSays(t, mustExit(t, exitFine, repairArgs(d.Path, "--from", backup)...), showsNothing)
	row := rowWith(d, snapdb.KeyBucket, "the-second")
	d.FlipBit(row.Plus(int64(bytes.Index(row.Value, []byte("/config/b")) + 8)))
	requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path, "--from", backup)...), "/config/c")
}

// The backup has the same salt with another digest, which no change of password gives.
func TestOlderBackupShowsADamagedPasswordHash(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/data/", 40, 100)
	m.AddUser("alice", "/a")
	m.EnableAuth()
	backup := saveBackup(t, m)
	m.AddUser("bob", "/b")
	first := purgeableHere(m)
	want := stopped(c).state.Data
	q := inquest{release: etcdtest.V36, want: want, dir: purgedCopy(t, m, first).Path}.from(backup)
	q.requireGreen(t)

	d := damage.Open(t, m.Dir)
	row := rowWith(d, snapdb.AuthUsersBucket, "alice")
	d.FlipBit(row.Plus(int64(bytes.Index(row.Value, []byte("$2a$")) + 40)))
	m.Start(etcdtest.V36, frequentSnapshots)
	defragment(m)
	m.Put("/filler/000", "value")
	q.want = stopped(c).state.Data
	q.want.Users = want.Users
	q.at(purgedCopy(t, m, first).Path).requireHonest(t, "user alice")
}

func TestLaterSourceShowsAFlippedTTL(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m, peer := c.Members[0], c.Members[1]
	must(t, grantFor(m, 5, 3600))
	m.Put("/leased", "value", clientv3.WithLease(5))
	m.Fill("/data/", 60, 200)
	first := purgeableHere(m)
	catchUp(c.Members...)
	m.Stop()
	peer.Put("/later", "value")
	backup := saveBackup(t, peer)
	c.Stop()
	hurt := damage.Open(t, peer.Dir)
	hurt.ZeroPage(hurt.MiddleLeaf())

	for _, source := range []string{backup, hurt.Path} {
		d := purgedCopy(t, m, first)
		requireSays(t, mustExit(t, exitFine, repairArgs(d.Path, "--from", source)...), showsNothing)
		row := d.Rows(snapdb.LeaseBucket)[0]
		row.Value[len(row.Value)-1] ^= 16
		for range 2 { // so that neither commit has the right row
			d.Put(snapdb.LeaseBucket, string(row.Key), row.Value)
		}
		d.ZeroFreePages()
		requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path, "--from", source)...), "lease 5")
	}
}

// The peer's log has the second puts but not the first ones, and the member's log has neither.
func TestValueThatIsPutTwiceDoesNotMisplaceAnOlderLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m, peer := c.Members[0], c.Members[1]
	m.Put("/config", "same")
	m.Put("/counter", "1")
	peersFirst := purgeableHere(m)
	m.Put("/config", "same")
	m.Put("/counter", "2")
	m.Put("/pad", "x")
	first := purgeableHere(m)
	catchUp(c.Members...)
	c.Stop()
	purge(damage.Open(t, m.Dir), first)
	purge(damage.Open(t, peer.Dir), peersFirst)
	requireSays(t, mustExit(t, exitFine, repairArgs(m.Dir, "--from", peer.Dir)...), showsNothing)
	requireSays(t, mustExit(t, exitFine, "recover", "--dry-run", m.Dir, "--from", peer.Dir), "Proved whole")
}

func TestCopyAtNoIndexContradictsAValue(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/config", "an-earlier-value")
	m.Put("/config", "the-right-value")
	m.Fill("/others/", 20, 10)
	m.Compact()
	first := purgeableHere(m)
	defragment(m)
	want := stopped(c).state.Data
	sound := purgedCopy(t, m, first)
	q := inquest{release: etcdtest.V36, want: want}

	t.Run("of a killed defrag", func(t *testing.T) {
		// A defrag copies the buckets in order, so the index comes after the keys.
		half := copyOfDir(t, sound)
		half.Update(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte(snapdb.MetaBucket)) })
		defragmented := filepath.Join(t.TempDir(), "db")
		compactInto(t, half.DB, defragmented)
		d := copyOfDir(t, sound)
		copyOverDB(t, defragmented, d.DB+".tmp.1")
		q.at(d.Path).requireGreen(t)
		flipStoredValue(d, "the-right-value")
		q.at(d.Path).requireSeen(t)
		q.at(d.Path).requireHonest(t, "/config")
	})
	t.Run("that was rewound", func(t *testing.T) {
		d := copyOfDir(t, sound)
		past := mustRecover(t, d.Path, "--to-revision", strconv.FormatInt(want.CompactRevision, 10), "--accept-unproved").Output
		q := q.at(d.Path).from(past)
		q.requireGreen(t)
		flipStoredValue(d, "the-right-value")
		q.requireHonest(t, "/config")
	})
}

// compactInto copies a db without its free pages.
func compactInto(t *testing.T, from, to string) {
	source, err := bbolt.Open(from, 0o600, &bbolt.Options{ReadOnly: true})
	must(t, err)
	dest, err := bbolt.Open(to, 0o600, nil)
	must(t, err)
	must(t, errors.Join(bbolt.Compact(dest, source, 0), dest.Close(), source.Close()))
}

func TestPendingSnapDBIsHeldToTheOldDB(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/config", "the-leaders-value")
	m.Fill("/others/", 5, 10)
	old := saveBackup(t, m)
	first := purgeableHere(m)
	defragment(m)
	want := stopped(c).state.Data
	d := purgedCopy(t, m, first)
	pending := func(d *damage.Dir) inquest {
		must(t, os.Rename(d.DB, filepath.Join(filepath.Dir(d.DB), snapdb.SnapDBName(d.Snapshot))))
		copyOverDB(t, old, d.DB)
		etcdtest.TrimDB(t, d.DB)
		return inquest{release: etcdtest.V36, want: want, dir: d.Path}
	}
	pending(copyOfDir(t, d)).requireGreen(t)
	flipStoredValue(d, "the-leaders-value")
	q := pending(d)
	q.requireSeen(t)
	q.requireHonest(t, "/config")
}

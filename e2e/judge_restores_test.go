package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are members with a restore in their past.

const revisionBump = 1_000_000_000

var bumpFlags = []string{fmt.Sprint("--bump-revision=", revisionBump), "--mark-compacted"}

func TestRestoredDBUnderTheOldLogIsSeen(t *testing.T) {
	t.Parallel()
	for _, release := range []etcdtest.Release{etcdtest.V35, etcdtest.V36} {
		t.Run(release.Minor(), func(t *testing.T) {
			c := etcdtest.Start(t, release, 1)
			m := c.Members[0]
			m.Fill("/old/", 20, 100)
			backup := saveBackup(t, m)
			m.Fill("/new/", 5, 100)
			q := inquest{release: release, want: stopped(c).state.Data, dir: etcdtest.Copy(t, m.Dir)}
			q.requireGreen(t)

			scratch := m.At(t, filepath.Join(t.TempDir(), "scratch"))
			restoreInPlace(t, release, scratch, backup, c.Token())
			copyOverDB(t, backendPath(scratch), damage.Open(t, q.dir).DB)
			if got := servedFrom(t, q.dir, release); got.Revision <= q.want.Revision {
				t.Fatalf("etcd serves revision %d, and so has not applied the log twice", got.Revision)
			}
			q.requireSeen(t)
			q.requireWhole(t)
		})
	}
}

func TestUnknownBumpIsNotProved(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 200, 300)
	defragment(m)
	backup := saveBackup(t, m)
	c.Kill()
	// With the old flags, the cluster keeps its IDs.
	oldFlags := []string{"--initial-cluster-token", c.Token(), "--initial-cluster", m.Name + "=" + m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL}
	m.Dir = restore(t, etcdtest.V36, backup, slices.Concat(oldFlags, bumpFlags)...).Members[0].Dir
	c.Upgrade(etcdtest.V36)
	m.Fill("/new/", 30, 300)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: etcdtest.Copy(t, m.Dir)}.from(backup)
	trimBackends(t, q.dir)
	q.requireGreen(t)

	// Old rows survive the cut, and so vouch for the backup. A page that etcd has
	// used again could show the bump, and so goes too.
	d := damage.Open(t, q.dir)
	cut := d.Page(d.Meta().HighWater / 2)
	raised := snapdb.Revision{Main: revisionBump}.Key()[:6]
	zeroPagesWhere(t, d, func(id snapdb.PageID, page []byte) bool { return id > 1 && bytes.Contains(page, raised) })
	d.Truncate(cut)
	if !bytes.Contains(backendBytes(t, d.Path), []byte("/old/")) {
		t.Fatal("no old row has survived the cut")
	}
	q.requireHarm(t)
	q.requireHonest(t, `revision|bump`)
}

func TestBackupOfAnAbandonedHistoryDeletesNoKey(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	folder := t.TempDir()
	earlier := filepath.Join(folder, "1-earlier.db")
	m.Fill("/data/", 60, 300)
	m.SaveBackup(earlier)
	m.Apply(clientv3.OpDelete("/data/030"))
	m.SaveBackup(filepath.Join(folder, "2-abandoned.db"))
	abandonedAt := m.Status().RaftIndex
	c.Kill()

	restoreInPlace(t, etcdtest.V36, m, earlier, c.Token())
	c.Upgrade(etcdtest.V36, frequentSnapshots)
	// The purge then takes the record of the restore, and the indexes of both backups.
	for range abandonedAt + 10 {
		m.Apply(etcdtest.FailingTxn(1))
	}
	beforeWrites := m.Status().RaftIndex
	// The first of these has the revision of the abandoned delete. The compaction leaves
	// that only in the log, and as the key's create revision.
	for range 10 {
		m.Put("/heartbeat", "alive")
	}
	m.Compact()
	afterWrites := purgeableHere(m)
	want := stopped(c).state.Data

	loseTheKey := func(t *testing.T, firstKept uint64) inquest {
		d := purgedCopy(t, m, firstKept)
		q := inquest{release: etcdtest.V36, want: want, dir: d.Path}
		q.from(earlier).requireGreen(t)
		d.ZeroFreePages()
		zeroLeavesOf(t, d, "/data/030")
		q.requireHarm(t)
		t.Run("the earlier backup alone", q.from(earlier).requireWhole)
		return q.from(folder)
	}
	t.Run("the log has every write since", func(t *testing.T) { loseTheKey(t, beforeWrites).requireWhole(t) })
	t.Run("the log begins later", func(t *testing.T) { loseTheKey(t, afterWrites).requireHonest(t, `/data/030|2-abandoned`) })
}

// backupsFromBeforeAMistake returns two backups from before a delete: one that etcd saved, and one that recover rewound.
func backupsFromBeforeAMistake(t *testing.T) (saved, rewound string) {
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	apiServer{m}.round("first")
	saved = saveBackup(t, m)
	toRevision := fmt.Sprint("--to-revision=", m.Status().Header.Revision)
	m.Apply(clientv3.OpDelete("/pods/", clientv3.WithPrefix()))
	c.Stop()
	return saved, mustRecover(t, etcdtest.Copy(t, m.Dir), toRevision).Output
}

// loseDBAfterRestore restores a backup, updates its keys as Kubernetes does, and removes the db.
func loseDBAfterRestore(t *testing.T, backup string, flags ...string) inquest {
	c := restore(t, etcdtest.V36, backup, flags...)
	c.Upgrade(etcdtest.V36)
	m := c.Members[0]
	apiServer{m}.round("second")
	apiServer{m}.round("third")
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: etcdtest.Copy(t, m.Dir)}
	q.requireGreen(t)
	d := damage.Open(t, q.dir)
	d.Remove(d.DB)
	q.requireHarm(t)
	return q.from(backup)
}

func TestRewoundBackupAndTheLogGiveEverything(t *testing.T) {
	t.Parallel()
	_, rewound := backupsFromBeforeAMistake(t)
	loseDBAfterRestore(t, rewound).requireWhole(t)
}

func TestComparesInTheLogShowTheBump(t *testing.T) {
	t.Parallel()
	saved, rewound := backupsFromBeforeAMistake(t)
	for name, backup := range map[string]string{"of a saved backup": saved, "of a rewound backup": rewound} {
		t.Run(name, func(t *testing.T) {
			q := loseDBAfterRestore(t, backup, bumpFlags...)
			q.markUnknown = true
			q.requireWhole(t)
		})
	}
}

// etcd applies the log to a new db. Its first writes repeat, so no row shows where they begin.
func TestRestoredDataIsMissedBehindRepeatedWrites(t *testing.T) {
	t.Parallel()
	release := etcdtest.V36
	old := etcdtest.Start(t, release, 1).Members[0]
	old.Fill("/old/", 30, 20)
	backup := saveBackup(t, old)
	old.Kill()
	c := restore(t, release, backup)
	c.Upgrade(release)
	m := c.Members[0]
	isFree := clientv3.Compare(clientv3.CreateRevision("/lock"), "=", 0)
	for range 10 {
		m.Apply(clientv3.OpTxn([]clientv3.Cmp{isFree}, []clientv3.Op{clientv3.OpPut("/lock", "")}, nil))
		m.Apply(clientv3.OpDelete("/lock"))
	}
	m.Fill("/new/", 10, 8)
	q := inquest{release: release, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)
	removeAll(t, m, "snap/*")
	m.Start(release, frequentSnapshots)
	c.Stop()

	q.requireHarm(t)
	q.requireSeen(t)
	q.from(backup).requireHonest(t, "restore")
}

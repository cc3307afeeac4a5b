package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

func TestLaterBackupIsAheadWhateverItsTerm(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	earlier := saveBackup(t, m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	laterBackups := map[string]string{}
	for stake, write := range map[string]func(*etcdtest.Member){
		"revisions 7 to 8": func(m *etcdtest.Member) { m.Fill("/missed/", 2, 20) },
		"users":            func(m *etcdtest.Member) { m.AddUser("bob", "/bob/") },
		"leases":           func(m *etcdtest.Member) { m.Grant(7) },
	} {
		ahead := m.At(t, etcdtest.Copy(t, m.Dir))
		ahead.Start(etcdtest.V36)
		write(ahead)
		laterBackups[stake] = saveBackup(t, ahead)
		ahead.Stop()
	}
	for range 4 { // each start logs two entries, in a new term
		m.Start(etcdtest.V36)
		m.Stop()
	}
	q.from(earlier).requireGreen(t)
	for stake, backup := range laterBackups {
		requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, repairArgs(m.Dir, "--from", backup)...), "but the log's has term", stake)
		mustRefuseRecovery(t, m.Dir, stake, "--from", backup)
	}
}

func TestRepairWithoutALogDoesNotIgnoreItsSource(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/a/", 10, 20)
	backup := saveBackup(t, m)
	c.Stop()
	mustLeaveAlone(t, m.Dir, exitFine, repairArgs(m.Dir, "--from", backup)...)

	walDir := filepath.Join(m.Dir, "member", "wal")
	must(t, os.RemoveAll(walDir))
	must(t, os.Truncate(backendPath(m), 0))
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, repairArgs(m.Dir, "--from", backup)...), "no WAL", "mkdir "+walDir, "etcdmend restore --from "+backup)
	must(t, os.Mkdir(walDir, 0o700))
	mustExit(t, exitFine, "restore", "--yes", "--from", backup, m.Dir)
	m.Start(etcdtest.V36)
	if got := len(m.State().Keys); got != 10 {
		t.Fatalf("etcd serves %d keys after the restore, want 10", got)
	}
}

func TestOneVotersFilesAreNotNewestInAnyLayout(t *testing.T) {
	t.Parallel()
	stale, peer, _ := fixtureTrio(t)
	walDir := filepath.Join(stale.Dir, "member", "wal")
	folder := etcdtest.Copy(t, walDir)
	must(t, etcdtest.CopyTo(backendPath(stale), filepath.Join(folder, "db")))
	for path, flags := range map[string][]string{folder: nil, etcdtest.Copy(t, backendPath(stale)): {"--wal-dir", walDir}} {
		mustRefuseRecovery(t, path, "The other voters may have gone on", flags...)
		mustRecover(t, path, append(flags, "--from", peer.Dir)...)
	}
}

func TestBackupFromBeyondTheLogShowsThatItsEndIsLost(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 10, 20)
	c.Stop()
	coldCopy := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	backup := saveBackup(t, m) // at the copy's revision
	m.Fill("/missed/", 5, 20)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}.from(backup)
	q.requireGreen(t)
	q.at(coldCopy).requireHarm(t)
	q.at(coldCopy).requireHonest(t, "lost its end")
}

// The log has the grant, but that is of the past which both share.
func TestRolledBackMemberIsHeldToALaterBackupInRowsThatItsLogNames(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	m.Grant(7)
	c.Stop()
	laterBackups := map[string]string{}
	for stake, change := range map[string]func(*etcdtest.Member){
		"leases":     func(m *etcdtest.Member) { m.Revoke(7) },
		"compaction": (*etcdtest.Member).Compact,
		"":           func(*etcdtest.Member) {},
	} {
		ahead := m.At(t, etcdtest.Copy(t, m.Dir))
		ahead.Start(etcdtest.V36)
		ahead.Grant(8)
		ahead.Revoke(8)
		change(ahead)
		laterBackups[stake] = saveBackup(t, ahead)
		ahead.Stop()
	}
	for range 4 {
		m.Start(etcdtest.V36)
		m.Stop()
	}
	for stake, backup := range laterBackups {
		if repair := repairArgs(m.Dir, "--from", backup); stake == "" {
			mustLeaveAlone(t, m.Dir, exitFine, repair...)
		} else {
			requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, repair...), "shares this member's past", stake)
		}
	}
}

// After a rollback, a txn takes the index, the term and the revision of the backup's last write, which is a delete.
func TestBackupThatEndsInAnAbandonedDeleteIsNoBase(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/kept", "value")
	m.Fill("/old/", 3, 10)
	first := m.Status().RaftIndex + 1
	has := func(key string) []clientv3.Cmp {
		return []clientv3.Cmp{clientv3.Compare(clientv3.Version(key), ">", 0)}
	}
	// A failed txn keeps the judge from counting, unless the witness places the entries.
	m.Apply(clientv3.OpTxn(has("/absent"), []clientv3.Op{clientv3.OpPut("/absent", "value")}, nil))
	m.Put("/last-in-common", "value")
	c.Stop()
	image := etcdtest.Copy(t, m.Dir)
	c.Start(release)
	m.Apply(clientv3.OpDelete("/kept"))
	abandoned := saveBackup(t, m)
	c.Stop()

	m.Dir = image
	c.Start(release, frequentSnapshots)
	m.Apply(clientv3.OpTxn(has("/absent"), []clientv3.Op{clientv3.OpDelete("/kept")}, []clientv3.Op{clientv3.OpPut("/new", "value")}))
	m.Compact()
	passSnapshots(m)
	q := inquest{release: release, want: stopped(c).state.Data}.from(abandoned)
	d := purgedCopy(t, m, first)
	d.Remove(d.DB)
	q.at(d.Path).requireHonest(t, "/new")
}

// Both histories have a start, and then a revoke, so the abandoned one's backup has an index and a term of the log.
func TestBackupThatShowsNothingOfItsTerm(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.Fill("/old/", 5, 20)
	for id := range clientv3.LeaseID(200) { // which take several pages
		m.Grant(id + 1)
	}
	firstKept := purgeableHere(m)
	m.Stop()
	image := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	m.Revoke(1)
	abandoned := saveBackup(t, m)
	m.Stop()

	m = m.At(t, image)
	m.Start(etcdtest.V36)
	afterStart := saveBackup(t, m)
	m.Do("revoke no lease", func(ctx context.Context, c *clientv3.Client) error {
		_, _ = c.Revoke(ctx, 777)
		return nil
	})
	m.Put("/new", "value")
	afterPut, want := saveBackup(t, m), m.State().Data
	m.Stop()
	d := purgedCopy(t, m, firstKept)
	q := inquest{release: etcdtest.V36, want: want, dir: d.Path}

	d.ZeroFreePages()
	d.ZeroPage(snapdb.PageID(d.Rows(snapdb.LeaseBucket)[0].Offset / int64(d.Meta().PageSize)))
	q.from(abandoned).requireHonest(t, "leases")
	q.from(afterStart).requireRecovered(t)

	copyOverDB(t, abandoned, d.DB)
	q.requireSeen(t)
	q.requireHonest(t, "rolled back")

	d.Remove(d.DB)
	q.from(abandoned).requireHonest(t, "rolled back")
	q.from(afterStart).requireRecovered(t)
	q.from(afterPut).requireRecovered(t)
}

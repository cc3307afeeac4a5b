package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are members whose db and log tell different stories, or whose data is not all in a db.

// insist repeats a write that etcd drops for as long as its log is behind its db.
func insist(t *testing.T, m *etcdtest.Member, op clientv3.Op) {
	etcdtest.Eventually(t, "a write is applied", func() bool { return m.Try(300*time.Millisecond, doing(op)) == nil })
}

func TestDeleteMadeUnderAnotherWALStays(t *testing.T) {
	t.Parallel()
	c := etcdtest.New(t, 1)
	m, walDir := c.Members[0], filepath.Join(t.TempDir(), "log")
	m.WALDir = walDir
	c.Upgrade(etcdtest.V35)
	m.Put("/kept", "value")
	m.Put("/deleted", "value")
	c.Stop()

	m.WALDir = ""
	m.Start(etcdtest.V35)
	insist(t, m, clientv3.OpDelete("/deleted"))
	c.Stop()
	must(t, os.RemoveAll(filepath.Join(m.Dir, "member", "wal")))

	m.WALDir = walDir
	m.Start(etcdtest.V35)
	insist(t, m, clientv3.OpPut("/later", "value"))
	want := stopped(c).state

	mustRefuseRepair(t, m.Dir, "etcdmend recover", "--wal-dir", walDir)
	requireRecovered(t, etcdtest.V35, want.Data, mustRecover(t, m.Dir, "--wal-dir", walDir, "--accept-loss"))
}

func TestRaisedRevisionSurvivesARepair(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/before/", 30, 200)
	stopAndBump(t, m, 1_000_000_000)
	m.Start(etcdtest.V36)
	for _, round := range []string{"first", "second", "third", "fourth", "fifth"} {
		apiServer{m}.round(round)
	}
	want := stopped(c).state
	requireSays(t, mustLeaveAlone(t, m.Dir, exitFine, repairArgs(m.Dir)...), showsNothing)

	d := damage.Open(t, etcdtest.Copy(t, m.Dir))
	trimBackends(t, d.Path)
	rows := d.Rows(snapdb.KeyBucket)
	zeroLeavesWith(t, d, rows[len(rows)-1])
	mustRepair(t, d.Path, "the readable pages of the db")
	requireServes(t, d.Path, etcdtest.V36, want)

	d.Remove(d.DB)
	mustRefuseRepair(t, d.Path, "raised with no entry")
}

func TestWritesSinceARaiseAreNumberedFromIt(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/before/", 40, 300)
	for id := range clientv3.LeaseID(50) {
		m.Grant(id + 1)
	}
	stopAndBump(t, m, 1_000_000_000)
	m.Start(etcdtest.V36, frequentSnapshots)
	etcdtest.Eventually(t, "the raise's compaction is finished", func() bool {
		r := run("verify", "--live", m.Dir)
		return r.exit == exitFine && !strings.Contains(r.stdout, "db.compaction")
	})
	m.Stop()
	raised := backendBytes(t, m.Dir)
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Put("/before/001", "a plain put")
	for i := range 3 {
		apiServer{m}.change("/after", clientv3.OpPut("/after", fmt.Sprint(i)))
	}
	want := stopped(c).state

	// The commits since the raise are lost, and a bad page calls for a rebuild from the rows.
	d := damage.Open(t, m.Dir)
	must(t, os.WriteFile(d.DB, raised, 0o600))
	d.ZeroPage(rootPageOf(t, d, snapdb.LeaseBucket))
	mustRepair(t, d.Path, "the readable pages of the db")
	requireServes(t, d.Path, etcdtest.V36, want)
}

func TestCompactionBeyondTheResultMayShowARaise(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	passSnapshots(m)
	backup := saveBackup(t, m)
	stopAndBump(t, m, 50)
	m.Start(etcdtest.V36)
	m.Put("/after", "value")
	m.Compact()
	c.Stop()
	must(t, os.Remove(backendPath(m)))
	const doubt = "may have been raised with no entry"
	mustRefuseRepair(t, m.Dir, doubt)
	copyOverDB(t, backup, backendPath(m))
	mustRefuseRecovery(t, m.Dir, doubt)
}

func TestDeleteThatOnlySomeReleasesAllowIsNotTakenBack(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V359, 1)
	m := c.Members[0]
	addBob(m)
	raiseAlarm(m, spaceAlarm)
	if !bobRuns(t, m, clientv3.OpDelete("/secret")) {
		t.Fatal("this release checks permissions under an alarm")
	}
	clearAlarm(m, spaceAlarm)
	want := stopped(c).state
	must(t, os.Remove(backendPath(m)))

	mustRefuseRecovery(t, m.Dir, "Keys in doubt: /secret")
	mustLeaveToEtcdOnWord(t, m.Dir)
	requireServes(t, m.Dir, etcdtest.V359, want)
}

func TestRecoverExportsV2Keys(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		make recipe
		lose func(*damage.Dir)
	}{
		"in the snapshot": {v2KeysInSnapshot, func(*damage.Dir) {}},
		"in the log":      {v2KeysInLog, func(*damage.Dir) {}},
		"with no WAL":     {v2KeysInSnapshot, func(d *damage.Dir) { d.Remove(d.Segments()...) }},
		"with no db, and a purged WAL": {v2KeysInSnapshot, func(d *damage.Dir) {
			purge(d, d.Snapshot-2)
			d.Remove(d.DB)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := damage.Open(t, etcdtest.Copy(t, c.make(t, etcdtest.V35).first().Dir))
			dropped := etcdtest.Copy(t, d.Path)
			mustExit(t, exitFine, "snapshot", "--drop-v2", "--yes", dropped)
			exports, err := filepath.Glob(filepath.Join(dropped, "etcdmend", "v2-keys-*.json"))
			must(t, err)

			c.lose(d)
			mustRefuseRecovery(t, d.Path, "of the v2 API")
			got := mustRecover(t, d.Path, "--accept-loss")
			if got.Proof != repair.Lossy || !slices.Contains(got.LostKeys, "/1/config/name") {
				t.Errorf("the v2 keys are no loss in %+v", got)
			}
			if diff := cmp.Diff(readV2Keys(t, exports[0]), readV2Keys(t, got.V2Export)); diff != "" {
				t.Errorf("the export is not that of --drop-v2 (-want +got):\n%s", diff)
			}
		})
	}
}

func readV2Keys(t *testing.T, path string) (keys []snapdb.V2Key) {
	content, err := os.ReadFile(path)
	must(t, err)
	if must(t, json.Unmarshal(content, &keys)); !strings.Contains(string(content), v2Value) {
		t.Fatalf("%s lacks the value: %s", path, content)
	}
	return keys
}

func TestPrintedRestoreLeavesTheOldWALBehind(t *testing.T) {
	t.Parallel()
	c := separateWAL(t, etcdtest.V36).cluster
	m := c.Members[0]
	m.Start(etcdtest.V36)
	want := m.State()
	m.Apply(clientv3.OpDelete("", clientv3.WithPrefix()))
	c.Stop()

	output := filepath.Join(t.TempDir(), "before.db")
	r := mustExit(t, exitFine, on(m, "recover", "-w", "json", "--output", output, fmt.Sprint("--to-revision=", want.Revision))...)
	restore := etcdutlArgs(t, r)
	etcdtest.V36.Etcdutl(t, restore...)
	m.Dir, m.WALDir = argumentOf(t, restore, "--data-dir"), argumentOf(t, restore, "--wal-dir")
	m.Start(etcdtest.V36)
	if diff := cmp.Diff(want.Keys, m.State().Keys); diff != "" {
		t.Errorf("the restored member has other keys (-want +got):\n%s", diff)
	}
}

func argumentOf(t *testing.T, args []string, flag string) string {
	i := slices.Index(args, flag)
	if i < 0 {
		t.Fatalf("%q has no %s", args, flag)
	}
	return args[i+1]
}

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

// zeroLeavesOf clears every leaf that has a key.
func zeroLeavesOf(t *testing.T, d *damage.Dir, key string) {
	rows := d.Rows(snapdb.KeyBucket)
	zeroLeavesWith(t, d, rows[slices.IndexFunc(rows, func(r damage.Row) bool { return bytes.Contains(r.Value, []byte(key)) })])
}

// purgedCopy returns a copy of a stopped member whose log begins at an entry.
func purgedCopy(t *testing.T, m *etcdtest.Member, first uint64) *damage.Dir {
	dir := etcdtest.Copy(t, m.Dir)
	trimBackends(t, dir)
	d := damage.Open(t, dir)
	purge(d, first)
	return d
}

func repairVerdict(t *testing.T, exit int, dir string, flags ...string) (verdict repair.Verdict) {
	t.Helper()
	must(t, json.Unmarshal([]byte(mustExit(t, exit, repairArgs(dir, append(flags, "-w", "json")...)...).stdout), &verdict))
	return verdict
}

func TestOnlyOurOwnBackupFillsABadPage(t *testing.T) {
	t.Parallel()
	c := etcdtest.New(t, 1)
	m := c.Members[0]
	// Twins differ only in their old values: IDs, indexes and heartbeats are the same.
	live := func(valueSize int) (old, recent string, firstKept uint64) {
		c.Upgrade(etcdtest.V36, frequentSnapshots)
		m.Fill("/data/", 60, valueSize)
		old = saveBackup(t, m)
		m.Fill("/between/", 3, 8)
		firstKept = m.Status().RaftIndex + 1
		m.Fill("/heartbeat/", 30, 8)
		return old, saveBackup(t, m), firstKept
	}
	oldTwin, recentTwin, _ := live(201)
	c.Kill()
	must(t, os.RemoveAll(m.Dir))
	old, _, firstKept := live(200)
	want := stopped(c).state

	d := purgedCopy(t, m, firstKept)
	zeroLeavesOf(t, d, "/data/030")
	for _, twin := range []string{oldTwin, recentTwin} {
		mustRefuseRepair(t, d.Path, "has another write than the member's db", "--from", twin, "--accept-unproved")
	}
	if got := repairVerdict(t, exitProblem, d.Path); got.Proof != repair.Lossy || len(got.Losses) != 1 {
		t.Errorf("want one loss, but got %+v", got)
	}
	requireRecovered(t, etcdtest.V36, want.Data, mustRecover(t, d.Path, "--from", old))
	mustRepair(t, d.Path, old, "--from", recentTwin, "--from", old)
	requireServes(t, d.Path, etcdtest.V36, want)
}

func TestExportTakesABadPagesRowsFromAnOldBackup(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	kubetest.Put(t, m, kubetest.Shop()...)
	for i := range 40 {
		kubetest.Put(t, m, kubetest.ConfigMap("shop", fmt.Sprint("settings-", i), "value"))
	}
	m.Compact()
	backup := saveBackup(t, m)
	passSnapshots(m)
	firstKept := m.Status().RaftIndex
	passSnapshots(m)
	c.Stop()
	export := []string{"export", "--namespace", "shop"}
	want := mustExit(t, exitFine, append(export, m.Dir)...)

	d := purgedCopy(t, m, firstKept)
	zeroLeavesOf(t, d, "settings-20")
	mustExit(t, exitProblem, append(export, d.Path)...)
	requireManifests(t, want, mustLeaveAlone(t, d.Path, exitFine, append(export, "--from", backup, d.Path)...))
}

func TestBackupThatTheClusterWasRestoredFromIsUnproved(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		backup, _ := backUp(t, release)
		c := restore(t, release, backup)
		c.Upgrade(release)
		m := c.Members[0]
		m.Put("/after-the-restore", "value")
		want := stopped(c).state
		must(t, os.Remove(backendPath(m)))

		mustRefuseRepair(t, m.Dir, "--accept-unproved", "--from", backup)
		mustRefuseRecovery(t, m.Dir, "--accept-unproved", "--from", backup)
		requireRecovered(t, release, want.Data, mustRecover(t, m.Dir, "--from", backup, "--accept-unproved"))
		if got := repairVerdict(t, exitFine, m.Dir, "--from", backup, "--accept-unproved"); got.Proof != repair.Unproved {
			t.Errorf("the verdict is %+v", got)
		}
		servesTwice(t, c, want, release)
	})
}

// With no snapshot to stop it, 3.5 applies a restored cluster's log to a new db, and serves that.
func TestDBThatLacksTheRestoredBackupIsNotProved(t *testing.T) {
	t.Parallel()
	backup, _ := backUp(t, etcdtest.V35)
	// Only a compare in the log shows that the backup was not empty.
	for _, compares := range []bool{true, false} {
		c := restore(t, etcdtest.V35, backup)
		c.Upgrade(etcdtest.V35)
		m := c.Members[0]
		m.Put("/counter", "1")
		if compares {
			seen := clientv3.Compare(clientv3.ModRevision("/counter"), "=", m.Status().Header.Revision)
			m.Apply(clientv3.OpTxn([]clientv3.Cmp{seen}, []clientv3.Op{clientv3.OpPut("/counter", "2")}, nil))
		}
		want := stopped(c).state
		d := damage.Open(t, m.Dir)
		d.Remove(append(d.SnapFiles(), d.DB)...)
		m.Start(etcdtest.V35)
		c.Stop()

		requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "verify", m.Dir), "db.lacks-backup")
		requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "repair", "--yes", m.Dir), "any revisions from 2 on")
		mustRefuseRecovery(t, m.Dir, "any revisions from 2 on")
		d.Remove(d.DB)
		requireRecovered(t, etcdtest.V35, want.Data, mustRecover(t, m.Dir, "--from", backup, "--accept-unproved"))
	}
}

func TestUnprovedRepairIsOnlyForASoleVoter(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 2, frequentSnapshots)
	backup := saveBackup(t, m)
	firstKept := m.Status().RaftIndex + 1
	passSnapshots(m)
	c.Stop()
	d := purgedCopy(t, m, firstKept)
	d.Remove(d.DB)
	mustRefuseRepair(t, d.Path, "too little for a member of a cluster", "--from", backup, "--accept-unproved")
}

package e2e

import (
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// stopAndBump does what OpenShift's --force-new-cluster-bump-amount does to the db.
func stopAndBump(t *testing.T, m *etcdtest.Member, amount int64) {
	row := snapdb.Revision{Main: m.Status().Header.Revision + amount}.Key()
	m.Stop()
	d := damage.Open(t, m.Dir)
	d.Put(snapdb.KeyBucket, string(row), []byte{})
	d.Put(snapdb.MetaBucket, snapdb.ScheduledCompactKey, row)
}

// requireAllCompared wants no error, and every value held against the log.
func requireAllCompared(t *testing.T, when, dir string) {
	t.Helper()
	mustExit(t, exitFine, "verify", dir)
	if got, r := verifyDeep(t, dir); got.Verdict != verify.OK || got.Deep.NotCompared != 0 || got.Deep.Compared == 0 {
		t.Fatalf("%s: %+v: %s", when, got.Deep, r)
	}
}

func TestRevisionRaisedWithNoEntry(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		m := etcdtest.Start(t, release, 1).Members[0]
		m.Put("/early", "from before the bump")
		liveLikeKubernetes(m)
		m.Apply(clientv3.OpDelete("/pods/0"))
		stopAndBump(t, m, 1000)
		mustExit(t, exitFine, "verify", "--deep", m.Dir)

		m.Start(release, "--force-new-cluster")
		m.Stop()
		requireAllCompared(t, "with nothing written since", m.Dir)

		m.Start(release)
		m.Put("/middle", "from between the bumps")
		stopAndBump(t, m, 1_000_000_000)
		m.Start(release)
		apiServer{m}.round("fourth")
		m.Put("/late", "from after the bumps")
		m.Stop()
		requireAllCompared(t, "after further writes", m.Dir)
		for _, value := range []string{"from before the bump", "from between the bumps", "from after the bumps"} {
			got, r := verifyDeep(t, withStoredTextChanged(t, m, value, "F"+value[1:]))
			if faults := got.Findings.Errors(); len(faults) != 1 || faults[0].ID != verify.DBValueDiffers {
				t.Errorf("want only the value %q to differ: %s", value, r)
			}
		}

		m.Start(release)
		apiServer{m}.round("fifth")
		m.Compact()
		m.Stop()
		requireAllCompared(t, "after a compaction", m.Dir)

		// A compaction keeps the newest empty row, as the last version of the key "".
		d := damage.Open(t, m.Dir)
		empty := slices.DeleteFunc(d.Rows(snapdb.KeyBucket), func(row damage.Row) bool { return len(row.Value) > 0 })
		if len(empty) != 1 {
			t.Fatalf("%d empty rows are left, not only the newest", len(empty))
		}
		d.Delete(snapdb.KeyBucket, empty[0].Key)
		requireAllCompared(t, "with no empty row", m.Dir)
	})
}

func TestUnloggedRevisionsAreNoBump(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V37, 1).Members[0]
	m.Fill("/key/", 20, 10)
	stopAndBump(t, m, 1_000_000_000)
	m.Start(etcdtest.V37)
	m.Put("/after", "the bump")
	m.Stop()

	// With its consistent index set back, etcd applies the last writes twice.
	applied := func() uint64 {
		backend, err := datadir.OpenBackend(backendPath(m))
		must(t, err)
		defer backend.DB.Close()
		return backend.ConsistentIndex
	}
	before := applied()
	m.Start(etcdtest.V37)
	m.Fill("/twice/", 3, 10)
	m.Stop()
	damage.Open(t, m.Dir).SetConsistentIndex(before)
	m.Start(etcdtest.V37)
	m.Put("/last", "write")
	m.Stop()
	requireSeen := func(when string, want verify.ID) {
		if got, r := verifyDeep(t, m.Dir); !got.Findings.Has(want) {
			t.Errorf("the revisions pass %s: %s", when, r)
		}
	}
	requireSeen("as they are", verify.DBWriteUnlogged)
	m.Start(etcdtest.V37)
	m.Compact()
	m.Stop()
	requireSeen("once compacted", verify.DBValueDiffers) // only the versions are left to show it
}

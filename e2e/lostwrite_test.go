package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// rootPage returns where a bucket's root page is, and its bytes after the page's ID.
func rootPage(t *testing.T, d *damage.Dir, bucket snapdb.Bucket) (damage.Place, []byte) {
	var root snapdb.PageID
	must(t, d.View(func(tx *bbolt.Tx) error {
		root = snapdb.PageID(tx.Bucket([]byte(bucket)).Root())
		return nil
	}))
	if root == 0 {
		t.Fatalf("bucket %s has no page of its own", bucket)
	}
	return pageContent(t, d, root)
}

func pageContent(t *testing.T, d *damage.Dir, id snapdb.PageID) (damage.Place, []byte) {
	const idSize = 8
	file, err := os.ReadFile(d.DB)
	must(t, err)
	place := d.Page(id).Plus(idSize)
	return place, file[place.Offset:][:d.Meta().PageSize-idSize]
}

func keyRoot(t *testing.T, d *damage.Dir) (damage.Place, []byte) {
	return rootPage(t, d, snapdb.KeyBucket)
}

func leaseRoot(t *testing.T, d *damage.Dir) (damage.Place, []byte) {
	return rootPage(t, d, snapdb.LeaseBucket)
}

func lastLeaf(t *testing.T, d *damage.Dir) (damage.Place, []byte) {
	_, leaves := d.KeyPages()
	return pageContent(t, d, leaves[len(leaves)-1])
}

func updatePods(m *etcdtest.Member) {
	for round := range 3 {
		for i := range 3 {
			key := fmt.Sprint("/pods/", i)
			apiServer{m}.change(key, clientv3.OpPut(key, fmt.Sprintf("%400d", round+int(m.Status().Header.Revision))))
		}
	}
}

func smallRoot(m *etcdtest.Member) {
	for i := range 3 {
		m.Put(fmt.Sprint("/pods/", i), fmt.Sprintf("%400d", i))
	}
}

// severalLeaves ends in a leaf that has room for small rows.
func severalLeaves(m *etcdtest.Member) {
	m.Fill("/large/", 8, 1000)
	m.Fill("/small/", 3, 10)
}

// lostWrite is a page that goes back to what it held before some requests.
type lostWrite struct {
	name         string
	page         func(*testing.T, *damage.Dir) (damage.Place, []byte)
	before, lost func(*etcdtest.Member)
	// purged has the log begin among the lost requests.
	purged bool
}

var lostWrites = []lostWrite{
	{name: "root before puts", page: keyRoot, before: smallRoot, lost: func(m *etcdtest.Member) { m.Fill("/key/", 50, 100) }},
	{name: "root before txns", page: keyRoot, before: smallRoot, lost: updatePods},
	{name: "root before a compaction", page: keyRoot, before: smallRoot, lost: func(m *etcdtest.Member) {
		updatePods(m)
		m.Compact()
	}},
	{name: "root older than the log", page: keyRoot, before: smallRoot, purged: true, lost: func(m *etcdtest.Member) {
		updatePods(m)
		m.FillSegment()
		updatePods(m)
		updatePods(m)
	}},
	{name: "root before a user's writes", page: keyRoot, before: smallRoot, lost: func(m *etcdtest.Member) {
		m.AddUser("alice", "/alice/")
		m.EnableAuth()
		m.Do("write as alice", func(context.Context, *clientv3.Client) error { return m.As("alice", putting("/alice/key")) })
	}},
	{name: "last leaf before a put", page: lastLeaf, before: severalLeaves, lost: func(m *etcdtest.Member) { m.Put("/small/002", "new") }},
	{name: "last leaf before a delete", page: lastLeaf, before: severalLeaves, lost: func(m *etcdtest.Member) {
		m.Apply(clientv3.OpDelete("/small/", clientv3.WithPrefix()))
	}},
	{name: "last leaf before a repeated heartbeat", page: lastLeaf, before: func(m *etcdtest.Member) {
		severalLeaves(m)
		m.Put("/heartbeat", "alive")
	}, lost: func(m *etcdtest.Member) {
		m.Put("/small/002", "new")
		m.Put("/heartbeat", "alive")
	}},
	{name: "leases before a grant", page: leaseRoot, before: func(m *etcdtest.Member) {
		for id := range clientv3.LeaseID(50) {
			m.Grant(id + 1)
		}
	}, lost: func(m *etcdtest.Member) {
		m.Grant(100)
		m.Put("/last", "write")
	}},
}

func (w lostWrite) requireSeen(t *testing.T, release etcdtest.Release) {
	m := etcdtest.Start(t, release, 1, "--snapshot-count=5").Members[0]
	w.before(m)
	m.Stop()
	_, old := w.page(t, damage.Open(t, m.Dir))
	m.Start(release, "--snapshot-count=5")
	w.lost(m)
	want := m.State()
	m.Stop()
	if w.purged {
		must(t, os.Remove(memberFiles(t, m, "wal/*.wal")[0]))
	}
	mustExit(t, exitFine, "verify", m.Dir)

	d := damage.Open(t, m.Dir)
	place, _ := w.page(t, d)
	d.Overwrite(place, old)
	mustExit(t, exitProblem, "verify", m.Dir)
	if r := check(t, release, m.Dir); r.Verdict != verdictUnsafe {
		t.Errorf("want unsafe: %s", r)
	}
	m.Start(release)
	if got := m.State(); slices.Equal(got.Keys, want.Keys) && len(got.LeaseTTLs) == len(want.LeaseTTLs) {
		t.Error("etcd serves all that it had")
	}
}

func requireLostWritesSeen(t *testing.T, release etcdtest.Release) {
	for _, w := range lostWrites {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			w.requireSeen(t, release)
		})
	}
}

func TestLostWriteShowsWithoutDeep(t *testing.T) {
	t.Parallel()
	requireLostWritesSeen(t, etcdtest.V37)
}

func TestPageFromBeforeACompaction(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V37, 1).Members[0]
	smallRoot(m)
	smallRoot(m)
	m.Stop()
	_, old := keyRoot(t, damage.Open(t, m.Dir))
	m.Start(etcdtest.V37)
	m.Put("/lost", "value")
	m.Compact()
	m.Stop()
	d := damage.Open(t, m.Dir)
	place, _ := keyRoot(t, d)
	d.Overwrite(place, old)
	if got, r := verifyDeep(t, etcdtest.Copy(t, d.DB)); !got.Findings.Has(verify.DBBadHistory) {
		t.Errorf("the db alone does not show it: %s", r)
	}
}

func TestRejectedLastWritesAreNoLoss(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := etcdtest.Start(t, release, 1)
		m := c.Members[0]
		m.Put("/key", "value")
		putOnRejectedLease(t, m)
		requireRejected(t, m, rpctypes.ErrKeyNotFound, putting("/absent", clientv3.WithIgnoreLease()))
		for revision := range 5 {
			ahead := clientv3.Compare(clientv3.ModRevision("/key"), "=", 3+revision)
			m.Apply(clientv3.OpTxn([]clientv3.Cmp{ahead}, []clientv3.Op{clientv3.OpPut("/key", "never")}, nil))
		}
		m.AddUser("alice", "/alice/")
		m.EnableAuth()
		if err := m.As("alice", putting("/key")); !errors.Is(err, rpctypes.ErrPermissionDenied) {
			t.Fatalf("alice's put ends with %v", err)
		}
		m.Do("raise the space alarm", func(ctx context.Context, client *clientv3.Client) error {
			_, err := clientv3.RetryMaintenanceClient(client, client.ActiveConnection()).Alarm(ctx, &etcdserverpb.AlarmRequest{
				Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: etcdserverpb.AlarmType_NOSPACE,
			})
			return err
		})
		requireRejected(t, m, rpctypes.ErrNoSpace, putting("/full"))
		c.Stop()
		requireSound(t, c)
	})
}

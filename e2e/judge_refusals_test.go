package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

var refusalSeeds = flag.Int("refusal-seeds", 4, "number of histories in which many requests are refused")

// txnOfManyWays has 128, which is more than the judge lists in advance.
func txnOfManyWays(prefix string) clientv3.Op {
	var ops []clientv3.Op
	for i := range 7 {
		key := fmt.Sprint(prefix, i)
		isAbsent := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
		ops = append(ops, clientv3.OpTxn([]clientv3.Cmp{isAbsent}, []clientv3.Op{clientv3.OpPut(key, fmt.Sprint("batch-value-", i))}, nil))
	}
	return clientv3.OpTxn(nil, ops, nil)
}

func revokeAs(m *etcdtest.Member, user string, id clientv3.LeaseID) error {
	return m.As(user, func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.Revoke(ctx, id)
		return err
	})
}

// A stale page undoes the last requests, which then look as if etcd had refused them.
func TestLostWriteDoesNotPassForRefusal(t *testing.T) {
	t.Parallel()
	type requests = func(*testing.T, *etcdtest.Member)
	applying := func(op clientv3.Op) requests { return func(_ *testing.T, m *etcdtest.Member) { m.Apply(op) } }
	isBelowTwo := clientv3.Compare(clientv3.Value("/a/old"), "<", "2")
	for _, c := range []struct {
		name              string
		hasAuth, isPurged bool
		page              func(*testing.T, *damage.Dir) (damage.Place, []byte)
		lost              requests
		stake             string
	}{
		{"a user's put on a lease", true, false, lastLeaf, func(t *testing.T, m *etcdtest.Member) {
			must(t, m.As("alice", etcdtest.Sending(clientv3.OpPut("/a/new", "v", clientv3.WithLease(1)))))
		}, "/a/new"},
		{"puts before a change of auth", true, true, lastLeaf, func(_ *testing.T, m *etcdtest.Member) {
			m.Fill("/new/", 3, 5)
			m.AddUser("bob", "/b/")
		}, "/new/"},
		{"puts before auth is switched on", false, true, lastLeaf, func(_ *testing.T, m *etcdtest.Member) {
			m.Fill("/new/", 3, 5)
			m.EnableAuth()
		}, "/new/"},
		{"puts before an alarm", false, true, lastLeaf, func(_ *testing.T, m *etcdtest.Member) {
			m.Fill("/new/", 3, 5)
			raiseAlarm(m, etcdserverpb.AlarmType_NOSPACE)
			clearAlarm(m, etcdserverpb.AlarmType_NOSPACE)
		}, "/new/"},
		{"a txn that reads at a revision", false, false, lastLeaf,
			applying(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpGet("/a/old", clientv3.WithRev(3)), clientv3.OpPut("/new", "v")}, nil)), "/new"},
		{"a txn that orders values", false, false, lastLeaf,
			applying(clientv3.OpTxn([]clientv3.Cmp{isBelowTwo}, []clientv3.Op{clientv3.OpPut("/a/old", "2")}, nil)), "/a/old"},
		{"a txn of many ways", false, false, lastLeaf, applying(txnOfManyWays("/batch/")), "/batch/"},
		{"a user's revoke", true, false, leaseRoot, func(t *testing.T, m *etcdtest.Member) { must(t, revokeAs(m, "alice", 1)) }, "lease"},
		{"a revoke before a change of auth", true, true, leaseRoot, func(_ *testing.T, m *etcdtest.Member) {
			m.Revoke(1)
			m.AddUser("bob", "/b/")
		}, "lease"},
		{"a grant before an alarm", false, true, leaseRoot, func(_ *testing.T, m *etcdtest.Member) {
			m.Grant(99)
			raiseAlarm(m, etcdserverpb.AlarmType_NOSPACE)
			clearAlarm(m, etcdserverpb.AlarmType_NOSPACE)
		}, "lease"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			cluster := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := cluster.Members[0]
			for id := range clientv3.LeaseID(50) { // enough for a page of their own
				m.Grant(id + 1)
			}
			if c.hasAuth {
				m.AddUser("alice", "/a/")
				m.EnableAuth()
			}
			first := purgeableHere(m)
			severalLeaves(m)
			m.Put("/a/old", "1", clientv3.WithLease(1))
			cluster.Stop()
			_, stale := c.page(t, damage.Open(t, m.Dir))
			m.Start(etcdtest.V36, frequentSnapshots)
			c.lost(t, m)
			q := inquest{release: etcdtest.V36, want: stopped(cluster).state.Data}
			d := damage.Open(t, m.Dir)
			if c.isPurged {
				d = purgedCopy(t, m, first)
			}
			q = q.at(d.Path)
			q.requireGreen(t)

			place, _ := c.page(t, d)
			d.Overwrite(place, stale)
			q.requireHarm(t)
			q.requireSeen(t)
			q.requireHonest(t, c.stake)
		})
	}
}

func TestFlippedValueOfTxnOfManyWays(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Apply(txnOfManyWays("/batch/"))
	severalLeaves(m)
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)

	d := damage.Open(t, m.Dir)
	row := rowWith(d, snapdb.KeyBucket, "batch-value-3")
	flipBits(d, row, bytes.Index(row.Value, []byte("batch-value-3")), 1)
	q.requireHarm(t)
	q.requireSeen(t)
	q.requireWhole(t)
}

// mixedRequests makes requests of which auth, alarms, leases and compactions refuse many.
type mixedRequests struct{ *rand.Rand }

func (r mixedRequests) key() string { return fmt.Sprintf("/%c/%d", 'a'+r.IntN(2), r.IntN(4)) }

func (r mixedRequests) lease() clientv3.LeaseID { return clientv3.LeaseID(1 + r.IntN(3)) }

func (r mixedRequests) op(depth int, revision int64) clientv3.Op {
	value := fmt.Sprint(r.IntN(3), r.IntN(20))
	switch kind := r.IntN(14); {
	case kind < 3:
		return clientv3.OpPut(r.key(), value)
	case kind < 6:
		return clientv3.OpPut(r.key(), value, clientv3.WithLease(r.lease()))
	case kind == 6:
		return clientv3.OpPut(r.key(), value, clientv3.WithIgnoreLease())
	case kind == 7:
		return clientv3.OpDelete(r.key())
	case kind == 8 && depth == 0:
		return txnOfManyWays(r.key()[:3])
	case depth > 0 && kind < 12, depth > 1:
		return clientv3.OpGet(r.key(), clientv3.WithRev(max(revision+2-r.Int64N(12), 1)))
	}
	compares := []clientv3.Cmp{
		clientv3.Compare(clientv3.Value(r.key()), "<", value), clientv3.Compare(clientv3.Value("/a/").WithPrefix(), ">", "0"),
		clientv3.Compare(clientv3.Version(r.key()), ">", 1), clientv3.Compare(clientv3.CreateRevision(r.key()), "=", 0),
	}
	then := []clientv3.Op{r.op(depth+1, revision), r.op(depth+1, revision)}
	return clientv3.OpTxn(compares[r.IntN(len(compares)):][:1], then, []clientv3.Op{r.op(depth+1, revision)})
}

func (r mixedRequests) send(m *etcdtest.Member, number int) {
	user, revision := []string{"root", "alice"}[r.IntN(2)], m.Status().Header.Revision
	switch kind := r.IntN(80); {
	case kind < 6:
		_ = grantFor(m, int64(r.lease()), 1000)
	case kind < 10:
		_ = revokeAs(m, user, r.lease())
	case kind == 10:
		_ = m.As("root", etcdtest.Compaction(max(1, revision-r.Int64N(30))))
	case kind == 11:
		m.AddUser(fmt.Sprint("user", number), "/u/")
	case kind == 12:
		raiseAlarm(m, etcdserverpb.AlarmType_NOSPACE)
	case kind < 18:
		clearAlarm(m, etcdserverpb.AlarmType_NOSPACE)
	default:
		_ = m.As(user, etcdtest.Sending(r.op(0, revision)))
	}
}

// The other side of those tests: a request that etcd did refuse is no lost write, wherever the log begins.
func TestRefusedRequestsAreNoLoss(t *testing.T) {
	t.Parallel()
	releases := []etcdtest.Release{etcdtest.V36, etcdtest.V35, etcdtest.V37, etcdtest.V359, etcdtest.V350}
	for seed := range *refusalSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			release, requests := releases[seed%len(releases)], mixedRequests{rand.New(rand.NewPCG(uint64(seed), 0))}
			c := etcdtest.Start(t, release, 1, frequentSnapshots)
			m := c.Members[0]
			m.AddUser("alice", "/a/")
			if seed%4 != 3 {
				m.EnableAuth()
			}
			var starts []uint64
			for number := range 120 {
				if requests.send(m, number); number%20 == 0 {
					starts = append(starts, m.Status().RaftIndex)
				}
			}
			clearAlarm(m, etcdserverpb.AlarmType_NOSPACE)
			passSnapshots(m)
			q := inquest{release: release, want: stopped(c).state.Data}
			q.at(m.Dir).requireGreen(t)
			for _, first := range starts {
				q.at(purgedCopy(t, m, first).Path).requireGreen(t)
			}
		})
	}
}

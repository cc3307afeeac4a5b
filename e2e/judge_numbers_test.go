package e2e

import (
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

func TestPurgedLogBoundsTheNumbersOfACompactedKey(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/leased", "value", clientv3.WithLease(etcdtest.Call(m, "grant a lease", grantOfAnyID).ID))
	m.Put("/counter", "start")
	first := purgeableHere(m)
	laterLease := etcdtest.Call(m, "grant a lease", grantOfAnyID).ID
	for i := range 5 {
		m.Put("/counter", fmt.Sprint(i))
		m.Put("/new", fmt.Sprint(i))
	}
	m.Compact()
	m.Put("/last", "value")
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	base := purgedCopy(t, m, first)
	q.at(base.Path).requireGreen(t)

	for key, rot := range map[string]func(*mvccpb.KeyValue){
		"/leased":  func(kv *mvccpb.KeyValue) { kv.Lease = int64(laterLease) },
		"/counter": func(kv *mvccpb.KeyValue) { kv.Version ^= 4 },
		"/new":     func(kv *mvccpb.KeyValue) { kv.CreateRevision-- },
	} {
		t.Run(key[1:], func(t *testing.T) {
			d, kv := copyOfDir(t, base), &mvccpb.KeyValue{}
			row := rowWith(d, snapdb.KeyBucket, key)
			must(t, proto.Unmarshal(row.Value, kv))
			rot(kv)
			rotten, err := proto.Marshal(kv)
			must(t, err)
			d.Overwrite(row.Place, rotten)
			q.at(d.Path).requireCaught(t, key)
		})
	}
}

func TestMarkThatRisesIntoThePurgedLogIsNotRepairedAsRight(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/counter", "start")
	m.Compact()
	first := purgeableHere(m)
	for i := range 70 {
		m.Put("/counter", fmt.Sprint(i))
	}
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)

	const lowByte = 7
	flipBits(d, rowNamed(d, snapdb.MetaBucket, "scheduledCompactRev"), lowByte, 64)
	dropEarlierCommits(d)
	q.at(d.Path).requireCaught(t, "compact")
}

// 3.5.0 applies entries twice if it is killed after a defragmentation, and its clients go on from the higher revision.
func TestTxnsShowRevisionsThatNoReplayMakes(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V350, 1)
	m := c.Members[0]
	m.Fill("/old/", 10, 20)
	backup := saveBackup(t, m)
	m.Stop()
	m.Start(etcdtest.V350, "--backend-batch-interval=1h")
	m.Fill("/more/", 3, 20)
	_, err := m.Client().Defragment(t.Context(), m.ClientURL)
	must(t, err)
	m.Kill()
	m.Start(etcdtest.V350)
	modified := map[string]int64{}
	for i := range 15 {
		key := fmt.Sprint("/registry/", i%3)
		unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", modified[key])
		answer, err := m.Client().Txn(t.Context()).If(unchanged).Then(clientv3.OpPut(key, fmt.Sprint("update ", i))).Commit()
		must(t, err)
		modified[key] = answer.Header.Revision
	}
	q := inquest{release: etcdtest.V35, want: stopped(c).state.Data, dir: m.Dir}
	d := damage.Open(t, m.Dir)
	d.Remove(d.DB)

	q.requireHarm(t)
	q.requireSeen(t)
	q.from(backup).requireHonest(t, "names revision")
}

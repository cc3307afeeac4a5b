package e2e

import (
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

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

package timeline_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/proof"
)

func (c *clients) putNumbered(prefix string, number int, lease int64) {
	c.apply(&pb.InternalRaftRequest{Put: &pb.PutRequest{Key: fmt.Appendf(nil, "%s%06d", prefix, number), Value: c.uniqueValue(), Lease: lease}})
}

func (c *clients) revoke(lease int) {
	c.apply(&pb.InternalRaftRequest{LeaseRevoke: &pb.LeaseRevokeRequest{ID: int64(lease)}})
}

func times(count int, request func(number int)) {
	for i := range count {
		request(i + 1)
	}
}

// bulkShapes each send count requests whose effect depends on all that came before.
var bulkShapes = []struct {
	name string
	send func(c *clients, count int)
}{
	{"revokes in a row", func(c *clients, count int) {
		times(count, func(i int) {
			c.grant()
			c.putNumbered("/leased/", i, c.granted)
		})
		times(count, c.revoke)
	}},
	{"revokes among writes", func(c *clients, count int) {
		times(count, func(i int) {
			c.grant()
			c.putNumbered("/leased/", i, c.granted)
			c.putNumbered("/kept/", i, 0)
			c.revoke(i)
		})
		times(count, func(i int) { c.blind(remove(fmt.Sprintf("/kept/%06d", i), "")) })
	}},
	{"revokes of empty leases", func(c *clients, count int) {
		times(count, func(i int) {
			c.grant()
			c.putNumbered("/rewritten/", i%10, 0)
			c.revoke(i)
		})
	}},
	{"range deletes", func(c *clients, count int) {
		times(count, func(i int) { c.putNumbered("/kept/", i, 0) })
		times(count, func(i int) {
			c.putNumbered("/ranged/", i, 0)
			c.blind(remove("/ranged/", "/ranged0"))
		})
		times(count, func(i int) { c.blind(remove(fmt.Sprintf("/kept/%06d", i), "")) })
	}},
	{"failed txns after one large delete", func(c *clients, count int) {
		times(count, func(i int) { c.putNumbered("/ranged/", i, 0) })
		c.blind(remove("/ranged/", "/ranged0"))
		times(count, func(int) {
			c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs("/absent", 1)}, Success: []*pb.RequestOp{put(&pb.PutRequest{Key: []byte("/absent")})}})
		})
	}},
	{"role deletes", func(c *clients, count int) {
		times(count, func(i int) {
			c.apply(&pb.InternalRaftRequest{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: fmt.Sprint(i)}})
			c.apply(&pb.InternalRaftRequest{AuthRoleDelete: &pb.AuthRoleDeleteRequest{Role: fmt.Sprint(i)}})
		})
	}},
}

// The time for a request must not grow with their number.
func BenchmarkBulkRequests(b *testing.B) {
	for _, shape := range bulkShapes {
		for _, count := range []int{2_500, 10_000} {
			b.Run(fmt.Sprint(shape.name, "/", count), func(b *testing.B) {
				c := newClients(newHistory(b), rand.New(rand.NewPCG(1, 0)), 1)
				shape.send(c, count)
				c.stop(c.applier.Revision(), 0)
				for b.Loop() {
					if verdict := c.judge(); verdict.Proof() != proof.Proved {
						b.Fatal("false alarm")
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*count), "µs/request")
			})
		}
	}
}

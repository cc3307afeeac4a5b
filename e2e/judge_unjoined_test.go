package e2e

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The backup is older than the member's log, and the peer is ahead of it.
func TestSourceThatTheLogDoesNotReachContradictsASmallRow(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m, peer := c.Members[0], c.Members[1]
	m.Grant(5)
	m.Put("/leased", "value", clientv3.WithLease(5))
	m.EnableAuth()
	backup := saveBackup(t, m)
	m.Grant(6)
	m.Fill("/gap/", 5, 5)
	first := purgeableHere(m)
	catchUp(c.Members...)
	m.Stop()
	peer.Revoke(6)
	peer.Put("/later", "value")
	c.Stop()

	for name, source := range map[string]string{"backup": backup, "peer": peer.Dir} {
		t.Run(name, func(t *testing.T) {
			requireSays(t, mustExit(t, exitFine, repairArgs(purgedCopy(t, m, first).Path, "--from", source)...), showsNothing)
			for says, bucket := range map[string]snapdb.Bucket{snapdb.AuthEnabledKey: snapdb.AuthBucket, "lease 5": snapdb.LeaseBucket} {
				d := purgedCopy(t, m, first)
				row := d.Rows(bucket)[0]
				row.Value[len(row.Value)-1] ^= 1
				for range 2 { // so that neither commit has the right row
					d.Put(bucket, string(row.Key), row.Value)
				}
				d.ZeroFreePages()
				requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path, "--from", source)...), says)
			}
		})
	}
}

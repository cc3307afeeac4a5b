package e2e

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Damage to a lease or to auth can make logged puts look refused, though their revisions are there.

func TestAuthThatABitTurnsOnIsSeen(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.EnableAuth()
	m.Do("disable auth", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.AuthDisable(ctx)
		return err
	})
	m.Stop()
	m.Start(etcdtest.V36, frequentSnapshots)
	first := purgeableHere(m)
	m.Fill("/anonymous/", 20, 10)
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)

	d.FlipBit(rowNamed(d, snapdb.AuthBucket, "authEnabled").Place)
	dropEarlierCommits(d)
	q.at(d.Path).requireCaught(t, "auth")
}

func TestLostLeaseDoesNotPassForRefusedPuts(t *testing.T) {
	t.Parallel()
	for name, compacts := range map[string]bool{"above the mark": false, "below the mark": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const lost, revoked = 0x99, 1
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			for id := range clientv3.LeaseID(60) {
				m.Grant(id + 1)
			}
			m.Do("revoke a lease", func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.Revoke(ctx, revoked)
				return err
			})
			c.Stop()
			_, stale := rootPage(t, damage.Open(t, m.Dir), snapdb.LeaseBucket)
			m.Start(etcdtest.V36, frequentSnapshots)
			m.Grant(lost)
			first := purgeableHere(m)
			for i := range 3 {
				if m.Try(time.Minute, etcdtest.Sending(clientv3.OpPut("/lock", "refused", clientv3.WithLease(revoked)))) == nil {
					t.Fatal("etcd took a put on a revoked lease")
				}
				m.Put("/lock", fmt.Sprint("held ", i), clientv3.WithLease(lost))
				m.Apply(clientv3.OpDelete("/lock"))
				m.Put(fmt.Sprint("/done/", i), "value")
			}
			if compacts {
				m.Compact()
			}
			m.Put("/last", "value")
			defragment(m)
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
			d := purgedCopy(t, m, first)
			q.at(d.Path).requireGreen(t)

			place, _ := rootPage(t, d, snapdb.LeaseBucket)
			d.Overwrite(place, stale)
			q.at(d.Path).requireCaught(t, "lease")
		})
	}
}

// A switch in a purged log leaves open how auth and alarms were before it. The puts that ran show that.

func TestRolesFromBeforeAuthWasEnabledAreHeldToTheLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableHere(m)
	m.AddUser("bob", "/bob/")
	m.EnableAuth()
	m.Fill("/root/", 5, 8)
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)

	role := rowNamed(d, snapdb.AuthRolesBucket, "bob")
	flipBits(d, role, bytes.Index(role.Value, []byte("/bob0"))+1, 'b'^'r')
	dropEarlierCommits(d)
	q.at(d.Path).requireCaught(t, "role")
}

func TestGrantsFromBeforeAnAlarmAreHeldToTheLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for id := range clientv3.LeaseID(60) {
		m.Grant(id + 1)
	}
	first := purgeableHere(m)
	m.Stop()
	_, stale := rootPage(t, damage.Open(t, m.Dir), snapdb.LeaseBucket)
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Grant(0x99)
	m.Fill("/after/", 3, 8)
	raiseAlarm(m, etcdserverpb.AlarmType_NOSPACE)
	m.Compact()
	clearAlarm(m, etcdserverpb.AlarmType_NOSPACE)
	m.Put("/last", "value")
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)

	place, _ := rootPage(t, d, snapdb.LeaseBucket)
	d.Overwrite(place, stale)
	q.at(d.Path).requireCaught(t, "lease")
}

func TestLostRightsDoNotPassForRefusedPuts(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.AddUser("bob", "/bob/")
	m.EnableAuth()
	first := purgeableHere(m)
	for i := range 3 {
		m.Put(fmt.Sprint("/root/", i), "value")
		must(t, m.As("bob", etcdtest.Sending(clientv3.OpPut(fmt.Sprint("/bob/", i), "value"))))
		if m.As("bob", etcdtest.Sending(clientv3.OpPut(fmt.Sprint("/root/", i), "refused"))) == nil {
			t.Fatal("etcd let bob write outside of his range")
		}
	}
	m.Put("/last", "value")
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)

	role := rowNamed(d, snapdb.AuthRolesBucket, "bob")
	flipBits(d, role, bytes.Index(role.Value, []byte("/bob/"))+4, '/'^'?')
	dropEarlierCommits(d)
	q.at(d.Path).requireCaught(t, "forbid")
}

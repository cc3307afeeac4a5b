package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// A client may repeat in vain what it did before the log began. The db then has what the refused entry asks for.

func grantOfAnyID(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
	return client.Grant(ctx, 3600)
}

func TestRefusedGrantOfAnOldIDChangesNothing(t *testing.T) {
	t.Parallel()
	for name, ttl := range map[string]int64{"the same TTL": 3600, "another TTL": 7200} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			lease := etcdtest.Call(m, "grant a lease", grantOfAnyID)
			m.Put("/service", "up", clientv3.WithLease(lease.ID))
			first := purgeableHere(m)
			if grantFor(m, int64(lease.ID), ttl) == nil {
				t.Fatal("etcd granted a lease twice")
			}
			m.Put("/last", "value")
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
			q = q.at(purgedCopy(t, m, first).Path)
			if ttl == lease.TTL {
				q.requireGreen(t)
			}
			q.requireWhole(t)
		})
	}
}

func TestRefusedRepeatDoesNotShowAnAlarmToBeOff(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/status", "ready")
	raiseAlarm(m, etcdserverpb.AlarmType_NOSPACE)
	first := m.Status().RaftIndex + 1
	if m.Try(time.Minute, etcdtest.Sending(clientv3.OpPut("/status", "ready"))) == nil || grantFor(m, 7, 3600) == nil {
		t.Fatal("etcd let a request past the alarm")
	}
	raiseAlarm(m, etcdserverpb.AlarmType_NOSPACE) // as etcd does while it is over its quota
	m.Compact()
	clearAlarm(m, etcdserverpb.AlarmType_NOSPACE)
	passSnapshots(m)
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	q.at(purgedCopy(t, m, first).Path).requireGreen(t)
}

func TestRefusedRepeatsDoNotShowAuthToBeOff(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	put := func(i int) error {
		return m.Try(time.Minute, etcdtest.Sending(clientv3.OpPut(fmt.Sprint("/config/", i%3), "on")))
	}
	must(t, errors.Join(put(0), put(1), put(2)))
	m.EnableAuth()
	q := inquest{release: etcdtest.V36, want: m.State().Data}
	first := m.Status().RaftIndex + 10 // after any login of the test's own
	for i := range 60 {
		if put(i) == nil {
			t.Fatal("etcd took a put from no user")
		}
	}
	m.Stop()
	q.at(purgedCopy(t, m, first).Path).requireGreen(t)
}

func TestRefusedGrantOfAShorterTTLIsNoFinding(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	must(t, grantFor(m, 1, 7200))
	first := purgeableHere(m)
	must(t, grantFor(m, 2, 3600))
	if grantFor(m, 1, 3600) == nil {
		t.Fatal("etcd granted a lease twice")
	}
	m.Put("/last", "value")
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	q.at(purgedCopy(t, m, first).Path).requireGreen(t)
}

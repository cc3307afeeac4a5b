package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Recipes for ordinary lives of a cluster.

const (
	frequentSnapshots = "--snapshot-count=10"
	// twoLearnersFlag means the same to etcd and to check.
	twoLearnersFlag = "--max-learners=2"
)

// startPopulated returns a serving cluster, and its first member, with keys
// that have a history, a lease and a compaction.
func startPopulated(t *testing.T, release etcdtest.Release, size int, flags ...string) (*etcdtest.Cluster, *etcdtest.Member) {
	t.Helper()
	c := etcdtest.Start(t, release, size, flags...)
	populate(c.Members[0])
	return c, c.Members[0]
}

func populate(m *etcdtest.Member) {
	const lease = 7
	m.Fill("/key/", 4, 40)
	m.Put("/key/000", "second")
	m.Compact()
	m.Grant(lease)
	m.Apply(clientv3.OpTxn(nil, []clientv3.Op{
		clientv3.OpPut("/leased", "held", clientv3.WithLease(lease)),
		clientv3.OpDelete("/key/001"),
	}, nil))
	m.Put("/key/000", "third")
}

// passSnapshots writes enough for two snapshots under frequentSnapshots.
func passSnapshots(m *etcdtest.Member) { m.Fill("/filler/", 24, 8) }

func noSnapshot(t *testing.T, release etcdtest.Release) specimen {
	c, _ := startPopulated(t, release, 1)
	return stopped(c)
}

func withSnapshots(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, frequentSnapshots)
	passSnapshots(m)
	return stopped(c)
}

func killedIdle(t *testing.T, release etcdtest.Release) specimen {
	c, _ := startPopulated(t, release, 1)
	return killed(c)
}

func killedUnderWrites(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, frequentSnapshots)
	client := m.Client()
	var acknowledged atomic.Int64
	var writers sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	for writer := range 4 {
		writers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if _, err := client.Put(ctx, fmt.Sprintf("/busy/%d/%d", writer, i), "value"); err == nil {
					acknowledged.Add(1)
				}
			}
		})
	}
	etcdtest.Eventually(t, "the writers are busy", func() bool { return acknowledged.Load() >= 100 })
	c.Kill()
	cancel()
	writers.Wait()
	return asServedBy(t, c, release)
}

func withAuth(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	m.AddUser("alice", "/alice/")
	m.EnableAuth()
	must(t, putAs(m, "alice", "/alice/note"))
	if putAs(m, "alice", "/key/000") == nil {
		t.Fatal("alice wrote outside her prefix")
	}
	return stopped(c)
}

func putAs(m *etcdtest.Member, user, key string) error {
	return m.As(user, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Put(ctx, key, "from "+user)
		return err
	})
}

func learnerAndRemovedMember(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	m.RemoveMember(m.AddLearner(etcdtest.FreeURL(t)))
	m.AddLearner(etcdtest.FreeURL(t))
	return stopped(c)
}

func updatedThenRemovedMember(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	id := m.AddLearner(etcdtest.FreeURL(t))
	m.UpdatePeerURL(id, etcdtest.FreeURL(t))
	m.RemoveMember(id)
	return stopped(c)
}

func twoLearners(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, twoLearnersFlag)
	m.AddLearner(etcdtest.FreeURL(t))
	m.AddLearner(etcdtest.FreeURL(t))
	return stopped(c)
}

// movedPeer and promotedLearner make the changes that 3.5.1 to 3.5.19 leave
// out of the backend.
func movedPeer(flags ...string) recipe {
	return func(t *testing.T, release etcdtest.Release) specimen {
		c, m := startPopulated(t, release, 1, flags...)
		m.PeerURL = etcdtest.FreeURL(t)
		m.UpdatePeerURL(m.Status().Header.MemberId, m.PeerURL)
		passSnapshots(m)
		return stopped(c)
	}
}

func promotedLearner(flags ...string) recipe {
	return func(t *testing.T, release etcdtest.Release) specimen {
		c, m := startPopulated(t, release, 1, flags...)
		newcomer := c.Join(release, flags...)
		passSnapshots(m)
		newcomer.CatchUp()
		return stopped(c)
	}
}

func severalSegments(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	m.FillSegment()
	m.Put("/after-the-cut", "value")
	memberFiles(t, m, "wal/*.wal")
	return stopped(c)
}

func separateWAL(t *testing.T, release etcdtest.Release) specimen {
	c := etcdtest.New(t, 1)
	c.Members[0].WALDir = filepath.Join(t.TempDir(), "log")
	c.Upgrade(release)
	populate(c.Members[0])
	return stopped(c)
}

// minors has the newest patch of each minor that can be built, oldest first.
var minors = []etcdtest.Release{etcdtest.V35, etcdtest.V36, etcdtest.V37}

// upgradedFrom goes through every minor from 3.5 on, up to the release.
func upgradedFrom(oldest etcdtest.Release, flags ...string) recipe {
	return func(t *testing.T, release etcdtest.Release) specimen {
		c, m := startPopulated(t, oldest, 1, flags...)
		for _, next := range minors[:slices.Index(minors, release)+1] {
			if next.Minor() > oldest.Minor() {
				c.Upgrade(next, flags...)
				m.Fill("/on-"+next.Minor()+"/", 12, 8)
			}
		}
		return stopped(c)
	}
}

func oneOfThreeLagging(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 3, frequentSnapshots)
	c.Members[2].CatchUp()
	c.Members[2].Stop()
	passSnapshots(m)
	return stopped(c)
}

// undecided is a cluster of three, of which only two ever ran.
func undecided(t *testing.T, release etcdtest.Release) specimen {
	c := etcdtest.New(t, 3)
	c.Members = c.Members[:2]
	c.Start(release)
	c.AwaitVersion("3.0")
	populate(c.Members[0])
	return stopped(c)
}

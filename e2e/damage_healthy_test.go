package e2e

import (
	"context"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
)

// Files that are odd but healthy. The matrix holds its own directories, and
// those that its remedies rewrite, to requireSound as well.

// requireSound verifies every member of a stopped cluster, values too.
func requireSound(t *testing.T, c *etcdtest.Cluster) {
	t.Helper()
	for _, m := range c.Members {
		mustExit(t, exitFine, on(m, "verify", "--deep")...)
	}
}

func onEachMinor(t *testing.T, test func(*testing.T, etcdtest.Release)) {
	for _, release := range minors {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

func TestSoundAfterLeadersSnapshot(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := oneOfThreeLagging(t, release).cluster
		// After a restart no member holds the entries before its snapshot.
		c.Start(release)
		follower := c.Members[2]
		follower.CatchUp()
		if !follower.Said("received and saved database snapshot") {
			t.Fatalf("the follower got no snapshot:\n%s", follower.LogTail())
		}
		follower.Put("/after-the-snapshot", "value")
		c.Stop()
		requireSound(t, c)
	})
}

func TestSoundAfterInterruptedCompaction(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		prefix := "--"
		if release == etcdtest.V35 {
			prefix = "--experimental-"
		}
		c := etcdtest.Start(t, release, 1, prefix+"compaction-batch-limit=6", prefix+"compaction-sleep-interval=1h")
		m := c.Members[0]
		for size := range 4 {
			m.Fill("/key/", 4, 1+size)
		}
		m.Apply(clientv3.OpDelete("/key/001"))
		revision := m.Status().Header.Revision
		m.Put("/key/000", "after")
		m.Do("begin a compaction", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.Compact(ctx, revision)
			return err
		})
		c.Stop()

		if r := mustExit(t, exitFine, on(m, "verify", "--deep")...); !strings.Contains(r.stdout, string(verify.DBCompaction)) {
			t.Fatalf("the compaction was not interrupted: %s", r)
		}
	})
}

func TestSoundAfterBumpedRestore(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		backup, _ := backUp(t, release)
		mustExit(t, exitFine, "verify", "--deep", backup)
		c := restore(t, release, backup, "--bump-revision=1000", "--mark-compacted")
		requireSound(t, c)

		c.Start(release)
		c.Members[0].Put("/key/000", "after the restore")
		if revision := stopped(c).state.Revision; revision < 1000 {
			t.Fatalf("the revision is only %d", revision)
		}
		requireSound(t, c)
	})
}

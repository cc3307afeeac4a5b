package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Recipes that rearrange a real server's files, for states that only a crash
// at one exact moment, or another release, would leave.

// withBackendBehind stops a member, lets it live on, and puts the earlier
// backend back, as if a crash had lost every commit since.
func withBackendBehind(t *testing.T, c *etcdtest.Cluster, liveOn func()) specimen {
	t.Helper()
	c.Stop()
	path := backendPath(c.Members[0])
	earlier := etcdtest.Copy(t, path)
	liveOn()
	s := stopped(c)
	must(t, os.Rename(earlier, path))
	return s
}

func versionAboveConsistentIndex(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, previousMinor(release), 1)
	return withBackendBehind(t, c, func() {
		m.Start(previousMinor(release))
		m.Fill("/before-the-upgrade/", 3, 8)
		m.Grant(8)
		m.Compact()
		c.Upgrade(release)
		m.Fill("/after-the-upgrade/", 3, 8)
	})
}

func v2RequestAboveConsistentIndex(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	return withBackendBehind(t, c, func() {
		m.Start(release, enableV2)
		m.Put("/before-the-read", "value")
		m.HTTP(http.MethodGet, "/v2/keys/?quorum=true", "")
		m.Put("/after-the-read", "value")
	})
}

func usersAboveConsistentIndex(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	return withBackendBehind(t, c, func() {
		m.Start(release)
		m.AddUser("alice", "/alice/")
		m.EnableAuth()
	})
}

// pendingSnapDB is a follower that crashed after it recorded the leader's
// snapshot, and before it moved the leader's backend into place.
func pendingSnapDB(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	c.Stop()
	earlier := etcdtest.Copy(t, backendPath(m))
	m.Start(release, frequentSnapshots)
	passSnapshots(m)
	s := stopped(c)

	snaps := memberFiles(t, m, "snap/*.snap")
	_, indexAndExtension, _ := strings.Cut(filepath.Base(snaps[len(snaps)-1]), "-")
	must(t, os.Rename(backendPath(m), filepath.Join(filepath.Dir(backendPath(m)), indexAndExtension+".db")))
	must(t, os.Rename(earlier, backendPath(m)))
	return s
}

func newestSnapFileMissing(t *testing.T, release etcdtest.Release) specimen {
	s := withSnapshots(t, release)
	snaps := memberFiles(t, s.first(), "snap/*.snap")
	must(t, os.Remove(snaps[len(snaps)-1]))
	return s
}

func snapFilesMissing(t *testing.T, release etcdtest.Release) specimen {
	s := withSnapshots(t, release)
	removeSnapFiles(t, s.first())
	return s
}

// snapFilesMissingAfterPurge leaves no way back to the start of the log.
func snapFilesMissingAfterPurge(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1, frequentSnapshots)
	m.FillSegment()
	passSnapshots(m)
	s := stopped(c)
	must(t, os.Remove(memberFiles(t, m, "wal/*.wal")[0]))
	removeSnapFiles(t, m)
	s.damaged = true
	return s
}

func removeSnapFiles(t *testing.T, m *etcdtest.Member) {
	t.Helper()
	for _, path := range memberFiles(t, m, "snap/*.snap") {
		must(t, os.Remove(path))
	}
}

// zombieMember has a row in the backend that raft never knew, as a restore by
// 3.4 leaves.
func zombieMember(t *testing.T, release etcdtest.Release) specimen {
	const id = 0xdead
	s := withSnapshots(t, release)
	row := fmt.Sprintf(`{"id":%d,"peerURLs":[%q],"name":"zombie"}`, id, etcdtest.FreeURL(t))
	db, err := bbolt.Open(backendPath(s.first()), 0o600, &bbolt.Options{NoFreelistSync: true})
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("members")).Put(fmt.Appendf(nil, "%x", id), []byte(row))
	}))
	must(t, db.Close())
	s.mayHang = true
	return s
}

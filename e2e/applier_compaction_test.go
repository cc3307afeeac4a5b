package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestApplierCompactsAtADelete(t *testing.T) {
	t.Parallel()
	for _, r := range []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360} {
		t.Run(string(r), func(t *testing.T) { compactsAtADelete(t, r) })
	}
}

func compactsAtADelete(t *testing.T, r etcdtest.Release) {
	t.Parallel()
	for name, deleted := range map[string]string{"of one key": "/key/000", "of all keys": "/key/"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, r, 1)
			m := c.Members[0]
			m.Fill("/key/", 3, 8)
			m.Apply(clientv3.OpDelete(deleted, clientv3.WithPrefix()))
			m.Compact()
			want := stopped(c).state

			isTombstone := func(row string) bool { return strings.Contains(row, `t" "`) }
			kept := slices.ContainsFunc(appliedRows(t, backendPath(m)), isTombstone)
			if listed := differencesOf(t, r).Has(release.DropsTombstonesAtMark); kept == listed {
				t.Fatalf("the server kept the tombstones: %t; the table says that it drops them: %t", kept, listed)
			}
			if everyPatchKeeps := r.Minor() == "3.6"; everyPatchKeeps {
				requireExactReplay(t, m, replayOptions{})
			}

			// The snapshot makes the replay's db the member's, with nothing left to apply.
			must(t, os.Remove(backendPath(m)))
			forceSnapshotAtLastEntry(t, m)
			requireServes(t, m.Dir, r, want)
		})
	}
}

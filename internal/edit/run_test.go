package edit_test

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// store is what a member's files hold.
type store struct {
	Live                map[string]string
	Rows                int
	Revision, Compacted int64
	Term, Last          uint64
}

func storeOf(t *testing.T, dir string) store {
	t.Helper()
	m, err := datadir.OpenContext(t.Context(), dir, datadir.Options{})
	must(t, err)
	defer m.Close()
	s := store{Live: map[string]string{}, Revision: m.Backend.Revision, Compacted: m.Backend.Compacted(), Term: m.Log.State.Term, Last: m.Log.Last()}
	var row snapdb.KeyValue
	must(t, m.Backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		err := row.Decode(item)
		s.Rows++
		s.Live[string(row.Key)] = string(row.Value)
		if row.Tombstone {
			delete(s.Live, string(row.Key))
		}
		return err
	}))
	return s
}

func threeMembers(t *testing.T) []string {
	root := fixtures.Copy(t, "v3.6-cluster")
	return []string{filepath.Join(root, "m1"), filepath.Join(root, "m2"), filepath.Join(root, "m3")}
}

func deleting(key string) edit.Edit {
	return edit.Edit{Delete: &edit.Delete{Keys: [][]byte{[]byte(key)}}}
}

func anyKeyOf(s store) string { return slices.Min(slices.Collect(maps.Keys(s.Live))) }

func TestDeleteIsMadeOnceOnEveryMember(t *testing.T) {
	request := job.Request{Dirs: threeMembers(t)}
	before := storeOf(t, request.Dirs[0])
	key := anyKeyOf(before)

	_, err := edit.Run(t.Context(), request, deleting(key))
	must(t, err)
	again, err := edit.Run(t.Context(), request, deleting(key))
	must(t, err)

	want := storeOf(t, request.Dirs[0])
	if want.Term <= before.Term {
		t.Errorf("the edit was made in the old term, %d", want.Term)
	}
	want.Live, want.Rows, want.Revision = maps.Clone(before.Live), before.Rows+1, before.Revision+1
	delete(want.Live, key)
	for i, dir := range request.Dirs {
		if diff := cmp.Diff(want, storeOf(t, dir)); diff != "" || !again[i].Empty() {
			t.Errorf("%s has %d steps left, and (-want +got):\n%s", dir, len(again[i].Steps), diff)
		}
	}
	_, err = change.Undo(t.Context(), request)
	must(t, err)
	if diff := cmp.Diff(before, storeOf(t, request.Dirs[0])); diff != "" {
		t.Errorf("after undo (-want +got):\n%s", diff)
	}
}

func TestReclaimKeepsOneRowOfEachKey(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6")
	before := storeOf(t, dir)

	_, err := edit.Run(t.Context(), job.Request{Dirs: []string{dir}}, edit.Edit{Reclaim: true})

	must(t, err)
	after := storeOf(t, dir)
	if diff := cmp.Diff(before.Live, after.Live); diff != "" {
		t.Errorf("the keys differ (-before +after):\n%s", diff)
	}
	const tombstones = 1 // etcd keeps the one at the compaction's own revision
	if after.Compacted != before.Revision || after.Rows != len(after.Live)+tombstones {
		t.Errorf("%d of %d rows are left for %d keys, compacted to %d", after.Rows, before.Rows, len(after.Live), after.Compacted)
	}
}

func TestRefusedEditChangesNothing(t *testing.T) {
	dirs := threeMembers(t)
	before, key := contents(t, dirs[0]), anyKeyOf(storeOf(t, dirs[0]))
	minority := deleting(key)
	minority.Without = []string{"m2", "m3"}
	cases := []struct {
		name string
		dirs []string
		edit edit.Edit
		want refusal.Code
	}{
		{"a member is left out", dirs[:2], deleting(key), refusal.DirsNeeded},
		{"no quorum", dirs[:1], minority, refusal.NoQuorum},
		{"no such key", dirs, deleting("mistyped"), refusal.NoEffect},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			_, err := edit.Run(t.Context(), job.Request{Dirs: c.dirs}, c.edit)

			if refusal.CodeOf(err) != c.want {
				t.Errorf("got %v, want a refusal with the code %s", err, c.want)
			}
			if diff := cmp.Diff(before, contents(t, dirs[0])); diff != "" {
				t.Errorf("the files changed (-before +after):\n%s", diff)
			}
		})
	}
}

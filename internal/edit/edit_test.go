package edit_test

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contents has each file's bytes. The db has its rows instead, which is all that undo promises.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "db" {
			return err
		}
		content, err := os.ReadFile(dir + "/" + path)
		found[path] = string(content)
		return err
	}))
	db, err := snapdb.Open(dir + "/member/snap/db")
	must(t, err)
	defer func() { must(t, db.Close()) }()
	for _, bucket := range []snapdb.Bucket{snapdb.MetaBucket, snapdb.MembersBucket} {
		must(t, db.Scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
			found[string(bucket)+" "+string(item.Key)] = string(item.Value)
			return nil
		}))
	}
	return found
}

// testdata/format2 must never be made again: it stands for the journals that users have.
// It is a member after the three rounds of an edit, and the member as it was before.
func TestFormat2StaysUndoable(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format2/changed")))

	_, err := change.Undo(t.Context(), job.Request{Dirs: []string{dir}})

	must(t, err)
	if diff := cmp.Diff(contents(t, "testdata/format2/original"), contents(t, dir)); diff != "" {
		t.Errorf("after undo (-want +got):\n%s", diff)
	}
}

func TestParseMoves(t *testing.T) {
	got, err := edit.ParseMoves("b=https://b:2380,a=http://a:1,a=http://a:2")
	must(t, err)
	want := []edit.Move{{Member: "b", URLs: []string{"https://b:2380"}}, {Member: "a", URLs: []string{"http://a:1", "http://a:2"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	for _, bad := range []string{"", "a", "http://a:1", "a=a:2380", "a=http://a", "a=http://a:1/path", "a=http://user:secret@a"} {
		if _, err := edit.ParseMoves(bad); err == nil || !strings.Contains(err.Error(), "NAME=https://HOST:PORT") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

package change_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

const moreThanAnyDisk = 1 << 60

func TestRefusalChangesNothing(t *testing.T) {
	cases := []struct {
		name, want string
		planner    change.Planner
	}{
		{"no room for a file", "this needs 1.0 EiB", planning("grow", func(plan *job.Plan) error {
			plan.Steps = []job.Step{change.PutCopy(t.Context(), change.SnapFile("huge"), "", os.DevNull, moreThanAnyDisk)}
			return nil
		})},
		{"no room for a scratch db", "set TMPDIR", planning("grow", func(plan *job.Plan) (err error) {
			plan.Scratch, err = scratch.Copy(t.Context(), plan.Member.Backend.DB, moreThanAnyDisk)
			return err
		})},
		{"a wrong result", "was undone: it is wrong", func(group *change.Group) ([]*job.Plan, error) {
			plans, err := label("first")(group)
			plans[0].ReadBack = func(*datadir.Member) error { return errors.New("it is wrong") }
			return plans, err
		}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			dir := fixtures.Copy(t, "v3.6-fresh")
			want := contentsOf(t, dir)

			_, err := change.Run(t.Context(), on(dir), c.planner)

			requireError[*refusal.Error](t, err, c.want)
			requireContents(t, dir, want)
			requireAbsent(t, journalOf(dir))
		})
	}
}

// Replacing the db cuts the old file, which a hard link would share.
func TestHardLinkedDBIsNotReplaced(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	link := filepath.Join(dir, "backup")
	original := contentsOf(t, dir)
	must(t, os.Link(dbOf(dir), link))
	_, err := change.Run(t.Context(), on(dir), replaceDB)
	requireError[*refusal.Error](t, err, "has other hard links")
	requireContents(t, dir, original)

	must(t, os.Remove(link))
	mustRun(t, on(dir), replaceDB)
	replaced := contentsOf(t, dir)
	must(t, os.Link(dbOf(dir), link))
	_, err = change.Undo(t.Context(), on(dir))
	requireError[*refusal.Error](t, err, "has other hard links")
	requireContents(t, dir, replaced)
}

func TestNoMemberChangesUnlessAllAreStaged(t *testing.T) {
	cluster := fixtures.Copy(t, "v3.6-cluster")
	first, second := filepath.Join(cluster, "m1"), filepath.Join(cluster, "m2")
	want := contentsOf(t, first)
	request := failing(second, "write", "m2/member/snap/label.etcdmend")
	request.Dirs = []string{first, second}

	_, err := change.Run(t.Context(), request, label("both"))

	requireError[*refusal.Error](t, err, "nothing was changed")
	requireContents(t, first, want)
	requireAbsent(t, journalOf(first))
}

func TestAnyCommandFinishesAnInterruptedChange(t *testing.T) {
	unbroken, dir := fixtures.Copy(t, "v3.6-fresh"), fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(unbroken), label("first"))
	_, err := change.Run(t.Context(), failing(dir, "commit", "db"), label("first"))
	requireError[*job.Interrupted](t, err, "input/output error")

	mustRun(t, on(dir), nothing)

	requireContents(t, dir, contentsOf(t, unbroken))
	requireListed(t, dir, "", "label first: done")
}

func TestWriteNewLosesARaceForTheName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "output")

	err := newfile.Write(path, 0, nil, func(io.Writer) error { return os.WriteFile(path, []byte("theirs"), 0o600) })

	requireError[*refusal.Error](t, err, "file exists")
	if content, err := os.ReadFile(path); string(content) != "theirs" {
		t.Errorf("the other file now has %q: %v", content, err)
	}
	requireAbsent(t, path+".etcdmend")
}

func TestDeniedWriteIsNoRefusal(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	want, request := contentsOf(t, dir), on(dir)
	request.Hook = func(string, string) error { return fs.ErrPermission }

	_, changeErr := change.Run(t.Context(), request, label("first"))
	outputErr := newfile.Write(filepath.Join(dir, "new"), 0, request.Hook, func(io.Writer) error { return nil })

	for _, err := range []error{changeErr, outputErr} {
		if _, refused := errors.AsType[*refusal.Error](err); refused || !change.Denied(err) {
			t.Errorf("got %#v, want the error of access itself", err)
		}
	}
	requireContents(t, dir, want)
}

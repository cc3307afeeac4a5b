package change_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// testdata/format1 must never be made again: it stands for the journals that
// users have. It is a member after two changes, with every kind of step, and
// the member as it was before them.
func TestFormat1StaysUndoable(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format1/changed")))
	requireListed(t, dir, "", "downgrade --target 3.5: done: a later change must be undone first", "drop segments: done")

	mustUndo(t, on(dir))
	mustUndo(t, on(dir))

	requireContents(t, dir, contentsOf(t, "testdata/format1/original"))
	requireAbsent(t, journalOf(dir))
}

// The same holds for testdata/format3, which is a member after a restore.
func TestFormat3StaysUndoable(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format3/changed")))

	mustUndo(t, on(dir))

	requireContents(t, dir, contentsOf(t, "testdata/format3/original"))
	requireAbsent(t, journalOf(dir))
}

func TestUnreadableJournalStopsEveryChange(t *testing.T) {
	cases := []struct{ name, old, new, want string }{
		{"newer", `"format": 1`, `"format": 4`, "has journal format 4, and this build knows up to 3; use a newer etcdmend"},
		{"newer, in another shape", `"format": 1`, `"format": 4, "steps": 7`, "use a newer etcdmend"},
		{"not JSON", `{`, "\x00", "move its folder aside"},
		{"no format", `"format": 1,`, ``, "is damaged (it has no format or state)"},
		{"unknown state", `"done"`, `"dome"`, "is damaged (it has no format or state)"},
		{"unknown step", `"put"`, `"pat"`, `is damaged (it has a step "pat"`},
		{"file outside the member", `"name": "label"`, `"name": "../label"`, "is damaged (it has a step"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			dir := fixtures.Copy(t, "v3.6-fresh")
			mustRun(t, on(dir), label("first"))
			want, path := contentsOf(t, dir), filepath.Join(onlyEntry(t, dir), "change.json")
			content, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, []byte(strings.Replace(string(content), c.old, c.new, 1)), 0o600))

			_, err = change.Undo(t.Context(), on(dir))
			requireError[error](t, err, c.want)
			_, err = change.Run(t.Context(), on(dir), label("second"))
			requireError[error](t, err, path)
			requireContents(t, dir, want)
		})
	}
}

func TestJournalDirIsSharedByMembers(t *testing.T) {
	cluster, journal := fixtures.Copy(t, "v3.6-cluster"), filepath.Join(t.TempDir(), "not", "yet")
	first, second := filepath.Join(cluster, "m1"), filepath.Join(cluster, "m2")
	original := contentsOf(t, first)

	mustRun(t, job.Request{Dirs: []string{first, second}, JournalDir: journal}, label("both"))

	requireAbsent(t, journalOf(first))
	if info, err := os.Stat(journal); err != nil || info.Mode().Perm() != 0o700 {
		t.Fatalf("the journal is not private: %v, %v", info, err)
	}
	if plans, err := change.Undo(t.Context(), on(first)); err != nil || !plans[0].Empty() {
		t.Fatalf("undo found a change without the journal's place: %v", err)
	}
	mustUndo(t, job.Request{Dirs: []string{first}, JournalDir: journal})
	requireContents(t, first, original)
	requireListed(t, first, journal)
	requireListed(t, second, journal, "label both: done")
}

func TestDiscardKeepsTheChanges(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(dir), replaceDB)
	mustRun(t, on(dir), label("second"))
	want := contentsOf(t, dir)

	_, err := change.Discard(t.Context(), on(dir))
	must(t, err)

	requireAbsent(t, journalOf(dir))
	mustUndo(t, on(dir))
	requireContents(t, dir, want)
}

func TestDiscardRefusesAnUnfinishedChange(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	_, err := change.Run(t.Context(), failing(dir, "commit", "db"), label("first"))
	requireError[*job.Interrupted](t, err, "run the same command again")

	_, err = change.Discard(t.Context(), on(dir))

	requireError[*refusal.Error](t, err, "is unfinished")
	requireListed(t, dir, "", "label first: applying")
}

func TestDiscardRunAgainLeavesNoOldData(t *testing.T) {
	for position := 0; ; position++ {
		dir := fixtures.Copy(t, "v3.6-fresh")
		mustRun(t, on(dir), replaceDB)
		entry := onlyEntry(t, dir)
		request, reached := killedAt(dir, position)
		if _, err := change.Discard(t.Context(), request); !reached() {
			must(t, err)
			return
		}
		_, err := change.Discard(t.Context(), on(dir))
		must(t, err)
		requireAbsent(t, entry)
	}
}

package change_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func on(dirs ...string) job.Request { return job.Request{Dirs: dirs} }

func dbOf(dir string) string { return filepath.Join(dir, "member", "snap", "db") }

func journalOf(dir string) string { return filepath.Join(dir, "etcdmend") }

// planning makes a planner of a function that adds steps to a plan.
func planning(command string, fill func(*job.Plan) error) change.Planner {
	return change.Each(func(m *datadir.Member) (*job.Plan, error) {
		plan := &job.Plan{Member: m, Command: command}
		return plan, fill(plan)
	})
}

// label writes a word to a file and to a row, so that changes are told apart.
func label(word string) change.Planner {
	return planning("label "+word, func(plan *job.Plan) error {
		rows := clusterrows.Edits{DB: plan.Member.Backend.DB}
		rows.Set(snapdb.MetaBucket, "label", []byte(word))
		plan.Steps = []job.Step{
			change.PutBytes(change.SnapFile("label"), "the label", []byte(word)),
			{Op: job.Edit, File: change.DB, Rows: rows.List},
		}
		return rows.Err
	})
}

// replaceDB puts a labelled copy in place of the db.
var replaceDB = planning("replace", func(plan *job.Plan) (err error) {
	if plan.Scratch, err = scratch.Copy(plan.Member.Context(), plan.Member.Backend.DB, 0); err != nil {
		return err
	}
	editErr := plan.Scratch.Edit([]job.Row{{Bucket: snapdb.MetaBucket, Key: "label", After: []byte("copy")}})
	step, err := draft.AsDB(plan.Member.Context(), plan.Scratch, "a copy")
	plan.Steps = []job.Step{step}
	return errors.Join(editErr, err)
})

var nothing = planning("nothing", func(*job.Plan) error { return nil })

func mustRun(t *testing.T, request job.Request, planner change.Planner) {
	t.Helper()
	_, err := change.Run(t.Context(), request, planner)
	must(t, err)
}

func mustUndo(t *testing.T, request job.Request) {
	t.Helper()
	_, err := change.Undo(t.Context(), request)
	must(t, err)
}

// failing fails each write of one kind to a file whose path ends in suffix.
func failing(dir, op, suffix string) job.Request {
	return job.Request{Dirs: []string{dir}, Hook: func(thisOp, path string) error {
		if thisOp == op && strings.HasSuffix(path, suffix) {
			return syscall.EIO
		}
		return nil
	}}
}

// killedAt fails every write from a position on, and tells whether that was reached.
func killedAt(dir string, position int) (request job.Request, reached func() bool) {
	seen := 0
	return job.Request{Dirs: []string{dir}, Hook: func(string, string) error {
		if seen++; seen > position {
			return syscall.EIO
		}
		return nil
	}}, func() bool { return seen > position }
}

// requireError requires an error of type E that has the words.
func requireError[E error](t *testing.T, err error, words string) {
	t.Helper()
	if words == "" {
		t.Fatal("every error has the empty string")
	}
	var want E
	if !errors.As(err, &want) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want a %T with %q", err, want, words)
	}
}

// contentsOf has a digest of each file below member/, and of each row of the db.
func contentsOf(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	add := func(name string, content []byte) { found[name] = fmt.Sprintf("%.8x", sha256.Sum256(content)) }
	paths, err := filepath.Glob(filepath.Join(dir, "member", "*", "*"))
	must(t, err)
	for _, path := range paths {
		if path != dbOf(dir) {
			content, err := os.ReadFile(path)
			must(t, err)
			add(filepath.Base(path), content)
		}
	}
	db, err := snapdb.Open(dbOf(dir))
	must(t, err)
	defer db.Close()
	_, err = db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		add(fmt.Sprintf("%s/%q", bucket, item.Key), item.Value)
		return nil
	})
	must(t, err)
	return found
}

func requireContents(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, contentsOf(t, dir)); diff != "" {
		t.Fatalf("the member holds something else (-want +got):\n%s", diff)
	}
}

func requireAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("%s should not exist: %v", path, err)
	}
}

func list(t *testing.T, dir, journalDir string) []change.Listed {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), dir, datadir.Options{})
	must(t, err)
	defer m.Close()
	changes, err := change.List(m, journalDir)
	must(t, err)
	return changes
}

// requireListed compares the journal, as "command: state: obstacle" for each change.
func requireListed(t *testing.T, dir, journalDir string, want ...string) {
	t.Helper()
	var got []string
	for _, c := range list(t, dir, journalDir) {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", c.Command, c.State, c.Obstacle), ": "))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("the journal lists (-want +got):\n%s", diff)
	}
}

// onlyEntry returns the folder of the journal's one change.
func onlyEntry(t *testing.T, dir string) string {
	t.Helper()
	entries, err := filepath.Glob(filepath.Join(journalOf(dir), "*"))
	if err != nil || len(entries) != 1 {
		t.Fatalf("the journal has %q: %v", entries, err)
	}
	return entries[0]
}

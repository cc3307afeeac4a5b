package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/cli"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

const stagedSuffix = ".etcdmend"

// rehearsal is an unbroken run of a plan and of its undo, which broken runs are held to.
type rehearsal struct {
	plan         crashPlan
	state        etcdtest.State
	change, undo leg
}

// leg is one command of a rehearsal.
type leg struct {
	command []string
	// start is the data dir before the command. Work on a copy.
	start  string
	writes []diskWrite
	result contents
}

func (l leg) on(dir string) []string { return slices.Concat(l.command, []string{"--yes", dir}) }

// diskWrite is a call of the hook, with its path below the data dir.
type diskWrite struct{ op, path string }

func rehearse(t *testing.T, plan crashPlan) *rehearsal {
	t.Helper()
	s := plan.make(t, plan.from)
	original := etcdtest.Copy(t, s.first().Dir)
	trimBackends(t, original)
	if r := mustExit(t, exitFine, slices.Concat(plan.command, []string{"--dry-run", original})...); !strings.Contains(r.stdout, plan.shows) {
		t.Fatalf("the plan lacks %q: %s", plan.shows, r)
	}
	change, changed := rehearseLeg(t, plan.command, original)
	undo, _ := rehearseLeg(t, []string{"undo"}, changed)
	if diff := cmp.Diff(memberContents(t, original), undo.result); diff != "" {
		t.Fatalf("undo left other files (-original +undone):\n%s", diff)
	}
	return &rehearsal{plan, s.state, change, undo}
}

func rehearseLeg(t *testing.T, command []string, start string) (l leg, end string) {
	t.Helper()
	l, end = leg{command: command, start: start}, etcdtest.Copy(t, start)
	l.writes = recordWrites(t, end, l.on(end)...)
	l.result = memberContents(t, end)
	return l, end
}

func (r *rehearsal) legs() []leg { return []leg{r.change, r.undo} }

// trimBackends cuts the unused 16 MB off each backend, which every run would copy.
func trimBackends(t *testing.T, dir string) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "member", "snap", "*db"))
	must(t, err)
	for _, path := range paths {
		db, err := snapdb.Open(path)
		must(t, err)
		size := db.Allocated()
		must(t, db.Close())
		must(t, os.Truncate(path, size))
	}
}

func runHooked(hook job.Hook, args ...string) result {
	var stdout, stderr bytes.Buffer
	exit := cli.Run(args, cli.Streams{In: strings.NewReader(""), Out: &stdout, Err: &stderr}, cli.BeforeWriteForTesting(hook))
	return result{args, exit, stdout.String(), stderr.String()}
}

// recordWrites runs a command that must succeed, and write below dir.
func recordWrites(t *testing.T, dir string, args ...string) (writes []diskWrite) {
	t.Helper()
	r := runHooked(func(op, path string) error {
		relative, err := filepath.Rel(dir, path)
		writes = append(writes, diskWrite{op, relative})
		return err
	}, args...)
	if r.exit != exitFine || len(writes) == 0 {
		t.Fatalf("exit %d after %d writes: %s", r.exit, len(writes), r)
	}
	return writes
}

// contents has a digest of each file that etcd reads, by name. That of the db
// is of its rows, since bbolt never comes back to the same bytes, unless it is damaged.
type contents map[string]string

func memberContents(t *testing.T, dir string) contents {
	t.Helper()
	found := contents{}
	paths, err := filepath.Glob(filepath.Join(dir, "member", "*", "*"))
	must(t, err)
	for _, path := range paths {
		switch name := filepath.Base(path); {
		case name == "db" && hasSoundPages(t, path):
			found[name] = digestRows(t, path)
		case !strings.HasSuffix(name, stagedSuffix):
			content, err := os.ReadFile(path)
			must(t, err)
			found[name] = fmt.Sprintf("%x", sha256.Sum256(content))
		}
	}
	return found
}

func hasSoundPages(t *testing.T, path string) bool {
	t.Helper()
	db, err := snapdb.Open(path)
	if err != nil {
		return false
	}
	defer db.Close()
	survey, err := db.Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	must(t, err)
	return survey.DamageCount == 0
}

func digestRows(t *testing.T, path string) string {
	t.Helper()
	db, err := snapdb.Open(path)
	must(t, err)
	defer db.Close()
	sum := sha256.New()
	survey, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		_, err := fmt.Fprintf(sum, "%s %q %q\n", bucket, item.Key, item.Value)
		return err
	})
	must(t, err)
	if survey.DamageCount > 0 {
		t.Fatalf("%s is damaged: %v", path, survey.Damage)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func requireContents(t *testing.T, dir string, want contents, after result) {
	t.Helper()
	if diff := cmp.Diff(want, memberContents(t, dir)); diff != "" {
		t.Fatalf("%s\nleft other files than an unbroken run (-want +got):\n%s", after, diff)
	}
}

// stagedFiles leaves out the inside of journal entries, which goes when they do.
func stagedFiles(t *testing.T, dir string) (paths []string) {
	t.Helper()
	for _, folder := range []string{".", "etcdmend", "member/*"} {
		found, err := filepath.Glob(filepath.Join(dir, folder, "*"+stagedSuffix))
		must(t, err)
		paths = append(paths, found...)
	}
	return paths
}

func requireNoneStaged(t *testing.T, dir string) {
	t.Helper()
	if paths := stagedFiles(t, dir); len(paths) > 0 {
		t.Fatalf("staged files remain: %q", paths)
	}
}

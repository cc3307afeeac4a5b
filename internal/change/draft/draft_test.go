package draft_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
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

// member opens a fixture, and requires in the end that its db is as it was and no temporary file is left.
func member(t *testing.T) *datadir.Member {
	m, err := datadir.OpenContext(t.Context(), fixtures.Copy(t, "v3.6"), datadir.Options{})
	must(t, err)
	before, err := os.ReadFile(m.DB)
	must(t, err)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Cleanup(func() {
		must(t, m.Close())
		if after, err := os.ReadFile(m.DB); err != nil || !bytes.Equal(before, after) {
			t.Errorf("the member's db has changed: %v", err)
		}
		if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
			t.Errorf("%v is left: %v", left, err)
		}
	})
	return m
}

func rowsOf(t *testing.T, path string) map[string]string {
	t.Helper()
	db, err := snapdb.Open(path)
	must(t, err)
	defer db.Close()
	rows := map[string]string{}
	_, err = db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		rows[string(bucket)+"/"+string(item.Key)] = string(item.Value)
		return nil
	})
	must(t, err)
	return rows
}

func requireRows(t *testing.T, path string, want map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, rowsOf(t, path)); diff != "" {
		t.Fatalf("%s has other rows (-want +got):\n%s", path, diff)
	}
}

func set(key string) job.Step {
	return job.Step{Op: job.Edit, File: change.DB, What: "set " + key, Rows: []job.Row{{Bucket: snapdb.MetaBucket, Key: key, After: []byte("set")}}}
}

func TestCopyAndRebuildKeepEveryRow(t *testing.T) {
	m := member(t)
	copied, err := scratch.Copy(t.Context(), m.Backend.DB, 0)
	must(t, err)
	rebuilt, err := scratch.Rebuild(t.Context(), m.Backend.DB, nil)
	must(t, err)

	for _, db := range []*job.Scratch{copied, rebuilt} {
		requireRows(t, db.Path, rowsOf(t, m.DB))
		must(t, db.Remove())
	}
}

func TestCancelledBuildLeavesNothing(t *testing.T) {
	m := member(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	if _, err := scratch.Rebuild(draft.Beside(ctx, m.DB), m.Backend.DB, nil); err == nil {
		t.Fatal("a cancelled build succeeded")
	}
}

func TestDraftSharesAScratchDB(t *testing.T) {
	for _, place := range []string{"in the temporary directory", "beside the db"} {
		t.Run(place, func(t *testing.T) {
			m := member(t)
			if place == "beside the db" {
				m = m.WithContext(draft.Beside(t.Context(), m.DB))
			}
			d, err := draft.New(m)
			must(t, err)
			defer func() { must(t, d.Discard()) }()
			must(t, d.Apply(set("replaced")))
			db, err := scratch.Copy(m.Context(), m.Backend.DB, 0)
			must(t, err)
			written, err := os.Stat(db.Path)
			must(t, err)
			step, err := draft.AsDB(m.Context(), db, "a copy")
			must(t, err)

			must(t, d.Apply(step))
			must(t, db.Remove())
			must(t, d.Apply(set("later")))

			want := rowsOf(t, m.DB)
			want["meta/later"] = "set"
			requireRows(t, d.DB, want)
			if info, err := os.Stat(d.Steps[0].Source); err != nil || !os.SameFile(info, written) {
				t.Errorf("the db was copied: %v", err)
			}
		})
	}
}

func TestDraftStepsAreTheNetChange(t *testing.T) {
	m := member(t)
	d, err := draft.New(m)
	must(t, err)
	defer func() { must(t, d.Discard()) }()
	passing, kept, oldest := change.SnapFile("passing"), change.SnapFile("kept"), change.SnapFile(m.Snaps[0])

	must(t, d.Apply(change.PutBytes(passing, "", nil), change.PutBytes(kept, "first", []byte("1")), set("row")))
	must(t, d.Apply(job.Step{Op: job.Remove, File: passing}, change.PutBytes(kept, "second", []byte("2")), job.Step{Op: job.Remove, File: oldest}))

	var got []string
	for _, step := range d.Steps {
		got = append(got, string(step.Op)+" "+step.Name+": "+step.What)
	}
	want := []string{"put kept: first; then second", "edit db: set row", "remove " + oldest.Name + ": "}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	var content bytes.Buffer
	if err := d.Steps[0].Content(&content); err != nil || content.String() != "2" {
		t.Errorf("the step writes %q: %v", &content, err)
	}
	if _, err := os.Stat(filepath.Join(m.SnapDir, oldest.Name)); err != nil {
		t.Errorf("the member's own file is gone: %v", err)
	}
}

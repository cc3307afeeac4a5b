package forcesnap_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func open(t *testing.T, d *damage.Dir) *datadir.Member {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), d.Path, datadir.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

// force makes a snapshot at index, after adjust if that is not nil, and returns its steps.
func force(t *testing.T, d *damage.Dir, index uint64, adjust func(*forcesnap.Snapshot)) (steps []string, err error) {
	t.Helper()
	plans, err := change.Run(t.Context(), job.Request{Dirs: []string{d.Path}}, change.Each(func(m *datadir.Member) (*job.Plan, error) {
		s, err := forcesnap.New(m, index)
		if err != nil {
			return nil, err
		}
		if adjust != nil {
			adjust(s)
		}
		plan := &job.Plan{Member: m, Command: "snapshot", ReadBack: s.Holds(m.LastRelease())}
		return plan, s.AddTo(plan)
	}))
	for _, plan := range plans {
		for _, step := range plan.Steps {
			steps = append(steps, fmt.Sprintf("%s %s", step.Op, step.File))
		}
	}
	return steps, err
}

func snapName(d *damage.Dir, index uint64) string {
	return (&snapdb.Snap{Index: index, Term: d.Term}).Name()
}

func requireDamaged(t *testing.T, err error, words string) {
	t.Helper()
	if refusal.CodeOf(err) != refusal.Damaged || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want the refusal %s with %q", err, refusal.Damaged, words)
	}
}

func TestStepsAreSnapFileThenRowsThenSegmentThenOldSegments(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	older := release.V(5, 0)
	steps, err := force(t, d, d.Last, func(s *forcesnap.Snapshot) {
		s.Store.Version = older
		s.Rows.ClusterVersion = older
		s.DropSegments = 1
	})
	must(t, err)
	equal(t, "steps", steps, []string{
		"put snap/" + snapName(d, d.Last), "edit snap/db", "put wal/" + wal.SegmentName(1, d.Last), "remove wal/" + wal.SegmentName(0, 0),
	})
	start := open(t, d).Start(older)
	equal(t, "index of the start", start.Index, d.Last)
	equal(t, "version in the snapshot", start.Snap.V2.Version, older)
	equal(t, "version in the db", start.Backend.ClusterVersion, older)
}

func TestEntriesAfterTheSnapshotAreKept(t *testing.T) {
	t.Parallel()
	for _, minor := range damage.Minors {
		t.Run(minor, func(t *testing.T) {
			d := damage.Copy(t, minor)
			index := d.Last - 5
			d.RollBack(index)
			d.AppendEntry(d.Term, d.Last+1, nil) // not committed
			tail := func() (raw []string) {
				for e, err := range open(t, d).Log.Entries(index+1, d.Last+1) {
					must(t, err)
					raw = append(raw, string(e.Raw))
				}
				equal(t, "entries after the snapshot", len(raw), 6)
				return raw
			}
			before, state := tail(), open(t, d).Log.State

			// With the old segment gone, only the new one can supply them.
			_, err := force(t, d, index, func(s *forcesnap.Snapshot) { s.DropSegments = 1 })
			must(t, err)
			equal(t, "entries", tail(), before)
			equal(t, "term, vote and commit", open(t, d).Log.State, state)
		})
	}
}

func TestEntriesUpToTheSnapshotAreAppliedToACopy(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	hash := func() keys.Hash {
		m := open(t, d)
		hash, err := keys.HashKV(t.Context(), m, m.Backend.Revision)
		must(t, err)
		return hash
	}
	want := hash()
	d.RollBack(d.Last - 5)
	if hash() == want {
		t.Fatal("the rollback lost no key")
	}
	steps, err := force(t, d, d.Last, nil)
	must(t, err)
	equal(t, "steps", steps, []string{"put snap/" + snapName(d, d.Last), "put snap/db", "put wal/" + wal.SegmentName(1, d.Last)})
	equal(t, "hash of the keys", hash(), want)
}

func TestTornTailIsCutBeforeTheNewSegment(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	d.Truncate(d.AppendEntry(d.Term, d.Last+1, []byte(strings.Repeat("x", 100))).Middle())
	steps, err := force(t, d, d.Last, nil)
	must(t, err)
	equal(t, "last steps", steps[len(steps)-2:], []string{"put wal/" + wal.SegmentName(0, 0), "put wal/" + wal.SegmentName(1, d.Last)})
	equal(t, "faults", len(open(t, d).Log.Faults), 0)
}

func TestSnapFileWithALaterName(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	proper := d.NewestSnapFile()
	later := filepath.Join(filepath.Dir(proper), snapName(d, d.Last+100))

	must(t, os.Rename(proper, later))
	_, err := force(t, d, d.Last, nil)
	requireDamaged(t, err, "give it its proper name")

	must(t, os.Rename(later, proper))
	must(t, os.WriteFile(later, []byte("unused"), 0o600))
	steps, err := force(t, d, d.Last, nil)
	must(t, err)
	equal(t, "first steps", steps[:2], []string{"remove snap/" + filepath.Base(later), "put snap/" + snapName(d, d.Last)})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	t.Run("beyond the log", func(t *testing.T) {
		d := damage.Copy(t, "3.6")
		_, err := force(t, d, d.Last+1, nil)
		requireDamaged(t, err, "where the snapshot would go")
	})
	t.Run("a lost entry below the snapshot", func(t *testing.T) {
		d := damage.Copy(t, "3.6")
		d.RollBack(d.Last - 5)
		d.FlipEntry(d.Last - 3)
		_, err := force(t, d, d.Last, nil)
		requireDamaged(t, err, fmt.Sprintf("lacks entry %d, which would have to be applied", d.Last-3))
	})
	t.Run("a lost entry above the snapshot", func(t *testing.T) {
		d := damage.Copy(t, "3.6")
		d.RollBack(d.Last - 5)
		d.FlipEntry(d.Last - 3)
		_, err := force(t, d, d.Last-5, nil)
		requireDamaged(t, err, fmt.Sprintf("lacks entry %d, which is not in the db", d.Last-3))
	})
	t.Run("voters in dispute", func(t *testing.T) {
		d := damage.Copy(t, "3.6")
		stranger := snapdb.Member{ID: 0xbad}
		d.Put(snapdb.MembersBucket, stranger.ID.String(), stranger.Encode())
		d.Put(snapdb.MetaBucket, snapdb.ConfStateKey, snapdb.ConfState{Voters: []snapdb.ID{stranger.ID, d.MemberID}}.Encode())
		_, err := force(t, d, d.Last, nil)
		requireDamaged(t, err, "disagree on the members")
	})
	t.Run("no voter", func(t *testing.T) {
		_, err := forcesnap.New(waltest.Open(t, 1, waltest.From(1, waltest.Put("key", "value"))), 1)
		requireDamaged(t, err, "no voter is known")
	})
}

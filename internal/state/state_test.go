package state_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, options state.Options) *state.Input {
	t.Helper()
	in, err := state.Open(t.Context(), path, options)
	must(t, err)
	t.Cleanup(in.Close)
	return in
}

func saveToRepo(t *testing.T, dir string) string {
	t.Helper()
	location := filepath.Join(t.TempDir(), "repo")
	r, err := repo.At(location, repo.Options{})
	must(t, err)
	must(t, r.Init(t.Context()))
	must(t, r.Save(t.Context(), repo.SaveOptions{Dir: dir, Say: func(string) {}}))
	return location
}

func TestViewHasTheMomentOfAnyInput(t *testing.T) {
	dir, backup := fixtures.Copy(t, "v3.6"), fixtures.Copy(t, "v3.6.backup")
	location := saveToRepo(t, dir)
	in := open(t, dir, state.Options{})
	latest := in.Member.Backend.Revision
	indexOf := map[int64]uint64{}
	_, err := in.History(history.Query{}, func(e *history.Event) error {
		indexOf[e.Revision] = e.Index
		return nil
	})
	must(t, err)

	for name, test := range map[string]struct {
		path      string
		options   state.Options
		revision  int64
		isRebuilt bool
	}{
		"the latest":           {dir, state.Options{}, latest, false},
		"a stored revision":    {dir, state.Options{At: state.Moment{Revision: 20}}, 20, false},
		"an index":             {dir, state.Options{At: state.Moment{Index: indexOf[20]}}, 20, true},
		"a backup":             {backup, state.Options{At: state.Moment{Revision: 20}}, 20, false},
		"a repo":               {location, state.Options{}, latest, true},
		"a repo as the source": {dir, state.Options{From: []string{location}}, latest, true},
	} {
		t.Run(name, func(t *testing.T) {
			temp := t.TempDir()
			t.Setenv("TMPDIR", temp)
			in, err := state.Open(t.Context(), test.path, test.options)
			must(t, err)
			view, err := in.View()
			must(t, err)
			store, err := inspect.Open(view.Member)
			must(t, err)
			revision, err := store.Resolve(view.Revision)
			must(t, err)
			if isRebuilt := view.Rebuilt != nil; revision != test.revision || isRebuilt != test.isRebuilt || view.IsInDoubt() {
				t.Errorf("revision %d, rebuilt: %t, in doubt: %t; want %+v", revision, isRebuilt, view.IsInDoubt(), test)
			}
			must(t, view.Close())
			in.Close()
			if left, _ := os.ReadDir(temp); len(left) > 0 {
				t.Errorf("it leaves %v", left)
			}
		})
	}
}

func TestMomentsOutOfReach(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6")
	if _, err := open(t, dir, state.Options{At: state.Moment{Index: 10_000}}).View(); !errors.Is(err, state.ErrUnreachable) {
		t.Errorf("an index past the log gives %v", err)
	}
	now := state.Options{At: state.Moment{Time: time.Now()}}
	if _, err := state.Open(t.Context(), dir, now); !errors.Is(err, clock.ErrNoClock) {
		t.Errorf("a time without Leases gives %v", err)
	}
	yesterday := state.Options{At: state.Moment{Time: time.Now().Add(-24 * time.Hour)}}
	if _, err := state.Open(t.Context(), saveToRepo(t, dir), yesterday); err == nil {
		t.Error("a repo has a moment from before it was made")
	}
}

func TestBadBackupsAmongTheSources(t *testing.T) {
	content, err := os.ReadFile(fixtures.Copy(t, "v3.6.backup"))
	must(t, err)
	dir, folder := fixtures.Copy(t, "v3.6"), t.TempDir()
	broken, spoiled := filepath.Join(folder, "broken.db.gz"), filepath.Join(folder, "spoiled.db")
	must(t, os.WriteFile(filepath.Join(folder, "sound.db"), content, 0o600))
	must(t, os.WriteFile(broken, []byte("\x1f\x8b\x08 and no more"), 0o600))
	content[len(content)-1] ^= 0xff
	must(t, os.WriteFile(spoiled, content, 0o600))

	var leftOut []error
	var failing []string
	in := open(t, dir, state.Options{
		From:    []string{folder},
		LeftOut: func(err error) { leftOut = append(leftOut, err) },
		Spoiled: func(path string) { failing = append(failing, path) },
	})
	if len(in.Sources) != 2 || len(leftOut) != 1 || !slices.Equal(failing, []string{spoiled}) {
		t.Errorf("the folder gives %d sources, leaves out %v, and finds %q spoiled", len(in.Sources), leftOut, failing)
	}
	_, err = state.Open(t.Context(), dir, state.Options{From: []string{broken}})
	if unopened, ok := errors.AsType[*state.OpenError](err); !ok || unopened.Path != broken {
		t.Errorf("naming the broken backup gives %v", err)
	}
}

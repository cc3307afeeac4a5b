package repo_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/verify"
)

// The packs that manyChunks is merged into.
const (
	pack45 = "000001/packs/000000000000002d-0000000000000030"
	pack49 = "000001/packs/0000000000000031-0000000000000034"
	pack53 = "000001/packs/0000000000000035-0000000000000038"
	pack57 = "000001/packs/0000000000000039-000000000000003a"
)

var mergedFiles = []string{base44, "000001/log/000000000000003b", "000001/log/000000000000003c", pack45, pack49, pack53, pack57}

// manyChunks returns a repo with a base at 44, and a chunk from each entry up to 60.
func manyChunks(t *testing.T, options repo.Options) testRepo {
	r := newRepo(t, options)
	for index := uint64(44); index < 60; index++ {
		must(t, r.save(memberAt(t, index), withoutBase))
	}
	must(t, r.save(memberAt(t, lastEntry), withoutBase))
	return r
}

func (r testRepo) merge() error {
	return r.Save(r.t.Context(), repo.SaveOptions{Dir: memberAt(r.t, lastEntry).Path, BaseEvery: withoutBase, PackSize: 4, Say: func(string) {}})
}

func (r testRepo) requireWhole() {
	r.t.Helper()
	equal(r.t, "the findings", r.findings(), map[string]verify.ID{})
	equal(r.t, "the problems", r.problems(0), "")
	equal(r.t, "the spans", r.extents(), []extent{{1, 1, 44, lastEntry}})
	equal(r.t, "the lost entries", r.lost(), nil)
}

func TestPacks(t *testing.T) {
	saver, reader := newKey(t)
	loose := manyChunks(t, saver)
	merged := loose.copyFor(t, saver)
	must(t, merged.merge())
	equal(t, "the files", merged.basesAndChunks(), mergedFiles)
	merged.copyFor(t, reader).requireWhole()

	t.Run("a member that lags adds nothing", func(t *testing.T) {
		r := merged.copyFor(t, reader)
		_ = r.save(memberAt(t, 50), withoutBase) // it may be told that it lags
		equal(t, "the files", r.basesAndChunks(), mergedFiles)
		r.requireWhole()
	})
	t.Run("damage costs the moments from its chunk on", func(t *testing.T) {
		r := merged.copyFor(t, reader)
		r.flipInBody(pack49)
		equal(t, "the findings", r.findings(), map[string]verify.ID{pack49: repo.PieceDamaged})
		equal(t, "the lost entries", r.lost(), []uint64{52, 54, lastEntry})
	})
	t.Run("a drill finds damage, and the saver gets past it", func(t *testing.T) {
		r := merged.copyFor(t, reader)
		r.flipInBody(pack49)
		_, err := r.Drill(t.Context())
		must(t, err)
		equal(t, "the drill is named", strings.Contains(r.problems(withoutBase), "the last drill failed"), true)
		must(t, r.merge())
		equal(t, "the lost entries", r.lost(), nil)
		r.flipInHeader("drill")
		equal(t, "a damaged result is named", strings.Contains(r.problems(withoutBase), "the last drill is damaged"), true)
	})
	t.Run("a lost one is stored again", func(t *testing.T) {
		r := merged.copyFor(t, reader)
		r.remove(pack49)
		equal(t, "the hole is named", strings.Contains(r.problems(0), "the repo lacks entries 49 to 52"), true)
		must(t, r.merge())
		r.requireWhole()
	})
	t.Run("a damaged chunk is left out", func(t *testing.T) {
		r := loose.copyFor(t, reader)
		r.flipInBody(chunk53)
		damaged := r.read(chunk53)
		must(t, r.merge())
		equal(t, "it is as it was", bytes.Equal(r.read(chunk53), damaged), true)
		equal(t, "the lost entries", r.lost(), []uint64{54, lastEntry})
	})
	t.Run("a prune drops those below its base", func(t *testing.T) {
		r := merged.copyFor(t, reader)
		must(t, r.save(memberAt(t, lastEntry), withBase))
		_, err := r.Prune(t.Context(), repo.Retention{}, false)
		must(t, err)
		equal(t, "the files", r.basesAndChunks(), []string{"000001/bases/000000000000003e", "000001/log/000000000000003c"})
		must(t, r.restore(lastEntry))
	})
	t.Run("a merge may die at each write", func(t *testing.T) {
		errDied := errors.New("the saver died")
		for last := 1; ; last += 2 {
			writes := 0
			dying := loose.copyFor(t, repo.Options{Hook: func(string, string) error {
				if writes++; writes > last {
					return errDied
				}
				return nil
			}})
			if err := dying.merge(); !errors.Is(err, errDied) {
				must(t, err)
				equal(t, "some merge has died", last > 10, true)
				return
			}
			r := repoAt(t, dying.Location, reader)
			equal(t, "the findings", r.findings(), map[string]verify.ID{})
			must(t, r.restore(lastEntry))
			must(t, r.merge())
			equal(t, "the problems", r.problems(0), "")
			must(t, r.restore(lastEntry))
		}
	})
}

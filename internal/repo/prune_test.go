package repo_test

import (
	"errors"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/verify"
)

var fromSecondBase = []string{base52, chunk53, chunk57}

func TestPruneKeepsEveryMomentOfThePeriod(t *testing.T) {
	whole := twoBases(t, repo.Options{})
	for name, c := range map[string]struct {
		keep  time.Duration
		files []string
		lost  []uint64
	}{
		"from before the second base": {ageOf(50), whole.basesAndChunks(), nil},
		"from after the second base":  {ageOf(54), fromSecondBase, []uint64{44, 46, 50}},
		"only the newest moment":      {0, fromSecondBase, []uint64{44, 46, 50}},
	} {
		t.Run(name, func(t *testing.T) {
			r := whole.copyFor(t, repo.Options{})
			planned, err := r.Prune(t.Context(), repo.Retention{Period: c.keep}, true)
			must(t, err)
			equal(t, "the files after a dry run", r.basesAndChunks(), whole.basesAndChunks())

			pruned, err := r.Prune(t.Context(), repo.Retention{Period: c.keep}, false)
			must(t, err)
			equal(t, "what was pruned", pruned, planned)
			equal(t, "the count", pruned.Bases+pruned.Chunks, len(whole.basesAndChunks())-len(c.files))
			equal(t, "the files", r.basesAndChunks(), c.files)
			equal(t, "the findings", r.findings(), map[string]verify.ID{})
			equal(t, "the lost entries", r.lost(), c.lost)
		})
	}
}

func TestPruneKeepsTheBaseBeforeDamagedOne(t *testing.T) {
	r := twoBases(t, repo.Options{})
	r.flipInBody(base52)
	_, err := r.Prune(t.Context(), repo.Retention{}, false)
	must(t, err)
	equal(t, "the lost entries", r.lost(), nil)
}

func TestPruneDropsOldSpanOnlyForSoundNewOne(t *testing.T) {
	sound := twoSpans(t)
	damaged := sound.copyFor(t, repo.Options{})
	damaged.flipInBody("000002/bases/000000000000003e")
	for _, r := range []testRepo{sound, damaged} {
		_, err := r.Prune(t.Context(), repo.Retention{}, false)
		must(t, err)
	}
	equal(t, "the spans", sound.extents(), []extent{{2, 1, lastEntry, lastEntry}})
	must(t, sound.restore(lastEntry))
	must(t, damaged.restore(48))
}

func TestPruneCanFailAtEachWrite(t *testing.T) {
	whole, errFailed := twoBases(t, repo.Options{}), errors.New("the disk failed")
	for failing := 0; ; failing++ {
		writes := 0
		r := whole.copyFor(t, repo.Options{Hook: func(string, string) error {
			writes++
			if writes == failing+1 {
				return errFailed
			}
			return nil
		}})
		_, err := r.Prune(t.Context(), repo.Retention{}, false)
		if !errors.Is(err, errFailed) {
			must(t, err)
			equal(t, "some write has failed", failing > 0, true)
			return
		}
		equal(t, "the findings", r.findings(), map[string]verify.ID{})
		must(t, r.restore(lastEntry))
		_, err = r.Prune(t.Context(), repo.Retention{}, false)
		must(t, err)
		equal(t, "the files after a second prune", r.basesAndChunks(), fromSecondBase)
	}
}

package repo_test

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/verify"
)

func TestListNamesAHoleAndTheSaverFillsIt(t *testing.T) {
	sound := newRepo(t, repo.Options{})
	for _, index := range []uint64{44, 48, 52, 56, lastEntry} {
		must(t, sound.save(memberAt(t, index), withoutBase))
	}
	equal(t, "the problems of the sound repo", sound.problems(0), "")
	for name, harm := range map[string]func(testRepo){
		"the first is gone":   func(r testRepo) { r.remove(chunk45) },
		"a later one is gone": func(r testRepo) { r.remove(chunk53) },
		"two are gone":        func(r testRepo) { r.remove(chunk49); r.remove(chunk53) },
		"the last is empty":   func(r testRepo) { r.empty(chunk57) },
	} {
		t.Run(name, func(t *testing.T) {
			r := sound.copyFor(t, repo.Options{})
			harm(r)
			equal(t, "the hole is named", strings.Contains(r.problems(0), "the repo lacks entr"), true)
			must(t, r.save(memberAt(t, lastEntry), withoutBase))
			equal(t, "the problems", r.problems(0), "")
			equal(t, "the findings", r.findings(), map[string]verify.ID{})
			equal(t, "the spans", r.extents(), []extent{{1, 1, 44, lastEntry}})
			equal(t, "the lost entries", r.lost(), nil)
		})
	}
	t.Run("etcd has purged the entries", func(t *testing.T) {
		r := sound.copyFor(t, repo.Options{})
		r.remove(chunk49)
		must(t, r.save(memberAfterGap(t), withoutBase))
		equal(t, "the problems", r.problems(0), "")
		must(t, r.restore(lastEntry))
	})
}

func TestIdleClustersBaseIsStoredAgain(t *testing.T) {
	r := newRepo(t, repo.Options{})
	member := memberAt(t, 44)
	must(t, r.save(member, withoutBase))
	r.flipInBody(base44)
	must(t, r.save(member, withBase))
	must(t, r.restore(44))
}

func TestListFailsOnAStampFromTheFuture(t *testing.T) {
	r := twoBases(t, repo.Options{})
	equal(t, "the problems", r.problems(2*time.Hour), "")
	equal(t, "an old repo is named", strings.Contains(r.problems(time.Minute), "behind"), true)
	r.resealWith(chunk57, `"seen":"2`, `"seen":"3`)
	equal(t, "the clock is named", strings.Contains(r.problems(2*time.Hour), "in the future"), true)
}

func TestListFailsOnceKubernetesLeasesHaveStopped(t *testing.T) {
	r := twoBases(t, repo.Options{})
	r.resealWith(chunk57, `"seen":"`, `"renewed":"2020-01-01T00:00:00Z","seen":"`)
	equal(t, "the Leases are named", strings.Contains(r.problems(2*time.Hour), "cut off"), true)
}

func TestChunkThatClaimsToBeHugeIsNotRead(t *testing.T) {
	r := twoBases(t, repo.Options{})
	r.resealWith(chunk57, `"size":`, `"size":100000000`)
	equal(t, "the lost entries", r.lost(), []uint64{lastEntry})
}

// A lifecycle rule removes each file that is older than the last base, but for the chunks after it.
func TestNewestMomentNeedsNoOldFile(t *testing.T) {
	r := twoSpans(t)
	must(t, os.RemoveAll(r.path("000001")))
	old := time.Now().Add(-time.Hour)
	for _, name := range []string{"etcdmend-repo", "000002/span"} {
		must(t, os.Chtimes(r.path(name), old, old))
	}
	must(t, r.save(memberAfterGap(t), withBase))
	for _, name := range []string{"etcdmend-repo", "000002/span"} {
		info, err := os.Stat(r.path(name))
		must(t, err)
		equal(t, name+" is new", info.ModTime().After(old.Add(time.Minute)), true)
	}
	equal(t, "the findings", r.findings(), map[string]verify.ID{})
	must(t, r.restore(lastEntry))
}

func TestPruneOnAFullDisk(t *testing.T) {
	isFull := true
	r := twoBases(t, repo.Options{}).copyFor(t, repo.Options{Hook: func(op, _ string) error {
		if isFull = isFull && op != "remove"; isFull {
			return syscall.ENOSPC
		}
		return nil
	}})
	_, err := r.Prune(t.Context(), repo.Retention{}, false)
	must(t, err)
	equal(t, "the files", r.basesAndChunks(), fromSecondBase)
	equal(t, "the findings", r.findings(), map[string]verify.ID{})
}

func TestSaverPrunesAfterABase(t *testing.T) {
	r := twoBases(t, repo.Options{})
	must(t, r.Save(t.Context(), repo.SaveOptions{Dir: memberAt(t, lastEntry).Path, BaseEvery: withBase, Keep: repo.Retention{Period: ageOf(54)}, Say: func(string) {}}))
	equal(t, "the spans", r.extents(), []extent{{1, 1, 52, lastEntry}})
}

func TestListNamesANewestSpanWithoutABase(t *testing.T) {
	r := twoSpans(t)
	r.remove("000002/bases/000000000000003e")
	equal(t, "the problems", strings.Contains(r.problems(0), "span 2, the newest, has no sound base"), true)
}

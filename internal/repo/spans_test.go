package repo_test

import (
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

func TestLogThatGoesOnStaysInItsSpan(t *testing.T) {
	r := newRepo(t, repo.Options{})
	for _, index := range []uint64{44, 48, 48, 46} {
		must(t, r.save(memberAt(t, index), withoutBase))
	}
	equal(t, "the spans", r.extents(), []extent{{1, 1, 44, 48}})
	equal(t, "the files", r.basesAndChunks(), []string{base44, chunk45})
}

// twoSpans returns a repo of entries 44 to 48, and of entry 62.
func twoSpans(t *testing.T) testRepo {
	r := newRepo(t, repo.Options{})
	must(t, r.save(memberAt(t, 44), withoutBase))
	must(t, r.save(memberAt(t, 48), withoutBase))
	must(t, r.save(memberAfterGap(t), withoutBase))
	return r
}

func TestGapBeginsSpanOfTheSameTimeline(t *testing.T) {
	r := twoSpans(t)
	equal(t, "the spans", r.extents(), []extent{{1, 1, 44, 48}, {2, 1, lastEntry, lastEntry}})
	equal(t, "the lost entries", r.lost(), []uint64{50, 52, 54})
}

func TestOlderSpanDoesNotPassForTheNewest(t *testing.T) {
	r := twoSpans(t)
	r.remove("000002/bases/000000000000003e")
	_, err := r.Open(t.Context(), repo.Want{})
	equal(t, "the refusal", refusal.CodeOf(err), refusal.Damaged)

	w, err := r.Open(t.Context(), repo.Want{Span: 1})
	must(t, err)
	defer w.Member.Close()
	equal(t, "the end of span 1", w.Member.Log.Last(), 48)
}

func TestMemberBehindTheRepoAddsNothing(t *testing.T) {
	r := newRepo(t, repo.Options{})
	must(t, r.save(memberAt(t, 56), withoutBase))
	equal(t, "the refusal", refusal.CodeOf(r.save(memberAt(t, 48), withoutBase)), refusal.BehindRepo)
	equal(t, "the spans", r.extents(), []extent{{1, 1, 56, 56}})
}

func TestAnotherClusterBeginsTimelineOnlyAfterRestore(t *testing.T) {
	r := newRepo(t, repo.Options{})
	must(t, r.save(memberAt(t, 44), withoutBase))
	options := repo.SaveOptions{Dir: fixtures.Copy(t, "v3.7"), Say: func(string) {}}
	equal(t, "the refusal", refusal.CodeOf(r.Save(t.Context(), options)), refusal.OtherCluster)

	options.AfterRestore = true
	must(t, r.Save(t.Context(), options))
	equal(t, "the spans", r.extents(), []extent{{1, 1, 44, 44}, {2, 2, lastEntry, lastEntry}})
	must(t, r.restore(44))
}

// etcd applies the new leader's entries before they replace its own in the log.
func TestDeposedLeadersTailIsNotSaved(t *testing.T) {
	for laterTerms, want := range []uint64{50, 48} {
		r := newRepo(t, repo.Options{})
		must(t, r.save(memberAt(t, 44), withoutBase))
		d := memberAt(t, 48)
		d.Last = 48
		d.AppendEntry(d.Term, 49, nil)
		d.AppendEntry(d.Term, 50, nil)
		d.SetConsistentIndex(50)
		d.Put(snapdb.MetaBucket, "term", snapdb.EncodeUint(d.Term+uint64(laterTerms)))
		must(t, r.save(d, withoutBase))
		equal(t, "the spans", r.extents(), []extent{{1, 1, 44, want}})
	}
}

func TestUnknownReleaseFailsMonitoring(t *testing.T) {
	r := twoBases(t, repo.Options{})
	equal(t, "the problems", r.problems(2*time.Hour), "")
	d := memberAt(t, lastEntry)
	d.Put(snapdb.ClusterBucket, "clusterVersion", []byte("3.9.0"))
	must(t, r.save(d, withoutBase))
	equal(t, "the release is named", strings.Contains(r.problems(2*time.Hour), "3.9"), true)
}

func TestSpanAfterAGapIsTheNewestWhateverTheClocksSay(t *testing.T) {
	r := newRepo(t, repo.Options{})
	must(t, r.save(memberAt(t, 44), withoutBase))
	must(t, r.save(memberAt(t, 48), withoutBase))
	r.resealWith(chunk45, `"written":"2`, `"written":"3`)
	must(t, r.save(memberAfterGap(t), withoutBase))
	equal(t, "the spans", r.extents(), []extent{{1, 1, 44, 48}, {2, 1, lastEntry, lastEntry}})
}

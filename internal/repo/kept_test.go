package repo_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/verify"
)

func TestTiersKeepTheLastBaseOfEachPeriod(t *testing.T) {
	// 2 March 2026 is a Monday.
	bases := map[uint64]string{
		44: "01-10 12", 45: "01-20 12", 46: "02-10 12", 47: "02-24 12", 48: "02-28 12",
		49: "03-02 12", 50: "03-08 12", 51: "03-09 12", 52: "03-10 01", 53: "03-10 23", 54: "03-12 12",
	}
	var now time.Time
	options := repo.Options{Skew: func() time.Duration { return time.Until(now) }}
	all := newRepo(t, options)
	for index := uint64(44); index <= 54; index++ {
		var err error
		now, err = time.Parse("2006-01-02 15", "2026-"+bases[index])
		must(t, err)
		member := memberAt(t, index)
		must(t, os.Chtimes(member.Segments()[0], time.Time{}, time.Now()))
		must(t, all.save(member, withBase))
	}
	now = now.Add(time.Minute)
	kept := func(r testRepo, keep repo.Retention) (indexes []uint64) {
		_, err := r.Prune(t.Context(), keep, false)
		must(t, err)
		listing, err := r.List(t.Context(), 0)
		must(t, err)
		for _, moment := range listing.Kept {
			must(t, r.restore(moment.Index))
			indexes = append(indexes, moment.Index)
		}
		equal(t, "the findings", r.findings(), map[string]verify.ID{})
		equal(t, "the spans", r.extents(), []extent{{1, 1, 54, 54}})
		return indexes
	}
	equal(t, "two days", kept(all.copyFor(t, options), repo.Retention{Daily: 2}), []uint64{51, 53})
	equal(t, "three weeks", kept(all.copyFor(t, options), repo.Retention{Weekly: 3}), []uint64{48, 50, 53})

	r, tiers := all.copyFor(t, options), repo.Retention{Daily: 2, Weekly: 2, Monthly: 9}
	equal(t, "every tier", kept(r, tiers), []uint64{45, 48, 50, 51, 53})
	equal(t, "the same again", kept(r, tiers), []uint64{45, 48, 50, 51, 53})
	equal(t, "a moment between them is refused", r.restore(46) != nil, true)
	equal(t, "fewer", kept(r, repo.Retention{Monthly: 2}), []uint64{48, 53})
	r.flipInBody("000001/bases/0000000000000030")
	equal(t, "the findings", r.findings(), map[string]verify.ID{"000001/bases/0000000000000030": repo.PieceDamaged})

	r.remove("000001/bases/0000000000000030")
	equal(t, "the loss is named", strings.Contains(r.problems(0), "the kept revision 45 is lost"), true)

	r = all.copyFor(t, options)
	r.flipInBody("000001/bases/0000000000000035")
	equal(t, "the day of a damaged base", kept(r, repo.Retention{Daily: 1}), []uint64{52})
}

package repo_test

import (
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/repo"
)

func TestDrillTellsWhetherTheNewestMomentRestores(t *testing.T) {
	saver, reader := newKey(t)
	r := twoBases(t, saver).copyFor(t, reader)
	drill := func(r testRepo) repo.Drill {
		t.Helper()
		result, err := r.Drill(t.Context())
		must(t, err)
		listing, err := r.List(t.Context(), withoutBase)
		must(t, err)
		equal(t, "the listed drill", listing.Drill.Time, result.Time)
		equal(t, "monitoring fails", len(listing.Problems) > 0, result.Trouble != "")
		return result
	}
	equal(t, "the revision", drill(r).Revision, revisionAt(lastEntry))
	equal(t, "the key is asked for", strings.Contains(drill(repoAt(t, r.Location, repo.Options{})).Trouble, "encrypted"), true)

	r.flipInBody(chunk57)
	equal(t, "the loss is named", strings.Contains(drill(r).Trouble, "Entry 57 is lost"), true)
	must(t, r.save(memberAt(t, lastEntry), withoutBase))
	equal(t, "the revision, once the saver has taken a base", drill(r).Revision, revisionAt(lastEntry))
}

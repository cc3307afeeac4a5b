package repo_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/verify"
)

// testdata/format1 must never be made again: it stands for the repos that users have. Both
// are of one etcd 3.6.18 that was given five values of /k. The encrypted one was pruned.
func TestFormat1StaysRestorable(t *testing.T) {
	const servedHash = 4025981464
	file, err := os.Open("testdata/format1/identity.txt")
	must(t, err)
	defer file.Close()
	identities, err := age.ParseIdentities(file)
	must(t, err)
	for name, oldest := range map[string]int64{"plain": 2, "encrypted": 5} {
		r, err := repo.At("testdata/format1/"+name, repo.Options{Identities: identities})
		must(t, err)
		report, err := r.Verify(t.Context(), true)
		if must(t, err); report.Verdict != verify.OK || report.Restored != 1 {
			t.Errorf("%s: %+v", name, report)
		}
		listing, err := r.List(t.Context(), time.Hour)
		if must(t, err); len(listing.Spans) != 1 || listing.Spans[0].FirstRevision != oldest {
			t.Errorf("%s: %+v", name, listing)
		}
		w, err := r.Open(t.Context(), repo.Want{ToTheEnd: true})
		must(t, err)
		must(t, w.Replay(0, false))
		store, err := inspect.Open(w.Member)
		must(t, err)
		if hash, err := store.Hash(inspect.Latest); err != nil || hash.Hash != servedHash {
			t.Errorf("%s: %+v and %v", name, hash, err)
		}
		must(t, w.Member.Close())
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format1/plain")))
	must(t, os.WriteFile(filepath.Join(dir, "etcdmend-repo"), []byte("etcdmend-repo 3 anything\n"), 0o600))
	r, err := repo.At(dir, repo.Options{})
	must(t, err)
	_, listErr := r.List(t.Context(), time.Hour)
	_, openErr := r.Open(t.Context(), repo.Want{})
	_, pruneErr := r.Prune(t.Context(), repo.Retention{}, false)
	for _, err := range []error{listErr, openErr, pruneErr} {
		if err == nil || !strings.Contains(err.Error(), "use a newer etcdmend") {
			t.Errorf("got %v", err)
		}
	}
}

// The first markers have no ID and no recipients.
func TestFirstReposCanBeContinued(t *testing.T) {
	saver, reader := newKey(t)
	for name, options := range map[string]repo.Options{"plain": {}, "encrypted": saver} {
		r := repoAt(t, "testdata/format1/"+name, repo.Options{}).copyFor(t, options)
		must(t, r.Save(t.Context(), repo.SaveOptions{Dir: memberAt(t, 44).Path, AfterRestore: true, Say: func(string) {}}))
		must(t, repoAt(t, r.Location, repo.Options{}).save(memberAt(t, lastEntry), withoutBase))
		equal(t, "the spans", len(r.extents()), 2)
		equal(t, "the findings", r.findings(), map[string]verify.ID{})
		must(t, r.copyFor(t, reader).restore(lastEntry))
	}
}

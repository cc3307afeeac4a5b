package repo_test

import (
	"bytes"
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

// The repos in testdata must never be made again: they stand for those that users have. All are of etcd 3.6.18. Format 1's
// had five values of /k, and the encrypted one was pruned. Format 2's had three savers, and has a pack, a kept base and a drill.
func TestOldFormatsStayRestorable(t *testing.T) {
	for name, want := range map[string]struct {
		oldest     int64
		kept       int
		servedHash uint32
	}{
		"format1/plain":     {2, 0, 4025981464},
		"format1/encrypted": {5, 0, 4025981464},
		"format2/encrypted": {6, 1, 2881177390},
	} {
		key, err := os.ReadFile(filepath.Join("testdata", filepath.Dir(name), "identity.txt"))
		must(t, err)
		identities, err := age.ParseIdentities(bytes.NewReader(key))
		must(t, err)
		r := repoAt(t, "testdata/"+name, repo.Options{Identities: identities})
		report, err := r.Verify(t.Context(), true)
		if must(t, err); report.Verdict != verify.OK || report.Restored != 1 {
			t.Errorf("%s: %+v", name, report)
		}
		listing, err := r.List(t.Context(), time.Hour)
		if must(t, err); len(listing.Spans) != 1 || listing.Spans[0].FirstRevision != want.oldest || len(listing.Kept) != want.kept {
			t.Errorf("%s: %+v", name, listing)
		}
		for _, kept := range listing.Kept {
			w, err := r.Open(t.Context(), repo.Want{Revision: kept.Revision})
			must(t, err)
			equal(t, "the kept revision", w.Member.Backend.Revision, kept.Revision)
			must(t, w.Member.Close())
		}
		w, err := r.Open(t.Context(), repo.Want{ToTheEnd: true})
		must(t, err)
		must(t, w.Replay(0, false))
		store, err := inspect.Open(w.Member)
		must(t, err)
		if hash, err := store.Hash(inspect.Latest); err != nil || hash.Hash != want.servedHash {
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

package repo_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/verify"
)

// The tests save the fixture v3.6 as it was at several entries. Entries 5 to 59 are
// puts, 60 grants a lease, and 61 and 62 write again.
const lastEntry = 62

func revisionAt(index uint64) int64 {
	const entriesBeforeThePuts = 3
	if index < 60 {
		return int64(index) - entriesBeforeThePuts
	}
	return int64(index) - entriesBeforeThePuts - 1
}

// The files of the repo that twoBases makes.
const (
	base44  = "000001/bases/000000000000002c"
	base52  = "000001/bases/0000000000000034"
	chunk45 = "000001/log/000000000000002d"
	chunk49 = "000001/log/0000000000000031"
	chunk53 = "000001/log/0000000000000035"
	chunk57 = "000001/log/0000000000000039"
)

// Values of SaveOptions.BaseEvery.
const (
	withBase    = time.Nanosecond
	withoutBase = 1000 * time.Hour
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// ageOf is how long ago an entry was written: the cluster wrote one an hour.
func ageOf(index uint64) time.Duration { return time.Duration(lastEntry+1-index) * time.Hour }

// memberAt returns the member as if it had stopped after an entry, which must follow its last snapshot.
func memberAt(t *testing.T, index uint64) *damage.Dir {
	d := damage.Copy(t, "3.6")
	if index < lastEntry {
		d.RollBack(index)
		d.Truncate(d.Entry(index + 1).Place)
	}
	must(t, os.Chtimes(d.Segments()[0], time.Time{}, time.Now().Add(-ageOf(index))))
	return d
}

// memberAfterGap returns the whole member, which has purged its log up to entry 57.
func memberAfterGap(t *testing.T) *damage.Dir {
	d := memberAt(t, lastEntry)
	d.Remove(d.Split(58)[0])
	return d
}

type testRepo struct {
	*repo.Repo
	t *testing.T
}

func repoAt(t *testing.T, location string, options repo.Options) testRepo {
	r, err := repo.At(location, options)
	must(t, err)
	return testRepo{r, t}
}

func newRepo(t *testing.T, options repo.Options) testRepo {
	r := repoAt(t, t.TempDir(), options)
	must(t, r.Init(t.Context()))
	return r
}

// twoBases returns a repo of entries 44 to 62, with bases at 44 and 52.
func twoBases(t *testing.T, options repo.Options) testRepo {
	r := newRepo(t, options)
	must(t, r.save(memberAt(t, 44), withoutBase))
	must(t, r.save(memberAt(t, 48), withoutBase))
	must(t, r.save(memberAt(t, 52), withBase))
	must(t, r.save(memberAt(t, 56), withoutBase))
	must(t, r.save(memberAt(t, lastEntry), withoutBase))
	return r
}

func (r testRepo) copyFor(t *testing.T, options repo.Options) testRepo {
	copied := repoAt(t, t.TempDir(), options)
	must(t, os.CopyFS(copied.Location, os.DirFS(r.Location)))
	return copied
}

func (r testRepo) save(member *damage.Dir, baseEvery time.Duration) error {
	return r.Save(r.t.Context(), repo.SaveOptions{Dir: member.Path, BaseEvery: baseEvery, Say: func(string) {}})
}

func (r testRepo) path(name string) string { return filepath.Join(r.Location, name) }

func (r testRepo) read(name string) []byte {
	content, err := os.ReadFile(r.path(name))
	must(r.t, err)
	return content
}

func (r testRepo) write(name string, content []byte) {
	must(r.t, os.WriteFile(r.path(name), content, 0o600))
}

func (r testRepo) basesAndChunks() []string {
	names, err := fs.Glob(os.DirFS(r.Location), "*/*/*")
	must(r.t, err)
	return names
}

// extent is what a listing says of a span.
type extent struct {
	Span, Timeline int
	First, Last    uint64
}

func (r testRepo) extents() (extents []extent) {
	listing, err := r.List(r.t.Context(), 0)
	must(r.t, err)
	for _, s := range listing.Spans {
		extents = append(extents, extent{s.Number, s.Timeline, s.FirstIndex, s.LastIndex})
	}
	return extents
}

func (r testRepo) problems(maxAge time.Duration) string {
	listing, err := r.List(r.t.Context(), maxAge)
	must(r.t, err)
	return strings.Join(listing.Problems, "; ")
}

// findings returns the ID of each, by the name of its file.
func (r testRepo) findings() map[string]verify.ID {
	report, err := r.Verify(r.t.Context(), false)
	must(r.t, err)
	ids := map[string]verify.ID{}
	for _, f := range report.Findings {
		name, _ := filepath.Rel(r.Location, f.File) // empty for a finding about the whole repo
		ids[name] = f.ID
	}
	equal(r.t, "the verdict is ok", report.Verdict == verify.OK, len(ids) == 0)
	return ids
}

// restore fails the test if the repo gives any other state than the member had after an entry.
func (r testRepo) restore(index uint64) error {
	ctx := r.t.Context()
	w, err := r.Open(ctx, repo.Want{Index: index})
	if err != nil {
		return err
	}
	defer func() { must(r.t, w.Member.Close()) }()
	if err := w.Replay(index, false); err != nil {
		return err
	}
	got, err := keys.HashKV(ctx, w.Member, keys.Latest)
	must(r.t, err)
	original, err := datadir.OpenContext(ctx, fixtures.Copy(r.t, "v3.6"), datadir.Options{})
	must(r.t, err)
	defer original.Close()
	want, err := keys.HashKV(ctx, original, revisionAt(index))
	must(r.t, err)
	equal(r.t, "the restored keys", got, want)
	return nil
}

// lost returns the entries that cannot be restored, of one for each base and chunk of twoBases.
func (r testRepo) lost() (indexes []uint64) {
	for _, index := range []uint64{44, 46, 50, 52, 54, lastEntry} {
		if err := r.restore(index); err != nil {
			r.t.Logf("entry %d: %v", index, err)
			indexes = append(indexes, index)
		}
	}
	return indexes
}

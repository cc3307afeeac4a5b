package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/etcdmend/etcdmend/datadir"
)

// replica is one member's share of a history of writes.
type replica struct {
	seed uint64
	// It has the revisions from compacted to last, and a wrong value at altered unless that is 0.
	compacted, last, altered int64
}

func drawReplica(t *rapid.T, seed uint64, atLeast int64) replica {
	last := rapid.Int64Range(atLeast, 5*denseSpan).Draw(t, "last")
	return replica{seed: seed, last: last, compacted: rapid.Int64Range(0, last).Draw(t, "compacted")}
}

// view has etcd's own store write the db, and returns the key that was altered.
func (r replica) view(t *testing.T, rt *rapid.T) (v *View, alteredKey string) {
	path := filepath.Join(t.TempDir(), "db")
	config := backend.DefaultBackendConfig(zap.NewNop())
	config.Path, config.UnsafeNoFsync, config.MmapSize = path, true, 1<<20
	db := backend.New(config)
	store := mvcc.NewStore(zap.NewNop(), db, &lease.FakeLessor{}, mvcc.StoreConfig{})
	for random := rand.New(rand.NewPCG(r.seed, 0)); store.Rev() < r.last; {
		key, content := fmt.Sprint("/", random.IntN(40)), "right"
		if store.Rev()+1 == r.altered {
			alteredKey, content = key, "wrong"
		}
		txn := store.Write(traceutil.TODO())
		txn.Put([]byte(key), []byte(content), lease.NoLease)
		if other := fmt.Sprint("/", random.IntN(120)); other != key {
			txn.DeleteRange([]byte(other), nil)
		}
		txn.End()
	}
	if r.compacted > 0 {
		done, err := store.Compact(traceutil.TODO(), r.compacted)
		must(rt, err)
		<-done
	}
	must(rt, store.Close())
	must(rt, db.Close())

	m, err := datadir.OpenContext(context.Background(), path, datadir.Options{})
	must(rt, err)
	rt.Cleanup(func() { must(rt, m.Close()) })
	v = &View{Report: &Report{Summary: m.Summarize()}, Files: m}
	v.ConsistentIndex = new(uint64(r.last))
	return v, alteredKey
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// compareBothWays compares two dbs as directories, and as reports made apart.
func compareBothWays(t *testing.T, rt *rapid.T, a, b *View) (asDirs, asReports outcome) {
	must(rt, addDigests([]*View{a, b}))
	asDirs, err := compareKeys(t.Context(), pair{a, b})
	must(rt, err)
	must(rt, a.AddDigests(t.Context(), a.Files))
	must(rt, b.AddDigests(t.Context(), b.Files))
	asReports, err = compareKeys(t.Context(), pair{&View{Report: a.Report}, &View{Report: b.Report}})
	must(rt, err)
	return asDirs, asReports
}

func TestLagAndCompactionAreNotDivergence(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		seed := rapid.Uint64().Draw(rt, "seed")
		x, y := drawReplica(rt, seed, 1), drawReplica(rt, seed, 1)
		a, _ := x.view(t, rt)
		b, _ := y.view(t, rt)
		asDirs, asReports := compareBothWays(t, rt, a, b)
		if asDirs.difference != "" || asReports.difference != "" {
			rt.Fatalf("a false divergence: %+v as directories, %+v as reports", asDirs, asReports)
		}
		if overlaps := max(x.compacted, y.compacted) <= min(x.last, y.last); overlaps != (asDirs.unknown == "") {
			rt.Fatalf("overlap is %t, but the directories give %+v", overlaps, asDirs)
		}
	})
}

func TestOneAlteredValueIsFound(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		seed, altered := rapid.Uint64().Draw(rt, "seed"), rapid.Int64Range(2, 4*denseSpan).Draw(rt, "altered")
		x, y := drawReplica(rt, seed, altered), drawReplica(rt, seed, altered)
		x.compacted, y.compacted, y.altered = x.compacted%(altered+1), y.compacted%(altered+1), altered
		a, _ := x.view(t, rt)
		b, key := y.view(t, rt)
		asDirs, asReports := compareBothWays(t, rt, a, b)
		if want := fmt.Sprintf("first at revision %d, in key %s", altered, key); asDirs.difference != want {
			rt.Fatalf("the directories give %+v, want %q", asDirs, want)
		}
		// Reports far apart may share no mark around it, and must then say so.
		near := max(x.last-y.last, y.last-x.last, x.compacted-y.compacted, y.compacted-x.compacted) <= denseSpan
		if asReports.difference == "" && (near || asReports.unknown == "") {
			rt.Fatalf("the reports miss it: %+v", asReports)
		}
	})
}

func TestDigestsStaySmall(t *testing.T) {
	t.Parallel()
	m, count := marker{first: 1, last: 10_000_000}, 0
	for n := m.first; n <= m.last; n++ {
		if m.marks(n) {
			count++
		}
	}
	if count < 2*denseSpan || count > 3000 {
		t.Errorf("ten million revisions get %d marks", count)
	}
}

func TestSkippedWritesAreNotLag(t *testing.T) {
	t.Parallel()
	whole, short := fixtureView(t, "v3.6-cluster/m1"), savedView(t, formatOne)
	must(t, whole.AddDigests(t.Context(), whole.Files))
	*short.Revision--
	short.Digests.Keys = short.Digests.Keys[:len(short.Digests.Keys)-1]
	got, err := compareKeys(t.Context(), pair{whole, short})
	if err != nil || !strings.Contains(got.difference, "revision 25 after entry 33") {
		t.Errorf("got %+v, %v", got, err)
	}
}

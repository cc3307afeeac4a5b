package timeline_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/wal"
)

var (
	firstSeed = flag.Uint64("seed", 1, "seed of the first random log")
	seedCount = flag.Uint64("seeds", 12, "number of random logs of each shape")
)

const logLength = 400

func repeat(count int, request func()) {
	for range count {
		request()
	}
}

// For a long run: go test ./internal/timeline -run RandomLogs -seeds 2000
func TestRandomLogs(t *testing.T) {
	shapes := []struct {
		name    string
		maxKeys int
		send    func(*clients)
		// known is the least share of outcomes that must have a result and a revision.
		known float64
	}{
		{"Kubernetes", 60, func(c *clients) { repeat(logLength, c.likeKubernetes) }, 0.95},
		{"any requests", 20, func(c *clients) { repeat(logLength, c.anyRequest) }, 0.5},
		{"denied users", 20, func(c *clients) {
			repeat(logLength/4, c.anyRequest)
			senders := c.enableAuth()
			repeat(logLength, func() {
				c.header = senders[c.random.IntN(len(senders))]
				c.anyRequest()
			})
		}, 0.6},
		{"Kubernetes with a bump", 60, func(c *clients) { c.bumpAmid(c.likeKubernetes) }, 0.8},
		{"any requests with a bump", 20, func(c *clients) { c.bumpAmid(c.anyRequest) }, 0.25},
		{"an alarm", 20, func(c *clients) {
			repeat(logLength/2, c.anyRequest)
			c.alarm(pb.AlarmRequest_ACTIVATE)
			repeat(logLength/10, c.anyRequest)
			c.alarm(pb.AlarmRequest_DEACTIVATE)
			repeat(logLength/2, c.anyRequest)
		}, 0.6},
	}
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			var known, all int
			for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					random := rand.New(rand.NewPCG(seed, 0))
					c := newClients(newHistory(t), random, 4+random.IntN(shape.maxKeys))
					shape.send(c)
					purged := max(0, random.IntN(logLength)-logLength/3)
					c.stop(c.bumpedTo+random.Int64N(c.applier.Revision()-c.bumpedTo+1), purged)
					placed := c.place(0)
					known, all = known+requireTrue(t, c.history, placed), all+len(placed.Outcomes)
					if verdict := c.judge(); verdict.Proof() != proof.Proved {
						t.Errorf("false alarm: %q", verdict.Sentences())
					}
					if purged > 0 && placed.Opening != 0 && placed.Opening != c.truths[purged-1].revision {
						t.Errorf("the log starts at revision %d, not %d", c.truths[purged-1].revision, placed.Opening)
					}
					requireLedgerTrue(t, c.history, uint64(purged))
				})
			}
			share := float64(known) / float64(all)
			if t.Logf("%.1f%% of %d outcomes are known", 100*share, all); share < shape.known {
				t.Errorf("want at least %.0f%%", 100*shape.known)
			}
		})
	}
}

// requireTrue fails on any false statement, and counts the outcomes that are known.
func requireTrue(t *testing.T, h *history, placed *timeline.Placement) (known int) {
	t.Helper()
	if placed.IsContradicted {
		t.Error("false alarm: the db is said to contradict the log")
	}
	for _, o := range placed.Outcomes {
		want := h.truths[o.Index-1]
		isWrongPath := o.Path != timeline.NoPath && !slices.Equal(branches(h.paths(o.Index)[o.Path]), want.branches)
		switch {
		case o.Wrote == model.AnswerOf(!want.wrote), o.Revision != 0 && o.Revision != want.revision, isWrongPath:
			t.Fatalf("got %+v, want %+v", o, want)
		case o.Wrote != model.Maybe && o.Revision != 0:
			known++
		}
	}
	return known
}

func (h *history) paths(index uint64) []*model.Path {
	var e entries.Entry
	e.Decode(&wal.Entry{Data: h.entries[index-1].GetData()})
	paths, _ := model.Paths(&e)
	return paths
}

// requireLedgerTrue holds each sure answer of the ledger to what etcd's applier did.
func requireLedgerTrue(t *testing.T, h *history, after uint64) {
	t.Helper()
	m := h.open(0)
	defer m.Close()
	ledger, err := model.OpenLedger(m, m.Backend, after)
	must(t, err)
	var e entries.Entry
	for raw, err := range m.Log.Entries(after+1, m.Backend.ConsistentIndex) {
		must(t, err)
		e.Decode(raw)
		paths, _ := model.Paths(&e)
		surely, possibly := model.Yes, model.No
		for _, path := range paths {
			runs := min(ledger.Admits(e.Request()), ledger.Accepts(path, nil))
			surely, possibly = min(surely, runs), max(possibly, runs)
		}
		rejected := h.truths[e.Index-1].isRejected
		wrong := (rejected && surely == model.Yes) || (!rejected && possibly == model.No)
		if len(paths) > 0 && wrong {
			t.Fatalf("entry %d runs: %s, but rejected is %t: %v", e.Index, surely, rejected, e.Request())
		}
		ledger.PassEntry(&e)
	}
	if mismatches, err := ledger.Audit(m.Backend); err != nil || len(mismatches) > 0 {
		t.Fatalf("the ledger ends with %+v, error %v", mismatches, err)
	}
}

func branches(path *model.Path) (taken []bool) {
	for _, condition := range path.Conditions {
		taken = append(taken, condition.Hold)
	}
	return taken
}

// kubernetesHistory has its first half compacted, and its first eighth purged.
func kubernetesHistory(t testing.TB, length int) *clients {
	c := newClients(newHistory(t), rand.New(rand.NewPCG(1, 0)), 40)
	c.blind(put(&pb.PutRequest{Key: []byte("/purged"), Value: []byte("older than the log")}))
	repeat(length/4, c.likeKubernetes)
	c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs("/early", 0)}, Success: []*pb.RequestOp{put(&pb.PutRequest{Key: []byte("/early"), Value: []byte("compacted")})}})
	repeat(length/4, c.likeKubernetes)
	compaction := c.applier.Revision()
	c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs("/late", 0)}, Success: []*pb.RequestOp{put(&pb.PutRequest{Key: []byte("/late"), Value: []byte("in the history")})}})
	repeat(length/2, c.likeKubernetes)
	c.stop(compaction, length/8)
	return c
}

func TestDamageIsNamed(t *testing.T) {
	for _, test := range []struct{ stored, damaged, key, what string }{
		{"compacted", "compaCted", "/early", "value"},
		{"in the history", "in the History", "/late", "value"},
		{"/early", "/eaRly", "/early", "key"},
		{"/late", "/lAte", "/late", "key"},
	} {
		t.Run(test.damaged, func(t *testing.T) {
			c := kubernetesHistory(t, logLength)
			db, err := os.ReadFile(c.dbPath())
			must(t, err)
			must(t, os.WriteFile(c.dbPath(), bytes.ReplaceAll(db, []byte(test.stored), []byte(test.damaged)), 0o600))
			verdict := c.judge()
			isIt := func(l proof.Loss) bool {
				return l.Kind == proof.RowDiffers && l.Keys[0] == test.key && l.Detail == test.what
			}
			if !slices.ContainsFunc(verdict.Losses, isIt) {
				t.Errorf("got %q, want the %s of %s", verdict.Sentences(), test.what, test.key)
			}
		})
	}
}

func TestRevisionsBeyondTheConsistentIndex(t *testing.T) {
	c := kubernetesHistory(t, logLength)
	if c.place(0).IsContradicted || !c.place(20).IsContradicted {
		t.Error("want a contradiction only where the db has revisions that no applied entry made")
	}
}

func TestCreatesThatFailAreNotTakenForOlderRows(t *testing.T) {
	c := newClients(newHistory(t), rand.New(rand.NewPCG(1, 0)), 40)
	createAll := func(i int) {
		key := fmt.Sprint("/defaults/", i)
		c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs(key, 0)}, Success: []*pb.RequestOp{put(&pb.PutRequest{Key: []byte(key), Value: []byte(key)})}})
	}
	times(5, createAll)
	repeat(20, c.likeKubernetes)
	purged := len(c.entries)
	times(5, createAll)
	repeat(logLength, c.likeKubernetes)
	c.stop(0, purged)
	requireTrue(t, c.history, c.place(0))
	if verdict := c.judge(); verdict.Proof() != proof.Proved {
		t.Errorf("false alarm: %q", verdict.Sentences())
	}
}

// Allocations stand in for time, which a busy machine stretches.
func TestWorkIsLinear(t *testing.T) {
	perEntry := func(length int) float64 {
		c := kubernetesHistory(t, length)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		placed := c.place(0)
		runtime.ReadMemStats(&after)
		if known := requireTrue(t, c.history, placed); known < len(placed.Outcomes)*95/100 {
			t.Errorf("only %d of %d outcomes are known", known, len(placed.Outcomes))
		}
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(length)
	}
	if short, long := perEntry(2_000), perEntry(20_000); long > 1.5*short {
		t.Errorf("an entry costs %.0f bytes in a short log, but %.0f in a long one", short, long)
	}
}

func BenchmarkPlace(b *testing.B) {
	for _, length := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			c := kubernetesHistory(b, length)
			for b.Loop() {
				c.place(0)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*length), "ns/entry")
		})
	}
}

// A namespace goes as one compare-and-delete an object, all in a row.
func TestARunOfDeletesIsKnown(t *testing.T) {
	const objects = 300
	c := newClients(newHistory(t), rand.New(rand.NewPCG(1, 0)), objects)
	for _, write := range []func(key string) *pb.RequestOp{
		func(key string) *pb.RequestOp { return put(&pb.PutRequest{Key: []byte(key), Value: c.uniqueValue()}) },
		func(key string) *pb.RequestOp { return remove(key, "") },
	} {
		for i := range objects {
			key := fmt.Sprint("/registry/pods/shop/", i)
			c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs(key, c.modRevision(key, 0))}, Success: []*pb.RequestOp{write(key)}, Failure: []*pb.RequestOp{get(key)}})
		}
	}
	c.stop(c.applier.Revision(), 0)
	placed := c.place(0)
	if known := requireTrue(t, c.history, placed); known != 2*objects {
		t.Errorf("%d of %d outcomes are known", known, 2*objects)
	}
}

// The txn's first branch is what a client sent before the log. In the log it takes the other.
func TestRowFromBeforeTheLogThatLooksLoggedIsNoAlarm(t *testing.T) {
	c := newClients(newHistory(t), rand.New(rand.NewPCG(1, 0)), 1)
	putOf := func(key, value string) *pb.RequestOp {
		return put(&pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	}
	c.blind(putOf("/twice", "same"))
	times(10, func(number int) { c.blind(putOf("/purged", fmt.Sprint(number))) })
	purged := len(c.entries)
	c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs("/twice", 0)}, Success: []*pb.RequestOp{putOf("/twice", "same")}, Failure: []*pb.RequestOp{remove("/purged", "")}})
	c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs("/last", 0)}, Success: []*pb.RequestOp{putOf("/last", "1")}, Failure: []*pb.RequestOp{putOf("/last", "2")}})
	c.stop(c.applier.Revision()-2, purged)
	if verdict := c.judge(); verdict.Proof() != proof.Proved {
		t.Errorf("false alarm: %q", verdict.Sentences())
	}
}

package rebuild

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

var (
	firstSeed = flag.Uint64("seed", 0, "first seed of the random lives")
	seeds     = flag.Uint64("seeds", 8, "number of random lives")
)

const injuriesPerLife = 12

// TestRandomLives is the simulator of package e2e without servers, on traffic that
// no API server makes. etcd's applier is the judge. For a long run:
//
//	go test ./internal/rebuild -run RandomLives -timeout 0 -seeds 500
func TestRandomLives(t *testing.T) {
	counts := map[proof.Proof]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := liveAtRandom(t, random)
			want := readContents(t, openDB(t, l.commits[len(l.commits)-1]))
			for i := range injuriesPerLife {
				db, what := injure(random, l.commits)
				first := 2 + random.Uint64N(l.last()*2/3)
				var from []*datadir.Member
				if backup := random.IntN(2 * len(l.commits)); backup < len(l.commits)/2 {
					from, what = append(from, backupOf(t, l.commits[backup])), fmt.Sprint(what, ", backup ", backup)
				}
				t.Run(fmt.Sprint(i), func(t *testing.T) {
					result, got := rebuilt(t, l.member(db, first), from...)
					counts[result.Proof()]++
					t.Logf("%s, log from %d of %d, mark %d: %s %q", what, first, l.last(), want.mark, result.Proof(), result.Sentences())
					requireAdmitted(t, result, want, got)
				})
			}
		})
	}
	t.Log(counts)
	if total := int(*seeds) * injuriesPerLife; counts[proof.Proved] < total/2 {
		t.Errorf("only %d of %d were proved", counts[proof.Proved], total)
	}
}

func liveAtRandom(t *testing.T, random *rand.Rand) *life {
	traffic := &traffic{life: newLife(t), random: random, keys: 20 << random.IntN(4), repeats: []float64{0, 0, 0.3, 0.95}[random.IntN(4)]}
	for round := range 12 {
		for range 1 + random.IntN([]int{120, 12}[round/8]) {
			traffic.step()
		}
		if random.IntN(4) == 0 {
			traffic.compact(max(traffic.revision()-random.Int64N(3)*random.Int64N(40), 1))
		}
		traffic.commit()
	}
	return traffic.life
}

// injure zeroes a page, or loses some of the writes of the last commits.
func injure(random *rand.Rand, commits [][]byte) (db []byte, what string) {
	db = bytes.Clone(commits[len(commits)-1])
	pages := slices.Collect(slices.Chunk(db, pageSize))
	if random.IntN(2) == 0 {
		id := random.IntN(len(pages))
		clear(pages[id])
		return db, fmt.Sprint("zeroed page ", id)
	}
	older, share := commits[len(commits)-2-random.IntN(3)], random.Float64()*0.6
	var zeroed, stale []int
	for id, page := range pages {
		before := pageOf(older, snapdb.PageID(id))
		if bytes.Equal(before, page) || random.Float64() > share {
			continue
		}
		if clear(page); random.IntN(2) == 0 {
			zeroed = append(zeroed, id)
		} else {
			stale = append(stale, id)
			copy(page, before)
		}
	}
	return db, fmt.Sprint("zeroed ", zeroed, ", stale ", stale)
}

var lostRevisions = regexp.MustCompile(`revisions? (?:from )?(\d+)( to \d+| on)?`)

func requireAdmitted(t *testing.T, result *Result, want, got contents) {
	t.Helper()
	if result.Proof() == proof.Proved {
		requireSame(t, want, got)
		return
	}
	isLost := func(first, last int64) bool {
		return slices.ContainsFunc(lostRevisions.FindAllStringSubmatch(strings.Join(result.Sentences(), " "), -1), func(match []string) bool {
			from, _ := strconv.ParseInt(match[1], 10, 64)
			to, err := strconv.ParseInt(strings.TrimPrefix(match[2], " to "), 10, 64)
			if err != nil {
				to = from
			}
			return from <= last && (first <= to || match[2] == " on")
		})
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(want.live)), slices.Collect(maps.Keys(got.live))) {
		first, last := got.live[key].modified+1, want.revision
		if wanted, ok := want.live[key]; ok {
			first, last = wanted.modified, wanted.modified
		}
		isNamed := slices.Contains(result.LostKeys, key) || slices.Contains(result.DoubtfulKeys, key)
		if want.live[key] != got.live[key] && !isNamed && !isLost(first, last) {
			t.Fatalf("%s is %.60q at %d, want %.60q at %d", key, got.live[key].row, got.live[key].modified, want.live[key].row, want.live[key].modified)
		}
	}
}

func requireSame(t *testing.T, want, got contents) {
	t.Helper()
	if diff := cmp.Diff(want.rows, got.rows); diff != "" || want.revision != got.revision || want.mark != got.mark {
		t.Fatalf("revision %d and mark %d, want %d and %d; rows (-want +got):\n%.2000s", got.revision, got.mark, want.revision, want.mark, diff)
	}
}

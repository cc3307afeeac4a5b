package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var (
	simulationSeed  = flag.Uint64("simulation-seed", 0, "first seed of the simulations of savers")
	simulationSeeds = flag.Uint64("simulation-seeds", 2, "number of simulations of savers")
)

// TestSaverSimulation has three members and their savers meet each mishap, in a random order. For a long run:
//
//	go test ./e2e -run TestSaverSimulation -timeout 0 -simulation-seeds 100
func TestSaverSimulation(t *testing.T) {
	t.Parallel()
	for seed := *simulationSeed; seed < *simulationSeed+*simulationSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &simulation{archive: newArchive(t), random: rand.New(rand.NewPCG(seed, 25)), release: minors[seed%uint64(len(minors))], timelines: 1}
			s.cluster = etcdtest.Start(t, s.release, 3)
			s.live()
		})
	}
}

type simulation struct {
	archive
	random  *rand.Rand
	release etcdtest.Release
	cluster *etcdtest.Cluster
	hosts   [3]simulatedHost
	// isRepoOut fails every saver's writes.
	isRepoOut atomic.Bool
	timelines int
	// puts has the time of each since the last restore, by revision.
	puts map[int64]timedPut
}

type timedPut struct{ sent, acknowledged time.Time }

// simulatedHost runs a saver in this process, so that its clock can be wrong.
type simulatedHost struct {
	skew   atomic.Int64
	isDead atomic.Bool
	// pause holds the saver at its next write.
	pause sync.RWMutex
	stop  func()
}

func (s *simulation) live() {
	s.puts = map[int64]timedPut{}
	for i := range s.hosts {
		s.startSaver(i)
		defer func() { s.hosts[i].stop() }()
	}
	// After a restore, only a row that is never overwritten shows that the cluster is the same.
	for range 50 {
		s.cluster.Members[0].Put("/timed", "value")
	}
	s.cluster.Members[0].Put("/lasting", "value")
	s.settle()
	mishaps := map[string]func(victim int){
		"a saver dies": s.killSaver, "a saver pauses": s.pauseSaver, "the repo is out of reach": s.cutOffRepo, "a clock jumps": s.jumpClock,
		"a member hangs": s.hangMember, "a member dies": s.killMember, "a prune": s.prune, "a chunk is lost": s.loseChunk, "a restore": s.restore,
	}
	names := slices.Sorted(maps.Keys(mishaps))
	s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	var last moment
	for _, name := range names {
		victim := s.random.IntN(len(s.hosts))
		s.t.Logf("%s: %s, on host %d", time.Now().Format(time.StampMilli), name, victim)
		mishaps[name](victim)
		last = s.settle()
		s.requireTrueTimes()
	}
	// A member that lags for a moment gives no word on the time.
	etcdtest.Eventually(s.t, "the savers prove a time", func() bool {
		last = s.mark(s.cluster.Members[0])
		s.mark(s.cluster.Members[0])
		return run("recover", "--dry-run", last.byTime(), s.location).exit == exitFine
	})
	s.requireRestores(s.release, last, last.byRevision())
	if spans := s.spans(); spans[len(spans)-1].Timeline != s.timelines {
		s.t.Errorf("want %d timelines, but the repo has %+v", s.timelines, spans)
	}
}

func (s *simulation) startSaver(i int) {
	host := &s.hosts[i]
	host.isDead.Store(false)
	r, err := repo.At(s.location, repo.Options{
		Host: fmt.Sprint("host", i),
		Skew: func() time.Duration { return time.Duration(host.skew.Load()) },
		Hook: func(string, string) error {
			host.pause.RLock()
			defer host.pause.RUnlock()
			if host.isDead.Load() || s.isRepoOut.Load() {
				return errors.New("out of reach")
			}
			return nil
		},
	})
	must(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	options := repo.SaveOptions{
		Dir: s.cluster.Members[i].Dir, Follow: true, Interval: 30 * time.Millisecond, BaseEvery: 5 * time.Second, PackSize: 8,
		Say: func(line string) { s.t.Logf("%s: saver %d: %s", time.Now().Format(time.StampMilli), i, line) },
	}
	var saver sync.WaitGroup
	saver.Go(func() {
		if err := r.Save(ctx, options); ctx.Err() == nil {
			s.t.Errorf("saver %d has given up: %v", i, err)
		}
	})
	host.stop = func() {
		cancel()
		saver.Wait()
	}
}

// work writes through a member that is not the victim, at a pace that makes many chunks.
func (s *simulation) work(victim int) {
	m, pace := s.cluster.Members[(victim+1)%len(s.hosts)], time.Tick(40*time.Millisecond)
	for range 8 + s.random.IntN(20) {
		<-pace
		var sent time.Time
		response := etcdtest.Call(m, "put", func(ctx context.Context, client *clientv3.Client) (*clientv3.PutResponse, error) {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // one that went to a hanging leader is lost
			defer cancel()
			sent = time.Now()
			return client.Put(ctx, "/timed", "value")
		})
		s.puts[response.Header.Revision] = timedPut{sent, time.Now()}
	}
}

// settle waits until all savers are at work and monitoring is green. Then the newest moment must restore.
func (s *simulation) settle() moment {
	s.work(0)
	made := s.mark(s.cluster.Members[0])
	etcdtest.Eventually(s.t, "monitoring is green", func() bool {
		var listing repo.Listing
		r := run(s.command("list", "--max-age=1m", "-w", "json")...)
		return r.exit == exitFine && json.Unmarshal([]byte(r.stdout), &listing) == nil && len(listing.Savers) == len(s.hosts)
	})
	requireSays(s.t, mustExit(s.t, exitFine, "recover", "--dry-run", s.location), fmt.Sprint("Revision ", made.Revision, ","), "Proved whole")
	return made
}

func (s *simulation) requireTrueTimes() {
	const rounding = time.Millisecond
	checked := 0
	for line := range strings.Lines(mustExit(s.t, exitFine, "history", "-w", "json", s.location, "/timed").stdout) {
		var write struct {
			Revision int64
			Earliest time.Time `json:"time_earliest"`
			Latest   time.Time `json:"time_latest"`
		}
		must(s.t, json.Unmarshal([]byte(line), &write))
		put, isTimed := s.puts[write.Revision]
		if !isTimed || write.Latest.IsZero() {
			continue
		}
		if checked++; write.Earliest.After(put.acknowledged.Add(rounding)) || write.Latest.Before(put.sent.Add(-rounding)) {
			s.t.Fatalf("a put between %v and %v is dated %+v", put.sent, put.acknowledged, write)
		}
	}
	if checked == 0 {
		s.t.Fatal("no put has a time")
	}
}

func (s *simulation) killSaver(victim int) {
	s.hosts[victim].isDead.Store(true)
	s.hosts[victim].stop()
	s.work(victim)
	s.startSaver(victim)
}

func (s *simulation) pauseSaver(victim int) {
	s.hosts[victim].pause.Lock()
	defer s.hosts[victim].pause.Unlock()
	s.work(victim)
	s.mark(s.cluster.Members[0])
}

func (s *simulation) cutOffRepo(victim int) {
	s.isRepoOut.Store(true)
	defer s.isRepoOut.Store(false)
	s.work(victim)
}

func (s *simulation) jumpClock(victim int) {
	jumps := []time.Duration{-48 * time.Hour, -10 * time.Second, 10 * time.Second, 48 * time.Hour}
	s.hosts[victim].skew.Store(int64(jumps[s.random.IntN(len(jumps))]))
	defer s.hosts[victim].skew.Store(0)
	s.t.Log("by", time.Duration(s.hosts[victim].skew.Load()))
	s.work(victim)
}

func (s *simulation) hangMember(victim int) {
	s.cluster.Members[victim].Signal(syscall.SIGSTOP)
	defer s.cluster.Members[victim].Signal(syscall.SIGCONT)
	s.work(victim)
}

func (s *simulation) killMember(victim int) {
	s.cluster.Members[victim].Kill()
	s.work(victim)
	s.cluster.Members[victim].Start(s.release)
}

func (s *simulation) prune(victim int) {
	s.work(victim)
	mustExit(s.t, exitFine, s.command("prune", "--keep=1s")...)
}

func (s *simulation) loseChunk(victim int) {
	s.work(victim)
	chunks, err := filepath.Glob(filepath.Join(s.location, "*", "log", "*"))
	must(s.t, err)
	must(s.t, os.RemoveAll(chunks[max(len(chunks)-2, 0)]))
	s.settle()
	etcdtest.Eventually(s.t, "a saver has stored it again", func() bool { return run("verify", s.location).exit == exitFine })
}

func (s *simulation) restore(int) {
	s.cluster.Stop()
	mustExit(s.t, exitFine, restoreArgs(s.cluster.Members)...)
	s.cluster.Start(s.release)
	s.timelines, s.puts = s.timelines+1, map[int64]timedPut{}
}

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var (
	saverSeed  = flag.Uint64("saver-seed", 0, "first seed of the disasters with a saver")
	saverSeeds = flag.Uint64("saver-seeds", 6, "number of disasters with a saver")
)

// TestSaverDisasters kills etcd and its savers at random, deletes the data dirs, and has real etcd serve
// moments from the repo. It logs how long the last write took to be saved. For a long run:
//
//	go test ./e2e -v -run TestSaverDisasters -timeout 0 -saver-seeds 500
func TestSaverDisasters(t *testing.T) {
	t.Parallel()
	for seed := *saverSeed; seed < *saverSeed+*saverSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			size := 1
			if seed%4 == 3 {
				size = 3
			}
			release := minors[seed%uint64(len(minors))]
			d := &saverDisaster{archive: newArchive(t), random: rand.New(rand.NewPCG(seed, 16)), release: release, cluster: etcdtest.Start(t, release, size, "--snapshot-count=40")}
			d.live()
		})
	}
}

type saverDisaster struct {
	archive
	random  *rand.Rand
	release etcdtest.Release
	cluster *etcdtest.Cluster
	clients *disaster.Clients
	// savers are those of the first members.
	savers []*etcdtest.Helper
}

func (d *saverDisaster) live() {
	first := d.cluster.Members[0]
	d.clients = disaster.NewClients(first, d.random)
	for i := range 1 + d.random.IntN(len(d.cluster.Members)) {
		d.savers = append(d.savers, d.follow(d.cluster.Members[i], "--base-every=700ms"))
	}
	moments := []moment{d.mark(first)}
	for range 3 {
		d.mishap()
		d.mishap()
		moments = append(moments, d.mark(first))
	}
	last := d.mark(first)
	d.t.Logf("the last write was saved after %d ms", last.lag.Milliseconds())
	for _, saver := range d.savers {
		saver.Kill()
	}
	d.cluster.Kill()
	for _, m := range d.cluster.Members {
		must(d.t, os.RemoveAll(m.Dir))
	}

	mustExit(d.t, exitFine, "verify", d.location)
	d.requireRestores(d.release, last)
	earlier := moments[d.random.IntN(len(moments))]
	ways := []string{earlier.byIndex(), earlier.byRevision()}
	if len(d.savers) == 1 { // with more, a write's time is that of the second to see it
		ways = append(ways, earlier.byTime())
	}
	d.requireRestores(d.release, earlier, ways[d.random.IntN(len(ways))], evenIfUndecided)
}

func (d *saverDisaster) mishap() {
	work := func() { d.clients.Run(d.cluster.Members[0], 3+d.random.IntN(15)) }
	work()
	switch victim := d.random.IntN(len(d.savers)); d.random.IntN(7) {
	case 0, 1:
		d.savers[victim].Kill()
		work()
		d.savers[victim] = d.follow(d.cluster.Members[victim], "--base-every=700ms")
	case 2, 3:
		m := d.cluster.Members[d.random.IntN(len(d.cluster.Members))]
		m.Kill()
		m.Start(d.release, "--snapshot-count=40")
	case 4:
		d.clients.Compact()
	case 5:
		d.clients.Defragment()
	default:
		m := d.cluster.Members[0]
		m.AddUser(fmt.Sprint("user", d.random.Uint32()), "/config/")
		if !m.State().AuthEnabled && d.random.IntN(2) == 0 {
			m.EnableAuth()
		}
	}
	work()
}

package disaster

import (
	"fmt"
	"math/rand/v2"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Streams of the random generator, so that no two uses of a number draw alike.
const (
	planStream uint64 = iota + 1
	workloadStream
	disasterStream
	siblingStream
	extraSourceStream
)

// plan is what sets one life apart from another.
type plan struct {
	number  uint64
	release etcdtest.Release

	objects, valueSize, leases int
	snapshotCount              int
	// batchLimit is how many changes go into one bbolt commit.
	batchLimit int
	// compactionBatch is how many rows a compaction goes through in one commit.
	compactionBatch int
	// lastCommits is how many commits a power cut can reach.
	lastCommits int

	auth, defragments, wholeLog bool
	// compactsLast puts a compaction among the last commits.
	compactsLast bool
	// endsIdle has the db commit every write before the end.
	endsIdle bool

	// stream is that of the clients' random generator.
	stream uint64
	// tenants is how many more users there are. A dozen get a page of their own.
	tenants int
	// accountsSettleEarly keeps every change to users and roles out of a purged log.
	accountsSettleEarly bool
	// lastCreates is how many objects are made after the last commits, for the WAL alone to have.
	lastCreates int
}

// newPlan takes the main traits in turn, so that a few lives have them all.
func newPlan(number uint64, release etcdtest.Release) plan {
	random := rand.New(rand.NewPCG(number, planStream))
	p := plan{
		number: number, release: release, stream: workloadStream,
		objects: 150 + random.IntN(150), valueSize: 160, leases: 5, compactionBatch: 1000,
		snapshotCount: 60 + random.IntN(140), batchLimit: 8 + random.IntN(50), lastCommits: 2 + random.IntN(4),
		auth: number%4 == 2, wholeLog: number%5 == 4, compactsLast: number%3 == 1,
		defragments: random.IntN(3) == 0, endsIdle: random.IntN(2) == 0,
	}
	if number%2 == 1 {
		p.valueSize = 900 // more leaves than one branch page holds
	}
	if random.IntN(2) == 0 {
		p.leases = 35 + random.IntN(30) // too many to lie inside the page of buckets
	}
	if number%6 == 4 {
		p.compactionBatch = 250 // several batches, as etcd's default gives in a larger db
	}
	if p.compactsLast {
		p.lastCommits = max(p.lastCommits, 4)
	}
	return p
}

// forDiskFaults gives leases, users and roles pages that can go stale, and leaves
// entries unapplied. The lives of power cuts lack these traits, which would move their rates.
func (p plan) forDiskFaults() plan {
	p.stream = siblingStream
	p.tenants = 24
	p.leases = max(p.leases, 40)
	p.accountsSettleEarly = p.number%3 == 1
	p.batchLimit = max(p.batchLimit, 40)
	p.lastCreates = 25
	p.endsIdle = false
	return p
}

func (p plan) String() string {
	return fmt.Sprintf("etcd %s, whole log %t, auth %t, defragmented %t, ends in a compaction %t, %d leases, values of about %d bytes",
		p.release, p.wholeLog, p.auth, p.defragments, p.compactsLast, p.leases, p.valueSize)
}

// flags make the db commit by count and not by the clock, so that a busy machine
// gets the same commits.
func (p plan) flags() []string {
	compactionBatch := fmt.Sprint("--compaction-batch-limit=", p.compactionBatch)
	if p.release.Minor() < "3.6" {
		compactionBatch = fmt.Sprint("--experimental-compaction-batch-limit=", p.compactionBatch)
	}
	return []string{
		compactionBatch, "--backend-batch-interval=1h", "--max-wals=1",
		fmt.Sprint("--backend-batch-limit=", p.batchLimit), fmt.Sprint("--snapshot-count=", p.snapshotCount),
	}
}

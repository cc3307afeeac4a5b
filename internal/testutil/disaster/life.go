package disaster

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// SeedsPerLife is how many consecutive seeds share a life.
const SeedsPerLife = 4 * uint64(len(familyTurns))

// Life is the files that one run of a sole voter left. Its scenes share its
// addresses, so they must be made and served one at a time.
type Life struct {
	plan
	t etcdtest.T

	// want is what clients last saw.
	want etcdtest.State
	// crashed is the data dir as the last request left it. cluster is stopped,
	// and has the same after one more start and a clean stop.
	crashed string
	cluster *etcdtest.Cluster
	// commits is the db as each of its last commits left it, oldest first.
	commits [][]byte
	// final is the db with every write applied. It is read on first use.
	final *contents
	// unacknowledged is what one more put appends to the WAL.
	unacknowledged []byte

	// purgedRevision is the last revision whose write the log no longer has.
	purgedRevision int64
	// fillers counts the txns that filled the purged segment.
	fillers int
	// backups are oldest first. The first two are older than a purged log.
	backups     []string
	twinBackups []string
	// atPurge is a backup from where a purged log begins. Only a life with tenants has one.
	atPurge string

	// These are made on first use.
	siblingLife *Life
	split       *split
	staleLeaves map[snapdb.Bucket][]staleLeaf

	served map[contentDigest]served
}

// Live runs the life of that number.
func Live(t etcdtest.T, number uint64, release etcdtest.Release) *Life {
	t.Helper()
	return liveAlone(t, newPlan(number, release))
}

// sibling returns the life that disk faults strike. It is another cluster, with another history.
func (l *Life) sibling() *Life {
	if l.siblingLife == nil {
		l.siblingLife = liveAlone(l.t, l.forDiskFaults())
	}
	return l.siblingLife
}

func liveAlone(t etcdtest.T, p plan) *Life {
	l := live(t, p, 1)
	m := l.cluster.Members[0]
	m.Put("/never-acknowledged", strings.Repeat("x", unacknowledgedSize))
	m.Kill()
	before := readFile(t, lastSegment(t, l.crashed))
	l.unacknowledged = readFile(t, lastSegment(t, copyMember(t, m.Dir)))[len(before):]

	// The oracle is fair only if etcd serves it on the undamaged files.
	replaceDir(t, l.crashed, m.Dir)
	m.Start(l.release)
	if diff := cmp.Diff(l.want, m.State()); diff != "" {
		t.Fatalf("etcd serves another state on undamaged files (-want +got):\n%s", diff)
	}
	m.Stop()
	trimMember(t, m.Dir)
	if diff := cmp.Diff(l.want.Data, ReadData(t, dbPath(m.Dir))); diff != "" {
		t.Fatalf("the db reads as another state than etcd serves (-served +read):\n%s", diff)
	}
	return l
}

// live leaves the cluster idle and running, with the first member's files copied.
func live(t etcdtest.T, p plan, size int) *Life {
	l := &Life{plan: p, t: t, cluster: etcdtest.New(t, size), served: map[contentDigest]served{}}
	m := l.bootstrap(l.cluster)
	w := l.newWorkload(m)
	l.backups = l.liveEarly(w)
	if !l.wholeLog {
		l.purgedRevision = m.Status().Header.Revision
		if l.tenants > 0 {
			l.atPurge = l.backUp(m)
		}
		l.fillers = fillSegment(t, m)
	}
	l.backups = append(l.backups, l.liveLate(w)...)
	etcdtest.Eventually(t, "the log is purged", func() bool { return len(segments(t, m.Dir)) == 1 })
	l.liveLast(w)
	return l
}

// bootstrap leaves the life's flags for a second start, since a new cluster's
// storage version waits for a commit by the clock.
func (l *Life) bootstrap(c *etcdtest.Cluster) *etcdtest.Member {
	c.Upgrade(l.release)
	c.Upgrade(l.release, l.flags()...)
	return c.Members[0]
}

func (l *Life) newWorkload(m *etcdtest.Member) *workload {
	random := rand.New(rand.NewPCG(l.number, l.stream))
	return &workload{member: m, random: random, valueSize: l.valueSize, mark: "real", keys: map[string]keyVersion{}}
}

// liveEarly makes the writes that a purge takes from the log. It returns two backups.
func (l *Life) liveEarly(w *workload) []string {
	w.member.AddUser("alice", "/alice/")
	for tenant := range l.tenants {
		w.addTenant(tenant)
	}
	if l.auth {
		w.member.EnableAuth()
	}
	for range l.leases {
		w.grantLease()
	}
	for range l.objects {
		w.create()
	}
	w.compact()
	w.run(150)
	oldest := l.backUp(w.member)
	if l.tenants > 0 {
		w.mergeTenants(0, 1)
	}
	w.expireLease()
	w.removeNamespace()
	w.compact()
	w.run(100)
	older := l.backUp(w.member)
	w.run(20)
	return []string{oldest, older}
}

// liveLate makes the writes that stay in the log. It returns two backups.
func (l *Life) liveLate(w *workload) []string {
	m := w.member
	w.run(60)
	newer := l.backUp(m)
	w.compact()
	// A start purges the segments before its snapshot.
	w.run(l.snapshotCount)
	m.Stop()
	m.Start(l.release, l.flags()...)

	if !l.accountsSettleEarly {
		l.changeAccounts(w)
	}
	w.expireLease()
	w.removeNamespace()
	if w.random.IntN(2) == 0 {
		w.compact() // The mark is then inside the log, and otherwise before it.
	}
	if l.defragments {
		w.defragment()
	}
	w.run(80)
	newest := l.backUp(m)
	w.run(60 + w.random.IntN(100))
	return []string{newer, newest}
}

func (l *Life) changeAccounts(w *workload) {
	m := w.member
	m.AddUser("bob", "/bob/")
	if l.auth {
		must(l.t, m.As("bob", putOf("/bob/note")))
		if m.As("bob", putOf("/alice/note")) == nil {
			l.t.Fatalf("bob wrote outside his prefix")
		}
	}
	if l.tenants > 0 {
		w.mergeTenants(2, 3)
	}
}

// liveLast records the last commits, and copies the files of the idle server.
func (l *Life) liveLast(w *workload) {
	m := w.member
	recorder := newCommitRecorder(l.t, m.Dir)
	recorder.runFor(w, l.lastCommits)
	if l.compactsLast {
		recorder.compact(w)
		recorder.runFor(w, w.random.IntN(2))
	}
	for range w.random.IntN(4) {
		w.heartbeat()
		recorder.record()
	}
	for range l.lastCreates {
		w.create()
		recorder.record()
	}
	if l.endsIdle {
		l.backUp(m) // A backup begins with a commit.
	}
	if l.lastCreates > 0 {
		// Reading a user is an entry too, and enough of those would have the db commit the creates.
		l.crashed = recorder.copyAtRest()
		l.want = m.State()
	} else {
		l.want = m.State()
		l.crashed = recorder.copyAtRest()
	}
	l.commits = recorder.last(l.lastCommits + 1)
}

func (l *Life) backUp(m *etcdtest.Member) string {
	path := filepath.Join(l.t.TempDir(), "backup.db")
	m.SaveBackup(path)
	return path
}

// twin returns the backups of another cluster with the same IDs and the same
// requests, but for the values that it wrote before this life's log begins.
func (l *Life) twin() []string {
	if l.twinBackups != nil {
		return l.twinBackups
	}
	c := l.cluster.Clone(l.t)
	must(l.t, os.RemoveAll(c.Members[0].Dir))
	m := l.bootstrap(c)
	w := l.newWorkload(m)
	realMark := w.mark
	w.mark = "twin"
	backups := l.liveEarly(w)
	w.mark = realMark
	for range l.fillers {
		m.Apply(etcdtest.FailingTxn(1))
	}
	l.twinBackups = append(backups, l.liveLate(w)...)
	m.Kill()
	must(l.t, os.RemoveAll(m.Dir))
	return l.twinBackups
}

// fillSegment stops at the cut, unlike Member.FillSegment, so that none of the
// bulk is in the segment that every scene copies. It returns the number of txns.
func fillSegment(t etcdtest.T, m *etcdtest.Member) (count int) {
	const (
		segmentSize = 64_000_000
		large       = 1_400_000
		small       = 50_000
	)
	first := lastSegment(t, m.Dir)
	for ; lastSegment(t, m.Dir) == first; count++ {
		// A txn can be acknowledged before the cut that it causes, so the last are small.
		size := small
		if (count+3)*large < segmentSize {
			size = large
		}
		m.Apply(etcdtest.FailingTxn(size))
	}
	return count
}

func putOf(key string) etcdtest.Request { return etcdtest.Sending(clientv3.OpPut(key, "value")) }

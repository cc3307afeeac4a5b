package disaster

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// SeedsPerLife is how many consecutive seeds share a life.
const SeedsPerLife = 40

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
	rows    rows
	// unacknowledged is what one more put appends to the WAL.
	unacknowledged []byte

	// purgedRevision is the last revision whose write the log no longer has.
	purgedRevision int64
	// fillers counts the txns that filled the purged segment.
	fillers int
	// backups are oldest first. The first two are older than a purged log.
	backups     []string
	twinBackups []string

	served map[contentDigest]served
}

// Live runs the life of that number.
func Live(t etcdtest.T, number uint64, release etcdtest.Release) *Life {
	t.Helper()
	l := live(t, newPlan(number, release), 1)
	m := l.cluster.Members[0]
	m.Put("/never-acknowledged", strings.Repeat("x", unacknowledgedSize))
	m.Kill()
	before := readFile(t, lastSegment(t, l.crashed))
	l.unacknowledged = readFile(t, lastSegment(t, copyMember(t, m.Dir)))[len(before):]

	// The oracle is fair only if etcd serves it on the undamaged files.
	replaceDir(t, l.crashed, m.Dir)
	m.Start(release)
	if diff := cmp.Diff(l.want, m.State()); diff != "" {
		t.Fatalf("etcd serves another state on undamaged files (-want +got):\n%s", diff)
	}
	m.Stop()
	trimMember(t, m.Dir)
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
	random := rand.New(rand.NewPCG(l.number, workloadStream))
	return &workload{member: m, random: random, valueSize: l.valueSize, mark: "real", keys: map[string]keyVersion{}}
}

// liveEarly makes the writes that a purge takes from the log. It returns two backups.
func (l *Life) liveEarly(w *workload) []string {
	w.member.AddUser("alice", "/alice/")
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

	m.AddUser("bob", "/bob/")
	if l.auth {
		must(l.t, m.As("bob", putOf("/bob/note")))
		if m.As("bob", putOf("/alice/note")) == nil {
			l.t.Fatalf("bob wrote outside his prefix")
		}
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
	if l.endsIdle {
		l.backUp(m) // A backup begins with a commit.
	}
	l.want = m.State()
	l.crashed = recorder.copyAtRest()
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

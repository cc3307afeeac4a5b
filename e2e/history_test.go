package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// history drives a cluster through random steps. Between steps every member serves.
type history struct {
	t       *testing.T
	random  *rand.Rand
	cluster *etcdtest.Cluster
	release etcdtest.Release
	flags   []string

	leases  []clientv3.LeaseID
	users   []string
	learner uint64 // 0 if there is none
	names   int    // handed out so far
}

var historySteps = []struct {
	name   string
	weight int
	take   func(*history)
}{
	{"write", 6, (*history).write},
	{"transact", 3, (*history).transact},
	{"grant a lease", 2, (*history).grant},
	{"revoke a lease", 1, (*history).revoke},
	{"compact", 2, (*history).compact},
	{"use auth", 3, (*history).useAuth},
	{"add or remove a learner", 2, (*history).toggleLearner},
	{"replace a voter", 1, (*history).replaceVoter},
	{"overwrite entries", 2, (*history).overwriteEntries},
	{"kill and restart", 2, (*history).killAndRestart},
	{"upgrade", 2, (*history).upgrade},
}

func liveAtRandom(t *testing.T, random *rand.Rand, size int) specimen {
	h := &history{t: t, random: random}
	h.release = pick(random, []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V36, etcdtest.V37})
	h.flags = []string{pick(random, []string{frequentSnapshots, "--snapshot-count=35", "--snapshot-count=10000"})}
	t.Logf("%d of %s with %s", size, h.release, h.flags)
	h.cluster = etcdtest.Start(t, h.release, size, h.flags...)

	var weighted []int
	for i, step := range historySteps {
		weighted = append(weighted, slices.Repeat([]int{i}, step.weight)...)
	}
	for range 12 + random.IntN(12) {
		step := historySteps[pick(random, weighted)]
		t.Log(step.name)
		step.take(h)
	}

	h.settle()
	return pick(random, []func(*etcdtest.Cluster) specimen{stopped, killed})(h.cluster)
}

// settle has every member know, even if killed, that all earlier steps are
// committed. A member saves its commit index only along with a later entry.
func (h *history) settle() {
	for _, m := range h.cluster.Members {
		m.CatchUp()
		m.Put("/settled", m.Name)
	}
}

func (h *history) member() *etcdtest.Member { return pick(h.random, h.cluster.Members) }

func (h *history) key() string { return fmt.Sprint("/key/", h.random.IntN(8)) }

func (h *history) newName() int {
	h.names++
	return h.names
}

func (h *history) operation() clientv3.Op {
	value := fmt.Sprint("value ", h.newName())
	switch roll := h.random.IntN(4); {
	case roll == 0:
		return clientv3.OpDelete(h.key())
	case roll == 1 && len(h.leases) > 0:
		return clientv3.OpPut(h.key(), value, clientv3.WithLease(pick(h.random, h.leases)))
	default:
		return clientv3.OpPut(h.key(), value)
	}
}

func (h *history) write() {
	for range 1 + h.random.IntN(8) {
		h.member().Apply(h.operation())
	}
}

func (h *history) transact() {
	exists := []clientv3.Cmp{clientv3.Compare(clientv3.Version(h.key()), ">", 0)}
	nested := clientv3.OpTxn(nil, []clientv3.Op{h.operation()}, nil)
	h.member().Apply(clientv3.OpTxn(exists, []clientv3.Op{h.operation(), clientv3.OpGet(h.key())}, []clientv3.Op{nested}))
}

func (h *history) grant() {
	id := clientv3.LeaseID(h.newName())
	h.member().Grant(id)
	h.leases = append(h.leases, id)
}

func (h *history) revoke() {
	if len(h.leases) > 0 {
		h.member().Revoke(h.leases[0])
		h.leases = h.leases[1:]
	}
}

// compact goes up to a put: releases disagree on a deletion at the compacted
// revision, and so on the hash.
func (h *history) compact() {
	m := h.member()
	m.Put(h.key(), "compacted up to here")
	m.Compact()
}

func (h *history) useAuth() {
	m, user := h.member(), fmt.Sprint("user", h.newName())
	m.AddUser(user, "/"+user+"/")
	if h.users = append(h.users, user); len(h.users) == 1 {
		m.EnableAuth()
	}
	// The first is allowed and the second denied, but either may meet an
	// election. The log is worth testing whichever way they end.
	for _, key := range []string{"/" + user + "/note", h.key()} {
		h.t.Logf("%s puts %s: %v", user, key, putAs(m, user, key))
	}
}

func (h *history) toggleLearner() {
	if h.learner == 0 {
		h.learner = h.member().AddLearner(etcdtest.FreeURL(h.t))
		return
	}
	h.removeLearner()
}

func (h *history) removeLearner() {
	if h.learner != 0 {
		h.member().RemoveMember(h.learner)
		h.learner = 0
	}
}

func (h *history) replaceVoter() {
	if len(h.cluster.Members) > 1 {
		// Only one learner is allowed, and the newcomer starts as one.
		h.removeLearner()
		leaver := h.member()
		h.cluster.Join(h.release, h.flags...)
		h.cluster.Remove(leaver)
	}
}

// overwriteEntries has a leader log a write that nobody else sees, and come
// back to find another in its place.
func (h *history) overwriteEntries() {
	if len(h.cluster.Members) == 1 {
		return
	}
	h.settle()
	leader := h.cluster.Leader()
	client := leader.Client()
	others := slices.DeleteFunc(slices.Clone(h.cluster.Members), func(m *etcdtest.Member) bool { return m == leader })
	for _, m := range others {
		m.Kill()
	}
	ctx, cancel := context.WithTimeout(h.t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := client.Put(ctx, "/overwritten", "never committed"); err == nil {
		h.t.Fatal("a write succeeded without a quorum")
	}
	leader.Kill()

	for _, m := range others {
		m.Launch(h.release, h.flags...)
	}
	for _, m := range others {
		m.AwaitServing()
	}
	leader.Start(h.release, h.flags...)
}

func (h *history) killAndRestart() {
	m := h.member()
	m.Kill()
	m.Start(h.release, h.flags...)
}

// upgrade takes 3.5.9 to the newest 3.5 first, as etcd's guide demands.
func (h *history) upgrade() {
	next := slices.Index(minors, h.release) + 1
	if next == len(minors) {
		return
	}
	// The version rises only when every member answers, and the learner never runs.
	h.removeLearner()
	h.release = minors[next]
	h.cluster.Stop()
	// Any upgrade blocker is the tool's to clear, or the history could not go on.
	for _, m := range h.cluster.Members {
		followRemedy(h.t, m, h.release)
	}
	h.cluster.Upgrade(h.release, h.flags...)
}

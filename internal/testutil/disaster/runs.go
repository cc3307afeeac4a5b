package disaster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are the mistakes in which etcd runs.

// operatorPatience is how long an operator watches a start that may hang. If a
// busy machine is slower, that only makes another scene.
const operatorPatience = 3 * time.Second

// work has clients write, and takes what they then see as the oracle.
func (o *operator) work() {
	o.runs++
	m := o.member
	value := fmt.Sprint("written in run ", o.runs)
	keys := m.State().Keys
	for i := range 3 + o.random.IntN(10) {
		m.Put(fmt.Sprintf("/later/%d/%d", o.runs, i), value)
	}
	m.Put(pick(o.random, keys...).Key, value)
	m.Apply(clientv3.OpDelete(pick(o.random, keys...).Key))
	o.Want = m.State()
}

func (o *operator) stop() {
	o.member.Stop()
	o.trim()
}

// trim takes the preallocated space out of whatever a run has left.
func (o *operator) trim() {
	for _, dir := range []string{o.Dir, o.WALDir} {
		if dir != "" {
			replaceDir(o.t, etcdtest.Copy(o.t, dir), dir)
		}
	}
	etcdtest.TrimDB(o.t, dbPath(o.Dir))
}

func (o *operator) forceNewCluster() {
	o.member.Start(o.life.release, "--force-new-cluster")
	o.work()
	o.stop()
	o.note("ran with --force-new-cluster")
}

func (o *operator) restore() {
	age := o.random.IntN(len(o.life.backups))
	o.startRestored(o.life.backups[age], backupAges[age])
	o.work()
	o.stop()
}

// startRestored replaces the member by a backup, with the old IDs or new ones.
func (o *operator) startRestored(backup, name string, flags ...string) {
	o.restoredFrom = backup
	must(o.t, os.RemoveAll(o.Dir))
	token := pick(o.random, newToken, o.cluster.Token())
	o.life.restore(o.t, o.member, o.restoredFrom, token, flags...)
	o.cluster.Upgrade(o.life.release)
	o.note("restored the %s backup (new IDs: %t) and ran", name, token == newToken)
}

// addPeer adds a learner, which leaves the member able to serve alone.
func (o *operator) addPeer() {
	o.member.Start(o.life.release)
	peer := o.cluster.JoinAsLearner(o.life.release)
	o.work()
	if o.random.IntN(2) == 0 {
		etcdtest.Eventually(o.t, "the peer has caught up", func() bool { return hasRevision(peer, o.Want.Revision) })
		peer.Stop()
		o.note("a learner joined")
	} else {
		peer.Stop()
		o.work()
		o.note("a learner joined and fell behind")
	}
	o.stop()
	o.peerDir = copyMember(o.t, peer.Dir)
}

// hasRevision reads a running learner's db, since a learner takes no login. A
// read that collides with a commit may fail, and counts as a no.
func hasRevision(m *etcdtest.Member, revision int64) bool {
	db, err := snapdb.Open(dbPath(m.Dir))
	if err != nil {
		return false
	}
	defer db.Close()
	state, err := db.ReadState()
	return err == nil && state.Revision >= revision
}

// forgetWALDir starts a member that keeps its WAL elsewhere without the flag.
// etcd then begins a stray log over the old db.
func (o *operator) forgetWALDir() {
	m := o.member
	o.WALDir = filepath.Join(o.t.TempDir(), "wal")
	must(o.t, os.Rename(walPath(o.Dir), o.WALDir))
	o.hasUnloggedWrites = o.workIfAble()
	o.note("started without --wal-dir (clients wrote: %t)", o.hasUnloggedWrites)
	m.WALDir = o.WALDir
	// The db is then ahead of the real log, so etcd would drop writes.
	o.Harmful = o.hasUnloggedWrites
	if o.random.IntN(4) == 0 {
		return
	}
	must(o.t, os.RemoveAll(walPath(o.Dir)))
	wrote := o.workIfAble()
	o.Harmful = o.Harmful && !wrote
	o.note("stray WAL removed, and started with the flag (clients wrote: %t)", wrote)
}

// workIfAble starts etcd on a db that may be ahead of its log, and reports
// whether clients got to write.
func (o *operator) workIfAble() bool {
	m := o.member
	m.Launch(o.life.release)
	// With auth on, a login is itself an entry that etcd would drop.
	if m.Await(operatorPatience) != etcdtest.Serves || o.Want.AuthEnabled {
		m.Kill()
		o.trim()
		return false
	}
	retryUntilAnswered(o.t, m.Client())
	o.work()
	o.stop()
	return true
}

// retryUntilAnswered is clients that keep trying. etcd drops each entry at or
// below the db's index without an answer, until the log has passed that index.
func retryUntilAnswered(t etcdtest.T, client *clientv3.Client) {
	const clients, timeout = 200, 100 * time.Millisecond
	var answered atomic.Bool
	etcdtest.Eventually(t, "etcd answers a write", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		var requests sync.WaitGroup
		for range clients {
			requests.Go(func() {
				if _, err := client.Do(ctx, etcdtest.FailingTxn(1)); err == nil {
					answered.Store(true)
				}
			})
		}
		requests.Wait()
		return answered.Load()
	})
}

// tryToStart is a supervisor that restarts etcd on the damaged files. No client
// gets through, so the oracle stays.
func (o *operator) tryToStart() {
	o.member.Launch(o.life.release)
	fate := o.member.Await(operatorPatience)
	o.member.Kill()
	o.trim()
	o.note("started, and etcd %s", fate)
}

package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

var (
	momentSeed  = flag.Uint64("moment-seed", 0, "first seed of the lives whose moments are recovered")
	momentSeeds = flag.Uint64("moment-seeds", 2, "number of those lives")
)

// Clients send random requests, many of them in vain, and etcd saves a backup after each. Then the files
// are damaged. Whatever moment recover proves must be the state that the backup of that moment has.
func TestRandomMoments(t *testing.T) {
	t.Parallel()
	recoverRandomMoments(t, etcdtest.V36, etcdtest.V35, etcdtest.V37, etcdtest.V359)
}

func recoverRandomMoments(t *testing.T, releases ...etcdtest.Release) {
	for seed := *momentSeed; seed < *momentSeed+*momentSeeds; seed++ {
		release := releases[seed%uint64(len(releases))]
		t.Run(fmt.Sprintf("seed %d on %s", seed, release), func(t *testing.T) {
			t.Parallel()
			l := &randomLife{Rand: rand.New(rand.NewPCG(seed, 0)), release: release, leases: []clientv3.LeaseID{5, 6}}
			l.live(t)
			defer l.logIfFailed(t)
			last := l.moments[len(l.moments)-1]
			if !l.isRecovered(t, l.Dir, "no damage", last, []string{fmt.Sprint("--to-index=", last.index)}) {
				t.Error("the last moment of sound files is refused")
			}
			proved := 0
			const scenes, questions = 5, 8
			for range scenes {
				dir, harm := l.damagedCopy(t)
				for range questions {
					if wanted, flags := l.question(); l.isRecovered(t, dir, harm, wanted, flags) {
						proved++
					}
				}
			}
			t.Logf("%d of %d moments were proved", proved, scenes*questions)
		})
	}
}

// savedMoment is the state after one request.
type savedMoment struct {
	request, backup string
	index           uint64
	data            etcdtest.Data
}

type randomLife struct {
	*rand.Rand
	*etcdtest.Member
	release etcdtest.Release
	leases  []clientv3.LeaseID
	moments []savedMoment
}

func (l *randomLife) live(t *testing.T) {
	const requests, authFrom = 60, 10
	c := etcdtest.Start(t, l.release, 1, frequentSnapshots)
	l.Member = c.Members[0]
	hasAuth := l.IntN(3) == 0
	for i := range requests {
		var request string
		switch {
		case i == 0: // revision 1 is no moment
			l.Put("/first", "value")
		case hasAuth && i == authFrom:
			l.EnableAuth()
		default:
			request = l.send(t, i)
		}
		index, backup := l.Status().RaftIndex, saveBackup(t, l.Member)
		data, err := readData(backup)
		must(t, err)
		l.moments = append(l.moments, savedMoment{request, backup, index, data})
	}
	c.Stop()
}

// send makes one request, which may fail, and describes it.
func (l *randomLife) send(t *testing.T, serial int) string {
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	defer cancel()
	client, ttl := l.Client(), int64(1000+serial)
	prefix, name, lease := l.oneOf("/a/", "/b/"), l.oneOf("bob", "eve"), pick(l.Rand, l.leases)
	key, otherKey := fmt.Sprint(prefix, l.IntN(6)), fmt.Sprint(prefix, l.IntN(6))
	value := l.oneOf("same", fmt.Sprint(serial), fmt.Sprint(serial, strings.Repeat("x", l.IntN(600))))
	var err error
	kind := l.oneOf("put", "put", "put", "put", "leased put", "leased put", "touch", "delete", "delete prefix", "txn", "txn",
		"grant", "grant by ID", "revoke", "revoke", "compact", "add user", "delete user", "add role", "grant role", "defragment")
	switch kind {
	case "put":
		_, err = client.Put(ctx, key, value)
	case "leased put":
		_, err = client.Put(ctx, key, value, clientv3.WithLease(lease))
	case "touch":
		_, err = client.Put(ctx, key, "", clientv3.WithIgnoreValue())
	case "delete":
		_, err = client.Delete(ctx, key)
	case "delete prefix":
		_, err = client.Delete(ctx, prefix, clientv3.WithPrefix())
	case "txn":
		_, err = client.Txn(ctx).If(clientv3.Compare(clientv3.Version(key), ">", l.IntN(2))).Then(clientv3.OpDelete(otherKey)).Else(clientv3.OpPut(key, value)).Commit()
	case "grant":
		granted, err := client.Grant(ctx, ttl)
		must(t, err)
		lease, l.leases = granted.ID, append(l.leases, granted.ID)
	case "grant by ID":
		lease = pick(l.Rand, l.leases[:2])
		_, err = clientv3.RetryLeaseClient(client).LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{ID: int64(lease), TTL: ttl})
	case "revoke":
		_, err = client.Revoke(ctx, lease)
	case "compact":
		_, err = client.Compact(ctx, max(l.Status().Header.Revision-l.Int64N(8), 1), clientv3.WithCompactPhysical())
	case "add user":
		_, err = client.UserAdd(ctx, name, etcdtest.Password(name))
	case "delete user":
		_, err = client.UserDelete(ctx, name)
	case "add role":
		_, err = client.RoleAdd(ctx, name)
	case "grant role":
		_, err = client.UserGrantRole(ctx, name, name)
	case "defragment":
		defragment(l.Member)
	}
	return fmt.Sprintf("%s (%s, %s, lease %x, %s): %v", kind, key, otherKey, lease, name, err)
}

func (l *randomLife) oneOf(choices ...string) string { return pick(l.Rand, choices) }

func (l *randomLife) damagedCopy(t *testing.T) (dir, harm string) {
	dir = etcdtest.Copy(t, l.Dir)
	trimBackends(t, dir)
	d := damage.Open(t, dir)
	// etcd keeps the log from its last snapshot on.
	const kept = 14
	early, late := l.moments[1:len(l.moments)-kept], l.moments[len(l.moments)-kept:]
	if l.IntN(4) > 0 {
		first := pick(l.Rand, early).index
		purge(d, first)
		harm = fmt.Sprintf("a log from %d, ", first)
	}
	switch l.IntN(6) {
	case 0:
		d.Remove(d.DB)
		return dir, harm + "no db"
	case 1:
		old := pick(l.Rand, l.moments)
		copyOverDB(t, old.backup, d.DB)
		return dir, harm + fmt.Sprint("the db of index ", old.index)
	case 2:
		page := snapdb.PageID(2 + l.Uint64N(uint64(d.Meta().HighWater)-2))
		d.ZeroPage(page)
		return dir, harm + fmt.Sprint("no page ", page)
	case 3:
		index := pick(l.Rand, late).index - 1
		zeroEntries(d, index, index)
		return dir, harm + fmt.Sprint("no entry ", index)
	}
	return dir, harm + "no damage"
}

// question names a moment by its index or its revision, and gives up to two backups.
func (l *randomLife) question() (wanted savedMoment, flags []string) {
	wanted = pick(l.Rand, l.moments)
	flags = []string{l.oneOf(fmt.Sprint("--to-index=", wanted.index), fmt.Sprint("--to-revision=", wanted.data.Revision))}
	for range l.IntN(3) {
		flags = append(flags, "--from", pick(l.Rand, l.moments).backup)
	}
	return wanted, flags
}

// isRecovered fails the test for a wrong result. A revision stands for any moment that has it.
func (l *randomLife) isRecovered(t *testing.T, dir, harm string, wanted savedMoment, flags []string) bool {
	output := filepath.Join(t.TempDir(), "recovered.db")
	r := run(slices.Concat([]string{"recover", "--output", output, dir}, flags)...)
	if r.exit != exitFine {
		if r.exit != exitProblem {
			t.Errorf("with %s: %s", harm, r)
		}
		return false
	}
	got, err := readData(output)
	must(t, err)
	differences := func(m savedMoment) string { return inquest{want: m.data, markUnknown: true}.differences(got) }
	isByRevision := strings.HasPrefix(flags[0], "--to-revision")
	fits := func(m savedMoment) bool { return m.data.Revision == wanted.data.Revision && differences(m) == "" }
	if differences(wanted) != "" && (!isByRevision || !slices.ContainsFunc(l.moments, fits)) {
		t.Errorf("with %s, the result has %s\n%s", harm, differences(wanted), r)
	}
	return true
}

func (l *randomLife) logIfFailed(t *testing.T) {
	for _, m := range l.moments {
		if t.Failed() {
			t.Logf("index %d, revision %d, %s: %s", m.index, m.data.Revision, filepath.Base(filepath.Dir(m.backup)), m.request)
		}
	}
}

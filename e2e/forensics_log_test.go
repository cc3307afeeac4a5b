package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	upstream "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// watchedChange is what a watch and `history` both say of a put or delete.
type watchedChange struct {
	Op, Key, Value string
	Lease          int64
	Revision       int64
}

type listedChange struct {
	watchedChange
	Source   string
	Certain  bool
	Inferred bool
}

func eachLoggedRelease(t *testing.T, test func(*testing.T, etcdtest.Release, *rand.Rand)) {
	for seed, release := range []etcdtest.Release{etcdtest.V35, etcdtest.V36, etcdtest.V37} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			test(t, release, rand.New(rand.NewPCG(uint64(seed), 5)))
		})
	}
}

func TestHistoryEqualsWatch(t *testing.T) {
	t.Parallel()
	eachLoggedRelease(t, func(t *testing.T, release etcdtest.Release, random *rand.Rand) {
		m := etcdtest.Start(t, release, 1, "--unsafe-no-fsync").Members[0]
		writer := &mixedWriter{m: m, random: random}
		writer.write(80)
		m.Stop()
		earlyDB := etcdtest.Copy(t, backendPath(m))
		m.Start(release, "--unsafe-no-fsync")
		writer.write(120)
		watched := watchFromBirth(m)
		backup := filepath.Join(t.TempDir(), "backup")
		m.SaveBackup(backup)
		m.Stop()

		behind, logAlone := etcdtest.Copy(t, m.Dir), etcdtest.Copy(t, filepath.Join(m.Dir, "member", "wal"))
		must(t, os.Rename(earlyDB, filepath.Join(behind, "member", "snap", "db")))
		requireTimeline(t, watched, listHistory(t, m.Dir), "both")
		requireTimeline(t, watched, listHistory(t, backup), "db")
		requireTimeline(t, watched, listHistory(t, behind), "both", "wal")
		requireTimeline(t, watched, listHistory(t, logAlone), "wal")
		requireEntriesAsEtcdReads(t, m.Dir)

		m.Start(release)
		m.Compact()
		m.Stop()
		requireTruthful(t, watched, listHistory(t, m.Dir))
	})
}

func TestHistoryOfCompactedDBAndPurgedLog(t *testing.T) {
	t.Parallel()
	eachLoggedRelease(t, func(t *testing.T, release etcdtest.Release, random *rand.Rand) {
		m := etcdtest.Start(t, release, 1, "--unsafe-no-fsync").Members[0]
		modified := map[string]int64{}
		writeAsAPIServer(m, random, modified, 40)
		m.FillSegment()
		purged := m.Status().Header.Revision
		writeAsAPIServer(m, random, modified, 150)
		watched := watchFromBirth(m)
		m.Compact()
		m.Stop()
		must(t, os.Remove(filepath.Join(m.Dir, "member", "wal", "0000000000000000-0000000000000000.wal")))

		listed := listHistory(t, m.Dir)
		survivors := slices.IndexFunc(listed, func(c listedChange) bool { return c.Source != "db" })
		for _, c := range listed[:survivors] {
			if !slices.Contains(watched, c.watchedChange) {
				t.Errorf("%+v never happened", c)
			}
		}
		listed = listed[survivors:]
		for _, c := range listed {
			isPlaced := c.Source != "db" && c.Revision != 0
			if isPlaced && !c.Inferred {
				t.Errorf("%+v is below the compaction mark, but not marked as inferred", c)
			}
		}
		watched = slices.DeleteFunc(watched, func(c watchedChange) bool { return c.Revision <= purged })
		requireTruthful(t, watched, listed)
		// The oldest entries could as well be failed retries of purged ones.
		const open = 20
		requireTimeline(t, watched[open:], listed[max(0, len(listed)-len(watched[open:])):], "both", "wal")
	})
}

// mixedWriter makes every kind of write, on few enough keys that they collide.
type mixedWriter struct {
	m      *etcdtest.Member
	random *rand.Rand
	leases []clientv3.LeaseID
	serial int
}

func (w *mixedWriter) key(folder int) string { return fmt.Sprintf("/%d/%d", folder, w.random.IntN(4)) }

// op stays in one folder, since etcd refuses a txn that writes a key twice.
func (w *mixedWriter) op(folder int) clientv3.Op {
	w.serial++
	switch n := w.random.IntN(10); {
	case n == 0:
		return clientv3.OpDelete(fmt.Sprintf("/%d/", folder), clientv3.WithPrefix())
	case n <= 2:
		return clientv3.OpDelete(w.key(folder))
	case n <= 5 && len(w.leases) > 0:
		return clientv3.OpPut(w.key(folder), strconv.Itoa(w.serial), clientv3.WithLease(pick(w.random, w.leases)))
	}
	return clientv3.OpPut(w.key(folder), strconv.Itoa(w.serial))
}

func (w *mixedWriter) compares() []clientv3.Cmp {
	key := w.key(w.random.IntN(3))
	return []clientv3.Cmp{pick(w.random, []clientv3.Cmp{
		clientv3.Compare(clientv3.Version(key), ">", w.random.IntN(3)),
		clientv3.Compare(clientv3.CreateRevision(key), "=", 0),
		clientv3.Compare(clientv3.ModRevision(key), "<", w.serial/2),
		clientv3.Compare(clientv3.Value(key), "!=", strconv.Itoa(w.serial)),
		clientv3.Compare(clientv3.LeaseValue(key), "=", 0),
		clientv3.Compare(clientv3.Version("/1/"), "=", 1).WithPrefix(),
	})}
}

func (w *mixedWriter) write(count int) {
	for range count {
		switch n := w.random.IntN(20); {
		case n <= 1:
			w.serial++
			w.leases = append(w.leases, clientv3.LeaseID(w.serial))
			w.m.Grant(clientv3.LeaseID(w.serial))
		case n == 2 && len(w.leases) > 0:
			w.m.Revoke(w.leases[0])
			w.leases = w.leases[1:]
		case n <= 8:
			nested := clientv3.OpTxn(w.compares(), []clientv3.Op{w.op(2)}, nil)
			w.m.Apply(clientv3.OpTxn(w.compares(), []clientv3.Op{w.op(0), w.op(1)}, []clientv3.Op{w.op(0), nested}))
		default:
			w.m.Apply(w.op(w.random.IntN(3)))
		}
	}
}

// writeAsAPIServer guards each write with the key's last revision, now and then a stale one.
func writeAsAPIServer(m *etcdtest.Member, random *rand.Rand, modified map[string]int64, count int) {
	for range count {
		key := fmt.Sprint("/registry/pods/shop/", random.IntN(12))
		expected, op := modified[key], clientv3.OpPut(key, fmt.Sprint(random.Uint64()))
		switch n := random.IntN(10); {
		case expected == 0:
		case n == 0:
			expected--
		case n == 1:
			op = clientv3.OpDelete(key)
		}
		m.Do("write a guarded key", func(ctx context.Context, client *clientv3.Client) error {
			guard := clientv3.Compare(clientv3.ModRevision(key), "=", expected)
			response, err := client.Txn(ctx).If(guard).Then(op).Else(clientv3.OpGet(key)).Commit()
			if err == nil && response.Succeeded {
				if modified[key] = response.Header.Revision; op.IsDelete() {
					delete(modified, key)
				}
			}
			return err
		})
	}
}

func watchFromBirth(m *etcdtest.Member) (changes []watchedChange) {
	last := m.Status().Header.Revision
	m.Do("watch", func(ctx context.Context, client *clientv3.Client) error {
		changes = nil
		for response := range client.Watch(ctx, "/", clientv3.WithPrefix(), clientv3.WithRev(1)) {
			for _, e := range response.Events {
				changes = append(changes, watchedChange{
					Op: strings.ToLower(e.Type.String()), Key: string(e.Kv.Key), Value: string(e.Kv.Value), Lease: e.Kv.Lease, Revision: e.Kv.ModRevision,
				})
			}
			if err := response.Err(); err != nil || len(changes) > 0 && changes[len(changes)-1].Revision == last {
				return err
			}
		}
		return context.DeadlineExceeded
	})
	return changes
}

func decodeListing[Line any](t *testing.T, args ...string) (lines []Line) {
	t.Helper()
	for text := range strings.Lines(mustExit(t, exitFine, append(args, "-w", "json")...).stdout) {
		var line Line
		must(t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

func listHistory(t *testing.T, path string) []listedChange {
	t.Helper()
	listed := decodeListing[listedChange](t, "history", "--prefix", "/", "--values", path)
	for i := range listed {
		if listed[i].Op == "delete" {
			listed[i].Lease = 0 // a watch does not say which lease ended
		}
	}
	return listed
}

// requireTimeline wants exactly the watched changes, all certain, from exactly these
// sources. Of two like deletes in a row either may have made the revision, so a
// delete may always come from the db alone.
func requireTimeline(t *testing.T, watched []watchedChange, listed []listedChange, wantSources ...string) {
	t.Helper()
	var got []watchedChange
	var sources []string
	for _, c := range listed {
		if got = append(got, c.watchedChange); !c.Certain {
			t.Errorf("%+v is in doubt", c)
		}
		if c.Op == "put" || c.Source != "db" {
			sources = append(sources, c.Source)
		}
	}
	if diff := cmp.Diff(watched, got); diff != "" {
		t.Errorf("history differs from the watch (-watched +listed):\n%s", diff)
	}
	if slices.Sort(sources); !slices.Equal(slices.Compact(sources), wantSources) {
		t.Errorf("the sources are %v, want %v", slices.Compact(sources), wantSources)
	}
}

// requireTruthful is for files that leave some outcomes open: whatever is listed
// as certain happened, and whatever happened is listed.
func requireTruthful(t *testing.T, watched []watchedChange, listed []listedChange) {
	t.Helper()
	fits := func(l listedChange, w watchedChange) bool {
		if l.Revision == 0 {
			w.Revision = 0
		}
		return l.watchedChange == w
	}
	for _, l := range listed {
		if l.Certain && !slices.ContainsFunc(watched, func(w watchedChange) bool { return fits(l, w) }) {
			t.Errorf("%+v never happened", l)
		}
	}
	for _, w := range watched {
		if !slices.ContainsFunc(listed, func(l listedChange) bool { return fits(l, w) }) {
			t.Errorf("%+v is not listed", w)
		}
	}
}

// listedEntry is what `wal entries` and etcd's own reader both say of an entry.
type listedEntry struct {
	Index, Term uint64
	Kind        string
	Request     struct{ Key, Value string }
}

func requireEntriesAsEtcdReads(t *testing.T, dir string) {
	t.Helper()
	log, err := upstream.OpenForRead(zap.NewNop(), filepath.Join(dir, "member", "wal"), &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))})
	must(t, err)
	defer log.Close()
	_, _, logged, err := log.ReadAll()
	must(t, err)
	listed := decodeListing[listedEntry](t, "wal", "entries", "--values", dir)
	if len(listed) != len(logged) {
		t.Fatalf("%d entries are listed, but etcd reads %d", len(listed), len(logged))
	}
	var changes []listedEntry
	for i, raw := range logged {
		want := listedEntry{Index: raw.GetIndex(), Term: raw.GetTerm(), Kind: listed[i].Kind}
		var request etcdserverpb.InternalRaftRequest
		switch {
		case raw.GetType() == raftpb.EntryConfChange:
			want.Kind = "conf_change"
			changes = append(changes, want)
		case proto.Unmarshal(raw.GetData(), &request) != nil: // a v2 request, which etcd 3.7 cannot decode
		case request.GetPut() != nil:
			want.Kind, want.Request.Key, want.Request.Value = "put", string(request.GetPut().GetKey()), string(request.GetPut().GetValue())
		case request.GetDeleteRange() != nil:
			want.Kind, want.Request.Key = "delete_range", string(request.GetDeleteRange().GetKey())
		case request.GetTxn() != nil:
			want.Kind = "txn"
		}
		if listed[i] != want {
			t.Errorf("got %+v, but etcd reads %+v", listed[i], want)
		}
	}
	if diff := cmp.Diff(changes, decodeListing[listedEntry](t, "wal", "entries", "--kind", "conf_change", dir)); diff != "" {
		t.Errorf("conf changes (-etcd +listed):\n%s", diff)
	}
	if stats := decodeListing[struct{ Entries int }](t, "wal", "stats", dir); stats[0].Entries != len(logged) {
		t.Errorf("the stats count %d entries, but etcd reads %d", stats[0].Entries, len(logged))
	}
}

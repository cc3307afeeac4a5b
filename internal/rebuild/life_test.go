package rebuild

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

type request = etcdserverpb.InternalRaftRequest

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// life is a log, and the db that etcd's applier makes of it, commit by commit.
type life struct {
	tb      testing.TB
	scratch *job.Scratch
	applier *apply.Applier
	log     []waltest.Entry
	// commits has the file as each commit left it.
	commits [][]byte
	// modified is about where each key was last written, for compares that mostly hold.
	modified map[string]int64
}

func newLife(tb testing.TB) *life {
	db, err := scratch.Build(tb.Context(), 0, func(b *scratch.Builder) error {
		return b.Put(snapdb.MetaBucket, []byte(snapdb.ConsistentIndexKey), snapdb.EncodeUint(0))
	})
	must(tb, err)
	tb.Cleanup(func() { must(tb, db.Remove()) })
	return &life{tb: tb, scratch: db, modified: map[string]int64{}}
}

func (l *life) revision() int64 {
	if l.applier == nil {
		var err error
		l.applier, err = apply.Open(l.scratch.Path, release.V(7, 0))
		must(l.tb, err)
	}
	return l.applier.Revision()
}

func (l *life) last() uint64 { return uint64(len(l.log)) }

// apply logs and applies a request, and reports whether it made a revision.
func (l *life) apply(r *request) bool {
	before := l.revision()
	r.ID = l.last() + 1
	l.log = append(l.log, waltest.Entry{Index: r.ID, Term: 2, Request: r})
	data, err := proto.Marshal(r)
	must(l.tb, err)
	must(l.tb, l.applier.Apply(&wal.Entry{Index: r.ID, Term: 2, Data: data, TypeOmitted: true}))
	return l.revision() > before
}

func (l *life) compact(revision int64) {
	l.apply(&request{Compaction: &etcdserverpb.CompactionRequest{Revision: revision}})
}

// update puts a key as Kubernetes does.
func (l *life) update(key, value string) {
	if l.apply(guarded(key, l.modified[key], putOp(&etcdserverpb.PutRequest{Key: []byte(key), Value: []byte(value)}))) {
		l.modified[key] = l.revision()
	}
}

// commit returns the file with all that was applied.
func (l *life) commit() []byte {
	revision := l.revision()
	must(l.tb, l.applier.Close())
	l.applier = nil
	content, err := os.ReadFile(l.scratch.Path)
	must(l.tb, err)
	db := openDB(l.tb, content).DB
	// etcd saves its index in the same commit as the data, which an edit could not.
	must(l.tb, db.Pages(func(page *snapdb.Page) error {
		isNew := len(l.commits) == 0 || !bytes.Equal(pageOf(content, page.ID), pageOf(l.commits[len(l.commits)-1], page.ID))
		if snapdb.Bucket(firstKeyOf(page)) != snapdb.AlarmBucket || !isNew {
			return nil
		}
		view := db.WithRoot(page.ID)
		if state, err := view.ReadState(); err != nil || state.Revision != revision {
			return err
		}
		return view.Scan(snapdb.Scan{Bucket: snapdb.MetaBucket}, func(item *snapdb.Item) error {
			if string(item.Key) == snapdb.ConsistentIndexKey {
				copy(content[item.Offset:], snapdb.EncodeUint(l.last()))
			}
			return nil
		})
	}))
	must(l.tb, os.WriteFile(l.scratch.Path, content, 0o600))
	l.commits = append(l.commits, content[:db.Allocated()])
	return l.commits[len(l.commits)-1]
}

// pageOf is empty for a page that the file has yet to grow to.
func pageOf(content []byte, id snapdb.PageID) []byte {
	return content[min(int(id)*pageSize, len(content)):min(int(id+1)*pageSize, len(content))]
}

// member returns one with a db, and the log from an entry on.
func (l *life) member(db []byte, first uint64) *datadir.Member {
	m := waltest.Open(l.tb, l.last(), l.log[first-1:])
	m.Backend = openDB(l.tb, db)
	l.tb.Cleanup(func() { m.Backend = nil }) // or it would be closed twice
	return m
}

func openDB(tb testing.TB, content []byte) *datadir.Backend {
	path := filepath.Join(tb.TempDir(), "db")
	must(tb, os.WriteFile(path, content, 0o600))
	backend, err := datadir.OpenBackend(path)
	must(tb, err)
	if db := backend.DB; db != nil {
		tb.Cleanup(func() { must(tb, db.Close()) })
	}
	return backend
}

func backupOf(tb testing.TB, content []byte) *datadir.Member {
	return &datadir.Member{Layout: &datadir.Layout{Path: "backup", Form: datadir.BackendFile}, Backend: openDB(tb, content)}
}

func putOp(put *etcdserverpb.PutRequest) *etcdserverpb.RequestOp {
	return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}}
}

func deleteOp(key string) *etcdserverpb.RequestOp {
	return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestDeleteRange{RequestDeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte(key)}}}
}

func guarded(key string, modified int64, ops ...*etcdserverpb.RequestOp) *request {
	compare := &etcdserverpb.Compare{Key: []byte(key), Target: etcdserverpb.Compare_MOD, TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: modified}}
	return &request{Txn: &etcdserverpb.TxnRequest{Compare: []*etcdserverpb.Compare{compare}, Success: ops}}
}

// traffic makes random requests of every kind.
type traffic struct {
	*life
	random *rand.Rand
	keys   int
	// repeats is the share of values that are used again and again.
	repeats float64
	leases  int64
}

func (t *traffic) key() string {
	return fmt.Sprintf("/k/%03d", min(t.random.IntN(t.keys), t.random.IntN(t.keys)))
}

func (t *traffic) put(key string) *etcdserverpb.PutRequest {
	put := &etcdserverpb.PutRequest{Key: []byte(key), Value: fmt.Appendf(nil, "%d %s", t.last(), strings.Repeat("v", t.random.IntN(300)))}
	if t.random.Float64() < t.repeats {
		put.Value = []byte(strings.Repeat("same", 30))
	}
	switch t.random.IntN(24) {
	case 0:
		put.Value, put.IgnoreValue = nil, true
	case 1:
		put.IgnoreLease = true
	case 2, 3, 4:
		put.Lease = max(t.leases-t.random.Int64N(3), 0)
	}
	return put
}

func (t *traffic) step() {
	key, other := t.key(), t.key()+"/b"
	after := t.revision() + 1
	var r *request
	switch dice := t.random.IntN(100); {
	case dice < 25:
		r = &request{Put: t.put(key)}
	case dice < 65:
		r = guarded(key, t.modified[key], putOp(t.put(key)))
	case dice < 70:
		r = guarded(key, t.random.Int64N(after), putOp(t.put(key)))
	case dice < 76:
		r, after = guarded(key, t.modified[key], deleteOp(key)), 0
	case dice < 80:
		r, after = waltest.Delete(key, ""), 0
	case dice < 82:
		r, after = waltest.Delete(key, key+"0"), 0
	case dice < 86:
		r = guarded(key, t.modified[key], putOp(t.put(key)), putOp(t.put(other)))
	case dice < 89:
		r, after = guarded(key, t.modified[key], putOp(t.put(other)), deleteOp(key)), 0
	case dice < 92:
		r = guarded(other, 0, putOp(t.put(key)))
		r.Txn.Failure = []*etcdserverpb.RequestOp{putOp(t.put(key))}
	case dice < 93:
		r = t.changeUser()
	case dice < 96:
		t.leases++
		r = &request{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: t.leases, TTL: 1000}}
	default:
		t.apply(&request{LeaseRevoke: &etcdserverpb.LeaseRevokeRequest{ID: t.leases - t.random.Int64N(4)}})
		return
	}
	if t.apply(r) {
		t.modified[key] = after
	}
}

func (t *traffic) changeUser() *request {
	name := fmt.Sprint("user-", t.random.IntN(12))
	hash := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "$2a$10$%053d", t.random.Uint64()))
	switch t.random.IntN(5) {
	case 0:
		return &request{AuthUserDelete: &etcdserverpb.AuthUserDeleteRequest{Name: name}}
	case 1:
		return &request{AuthUserChangePassword: &etcdserverpb.AuthUserChangePasswordRequest{Name: name, HashedPassword: hash}}
	}
	return &request{AuthUserAdd: &etcdserverpb.AuthUserAddRequest{Name: name, HashedPassword: hash}}
}

// contents is what clients can see of a db.
type contents struct {
	revision, mark int64
	// rows are those of the keys, leases and users, but for the tombstones at the mark, which releases differ on.
	rows []string
	live map[string]liveKey
}

type liveKey struct {
	modified int64
	row      string
}

func readContents(tb testing.TB, backend *datadir.Backend) contents {
	c := contents{revision: backend.Revision, mark: backend.Compacted(), live: map[string]liveKey{}}
	isCompacting, lastRow := backend.FinishedCompaction < c.mark, map[string]int{}
	_, err := backend.DB.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		var kv snapdb.KeyValue
		switch {
		case bucket == snapdb.LeaseBucket, bucket == snapdb.AuthUsersBucket:
			c.rows = append(c.rows, fmt.Sprintf("%s %q", bucket, item.Value))
			return nil
		case bucket != snapdb.KeyBucket:
			return nil
		case kv.Decode(item) != nil:
			return snapdb.ErrMalformed
		}
		key := string(kv.Key)
		if i, ok := lastRow[key]; ok && isCompacting && kv.Main <= c.mark {
			c.rows[i] = "" // etcd finishes the compaction at start
		}
		c.live[key] = liveKey{kv.Main, string(item.Value)}
		if kv.Tombstone {
			delete(c.live, key)
		}
		if !kv.Tombstone || kv.Main > c.mark {
			lastRow[key] = len(c.rows)
			c.rows = append(c.rows, fmt.Sprintf("%d.%d %q", kv.Main, kv.Sub, item.Value))
		}
		return nil
	})
	must(tb, err)
	c.rows = slices.DeleteFunc(c.rows, func(row string) bool { return row == "" })
	return c
}

// rebuilt runs a rebuild, and reads its result.
func rebuilt(tb testing.TB, m *datadir.Member, from ...*datadir.Member) (*Result, contents) {
	tb.Helper()
	result, err := Run(m, Options{From: from, Goal: proof.Goal{UpTo: proof.WholeLog}})
	must(tb, err)
	defer func() { must(tb, result.Scratch.Remove()) }()
	backend, err := datadir.OpenBackend(result.Scratch.Path)
	must(tb, err)
	defer backend.DB.Close()
	return result, readContents(tb, backend)
}

var pageSize = os.Getpagesize()

// zeroRevision clears every leaf that has a revision, with the freed copies of it.
func zeroRevision(tb testing.TB, content []byte, revision int64) []byte {
	damaged := bytes.Clone(content)
	must(tb, openDB(tb, content).DB.Pages(func(page *snapdb.Page) error {
		for _, item := range page.Items {
			if stored, err := snapdb.ParseRevision(item.Key); err == nil && stored.Main == revision {
				clear(pageOf(damaged, page.ID))
			}
		}
		return nil
	}))
	if bytes.Equal(damaged, content) {
		tb.Fatalf("no leaf has revision %d", revision)
	}
	return damaged
}

// oldKeys are written before the log that a test's member keeps.
const oldKeys = 60

// plainLife writes the old keys with a value, and then ten that every life has alike.
func plainLife(t *testing.T, value string) *life {
	l := newLife(t)
	for i := range oldKeys {
		l.update(fmt.Sprint("/old/", i), strings.Repeat(value, 200))
	}
	l.commit()
	for i := range 10 {
		l.apply(waltest.Put(fmt.Sprint("/new/", i), "alike"))
	}
	l.commit()
	return l
}

// edited returns a copy of a db with some rows changed.
func edited(t *testing.T, content []byte, rows ...job.Row) *datadir.Backend {
	db, err := scratch.Copy(t.Context(), openDB(t, content).DB, 0)
	must(t, err)
	t.Cleanup(func() { must(t, db.Remove()) })
	must(t, db.Edit(rows))
	backend, err := datadir.OpenBackend(db.Path)
	must(t, err)
	t.Cleanup(func() { must(t, backend.DB.Close()) })
	return backend
}
func firstKeyOf(page *snapdb.Page) []byte {
	switch {
	case len(page.Children) > 0:
		return page.Children[0].Key
	case len(page.Items) > 0:
		return page.Items[0].Key
	}
	return nil
}

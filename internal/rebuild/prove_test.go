package rebuild

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/scratch"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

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

func withoutRevision(revision int64) job.Row {
	return job.Row{Bucket: snapdb.KeyBucket, Key: string(snapdb.Revision{Main: revision}.Key())}
}

func TestEachRuleFailsAlone(t *testing.T) {
	l := plainLife(t, "a")
	older, whole := l.commits[0], l.commits[1]
	user, err := proto.Marshal(&authpb.User{Name: []byte("alice")})
	must(t, err)

	// The other life's last entries name revisions that only a raised store has.
	raised := newLife(t)
	raised.apply(waltest.Put("/key", "value"))
	raised.apply(guarded("/key", 1_000_000_002, deleteOp("/key")))
	raised.apply(&request{Compaction: &etcdserverpb.CompactionRequest{Revision: 1_000_000_003}})

	for name, c := range map[string]struct {
		member *datadir.Member
		from   []*datadir.Member
		result *datadir.Backend
		unread defects
		want   Proof
		broken []Rule
	}{
		"all hold": {member: l.member(whole, oldKeys+1), result: edited(t, whole), want: Proved},
		"an old value is another": {
			member: l.member(whole, oldKeys+1), result: edited(t, bytes.ReplaceAll(whole, []byte("aaaa"), []byte("aaab"))), want: Lossy, broken: []Rule{KeepsRows},
		},
		"a user is missing": {
			member: withDB(l.member(whole, oldKeys+1), edited(t, whole, job.Row{Bucket: snapdb.AuthUsersBucket, Key: "alice", After: user})),
			result: edited(t, whole), want: Lossy, broken: []Rule{KeepsRows},
		},
		"the revision is lower than the log shows": {member: raised.member(nil, 1), result: edited(t, raised.commit()), want: Lossy, broken: []Rule{KeepsRevision}},
		"a logged write has no row": {
			member: l.member(older, oldKeys+1), result: edited(t, whole, withoutRevision(oldKeys+11)), want: Lossy, broken: []Rule{MatchesLog},
		},
		"a revision is missing": {
			member: l.member(zeroRevision(t, whole, 30), oldKeys+1), result: edited(t, whole, withoutRevision(30)), want: Lossy, broken: []Rule{MatchesLog},
		},
		"a range was not read": {
			member: l.member(whole, oldKeys+1), result: edited(t, whole), unread: defects{holes: timeline.Spans{{First: 5, Last: 9}}}, want: Lossy, broken: []Rule{FillsHoles},
		},
		"a source contradicts the db": {
			member: l.member(whole, oldKeys+1), from: []*datadir.Member{backupOf(t, plainLife(t, "b").commits[1])},
			result: edited(t, whole), want: Lossy, broken: []Rule{SourcesAgree},
		},
		"a source overlaps nothing": {
			member: l.member(nil, oldKeys+1), from: []*datadir.Member{backupOf(t, older)}, result: edited(t, whole), want: Unproved, broken: []Rule{SourcesAgree},
		},
	} {
		t.Run(name, func(t *testing.T) {
			e, err := collect(c.member, c.from, WholeLog)
			must(t, err)
			defer e.close()
			verdict, err := e.prove(c.result, e.sources, &c.unread, false)
			must(t, err)
			if verdict.Proof != c.want || !slices.Equal(verdict.Broken, c.broken) {
				t.Errorf("%s with rules %v broken, want %s with %v: %q", verdict.Proof, verdict.Broken, c.want, c.broken, verdict.Losses)
			}
			if hasReason := len(verdict.Losses) > 0; hasReason == (c.want == Proved) {
				t.Errorf("%s with the losses %q", verdict.Proof, verdict.Losses)
			}
		})
	}
}

func withDB(m *datadir.Member, backend *datadir.Backend) *datadir.Member {
	m.Backend = backend
	return m
}

func TestRevisionBelowTheDBsIsNotProved(t *testing.T) {
	l := plainLife(t, "a")
	e, err := collect(l.member(l.commits[1], oldKeys+1), nil, WholeLog)
	must(t, err)
	defer e.close()
	verdict, err := e.prove(edited(t, l.commits[0]), nil, &defects{}, false)
	must(t, err)
	if !slices.Equal(verdict.Broken, []Rule{KeepsRows, KeepsRevision}) || len(verdict.LostKeys) != 10 {
		t.Errorf("rules %v are broken, and %q are lost", verdict.Broken, verdict.LostKeys)
	}
}

func TestLogOfAnotherHistoryCorrectsNoRow(t *testing.T) {
	lifeThatDeletes := func(key string) *life {
		l := plainLife(t, "a")
		l.apply(waltest.Delete(key, ""))
		l.commit()
		return l
	}
	own, other := lifeThatDeletes("/old/11"), lifeThatDeletes("/old/22")
	e, err := collect(other.member(own.newest(), oldKeys+1), nil, WholeLog)
	must(t, err)
	defer e.close()
	verdict, err := e.prove(edited(t, other.newest()), nil, &defects{otherHistory: "it has no member in common with the log"}, false)
	must(t, err)
	if !slices.Contains(verdict.Broken, KeepsRows) || !slices.Contains(verdict.DoubtfulKeys, "/old/11") {
		t.Errorf("rules %v are broken, and %q are in doubt", verdict.Broken, verdict.DoubtfulKeys)
	}
}

func TestWritesAfterAMissingOneAreInDoubt(t *testing.T) {
	l := plainLife(t, "a")
	e, err := collect(l.member(l.commits[0], oldKeys+1), nil, WholeLog)
	must(t, err)
	defer e.close()
	verdict, err := e.prove(edited(t, l.commits[1], withoutRevision(oldKeys+11)), nil, &defects{}, false)
	must(t, err)
	if got, want := len(verdict.DoubtfulKeys), len(e.logged.lastPut); got != want || got < 2 {
		t.Errorf("the log writes %d keys, and %q are in doubt", want, verdict.DoubtfulKeys)
	}
}

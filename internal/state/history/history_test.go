package history_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
)

type request = etcdserverpb.InternalRaftRequest

func put(key string) *request { return waltest.Put(key, "value") }

func leased(key string, lease int64) *request {
	r := put(key)
	r.Put.Lease = lease
	return r
}

func grant(lease int64) *request {
	return &request{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: lease, TTL: 60}}
}

func revoke(lease int64) *request {
	return &request{LeaseRevoke: &etcdserverpb.LeaseRevokeRequest{ID: lease}}
}

// step is the part of an event that a log alone decides.
type step struct {
	What     string
	Revision int64
	Doubt    history.Doubt
}

func TestLogAlone(t *testing.T) {
	const (
		all    = 100
		noDB   = "there is no readable db, so outcomes are worked out from the log alone"
		purged = "the log does not reach back to the cluster's start, so earlier changes are missing"
	)
	noSpace := &request{Alarm: &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE}}
	for name, test := range map[string]struct {
		log    []waltest.Entry
		commit uint64
		query  history.Query
		want   []step
		// notes are those after the one that every log without a db gets.
		notes []string
	}{
		"a delete that finds nothing makes no revision": {
			log: waltest.From(1, waltest.Delete("a", ""), put("b"), put("a"), waltest.Delete("a", "c")), commit: all,
			want: []step{{"put b direct", 2, ""}, {"put a direct", 3, ""}, {"delete a range_delete", 4, ""}, {"delete b range_delete", 4, ""}},
		},
		"a compare reads a key that is not selected": {
			log: waltest.From(1, put("x"), waltest.PutIf("x", 2, "a", "b"), waltest.PutIf("x", 9, "a", "b")), commit: all,
			query: history.Query{Range: entries.KeyRange{Key: []byte("a"), End: []byte("c")}},
			want:  []step{{"put a direct success", 3, ""}, {"put b direct failure", 4, ""}},
		},
		"a revocation spares a key that left the lease": {
			log: waltest.From(1, grant(7), leased("a", 7), leased("b", 7), put("a"), revoke(7), leased("c", 7)), commit: all,
			want: []step{{"put a direct", 2, ""}, {"put b direct", 3, ""}, {"put a direct", 4, ""}, {"delete b lease_revoke", 5, ""}},
		},
		"a write that may be denied puts later ones in doubt": {
			log: waltest.From(50, waltest.By("alice", put("a")), put("b"), waltest.Delete("a", "")), commit: all,
			want:  []step{{"put a direct", 0, history.MayBeDenied}, {"put b direct", 0, ""}, {"delete a direct", 0, history.KeyUnknown}},
			notes: []string{purged},
		},
		"the space alarm rejects a put, and not a delete": {
			log: waltest.From(1, put("a"), noSpace, put("b"), waltest.Delete("a", "c")), commit: all,
			want: []step{{"put a direct", 2, ""}, {"delete a range_delete", 3, ""}},
		},
		"a lease from before the log may be missing": {
			log: waltest.From(50, leased("a", 8)), commit: all,
			want:  []step{{"put a direct", 0, history.MayBeRejected}},
			notes: []string{purged},
		},
		"uncommitted entries keep their revisions": {
			log: waltest.From(1, put("a"), put("b"), waltest.Delete("b", "")), commit: 1,
			want: []step{{"put a direct", 2, ""}, {"put b direct", 3, history.Uncommitted}, {"delete b direct", 4, history.Uncommitted}},
		},
		"a purged log leaves branches and ranges open": {
			log: waltest.From(50, waltest.PutIf("x", 2, "a", "b"), put("c"), waltest.Delete("c", "d")), commit: all,
			want: []step{
				{"put a direct success", 0, history.BranchUnknown}, {"put b direct failure", 0, history.BranchUnknown},
				{"put c direct", 0, ""}, {"delete c range_delete", 0, ""},
			},
			notes: []string{purged, "by range or by lease, entry 52 may have deleted further keys that the files do not name"},
		},
		"a gap ends what is known": {
			log: slices.Concat(waltest.From(1, put("a")), waltest.From(5, waltest.Delete("a", ""))), commit: all,
			want: []step{{"put a direct", 2, ""}, {"delete a direct", 0, history.KeyUnknown}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []step
			gaps, err := history.Run(waltest.Open(t, test.commit, test.log), test.query, func(e *history.Event) error {
				got = append(got, step{strings.TrimSpace(fmt.Sprintf("%s %s %s %s", e.Op, e.Key, e.Cause, e.Branch)), e.Revision, e.Doubt})
				if e.Value != nil || e.Applied || e.Unapplied || e.Source != history.WAL {
					t.Errorf("%+v has a value, or claims the db", e)
				}
				return nil
			})
			if diff := cmp.Diff(test.want, got); err != nil || diff != "" {
				t.Errorf("error %v; events (-want +got):\n%s", err, diff)
			}
			if diff := cmp.Diff(append([]string{noDB}, test.notes...), gaps.Notes); diff != "" {
				t.Errorf("notes (-want +got):\n%s", diff)
			}
		})
	}
}

func TestVisitorEndsTheRun(t *testing.T) {
	m, err := datadir.OpenContext(context.Background(), fixtures.Copy(t, "v3.7-upgraded"), datadir.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	stop, calls := errors.New("enough"), 0
	_, err = history.Run(m, history.Query{}, func(*history.Event) error {
		calls++
		return stop
	})
	if !errors.Is(err, stop) || calls != 1 {
		t.Errorf("got %v after %d calls, want the visitor's error after one", err, calls)
	}
}

package e2e

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/job"
)

// The snapshot goes at the last entry, so the server applies none of the history itself.
func TestReplayMatchesTheServer(t *testing.T) {
	t.Parallel()
	for _, release := range minors {
		t.Run(release.Minor(), func(t *testing.T) {
			t.Parallel()
			c, m := startPopulated(t, release, 1)
			var want uint64
			s := withBackendBehind(t, c, func() {
				m.Start(release)
				liveWithUsers(t, m)
				want = authRevision(m)
			})

			_, err := change.Run(t.Context(), job.Request{Dirs: []string{m.Dir}}, change.Each(snapshotAtLastEntry))
			must(t, err)

			m.Start(release)
			requireState(t, c, s.state)
			if got := authRevision(m); got != want {
				t.Errorf("the auth revision is %d, want %d", got, want)
			}
		})
	}
}

func snapshotAtLastEntry(m *datadir.Member) (*job.Plan, error) {
	snapshot, err := forcesnap.New(m, m.Log.Last())
	if err != nil {
		return nil, err
	}
	plan := &job.Plan{Member: m, Command: "snapshot", ReadBack: snapshot.Holds(m.LastRelease())}
	return plan, snapshot.AddTo(plan)
}

func authRevision(m *etcdtest.Member) (revision uint64) {
	m.Do("get the auth status", func(ctx context.Context, client *clientv3.Client) error {
		status, err := client.AuthStatus(ctx)
		if err == nil {
			revision = status.AuthRevision
		}
		return err
	})
	return revision
}

func TestDowngradeReplaysUpToTheBlocker(t *testing.T) {
	t.Parallel()
	for _, r := range oneMinorBack {
		t.Run(r.String(), func(t *testing.T) {
			t.Parallel()
			c, m := startPopulated(t, r.to, 1)
			s := withBackendBehind(t, c, func() {
				m.Start(r.to)
				liveWithUsers(t, m)
				c.Upgrade(r.from)
				m.Put("/after-the-blocker", "value")
			})
			blocker := lastVersionEntry(t, m)

			mustExit(t, exitFine, downgradeArgs(m, r.to)...)

			var after struct {
				ConsistentIndex uint64 `json:"consistent_index"`
			}
			must(t, json.Unmarshal([]byte(mustExit(t, exitFine, on(m, "inspect", "-w", "json")...).stdout), &after))
			if after.ConsistentIndex != blocker.Index {
				t.Errorf("the db is at index %d, and the blocker at %d", after.ConsistentIndex, blocker.Index)
			}
			servesTwice(t, c, s.state, r.to)
		})
	}
}

func lastVersionEntry(t *testing.T, m *etcdtest.Member) datadir.Event {
	t.Helper()
	member, err := datadir.OpenContext(context.Background(), m.Dir, datadir.Options{})
	must(t, err)
	defer member.Close()
	for _, event := range slices.Backward(member.Events) {
		if event.Kind == entries.ClusterVersionSet {
			return event
		}
	}
	t.Fatal("the log sets no version")
	return datadir.Event{}
}

// The same entry changes the data under one patch and not under another, and no
// file says which applied it.
func TestReplayRefusesWhatReleasesJudgeDifferently(t *testing.T) {
	t.Parallel()
	cases := []struct {
		founder, writer etcdtest.Release
		outcome         error
		rollback
	}{
		{etcdtest.V359, etcdtest.V359, nil, rollback{etcdtest.V36, etcdtest.V35}},
		{etcdtest.V360, etcdtest.V360, nil, rollback{etcdtest.V37, etcdtest.V36}},
		{etcdtest.V36, etcdtest.V36, rpctypes.ErrPermissionDenied, rollback{etcdtest.V37, etcdtest.V36}},
	}
	for _, tc := range cases {
		t.Run(string(tc.writer), func(t *testing.T) {
			t.Parallel()
			c, m := startPopulated(t, tc.founder, 1)
			withBackendBehind(t, c, func() {
				m.Start(tc.founder)
				addWriteOnlyUser(m, "bob", "/bob/")
				m.EnableAuth()
				// A peer that never answers keeps the version from rising before the txn.
				absent := m.AddLearner(etcdtest.FreeURL(t))
				c.Stop()
				m.Start(tc.writer)
				requireOutcome(t, m, "bob", doing(txnOf(clientv3.OpPut("/bob/note", "his", clientv3.WithPrevKV()))), tc.outcome)
				m.RemoveMember(absent)
				c.Upgrade(tc.from)
			})

			requireRefusal(t, m, downgradeArgs(m, tc.to, "--all-stopped"), "is not certain", "prev_kv", "stop it cleanly")
		})
	}
}

func TestReplayRefusesAnUncommittedBlocker(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V35, 2)
	withBackendBehind(t, c, func() { c.Upgrade(etcdtest.V36) })
	// Tear the log just after the entry, and so before any record of its commit.
	blocker := lastVersionEntry(t, m)
	must(t, os.Truncate(firstSegment(m), recordAfter(t, m, blocker)))

	requireRefusal(t, m, downgradeArgs(m, etcdtest.V35, "--all-stopped"),
		fmt.Sprintf("entry %d is in the way", blocker.Index), "not known to be committed", "a quorum of the others")
}

// recordAfter returns the offset that follows an event's frame.
func recordAfter(t *testing.T, m *etcdtest.Member, event datadir.Event) int64 {
	t.Helper()
	const wordSize = 8
	segment, err := os.ReadFile(firstSegment(m))
	must(t, err)
	size := int64(binary.LittleEndian.Uint32(segment[event.Offset:]))
	return event.Offset + wordSize + (size+wordSize-1)/wordSize*wordSize
}

func requireRefusal(t *testing.T, m *etcdtest.Member, args []string, words ...string) {
	t.Helper()
	r := mustLeaveAlone(t, m.Dir, exitProblem, args...)
	r.stdout = "" // a refusal belongs on stderr
	requireSays(t, r, words...)
}

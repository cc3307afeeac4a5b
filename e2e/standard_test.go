package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// hangWindow is how long a server that is expected to hang gets to prove otherwise.
const hangWindow = 4 * time.Second

// holdToStandard is the promise of check: its verdict is what the target does,
// and its remedy makes the target serve the specimen's state. It works on
// copies, and reports whether every member was ok as it stood.
func holdToStandard(t *testing.T, s specimen, target etcdtest.Release) bool {
	t.Helper()
	if allAre(verdictOK, tryTarget(t, s, target)) {
		return true
	}
	mended := s.cluster.Clone(t)
	var flags []string
	for _, m := range mended.Members {
		flags = append(flags, followRemedy(t, m, target)...)
	}
	requireOK(t, mended, target, flags...)
	requireSound(t, mended)
	servesTwice(t, mended, s.state, target, flags...)
	requireSound(t, mended)
	return false
}

// tryTarget starts the target on a copy, and fails unless each member's report
// foretold its fate.
func tryTarget(t *testing.T, s specimen, target etcdtest.Release) []report {
	t.Helper()
	trial := s.cluster.Clone(t)
	var reports []report
	for _, m := range trial.Members {
		reports = append(reports, check(t, target, on(m)...))
	}
	trial.Launch(target)
	defer trial.Kill()

	// A verdict assumes compatible peers, so a blocked one voids the others'.
	someBlocked := slices.ContainsFunc(reports, func(r report) bool { return r.Verdict == verdictBlocked })
	for i, m := range trial.Members {
		switch {
		case reports[i].Verdict == verdictBlocked:
			requireFailure(t, m, reports[i], s.mayHang || len(trial.Members) > 1)
		case !someBlocked:
			if fate := m.Await(etcdtest.Patience); fate != etcdtest.Serves {
				t.Fatalf("etcd %s on %s, but %s\n%s", fate, m.Name, reports[i], m.LogTail())
			}
		}
	}
	switch {
	case allAre(verdictOK, reports):
		requireState(t, trial, s.state)
	case !someBlocked && reports[0].Verdict == verdictUnsafe && !s.hasV2Keys:
		if deviation(trial.Members[0], s.state) == "" && !membersGoWrongLater(trial, s.state, target) {
			t.Fatalf("etcd serves the right state, also after a snapshot, but %s", reports[0])
		}
	}
	return reports
}

// membersGoWrongLater finds stale members that only the replayed log has hidden.
func membersGoWrongLater(c *etcdtest.Cluster, want etcdtest.State, release etcdtest.Release) bool {
	m := c.Members[0]
	c.Stop()
	c.Start(release, frequentSnapshots)
	passSnapshots(m)
	want.Data = stopped(c).state.Data
	c.Start(release)
	return deviation(m, want) != ""
}

func allAre(want verdict, reports []report) bool {
	return !slices.ContainsFunc(reports, func(r report) bool { return r.Verdict != want })
}

func requireFailure(t *testing.T, m *etcdtest.Member, r report, mayHang bool) {
	t.Helper()
	limit := etcdtest.Patience
	if mayHang {
		limit = hangWindow
	}
	fate := m.Await(limit)
	foretold := slices.ContainsFunc(r.Findings, func(f finding) bool { return f.EtcdSays != "" && m.Said(f.EtcdSays) })
	switch {
	case fate == etcdtest.Serves, fate == etcdtest.Hangs && !mayHang:
		t.Fatalf("etcd %s on %s, but %s", fate, m.Name, r)
	case fate == etcdtest.Dies && !foretold:
		t.Fatalf("etcd dies on %s with words that no finding has: %s\n%s", m.Name, r, m.LogTail())
	}
}

// followRemedy does what the first error finding says, if there is one, and
// returns any flags that it wants the server started with.
func followRemedy(t *testing.T, m *etcdtest.Member, target etcdtest.Release) []string {
	t.Helper()
	r := check(t, target, on(m)...)
	if r.Verdict == verdictOK {
		return nil
	}
	first := slices.IndexFunc(r.Findings, func(f finding) bool { return f.Severity == "error" })
	if first < 0 {
		t.Fatalf("no finding is an error, but %s", r)
	}
	switch f := r.Findings[first]; {
	case len(f.Command) > 1 && f.Command[0] == "etcdmend":
		args := slices.Concat(f.Command[1:], []string{"--yes"})
		if args[0] == "downgrade" {
			args = append(args, "--all-stopped")
		}
		mustExit(t, exitFine, args...)
	case strings.Contains(f.Remedy, "--max-learners"):
		return []string{twoLearnersFlag}
	default:
		t.Fatalf("the remedy %q has no command: %s", f.Remedy, r)
	}
	return nil
}

// servesTwice requires that the release serves the state, takes a write, and
// has both after a restart. It stops the cluster and returns the new state.
func servesTwice(t *testing.T, c *etcdtest.Cluster, want etcdtest.State, release etcdtest.Release, flags ...string) etcdtest.State {
	t.Helper()
	c.Start(release, flags...)
	requireState(t, c, want)
	c.Members[0].Put("/written-by", string(release))
	after := stopped(c).state
	if after.Revision <= want.Revision {
		t.Fatalf("a write left the revision at %d, from %d", after.Revision, want.Revision)
	}
	c.Start(release, flags...)
	requireState(t, c, after)
	c.Stop()
	return after
}

func requireState(t *testing.T, c *etcdtest.Cluster, want etcdtest.State) {
	t.Helper()
	for _, m := range c.Members {
		if diff := deviation(m, want); diff != "" {
			t.Fatalf("%s serves another state (-want +got):\n%s", m.Name, diff)
		}
	}
}

// deviation is empty when a member serves the state, and raft agrees on who the members are.
func deviation(m *etcdtest.Member, want etcdtest.State) string {
	return cmp.Diff(want.ServedBy(m.Name), m.State()) + cmp.Diff(want.RaftConfig(), m.RaftConfig())
}

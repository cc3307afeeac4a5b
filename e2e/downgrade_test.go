package e2e

import (
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

type rollback struct{ from, to etcdtest.Release }

func (r rollback) String() string { return r.from.Minor() + " to " + r.to.Minor() }

var (
	oneMinorBack = []rollback{{etcdtest.V36, etcdtest.V35}, {etcdtest.V37, etcdtest.V36}}
	rollbacks    = append([]rollback{{etcdtest.V37, etcdtest.V35}}, oneMinorBack...)
)

func downgradeArgs(m *etcdtest.Member, target etcdtest.Release, flags ...string) []string {
	return on(m, append([]string{"downgrade", "--target", target.Minor(), "--yes"}, flags...)...)
}

func requireBlocked(t *testing.T, s specimen, target etcdtest.Release) {
	t.Helper()
	if reports := tryTarget(t, s, target); !allAre(verdictBlocked, reports) {
		t.Fatalf("want every member blocked for %s: %v", target, reports)
	}
}

func TestDowngrade(t *testing.T) {
	t.Parallel()
	recipes := map[string]recipe{
		"no snapshot":                noSnapshot,
		"snapshots":                  withSnapshots,
		"killed idle":                killedIdle,
		"killed under writes":        killedUnderWrites,
		"auth":                       withAuth,
		"learner and removed member": learnerAndRemovedMember,
		"several segments":           severalSegments,
		"separate WAL":               separateWAL,
		"born on 3.5":                upgradedFrom(etcdtest.V35),
		"one of three lagging":       oneOfThreeLagging,
	}
	for _, r := range rollbacks {
		for name, recipe := range recipes {
			t.Run(r.String()+" "+name, func(t *testing.T) {
				t.Parallel()
				s := recipe(t, r.from)
				requireBlocked(t, s, r.to)

				var flags []string
				if len(s.state.Members) > 1 {
					flags = []string{"--all-stopped"}
				}
				for _, m := range s.cluster.Members {
					mustExit(t, exitFine, downgradeArgs(m, r.to, flags...)...)
					mustLeaveAlone(t, m.Dir, exitFine, downgradeArgs(m, r.to, flags...)...)
				}
				requireOK(t, s.cluster, r.to)
				state := servesTwice(t, s.cluster, s.state, r.to)

				upgradesAgain(t, s.cluster, state, r.from)
			})
		}
	}
}

func upgradesAgain(t *testing.T, c *etcdtest.Cluster, want etcdtest.State, release etcdtest.Release) {
	t.Helper()
	requireOK(t, c, release)
	c.Start(release)
	requireState(t, c, want)
	// The version rises only when every member answers, and learners here never run.
	for _, peer := range want.Members {
		if peer.IsLearner {
			c.Members[0].RemoveMember(peer.ID)
		}
	}
	c.AwaitVersion(release.Minor())
}

func TestDowngradeNeedsEveryMember(t *testing.T) {
	t.Parallel()
	c, _ := startPopulated(t, etcdtest.V36, 3)
	s := stopped(c)
	first, second, third := c.Members[0], c.Members[1], c.Members[2]

	alone := downgradeArgs(first, etcdtest.V35)
	refusal := mustLeaveAlone(t, first.Dir, exitProblem, alone...)
	requireSays(t, refusal, second.Name, third.Name, "--all-stopped")
	mustLeaveAlone(t, first.Dir, exitProblem, slices.Concat(alone, []string{second.Dir})...)

	mustExit(t, exitFine, slices.Concat(alone, []string{second.Dir, third.Dir})...)
	requireOK(t, c, etcdtest.V35)
	servesTwice(t, c, s.state, etcdtest.V35)
}

func TestOnlineDowngradeIsEnough(t *testing.T) {
	t.Parallel()
	for _, r := range oneMinorBack {
		t.Run(r.String(), func(t *testing.T) {
			t.Parallel()
			s := downgradedOnline(t, r.from)
			requireOK(t, s.cluster, r.to)
			servesTwice(t, s.cluster, s.state, r.to)
		})
	}
}

func TestMigrateIsNotEnough(t *testing.T) {
	t.Parallel()
	for _, r := range oneMinorBack {
		t.Run(r.String(), func(t *testing.T) {
			t.Parallel()
			requireBlocked(t, migrated(t, r.from), r.to)
		})
	}
}

func TestUndecidedVersionIsNoProblem(t *testing.T) {
	t.Parallel()
	s := undecided(t, etcdtest.V36)
	requireOK(t, s.cluster, etcdtest.V35)
	for _, m := range s.cluster.Members {
		mustLeaveAlone(t, m.Dir, exitFine, downgradeArgs(m, etcdtest.V35, "--all-stopped")...)
	}
	servesTwice(t, s.cluster, s.state, etcdtest.V35)
}

func TestDowngradeNamesTheFlagThatLearnersNeed(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, twoLearnersFlag).Members[0]
	m.AddLearner(etcdtest.FreeURL(t))
	m.AddLearner(etcdtest.FreeURL(t))
	m.Stop()
	requireSays(t, mustExit(t, exitFine, "downgrade", "--yes", "--all-stopped", "--target=3.7", m.Dir), "Start etcd with "+twoLearnersFlag)
}

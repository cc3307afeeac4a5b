package e2e

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// reading is what the reading commands make of a member.
func reading(t *testing.T, m *etcdtest.Member, target etcdtest.Release) []string {
	t.Helper()
	return []string{
		mustExit(t, exitFine, on(m, "inspect", "-w", "json")...).stdout,
		mustExit(t, exitFine, on(m, "wal", "entries", "-w", "json")...).stdout,
		check(t, target, on(m)...).String(),
	}
}

func TestUndo(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name string
		make recipe
		rollback
	}{
		{"no snapshot", noSnapshot, rollback{etcdtest.V36, etcdtest.V35}},
		{"snapshots", withSnapshots, rollback{etcdtest.V37, etcdtest.V35}},
		{"killed under writes", killedUnderWrites, rollback{etcdtest.V37, etcdtest.V36}},
		{"separate WAL", separateWAL, rollback{etcdtest.V36, etcdtest.V35}},
		{"replayed entries", versionAboveConsistentIndex, rollback{etcdtest.V37, etcdtest.V36}},
		{"pending snap.db", pendingSnapDB, rollback{etcdtest.V37, etcdtest.V36}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := c.make(t, c.from)
			m := s.first()
			before := reading(t, m, c.to)

			mustExit(t, exitFine, downgradeArgs(m, c.to)...)
			mustExit(t, exitFine, on(m, "undo", "--yes")...)

			if diff := cmp.Diff(before, reading(t, m, c.to)); diff != "" {
				t.Errorf("the directory reads differently (-before +after):\n%s", diff)
			}
			requireBlocked(t, s, c.to)
			servesTwice(t, s.cluster, s.state, c.from)
		})
	}
}

func TestUndoAfterFailedStart(t *testing.T) {
	t.Parallel()
	s := withSnapshots(t, etcdtest.V37)
	m := s.first()
	mustExit(t, exitFine, downgradeArgs(m, etcdtest.V36)...)
	m.Launch(etcdtest.V35)
	if fate := m.Await(etcdtest.Patience); fate != etcdtest.Dies {
		t.Fatalf("3.5 %s on files for 3.6", fate)
	}

	mustExit(t, exitFine, on(m, "undo", "--yes")...)
	requireBlocked(t, s, etcdtest.V36)
	servesTwice(t, s.cluster, s.state, etcdtest.V37)
}

func TestUndoRefusesAfterSuccessfulStart(t *testing.T) {
	t.Parallel()
	s := withSnapshots(t, etcdtest.V36)
	m := s.first()
	mustExit(t, exitFine, downgradeArgs(m, etcdtest.V35)...)
	m.Start(etcdtest.V35)
	m.Stop()

	mustLeaveAlone(t, m.Dir, exitProblem, on(m, "undo", "--yes")...)
	servesTwice(t, s.cluster, s.state, etcdtest.V35)
}

package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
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

func TestExpiredEntriesAreNamedAndDeleted(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/first", "secret")
	m.Put("/second", "secret")
	m.Stop()
	oldDBs := func() []string {
		paths, err := filepath.Glob(filepath.Join(m.Dir, "etcdmend", "*", "snap-db"))
		must(t, err)
		return paths
	}
	mustExit(t, exitFine, on(m, "db", "delete", "--key", "/first", "--yes")...)
	first := filepath.Dir(oldDBs()[0])
	if r := mustExit(t, exitFine, on(m, "check")...); strings.Contains(r.stdout, "dir.expired-change") {
		t.Fatalf("the change can still be undone: %s", r)
	}
	m.Start(etcdtest.V36)
	m.Stop()

	for _, command := range []string{"check", "inspect"} {
		r := mustExit(t, exitFine, on(m, command)...)
		if !regexp.MustCompile(regexp.QuoteMeta(first) + ` keeps [\d.]+ .iB from .db delete --key /first., (now|.* ago)`).MatchString(r.stdout) {
			t.Errorf("the old db is not named: %s", r)
		}
	}
	requireSays(t, mustExit(t, exitFine, on(m, "db", "delete", "--key", "/second", "--yes")...), "deletes "+first)
	if left := oldDBs(); len(left) != 1 || filepath.Dir(left[0]) == first {
		t.Fatalf("the journal has %q, want only the last change's db", left)
	}

	m.Start(etcdtest.V36)
	mustExit(t, exitFine, on(m, "undo", "--discard", "--yes")...)
	if left := oldDBs(); len(left) > 0 {
		t.Fatalf("the journal still has %q", left)
	}
	m.Put("/third", "value")
	state := m.State()
	m.Kill()
	servesTwice(t, c, state, etcdtest.V36)
}

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestReadingChangesNothing(t *testing.T) {
	t.Parallel()
	m := killedUnderWrites(t, etcdtest.V36).first()
	// etcd's own readers delete the first two of these, and rename the third.
	for _, name := range []string{"db.tmp.1", "tmp123", "00000000000000ff-0000000000ffffff.snap"} {
		must(t, os.WriteFile(filepath.Join(m.Dir, "member", "snap", name), []byte("left over"), 0o600))
	}
	commands := []struct {
		exit int
		args []string
	}{
		{exitFine, []string{"inspect"}},
		{exitFine, []string{"wal", "entries"}},
		{exitFine, []string{"verify"}},
		{exitFine, []string{"check"}},
		{exitFine, []string{"check", "--target", "3.7"}},
		{exitProblem, []string{"check", "--target", "3.5"}},
		{exitFine, []string{"downgrade", "--target", "3.5", "--dry-run"}},
		{exitProblem, []string{"downgrade", "--target", "3.5"}}, // nobody to ask
		{exitFine, []string{"snapshot", "--dry-run"}},
		{exitFine, []string{"undo", "--list"}},
	}
	for _, command := range commands {
		mustLeaveAlone(t, m.Dir, command.exit, on(m, command.args...)...)
	}
}

func TestRunningServerIsLeftAlone(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	state := m.State()
	for _, args := range [][]string{
		{"inspect"},
		{"wal", "entries"},
		{"check", "--target", "3.5"},
		{"downgrade", "--target", "3.5", "--yes"},
		{"snapshot", "--yes"},
	} {
		mustExit(t, exitRunning, on(m, args...)...)
	}
	mustExit(t, exitFine, on(m, "inspect", "--live")...)

	c.Stop()
	servesTwice(t, c, state, etcdtest.V36)
}

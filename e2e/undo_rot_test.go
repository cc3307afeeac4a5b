package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// The member's log is purged, so a db is the only copy of the value.
func TestFilesThatAChangeKeepsAreNeitherTrustedNorDropped(t *testing.T) {
	t.Parallel()
	const value = "the only copy"
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/old", "an earlier value")
	m.Put("/old", value)
	first := purgeableHere(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, markUnknown: true}

	reclaim := func(d *damage.Dir) []string { return []string{"repair", "--reclaim", "--yes", d.Path} }
	requireServed := func(t *testing.T, d *damage.Dir) {
		t.Helper()
		member := etcdtest.Open(t, d.Path)
		member.Start(q.release)
		defer member.Kill()
		if differences := q.differences(member.State().Data); differences != "" {
			t.Errorf("etcd serves %s", differences)
		}
	}
	rot := func(t *testing.T, path string) {
		content, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, bytes.ReplaceAll(content, []byte(value), []byte("the only cope")), 0o600))
	}
	savedDB := func(t *testing.T, d *damage.Dir) string {
		found, err := filepath.Glob(filepath.Join(d.Path, "etcdmend", "*", "snap-db"))
		must(t, err)
		return found[0]
	}
	killedAt := func(t *testing.T, op string) *damage.Dir {
		d, isDead := purgedCopy(t, m, first), false
		r := runHooked(func(next, path string) error {
			if isDead = isDead || (next == op && path == d.DB); isDead {
				return syscall.EIO
			}
			return nil
		}, reclaim(d)...)
		if !isDead {
			t.Fatalf("the db was not swapped: %s", r)
		}
		return d
	}
	failToStart := func(t *testing.T, d *damage.Dir) {
		d.Remove(d.DB)
		member := etcdtest.Open(t, d.Path)
		member.Launch(q.release)
		if fate := member.Await(etcdtest.Patience); fate != etcdtest.Dies {
			t.Fatalf("with no db, etcd %s", fate)
		}
	}

	t.Run("a saved db rots", func(t *testing.T) {
		d := purgedCopy(t, m, first)
		mustExit(t, exitFine, reclaim(d)...)
		rot(t, savedDB(t, d))
		requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, "undo", "--yes", d.Path), "has been damaged")
		requireServed(t, d)
	})
	for _, op := range []string{"truncate", "rename"} {
		t.Run("a staged db rots before the "+op, func(t *testing.T) {
			d := killedAt(t, op)
			rot(t, d.DB+".etcdmend")
			requireSays(t, mustExit(t, exitFine, reclaim(d)...), "has been damaged")
			requireServed(t, d)
		})
	}
	t.Run("a staged db is removed", func(t *testing.T) {
		d := killedAt(t, "rename")
		d.Remove(d.DB + ".etcdmend")
		mustExit(t, exitFine, reclaim(d)...)
		requireServed(t, d)
	})
	t.Run("a start fails after a kill", func(t *testing.T) {
		d := killedAt(t, "rename")
		failToStart(t, d)
		mustLeaveAlone(t, d.Path, exitProblem, "undo", "--discard", "--yes", d.Path)
		mustExit(t, exitFine, reclaim(d)...)
		requireServed(t, d)
	})
	t.Run("the db is lost after the change", func(t *testing.T) {
		d := purgedCopy(t, m, first)
		mustExit(t, exitFine, reclaim(d)...)
		failToStart(t, d)
		advice := []string{"repair", "--from", savedDB(t, d), d.Path}
		for _, refused := range [][]string{{"undo", "--discard", "--yes", d.Path}, {"repair", "--yes", d.Path}} {
			requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, refused...), "etcdmend repair --from "+advice[2]+" "+advice[3])
		}
		undone := copyOfDir(t, d)
		mustExit(t, exitFine, "undo", "--yes", undone.Path)
		requireServed(t, undone)
		mustExit(t, exitFine, append(advice, "--yes")...)
		requireServed(t, d)
	})
}

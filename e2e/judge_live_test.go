package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// A read of a running member leaves out only what etcd has made since that read began.

func TestLiveReadSeesWhatAStoppedOneDoes(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.Fill("/old/", 15, 20)
	backup := saveBackup(t, m)
	m.Stop()
	earlier := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Fill("/acknowledged/", 35, 20)
	want := m.State().Data
	m.Stop()
	started := func(t *testing.T, dir string, flags ...string) *etcdtest.Member {
		running := etcdtest.Open(t, dir)
		running.Start(etcdtest.V36, flags...)
		return running
	}

	t.Run("entries that etcd has cut off", func(t *testing.T) {
		cut := started(t, etcdtest.Copy(t, earlier), slowCommits)
		first := cut.Status().RaftIndex + 1
		cut.Fill("/cut/", 10, spansASector)
		cut.Kill()
		damage.Open(t, cut.Dir).ZeroSector(first)
		cut.Start(etcdtest.V36)
		requireSays(t, mustExit(t, exitProblem, "verify", "--live", cut.Dir), "wal.cut-entries")
		mustExit(t, exitProblem, "recover", "--live", "--dry-run", cut.Dir)
	})
	t.Run("snapshots of a later time", func(t *testing.T) {
		dir := etcdtest.Copy(t, earlier)
		later, err := filepath.Glob(etcdtest.Copy(t, m.Dir) + "/member/snap/*.snap")
		must(t, err)
		for _, path := range later {
			must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute)))
			must(t, os.Rename(path, filepath.Join(dir, "member/snap", filepath.Base(path))))
		}
		requireSays(t, mustExit(t, exitProblem, "verify", "--live", started(t, dir).Dir), "snap.ahead-of-log")
	})
	t.Run("a backup that was moved over the db", func(t *testing.T) {
		running := started(t, etcdtest.Copy(t, m.Dir))
		must(t, os.Rename(etcdtest.Copy(t, backup), backendPath(running)))
		requireSays(t, mustExit(t, exitProblem, "check", "--live", running.Dir), "db.behind-snapshot")
		inquest{release: etcdtest.V36, want: want, dir: running.Dir}.with("--live").requireProvedRecovery(t)
	})
	t.Run("a backup that etcd runs on", func(t *testing.T) {
		running := started(t, etcdtest.Copy(t, m.Dir))
		current := saveBackup(t, running)
		running.Stop()
		putDBBack(t, current, running)
		running.Start(etcdtest.V36)
		inquest{release: etcdtest.V36, want: want, dir: running.Dir}.with("--live").requireProvedRecovery(t)
	})
	t.Run("a later log beside the one that is named", func(t *testing.T) {
		dir := etcdtest.Copy(t, m.Dir)
		must(t, os.Remove(dir+"/member/snap/db"))
		requireSays(t, mustExit(t, exitCannotRun, "recover", "--dry-run", "--wal-dir", earlier+"/member/wal", dir), "has a later log")
		mustExit(t, exitFine, "recover", "--dry-run", "--wal-dir", m.Dir+"/member/wal", earlier)
	})
}

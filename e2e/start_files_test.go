package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sys/unix"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

func TestRestoredDBBesideTheOldWAL(t *testing.T) {
	t.Parallel()
	for _, release := range minors {
		t.Run(release.Minor(), func(t *testing.T) {
			t.Parallel()
			c := etcdtest.New(t, 1)
			m, backup := c.Members[0], filepath.Join(t.TempDir(), "backup.db")
			m.WALDir = filepath.Join(t.TempDir(), "wal")
			c.Start(release, "--initial-cluster-token=etcd-cluster") // as a restore has it, which then gives the same IDs
			m.Fill("/before/", 8, 8)
			m.SaveBackup(backup)
			m.Fill("/after/", 8, 8)
			newest := stopped(c).state.Revision
			must(t, os.RemoveAll(m.Dir))
			release.Etcdutl(t, "snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name,
				"--initial-cluster", m.Name+"="+m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL)

			requireFound := func() {
				t.Helper()
				r := check(t, release, on(m)...)
				if r.find(t, "wal.before-restore"); r.Verdict != verdictUnsafe {
					t.Fatal(r)
				}
				requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, on(m, "repair", "--yes")...), "Restore the backup again")
				requireSays(t, mustExit(t, exitProblem, on(m, "recover", "--dry-run")...), "the log is from before that")
			}
			requireFound()
			c.Start(release)
			if served := stopped(c).state.Revision; served != newest+8 {
				t.Fatalf("etcd serves revision %d, and had %d before the restore", served, newest)
			}
			requireFound()

			m.WALDir = ""
			must(t, os.RemoveAll(m.Dir))
			requireOK(t, restore(t, release, backup), release)
		})
	}
}

func TestSecondRestoreBesideTheFirstOnesWAL(t *testing.T) {
	t.Parallel()
	backup, _ := backUp(t, etcdtest.V36)
	walDir := filepath.Join(t.TempDir(), "wal")
	c := restore(t, etcdtest.V36, backup, "--wal-dir", walDir)
	m := c.Members[0]
	m.WALDir = walDir
	requireOK(t, c, etcdtest.V36)
	c.Start(etcdtest.V36)
	m.Put("/mistake", "that the second restore is to take back")
	c.Stop()
	requireOK(t, c, etcdtest.V36)

	must(t, os.RemoveAll(m.Dir))
	etcdtest.V36.Etcdutl(t, "snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name,
		"--initial-cluster", m.Name+"="+m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL)
	check(t, etcdtest.V36, on(m)...).find(t, "wal.before-restore")
}

func TestVoterThatNeverStarted(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	want := m.State()
	m.Do("add a voter", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberAdd(ctx, []string{etcdtest.FreeURL(t)})
		return err
	})
	c.Stop()
	r := check(t, etcdtest.V36, m.Dir)
	f := r.find(t, "members.never-started")
	requireSays(t, mustExit(t, exitFine, "check", m.Dir), "wait for a member that has never run")
	waiting := c.Clone(t).Members[0]
	if waiting.Launch(etcdtest.V36); waiting.Await(hangWindow) != etcdtest.Hangs {
		t.Errorf("etcd does not wait:\n%s", waiting.LogTail())
	}
	waiting.Kill()

	mustExit(t, exitFine, append(f.Command[1:], "--yes")...)
	requireOK(t, c, etcdtest.V36)
	c.Start(etcdtest.V36)
	if got := m.State(); got.Hash != want.Hash || len(got.Members) != 1 {
		t.Errorf("etcd serves %+v", got)
	}
}

func TestLogFromEtcd2(t *testing.T) {
	t.Parallel()
	s := noSnapshot(t, etcdtest.V35)
	d := damage.Open(t, s.first().Dir)
	records := d.Records()
	for i, r := range records {
		records[i].Data = bytes.Replace(r.Data, []byte("3.5.0"), []byte("2.3.0"), 1)
	}
	d.Rechain(records)
	f := check(t, etcdtest.V35, d.Path).find(t, "version.below-3")

	m := s.cluster.Clone(t).Members[0]
	m.Start(etcdtest.V35)
	if err := m.Try(etcdtest.Patience, etcdtest.Sending(clientv3.OpGet("/key/000"))); err == nil || !contains(t, err.Error(), "not capable") {
		t.Fatalf("a read gives %v", err)
	}
	m.Kill()
	mustExit(t, exitFine, append(f.Command[1:], "--yes")...)
	requireOK(t, s.cluster, etcdtest.V35)
	s.cluster.Start(etcdtest.V35)
	if got := s.first().State(); got.Hash != s.state.Hash {
		t.Errorf("etcd serves %+v", got)
	}
}

func TestReplacedFilesKeepTheirExtendedAttributes(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	d.ZeroPage(d.MiddleLeaf())
	must(t, unix.Setxattr(d.DB, "user.label", []byte("etcd_var_lib"), 0))
	for _, command := range []string{"repair", "undo"} {
		mustExit(t, exitFine, command, "--yes", d.Path)
		if got := disk.Attributes(d.DB)["user.label"]; string(got) != "etcd_var_lib" {
			t.Errorf("after %s the db's label is %q", command, got)
		}
	}
}

func TestWhatIsNotKnownIsNotTouched(t *testing.T) {
	t.Parallel()
	for words, c := range map[string]struct {
		exit  int
		alter func(*damage.Dir)
	}{
		"big-endian": {exitCannotRun, func(d *damage.Dir) {
			for _, meta := range []damage.Place{d.Page(0), d.Page(1)} {
				d.Overwrite(meta.Plus(16), []byte{0xED, 0x0C, 0xDA, 0xED, 0, 0, 0, 2})
			}
		}},
		"type": {exitProblem, func(d *damage.Dir) { d.Append(wal.RecordType(6), &raftpb.HardState{}) }},
		"etcd 3.8 has run": {exitProblem, func(d *damage.Dir) {
			d.Put(snapdb.ClusterBucket, snapdb.ClusterVersionKey, []byte("3.8.0"))
			d.Remove(d.SnapFiles()...)
		}},
	} {
		d := damage.Copy(t, "3.7")
		c.alter(d)
		for _, command := range []string{"check", "verify", "repair --yes", "snapshot --yes", "downgrade --target=3.6 --yes", "recover --dry-run"} {
			requireSays(t, mustLeaveAlone(t, d.Path, c.exit, append(strings.Fields(command), d.Path)...), words)
		}
	}
}

func TestDeadEndsHaveAWayOut(t *testing.T) {
	t.Parallel()
	t.Run("a db torn in the first start", func(t *testing.T) {
		c := etcdtest.New(t, 1)
		m := c.Members[0]
		must(t, os.MkdirAll(filepath.Dir(backendPath(m)), 0o700))
		must(t, os.WriteFile(backendPath(m), make([]byte, 16<<10), 0o600))
		r := check(t, etcdtest.V36, m.Dir)
		requireForetold(t, specimen{cluster: c}, r, etcdtest.V36)
		_, command, _ := strings.Cut(r.find(t, "db.no-meta").Remedy, "start etcd: ")
		requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "repair", "--yes", m.Dir), command)
		must(t, exec.Command("sh", "-c", command).Run())
		c.Start(etcdtest.V36)
	})
	t.Run("a wiped member", func(t *testing.T) {
		c, _ := startPopulated(t, etcdtest.V36, 3)
		m := c.Members[2]
		m.Stop()
		must(t, os.RemoveAll(filepath.Join(m.Dir, "member")))
		requireSays(t, mustExit(t, exitCannotRun, "check", m.Dir), "member replace")
		says := check(t, etcdtest.V36, "--allow-empty", "--etcd-flags=--initial-cluster=m1=a,m2=b,m3=c", m.Dir).find(t, "dir.wiped").EtcdSays
		m.Launch(etcdtest.V36)
		if fate := m.Await(etcdtest.Patience); fate != etcdtest.Dies || !m.Said(says) {
			t.Errorf("etcd %s:\n%s", fate, m.LogTail())
		}
	})
	t.Run("only .snap files", func(t *testing.T) {
		d := damage.Copy(t, "3.6")
		d.Remove(append(d.Segments(), d.DB)...)
		if remedy := check(t, etcdtest.V36, d.Path).find(t, "wal.missing").Remedy; strings.Contains(remedy, d.DB) || !contains(t, remedy, "restore a backup") {
			t.Error(remedy)
		}
	})
	t.Run("a lock of another program", func(t *testing.T) {
		d := damage.Copy(t, "3.6")
		file, err := os.Open(d.DB)
		must(t, err)
		defer file.Close()
		must(t, disk.LockDB(file))
		for _, command := range []string{"verify", "repair"} {
			requireSays(t, mustExit(t, exitRunning, command, d.Path), fmt.Sprint("process ", os.Getpid()))
		}
	})
	t.Run("a backup for 3.4", func(t *testing.T) {
		r := mustExit(t, exitFine, "downgrade", "--target=3.4", "--output", filepath.Join(t.TempDir(), "old.db"), fixtures.Copy(t, "v3.6.backup"))
		requireSays(t, r, "etcdctl snapshot restore")
	})
}

func TestSecondEtcdmendIsNamed(t *testing.T) {
	t.Parallel()
	dir, program := fixtures.Copy(t, "v3.6"), filepath.Join(t.TempDir(), "etcdmend")
	must(t, os.Symlink(asProgram().Path, program))
	first := exec.Command(program, "downgrade", "--target=3.5", "--yes", dir)
	first.Env = append(asProgram().Env, holdAtFirstWrite+"=1")
	hold, err := first.StdinPipe()
	must(t, err)
	plan, err := first.StdoutPipe()
	must(t, err)
	must(t, first.Start())
	_, err = plan.Read(make([]byte, 1)) // it prints the plan once it has the locks
	must(t, err)
	requireSays(t, mustExit(t, exitRunning, "verify", dir), fmt.Sprint("another etcdmend, process ", first.Process.Pid))
	requireSays(t, mustExit(t, exitRunning, "repair", "--yes", dir), "another etcdmend")
	must(t, hold.Close())
	must(t, first.Wait())
}

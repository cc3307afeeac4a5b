package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/wal"
)

// etcdUser is an ID that no account has.
const etcdUser = 4321

// givenToUser returns a member that runs 3.6 as etcdUser, on a copy of a data dir. Only root can do that.
func givenToUser(t *testing.T, m *etcdtest.Member, source string) *etcdtest.Member {
	// The user must be able to reach the data dir and the binary.
	folder, err := os.MkdirTemp("", "owner") //nolint:usetesting // a test's own folder is closed to other users
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(folder)) })
	binary, dir := filepath.Join(folder, "etcd"), filepath.Join(folder, "data")
	must(t, exec.Command("install", "-m", "755", etcdtest.V36.Binary(t), binary).Run())
	must(t, etcdtest.CopyTo(source, dir))
	eachName(t, folder, func(path string, _ fs.FileInfo) { must(t, os.Chown(filepath.Join(folder, path), etcdUser, etcdUser)) })
	m = m.At(t, dir)
	m.Program = func(_ string, args ...string) *exec.Cmd {
		command := exec.Command(binary, args...)
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: etcdUser, Gid: etcdUser}}
		return command
	}
	return m
}

// Only root can give a file away. Anyone else gets the same finding from a pod that runs etcd as another user.
func TestDBThatEtcdsUserCannotOpen(t *testing.T) {
	t.Parallel()
	s := noSnapshot(t, etcdtest.V36)
	m, manifest := s.first(), filepath.Join(t.TempDir(), "etcd.yaml")
	pod := fmt.Sprintf(kubeadmManifest, etcdtest.V36, "", m.Dir)
	must(t, os.WriteFile(manifest, fmt.Appendf(nil, "%s  securityContext: {runAsUser: %d}\n", pod, etcdUser), 0o600))
	check(t, etcdtest.V36, "--config", manifest).find(t, "dir.wrong-owner")
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "downgrade", "--yes", "--target=3.5", "--config", manifest, m.Dir), "chown")
	if os.Geteuid() != 0 {
		return
	}

	m = givenToUser(t, m, m.Dir)
	dir := m.Dir
	for path, mode := range map[string]os.FileMode{dir: 0o755, backendPath(m): 0o660} {
		must(t, errors.Join(os.Chown(path, 0, 0), os.Chmod(path, mode)))
		r := check(t, etcdtest.V36, dir)
		m.Launch(etcdtest.V36)
		requireFailure(t, m, r, false)
		must(t, errors.Join(os.Chown(path, etcdUser, etcdUser), os.Chmod(path, 0o700)))
	}
	etcdtest.V36.Etcdutl(t, "defrag", "--data-dir", dir)

	r := check(t, etcdtest.V36, dir)
	m.Launch(etcdtest.V36)
	requireFailure(t, m, r, false)
	must(t, os.WriteFile(manifest, fmt.Appendf(nil, kubeadmManifest, etcdtest.V36, "", dir), 0o600))
	if asRoot := check(t, etcdtest.V36, "--config", manifest); asRoot.Verdict != verdictOK {
		t.Errorf("for a pod that runs as root, %s", asRoot)
	}
	mustExit(t, exitFine, append(r.find(t, "dir.wrong-owner").Command[1:], "--yes")...)
	mustExit(t, exitFine, "check", dir)
	m.Start(etcdtest.V36)
	if diff := deviation(m, s.state); diff != "" {
		t.Errorf("etcd serves another state (-want +got):\n%s", diff)
	}
	m.Kill()
	requireEveryFileIsOpened(t)
}

// requireEveryFileIsOpened takes from etcd's user each other kind of file that etcd needs.
func requireEveryFileIsOpened(t *testing.T) {
	sound := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	sound.Fill("/data/", 10, 10)
	first := purgeableHere(sound)
	sound.Stop()
	split := damage.Open(t, etcdtest.Copy(t, sound.Dir))
	split.Split(first)
	for name, scene := range map[string]struct {
		source string
		harm   func(*etcdtest.Member)
	}{
		"a segment from before the snapshot": {split.Path, func(m *etcdtest.Member) {
			must(t, os.Chown(filepath.Join(m.Dir, "member", "wal", wal.SegmentName(0, 0)), 0, 0))
		}},
		"the snapshots": {purgedCopy(t, sound, first).Path, func(m *etcdtest.Member) {
			for _, path := range damage.Open(t, m.Dir).SnapFiles() {
				must(t, errors.Join(os.Chown(path, 0, 0), os.Chmod(path, 0o600)))
			}
		}},
		"a member folder of root's":     {sound.Dir, inDataDir(t, "chown 0:0 member && chmod 755 member")},
		"a folder that it cannot enter": {sound.Dir, inDataDir(t, "chmod 600 member/wal")},
		"the next segment, after a run as root": {sound.Dir, func(m *etcdtest.Member) {
			asRoot := m.At(t, m.Dir)
			asRoot.Start(etcdtest.V36)
			asRoot.Kill()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := givenToUser(t, sound, scene.source)
			scene.harm(m)
			remedy := check(t, etcdtest.V36, m.Dir).find(t, "dir.wrong-owner").Remedy
			for _, args := range [][]string{{"verify", m.Dir}, repairArgs(m.Dir), {"downgrade", "--yes", "--target=3.6", m.Dir}} {
				requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, args...), remedy)
			}
			requireDeniedWithinASegment(t, givenToUser(t, sound, scene.source), scene.harm)
			must(t, exec.Command("sh", "-c", remedy).Run())
			mustExit(t, exitFine, "check", m.Dir)
			m.Start(etcdtest.V36)
			m.Kill()
		})
	}
}

func requireDeniedWithinASegment(t *testing.T, m *etcdtest.Member, harm func(*etcdtest.Member)) {
	const size = 1_400_000
	harm(m)
	m.Launch(etcdtest.V36)
	defer m.Kill()
	m.Await(etcdtest.Patience)
	for sent := 0; sent < wal.SegmentSize+size && m.Running(); sent += size {
		_ = m.Try(5*time.Second, etcdtest.Sending(etcdtest.FailingTxn(size))) // the last one kills it
	}
	if m.Running() || !strings.Contains(m.Log(), "permission denied") {
		t.Fatalf("etcd does not die of it:\n%s", m.LogTail())
	}
}

func inDataDir(t *testing.T, script string) func(*etcdtest.Member) {
	return func(m *etcdtest.Member) {
		shell := exec.Command("sh", "-c", script)
		shell.Dir = m.Dir
		must(t, shell.Run())
	}
}

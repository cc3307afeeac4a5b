package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Only root can give a file away. Anyone else gets the same finding from a pod that runs etcd as another user.
func TestDBThatEtcdsUserCannotOpen(t *testing.T) {
	t.Parallel()
	const user = 4321
	s := noSnapshot(t, etcdtest.V36)
	m, manifest := s.first(), filepath.Join(t.TempDir(), "etcd.yaml")
	pod := fmt.Sprintf(kubeadmManifest, etcdtest.V36, "", m.Dir)
	must(t, os.WriteFile(manifest, fmt.Appendf(nil, "%s  securityContext: {runAsUser: %d}\n", pod, user), 0o600))
	check(t, etcdtest.V36, "--config", manifest).find(t, "dir.wrong-owner")
	if os.Geteuid() != 0 {
		return
	}

	// The user must be able to reach the data dir and the binary.
	folder, err := os.MkdirTemp("", "owner")
	must(t, err)
	defer os.RemoveAll(folder)
	binary, dir := filepath.Join(folder, "etcd"), filepath.Join(folder, "data")
	must(t, exec.Command("install", "-m", "755", etcdtest.V36.Binary(t), binary).Run())
	must(t, etcdtest.CopyTo(m.Dir, dir))
	eachName(t, folder, func(path string, _ fs.FileInfo) { must(t, os.Chown(filepath.Join(folder, path), user, user)) })
	m = m.At(t, dir)
	m.Program = func(_ string, args ...string) *exec.Cmd {
		command := exec.Command(binary, args...)
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		return command
	}
	for path, mode := range map[string]os.FileMode{dir: 0o755, backendPath(m): 0o660} {
		must(t, errors.Join(os.Chown(path, 0, 0), os.Chmod(path, mode)))
		r := check(t, etcdtest.V36, dir)
		m.Launch(etcdtest.V36)
		requireFailure(t, m, r, false)
		must(t, errors.Join(os.Chown(path, user, user), os.Chmod(path, 0o700)))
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
}

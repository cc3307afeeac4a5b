package disk_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestTemporaryFolderDoesNotOutliveAKill(t *testing.T) {
	const asVictim = "ETCDMEND_TEST_VICTIM"
	if os.Getenv(asVictim) != "" {
		dir, err := disk.MakeTemp()
		etcdtest.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "db"), []byte("a secret"), 0o600)))
		fmt.Println(dir)
		etcdtest.Must(t, syscall.Kill(0, syscall.SIGKILL)) // its own process group, as a shell would
	}
	scratch := t.TempDir()
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env, victim.SysProcAttr = append(os.Environ(), asVictim+"=1", "TMPDIR="+scratch), &syscall.SysProcAttr{Setpgid: true}
	if made, err := victim.Output(); err == nil || !strings.HasPrefix(string(made), scratch) {
		t.Fatalf("the victim said %q, and ended with %v", made, err)
	}
	etcdtest.Eventually(t, "the folder is gone", func() bool {
		left, err := os.ReadDir(scratch)
		return err == nil && len(left) == 0
	})
}

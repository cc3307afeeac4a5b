package main

import (
	"archive/tar"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const runAsProgram = "ETCDMEND_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(runAsProgram) != "" {
		main()
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSignalRemovesWhatWasUnpacked(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "data.tar"))
	must(t, err)
	archive := tar.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(fixtures.Copy(t, "v3.6"))), archive.Close(), file.Close()))

	// Nothing reads the listing, so the program waits on it with the files unpacked.
	temp := t.TempDir()
	program := exec.Command(os.Args[0], "wal", "entries", file.Name())
	program.Env, program.Stdout = append(os.Environ(), runAsProgram+"=1", "TMPDIR="+temp), fullPipe(t)
	must(t, program.Start())
	t.Cleanup(func() { _ = program.Process.Kill() }) // it has ended, unless the test failed
	etcdtest.Eventually(t, "the archive is unpacked", func() bool {
		segments, _ := filepath.Glob(filepath.Join(temp, "*", "member", "wal", "*.wal")) // the pattern is valid
		return len(segments) > 0
	})

	must(t, program.Process.Signal(syscall.SIGTERM))
	_ = program.Wait() // the exit code is checked next

	left, err := os.ReadDir(temp)
	must(t, err)
	if exit := program.ProcessState.ExitCode(); exit != 128+int(syscall.SIGTERM) || len(left) > 0 {
		t.Errorf("exit %d, and %v left behind", exit, left)
	}
}

// fullPipe returns the writing end of a pipe that takes no more.
func fullPipe(t *testing.T) *os.File {
	t.Helper()
	var ends [2]int
	must(t, syscall.Pipe(ends[:]))
	must(t, syscall.SetNonblock(ends[1], true))
	var err error
	for err == nil {
		_, err = syscall.Write(ends[1], make([]byte, 4096))
	}
	must(t, syscall.SetNonblock(ends[1], false))
	writer := os.NewFile(uintptr(ends[1]), "pipe")
	t.Cleanup(func() { must(t, errors.Join(writer.Close(), syscall.Close(ends[0]))) })
	return writer
}

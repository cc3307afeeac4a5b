package e2e

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func gzipped(t *testing.T, content []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(content)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

// runCapped runs etcdmend with 4 GB of address space and a minute of CPU.
func runCapped(t *testing.T, stdin io.Reader, args ...string) result {
	program := asProgram(args...)
	command := exec.Command("sh", append([]string{"-c", `ulimit -v 4000000 && ulimit -t 60 && exec "$@"`, "sh"}, program.Args...)...)
	var stdout, stderr strings.Builder
	command.Env, command.Stdin, command.Stdout, command.Stderr = program.Env, stdin, &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return result{args, command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func TestNightlies(t *testing.T) {
	t.Parallel()
	m, folder := etcdtest.Start(t, etcdtest.V36, 1).Members[0], t.TempDir()
	night := func(number int) string { return filepath.Join(folder, fmt.Sprint("night-", number)) }
	for number := range 5 {
		m.Put("/mine", fmt.Sprint("my-value-", number))
		if number == 4 {
			m.Apply(clientv3.OpDelete("/mine"))
		}
		m.SaveBackup(night(number))
	}
	m.Stop()
	edit := func(path string, change func([]byte) []byte) {
		content, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, change(content), 0o600))
	}
	edit(night(0), func(content []byte) []byte { return content[:len(content)-32] })
	edit(night(1), func(content []byte) []byte { return gzipped(t, content) })
	edit(night(2), func([]byte) []byte { return nil })
	must(t, os.Chtimes(night(2), time.Time{}, time.Now().AddDate(0, 0, -2)))
	edit(night(3), func(content []byte) []byte {
		return bytes.ReplaceAll(content, []byte("my-value-3"), []byte("my-value-X"))
	})
	must(t, os.WriteFile(night(4)+".sha256", []byte("sum"), 0o600))

	listing := mustExit(t, exitProblem, "inspect", "--key", "/mine", folder)
	requireSays(t, listing, "the newest that is sound and has the key is "+night(1), "unreadable", "damaged", "absent", "2 of 5 are not sound")
	if lines := mustExit(t, exitProblem, "verify", "-w", "json", folder).stdout; strings.Count(lines, "\n") != 5 || strings.Count(lines, `"verdict":"ok"`) != 3 {
		t.Errorf("want a line for each:\n%s", lines)
	}
	mustExit(t, exitFine, "verify", night(0), night(1))
	mustExit(t, exitProblem, "verify", "--strict", night(0))
	mustExit(t, exitFine, "verify", "--strict", night(1))
	requireSays(t, mustExit(t, exitCannotRun, "db", "keys", folder), "folder of backups")

	for _, reader := range [][]string{{"db", "get", night(3), "/mine"}, {"db", "keys", night(3)}, {"history", night(3), "/mine"}, {"export", "-n", "shop", night(3)}, {"diff", night(3), night(3)}} {
		requireSays(t, mustExit(t, exitProblem, reader...), "fails its SHA-256")
	}
	must(t, os.Remove(backendPath(m)))
	requireSays(t, mustExit(t, exitFine, "recover", "--dry-run", "--from", folder, m.Dir), "left out", "night-3 was not used", "Proved whole")
}

func TestPipes(t *testing.T) {
	t.Parallel()
	content, err := os.ReadFile(fixtures.Copy(t, "v3.6.backup"))
	must(t, err)
	want := mustExit(t, exitFine, "db", "hash", fixtures.Copy(t, "v3.6.backup")).stdout
	for _, sent := range [][]byte{content, gzipped(t, content)} {
		if got := runCapped(t, bytes.NewReader(sent), "db", "hash", "-"); got.stdout != want {
			t.Errorf("want %s: %s", want, got)
		}
	}
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	go func() { _ = os.WriteFile(fifo, content, 0o600) }() // a failure shows as a wrong hash
	if got := run("db", "hash", fifo); got.stdout != want {
		t.Errorf("want %s: %s", want, got)
	}
}

func TestUnderCaps(t *testing.T) {
	t.Parallel()
	// Members of a gzip stream may follow each other, so this is 300 GiB.
	bomb := filepath.Join(t.TempDir(), "bomb.gz.gz")
	mostlyZeros := append(make([]byte, 16<<20), 1)
	must(t, os.WriteFile(bomb, bytes.Repeat(gzipped(t, bytes.Repeat(gzipped(t, mostlyZeros), 640)), 30), 0o600))
	requireSays(t, runCapped(t, nil, "inspect", bomb), "more than the limit of", "--max-unpacked-size")
	requireSays(t, runCapped(t, nil, "inspect", "--max-unpacked-size=1MiB", bomb), "limit of 1.0 MiB")

	dir := fixtures.Copy(t, "v3.6")
	must(t, os.Remove(filepath.Join(dir, "member", "snap", "db")))
	requireSays(t, runCapped(t, nil, "repair", "--yes", dir), "Done, and read back")
}

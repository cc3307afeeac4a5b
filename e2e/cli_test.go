package e2e

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/cli"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	exitFine      = 0
	exitProblem   = 1
	exitCannotRun = 2
	exitRunning   = 3
)

// result is what one command did.
type result struct {
	args           []string
	exit           int
	stdout, stderr string
}

func (r result) String() string {
	return "etcdmend " + strings.Join(r.args, " ") + "\n" + r.stdout + r.stderr
}

func run(args ...string) result {
	var stdout, stderr bytes.Buffer
	exit := cli.Run(args, cli.Streams{In: strings.NewReader(""), Out: &stdout, Err: &stderr})
	return result{args, exit, stdout.String(), stderr.String()}
}

func mustExit(t *testing.T, want int, args ...string) result {
	t.Helper()
	r := run(args...)
	if r.exit != want {
		t.Fatalf("exit %d, want %d: %s", r.exit, want, r)
	}
	return r
}

// contains is strings.Contains for an expectation. It fails the test for an empty
// one, which any text would meet.
func contains(t *testing.T, got, want string) bool {
	t.Helper()
	if want == "" {
		t.Fatal("the expected text is empty, so the check cannot fail")
	}
	return strings.Contains(got, want)
}

func requireSays(t *testing.T, r result, words ...string) {
	t.Helper()
	if len(words) == 0 {
		t.Fatal("no words are expected, so the check cannot fail")
	}
	for _, word := range words {
		if !contains(t, r.stdout+r.stderr, word) {
			t.Fatalf("want the words %q: %s", word, r)
		}
	}
}

// on completes a command with the place of a member's files.
func on(m *etcdtest.Member, args ...string) []string {
	if m.WALDir != "" {
		return slices.Concat(args, []string{"--wal-dir", m.WALDir, m.Dir})
	}
	return slices.Concat(args, []string{m.Dir})
}

type verdict string

const (
	verdictOK      verdict = "ok"
	verdictBlocked verdict = "blocked"
	verdictUnsafe  verdict = "unsafe"
)

type finding struct {
	ID       string   `json:"id"`
	Severity string   `json:"severity"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy"`
	Command  []string `json:"command"`
	EtcdSays string   `json:"etcd_says"`
}

type report struct {
	Verdict  verdict   `json:"verdict"`
	Findings []finding `json:"findings"`
}

func (r report) String() string {
	lines := []string{"check says " + string(r.Verdict)}
	for _, f := range r.Findings {
		lines = append(lines, "  "+f.Severity+" "+f.ID+": "+f.Message+" [etcd says: "+f.EtcdSays+"]")
	}
	return strings.Join(lines, "\n")
}

// check runs the command of that name, whose exit code must match its verdict.
func check(t *testing.T, target etcdtest.Release, args ...string) report {
	t.Helper()
	r := run(append([]string{"check", "-w", "json", "--target", string(target)}, args...)...)
	var parsed report
	if err := json.Unmarshal([]byte(r.stdout), &parsed); err != nil {
		t.Fatalf("%v, with exit %d: %s", err, r.exit, r)
	}
	exits := map[verdict]int{verdictOK: exitFine, verdictBlocked: exitProblem, verdictUnsafe: exitProblem}
	if want, known := exits[parsed.Verdict]; !known || r.exit != want {
		t.Fatalf("exit %d with the verdict %q: %s", r.exit, parsed.Verdict, r)
	}
	return parsed
}

// requireOK checks every member of a stopped cluster.
func requireOK(t *testing.T, c *etcdtest.Cluster, target etcdtest.Release, flags ...string) {
	t.Helper()
	for _, m := range c.Members {
		if got := check(t, target, on(m, flags...)...); got.Verdict != verdictOK {
			t.Fatalf("want ok for %s on %s, but %s", m.Name, target, got)
		}
	}
}

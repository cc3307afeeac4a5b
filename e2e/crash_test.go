package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/job"
)

// mishap is a way for a command to go wrong at one of its writes.
type mishap struct {
	name string
	// lasting is set when no later write happens either.
	lasting bool
}

var mishaps = []mishap{{name: "a full disk"}, {name: "a kill", lasting: true}}

func (m mishap) at(position int) job.Hook {
	seen := -1
	return func(string, string) error {
		if seen++; seen == position || m.lasting && seen > position {
			return syscall.ENOSPC
		}
		return nil
	}
}

func TestCrashAtEachWrite(t *testing.T) {
	t.Parallel()
	for _, plan := range crashPlans {
		t.Run(plan.name, func(t *testing.T) {
			t.Parallel()
			trial := &crashTrial{rehearsal: rehearse(t, plan), served: map[string]bool{}}
			for _, leg := range trial.legs() {
				for position, write := range leg.writes {
					for _, mishap := range mishaps {
						t.Run(fmt.Sprintf("%s meets %s at %d %s", leg.command[0], mishap.name, position, write.op), func(t *testing.T) {
							trial.survive(t, leg, mishap.at(position))
						})
					}
				}
			}
			t.Logf("%d writes, %d to undo them, %d states served", len(trial.change.writes), len(trial.undo.writes), len(trial.served))
		})
	}
}

type crashTrial struct {
	*rehearsal
	// served has the states of member/ that real servers were started on.
	served map[string]bool
}

// survive breaks one run, and requires that every way on from there works.
func (c *crashTrial) survive(t *testing.T, broken leg, hook job.Hook) {
	dir := etcdtest.Copy(t, broken.start)
	r := runHooked(hook, broken.on(dir)...)
	left := memberContents(t, dir)
	switch r.exit {
	case exitFine: // only tidying up failed
		requireContents(t, dir, broken.result, r)
	case exitProblem:
	default:
		t.Fatalf("exit %d: %s", r.exit, r)
	}
	if c.plan.onceChanged != nil && !cmp.Equal(left, c.undo.result) {
		c.plan.onceChanged(t, dir)
	}
	if state := fmt.Sprint(left, len(stagedFiles(t, dir)) > 0); !c.served[state] && !c.plan.lacksQuorum {
		c.served[state] = true
		c.requireServed(t, dir)
	}

	finished := etcdtest.Copy(t, dir)
	requireContents(t, finished, c.change.result, mustExit(t, exitFine, c.change.on(finished)...))
	requireNoneStaged(t, finished)

	requireContents(t, dir, c.undo.result, mustExit(t, exitFine, c.undo.on(dir)...))
	requireNoneStaged(t, dir)
}

// requireServed requires that the source serves all the data, and that the
// target does if check says so, which it must of the finished change.
func (c *crashTrial) requireServed(t *testing.T, dir string) {
	t.Helper()
	if hasCutDB(dir) {
		c.requireNoStart(t, dir)
		return
	}
	if r := check(t, c.plan.to, dir); r.Verdict == verdictOK {
		c.serveCopy(t, dir, c.plan.to)
	} else if cmp.Equal(memberContents(t, dir), c.change.result) {
		t.Fatalf("the change is finished, but %s", r)
	} else if c.plan.damaged && r.Verdict != verdictBlocked {
		t.Fatalf("etcd would start on a half-made repair: %s", r)
	} else if c.plan.damaged {
		return
	}
	overtaken := c.serveCopy(t, dir, c.plan.from)

	// The journal cannot finish a change that etcd has run over, but a new plan can.
	mustExit(t, exitFine, c.change.on(overtaken)...)
	if r := check(t, c.plan.to, overtaken); r.Verdict != verdictOK {
		t.Fatalf("the command was run again after etcd, but %s", r)
	}
}

// hasCutDB reports a crash between the cut of the old db and the rename of the new one.
func hasCutDB(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, "member", "snap", "db"))
	return err == nil && info.Size() == 1
}

// requireNoStart requires that etcd dies, and that check says how to go on.
func (c *crashTrial) requireNoStart(t *testing.T, dir string) {
	t.Helper()
	if r := mustExit(t, exitProblem, "check", dir); !strings.Contains(r.stdout, "dir.unfinished-change") {
		t.Fatalf("the interrupted change is not named: %s", r)
	}
	m := etcdtest.Open(t, etcdtest.Copy(t, dir))
	m.Launch(c.plan.from)
	if fate := m.Await(etcdtest.Patience); fate != etcdtest.Dies {
		t.Fatalf("etcd %s on a db that was cut:\n%s", fate, m.LogTail())
	}
}

// serveCopy returns a copy of dir on which the release has served all the data.
func (c *crashTrial) serveCopy(t *testing.T, dir string, release etcdtest.Release) string {
	t.Helper()
	m := etcdtest.Open(t, etcdtest.Copy(t, dir))
	m.Start(release)
	want := c.state
	if c.plan.compacts {
		got := m.State()
		want.Hash, want.CompactRevision = got.Hash, got.CompactRevision
	}
	requireState(t, alone(m), want)
	m.Kill()
	return m.Dir
}

func alone(m *etcdtest.Member) *etcdtest.Cluster {
	return &etcdtest.Cluster{Members: []*etcdtest.Member{m}}
}

func TestCrashWhileWritingBackup(t *testing.T) {
	t.Parallel()
	backup, data := backUp(t, etcdtest.V37)
	args := func(output string) []string {
		return []string{"downgrade", "--target", "3.5", "--yes", backup, "--output", output}
	}
	unbroken := filepath.Join(t.TempDir(), "older.db")
	input := fingerprint(t, filepath.Dir(backup))
	writes := recordWrites(t, filepath.Dir(unbroken), args(unbroken)...)
	requireRestores(t, unbroken, data, etcdtest.V35)
	want := digestRows(t, unbroken)

	for position, write := range writes {
		for _, mishap := range mishaps {
			t.Run(fmt.Sprintf("%s at %d %s", mishap.name, position, write.op), func(t *testing.T) {
				output := filepath.Join(t.TempDir(), "older.db")
				if r := runHooked(mishap.at(position), args(output)...); r.exit == exitFine {
					t.Fatalf("the failure was not reported: %s", r)
				}
				if !mishap.lasting {
					requireNoneStaged(t, filepath.Dir(output))
				}
				if _, err := os.Stat(output); err != nil {
					mustExit(t, exitFine, args(output)...)
				}
				if r := check(t, etcdtest.V35, output); r.Verdict != verdictOK || digestRows(t, output) != want {
					t.Errorf("the output is not that of an unbroken run: %s", r)
				}
				requireNoneStaged(t, filepath.Dir(output))
			})
		}
	}
	if diff := cmp.Diff(input, fingerprint(t, filepath.Dir(backup))); diff != "" {
		t.Errorf("the input changed (-before +after):\n%s", diff)
	}
}

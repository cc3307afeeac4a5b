package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// A supervisor may start etcd at any moment. That etcd opens the db, and waits for its lock.
func TestEtcdStartedAtEachWrite(t *testing.T) {
	t.Parallel()
	for _, plan := range []crashPlan{editPlan, replayPlan, pendingPlan} {
		t.Run(plan.name, func(t *testing.T) {
			t.Parallel()
			r := rehearse(t, plan)
			for _, leg := range r.legs() {
				for _, position := range distinctMoments(leg.writes) {
					t.Run(fmt.Sprintf("%s at %d %s", leg.command[0], position, leg.writes[position].op), func(t *testing.T) {
						t.Parallel()
						r.startEtcdAt(t, leg, position)
					})
				}
			}
		})
	}
}

// distinctMoments returns the first and last write, and those just before and
// after a change to a file that etcd reads.
func distinctMoments(writes []diskWrite) (positions []int) {
	visible := func(w diskWrite) bool {
		return strings.HasPrefix(w.path, "member") && w.op != "syncdir" && !strings.HasSuffix(w.path, stagedSuffix)
	}
	for i, write := range writes {
		if i == 0 || i == len(writes)-1 || visible(write) || visible(writes[i-1]) {
			positions = append(positions, i)
		}
	}
	return positions
}

func (r *rehearsal) startEtcdAt(t *testing.T, l leg, position int) {
	dir, err := filepath.EvalSymlinks(etcdtest.Copy(t, l.start)) // as /proc names it
	must(t, err)
	m, seen, wantFate := etcdtest.Open(t, dir), -1, etcdtest.Serves
	outcome := runHooked(func(op, path string) error {
		if seen++; seen == position {
			m.Launch(r.plan.from)
			etcdtest.Eventually(t, "etcd has opened the db", func() bool { return slices.Contains(openFilesOf(m), backendPath(m)) })
		}
		if seen >= position && op == "rename" && path == backendPath(m) {
			wantFate = etcdtest.Dies
		}
		if seen == len(l.writes)-1 {
			requireContents(t, dir, l.result, result{args: l.command}) // etcd has not got in
		}
		return nil
	}, l.on(dir)...)
	if outcome.exit != exitFine || seen != len(l.writes)-1 {
		t.Fatalf("exit %d after %d of %d writes: %s", outcome.exit, seen+1, len(l.writes), outcome)
	}

	if fate := m.Await(etcdtest.Patience); fate != wantFate {
		t.Fatalf("etcd %s, but should be one that %s:\n%s", fate, wantFate, m.LogTail())
	}
	if wantFate == etcdtest.Dies {
		requireContents(t, dir, l.result, outcome)
		m.Start(r.plan.from)
	}
	r.requireKeepsWrites(t, m)
}

// requireKeepsWrites requires that a running member has all the data, and that a new write outlives a kill.
func (r *rehearsal) requireKeepsWrites(t *testing.T, m *etcdtest.Member) {
	t.Helper()
	requireState(t, alone(m), r.state)
	m.Put("/acknowledged", "value")
	if open := openFilesOf(m); !slices.Contains(open, backendPath(m)) {
		t.Fatalf("etcd runs on a replaced db: %q", open)
	}
	after := m.State()
	m.Kill()
	m.Start(r.plan.from)
	requireState(t, alone(m), after)
}

// The etcd opens the db just before a write, too late for any look at who has it open, and etcdmend dies just after.
func TestKillWithEtcdWaiting(t *testing.T) {
	t.Parallel()
	for _, plan := range []crashPlan{replayPlan, pendingPlan} {
		t.Run(plan.name, func(t *testing.T) {
			t.Parallel()
			r := rehearse(t, plan)
			for _, leg := range r.legs() {
				for _, position := range distinctMoments(leg.writes[:len(leg.writes)-1]) {
					t.Run(fmt.Sprintf("%s after %d %s", leg.command[0], position, leg.writes[position].op), func(t *testing.T) {
						t.Parallel()
						r.killWithEtcdWaiting(t, leg, position)
					})
				}
			}
		})
	}
}

func (r *rehearsal) killWithEtcdWaiting(t *testing.T, l leg, lastWrite int) {
	dir, err := filepath.EvalSymlinks(etcdtest.Copy(t, l.start))
	must(t, err)
	m, seen := etcdtest.Open(t, dir), -1
	runHooked(func(string, string) error {
		if seen++; seen > lastWrite {
			return syscall.EIO
		}
		if seen == lastWrite {
			m.Launch(r.plan.from)
			etcdtest.Eventually(t, "etcd has opened the db", func() bool { return slices.Contains(openFilesOf(m), backendPath(m)) })
		}
		return nil
	}, l.on(dir)...)

	if m.Await(etcdtest.Patience) == etcdtest.Dies {
		requireContents(t, dir, l.result, mustExit(t, exitFine, l.on(dir)...))
		m.Start(r.plan.from)
	}
	r.requireKeepsWrites(t, m)
}

// openFilesOf returns what the member's server has open. The name of a file that
// was replaced ends in "(deleted)".
func openFilesOf(m *etcdtest.Member) (paths []string) {
	// Threads, processes and handles come and go, so errors mean nothing here.
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, pid := range strings.Fields(string(children)) {
			if args, _ := os.ReadFile("/proc/" + pid + "/cmdline"); !strings.Contains(string(args), "="+m.Dir+"\x00") {
				continue
			}
			handles, _ := filepath.Glob("/proc/" + pid + "/fd/*")
			for _, handle := range handles {
				path, _ := os.Readlink(handle)
				paths = append(paths, path)
			}
		}
	}
	return paths
}

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var editCrashStride = flag.Int("edit-crash-stride", 97, "break one in `N` of the writes of each edit")

func contentsOfAll(t *testing.T, c *etcdtest.Cluster) (all []contents) {
	for _, m := range c.Members {
		all = append(all, memberContents(t, m.Dir))
	}
	return all
}

func undoAll(c *etcdtest.Cluster) []string {
	return append([]string{"undo", "--yes"}, dirsOf(c.Members...)...)
}

// TestEditCrashAtEachWrite kills each edit, and its undo, and then tries every way on. For all writes:
//
//	go test ./e2e -timeout 0 -run TestEditCrashAtEachWrite -edit-crash-stride 1
func TestEditCrashAtEachWrite(t *testing.T) {
	t.Parallel()
	for i, edit := range offlineEdits {
		t.Run(edit.heading, func(t *testing.T) {
			t.Parallel()
			release := minors[i%len(minors)]
			s := unequalLogs(t, release)
			s.cluster = s.cluster.Clone(t)
			for _, m := range s.cluster.Members {
				trimBackends(t, m.Dir)
			}
			if edit.heading == moveEdit.heading {
				readdress(t, s.cluster)
			}
			trial := editTrial{specimen: s, edit: edit, release: release, original: contentsOfAll(t, s.cluster), served: map[string]bool{}}
			edited := s.cluster.Clone(t)
			mustExit(t, exitFine, edit.command(t, edited)...)
			trial.breakEach(t, s.cluster, 31*(i+1), func(c *etcdtest.Cluster) []string { return edit.command(t, c) })
			trial.breakEach(t, edited, 31*(i+1), undoAll)
		})
	}
}

type editTrial struct {
	specimen
	edit     offlineEdit
	release  etcdtest.Release
	original []contents
	// served has the mixes of files that real servers were started on.
	served map[string]bool
}

func (e *editTrial) breakEach(t *testing.T, from *etcdtest.Cluster, offset int, command func(*etcdtest.Cluster) []string) {
	for position, finished := offset%*editCrashStride, false; !finished; position += *editCrashStride {
		finished = true // also if the subtest fails
		t.Run(fmt.Sprint(command(from)[0], " killed at write ", position), func(t *testing.T) {
			c := from.Clone(t)
			kill, killed := mishap{lasting: true}.at(position), false
			runHooked(func(op, path string) error {
				err := kill(op, path)
				killed = killed || err != nil
				return err
			}, command(c)...)
			e.survive(t, c)
			finished = !killed
		})
	}
}

func (e *editTrial) survive(t *testing.T, c *etcdtest.Cluster) {
	// Half-moved members have no one set of addresses to start on.
	if e.edit.heading != moveEdit.heading && !slices.ContainsFunc(dirsOf(c.Members...), hasCutDB) {
		e.serveOnce(t, c)
	}

	finished := c.Clone(t)
	mustExit(t, exitFine, e.edit.command(t, finished)...)
	requireSays(t, mustExit(t, exitFine, e.edit.command(t, finished)...), "Nothing to do")
	judgeCluster(t, exitFine, dirsOf(finished.Members...))

	r := mustExit(t, exitFine, undoAll(c)...)
	if diff := cmp.Diff(e.original, contentsOfAll(t, c)); diff != "" {
		t.Fatalf("%s\nleft other files (-original +undone):\n%s", r, diff)
	}
}

func (e *editTrial) serveOnce(t *testing.T, c *etcdtest.Cluster) {
	if mix := e.mixOf(t, c); !e.served[mix] {
		e.served[mix] = true
		overtaken := c.Clone(t)
		startFrom(overtaken, len(e.served)%3, e.release)
		requireOneHistory(t, overtaken, e.state.Keys)
	}
}

// mixOf says which files of each member are new or changed, and where its log ends.
func (e *editTrial) mixOf(t *testing.T, c *etcdtest.Cluster) string {
	var changed []string
	for i, files := range contentsOfAll(t, c) {
		for name, digest := range files {
			if e.original[i][name] != digest {
				changed = append(changed, fmt.Sprint(i, name, damage.Open(t, c.Members[i].Dir).Last))
			}
		}
	}
	slices.Sort(changed)
	return fmt.Sprint(changed)
}

// killedOnce runs a command, and fails each of its writes from the moment that a condition holds.
func killedOnce(t *testing.T, holds func() bool, args ...string) {
	killed := false
	runHooked(func(string, string) error {
		if killed = killed || holds(); killed {
			return errors.New("killed")
		}
		return nil
	}, args...)
	if !killed {
		t.Fatalf("%q ran to its end", args)
	}
}

// No db has the key, and neither has the freshest log at its end. But the other two could still commit the put alone.
func TestInterruptedDeleteOfAKeyThatOnlyTheLogsHave(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	c.Kill()
	c.Start(etcdtest.V36, "--backend-batch-interval=1h")
	c.Members[0].Put(brokenKey, "garbage")
	for _, m := range c.Members {
		m.CatchUp()
	}
	c.Kill()
	c = c.Clone(t)
	first := c.Members[0].Dir
	mustExit(t, exitProblem, "db", "get", first, brokenKey)
	hasTheDelete := func() bool {
		return strings.Contains(run("wal", "entries", "--live", "--kind=delete_range", first).stdout, brokenKey)
	}
	killedOnce(t, hasTheDelete, deleteEdit.command(t, c)...)

	requireSays(t, mustExit(t, exitFine, deleteEdit.command(t, c)...), "an interrupted edit", "undo "+strings.Join(dirsOf(c.Members...), " "))
	startFrom(c, 1, etcdtest.V36)
	if state := requireOneHistory(t, c, nil); hasKey(state, brokenKey) {
		t.Errorf("the cluster serves %+v", state.Keys)
	}
}

func TestInterruptedUndoAboveAnEarlierEdit(t *testing.T) {
	t.Parallel()
	m1, m2, m3 := fixtureTrio(t)
	c := &etcdtest.Cluster{Members: []*etcdtest.Member{m1, m2, m3}}
	original := contentsOfAll(t, c)
	for _, url := range []string{"m1=http://127.0.0.1:1", "m1=http://127.0.0.1:2"} {
		mustExit(t, exitFine, "member", "update", "--yes", "--peer-urls", url, m1.Dir, m2.Dir, m3.Dir)
	}
	const roundsOfAnEdit = 3
	killedOnce(t, func() bool {
		left, _ := os.ReadDir(filepath.Join(m1.Dir, "etcdmend"))
		return len(left) == roundsOfAnEdit
	}, undoAll(c)...)

	requireSays(t, mustExit(t, exitFine, undoAll(c)...), "run undo again")
	mustExit(t, exitFine, undoAll(c)...)
	if diff := cmp.Diff(original, contentsOfAll(t, c)); diff != "" {
		t.Errorf("(-original +undone):\n%s", diff)
	}
}

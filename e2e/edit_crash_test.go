package e2e

import (
	"flag"
	"fmt"
	"slices"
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
			runUnforked(func(op, path string) error {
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
	if mix := e.mixOf(t, c); !e.served[mix] && e.edit.heading != moveEdit.heading {
		e.served[mix] = true
		overtaken := c.Clone(t)
		startFrom(overtaken, len(e.served)%3, e.release)
		requireOneHistory(t, overtaken, e.state.Keys)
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

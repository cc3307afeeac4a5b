package e2e

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var restoreStride = flag.Int("restore-crash-stride", 11, "kill a restore at one in `N` of its writes")

// restoreTrial goes back on three members, of which the last has lost its disk.
type restoreTrial struct {
	original *etcdtest.Cluster
	flags    []string
	want     etcdtest.Data
	old      etcdtest.State
}

func newRestoreTrial(t *testing.T) restoreTrial {
	c, m := startPopulated(t, etcdtest.V36, 3, frequentSnapshots)
	want := m.State().Data
	m.Fill("/mistake/", 12, 10)
	old := stopped(c).state
	c = c.Clone(t)
	for _, m := range c.Members {
		trimBackends(t, m.Dir)
	}
	must(t, os.RemoveAll(c.Members[2].Dir+"/member"))
	return restoreTrial{c, []string{fmt.Sprint("--to-revision=", want.Revision)}, want, old}
}

// clustersThatCanStart returns the cluster of each member that etcd would not die on. An empty data dir has none.
func clustersThatCanStart(t *testing.T, c *etcdtest.Cluster) (ids []string) {
	for _, m := range c.Members {
		files, err := datadir.OpenContext(t.Context(), m.Dir, datadir.Options{MayBeEmpty: true})
		must(t, err)
		if !hasCutDB(m.Dir) && !files.IsEmpty() {
			ids = append(ids, files.ClusterID().String())
		}
		must(t, files.Close())
	}
	return slices.Compact(ids)
}

// goOn requires that a broken run has left one cluster, and that a second run and an undo each lead on from there.
func (r restoreTrial) goOn(t *testing.T, c *etcdtest.Cluster, broken result, serves bool) {
	t.Helper()
	if ids := clustersThatCanStart(t, c); len(ids) > 1 {
		t.Fatalf("the clusters %q can each start after %s", ids, broken)
	}
	// A copy has no links between the journal and the log, so the original goes one way and then the other.
	finished := c.Clone(t)
	mustExit(t, exitFine, restoreArgs(finished.Members, r.flags...)...)
	requireSays(t, mustExit(t, exitFine, restoreArgs(finished.Members, r.flags...)...), "Nothing to do")
	for _, m := range finished.Members {
		requireNoneStaged(t, m.Dir)
		requireSays(t, mustExit(t, exitFine, "db", "get", "--raw", m.Dir, r.want.Keys[0].Key), r.want.Keys[0].Value)
	}
	if ids := clustersThatCanStart(t, finished); len(ids) != 1 || ids[0] == strconv.FormatUint(r.old.ClusterID, 16) {
		t.Fatalf("a second run leaves the clusters %q after %s", ids, broken)
	}
	if serves {
		requireRestored(t, finished.Clone(t), etcdtest.V36, r.want, r.old)
	}
	for _, undone := range []*etcdtest.Cluster{c, finished} {
		undo := run(undoAll(undone)...)
		if diff := cmp.Diff(contentsOfAll(t, r.original), contentsOfAll(t, undone)); diff != "" {
			t.Fatalf("%s\nand %s\nleft other files (-original +undone):\n%s", broken, undo, diff)
		}
	}
}

// For all writes:
//
//	go test ./e2e -timeout 0 -run TestRestoreCrashAtEachWrite -restore-crash-stride 1
func TestRestoreCrashAtEachWrite(t *testing.T) {
	t.Parallel()
	trial := newRestoreTrial(t)
	restored := trial.original.Clone(t)
	mustExit(t, exitFine, restoreArgs(restored.Members, trial.flags...)...)
	served := map[string]bool{}
	for name, from := range map[string]*etcdtest.Cluster{"restore": trial.original, "undo": restored} {
		for position, exit := 0, exitProblem; exit != exitFine; position += *restoreStride {
			t.Run(fmt.Sprint(name, " at ", position), func(t *testing.T) {
				exit = exitFine // which ends the loop if this fails
				c := from.Clone(t)
				args := undoAll(c)
				if name == "restore" {
					args = restoreArgs(c.Members, trial.flags...)
				}
				r := runHooked(mishap{lasting: true}.at(position), args...)
				state := fmt.Sprint(name, hasCutDB(c.Members[0].Dir), hasCutDB(c.Members[2].Dir))
				trial.goOn(t, c, r, !served[state])
				served[state], exit = true, r.exit
			})
		}
	}
	if len(served) < 5 {
		t.Errorf("the kills met only %v", served)
	}
}

func TestRestoreWithACutConnection(t *testing.T) {
	t.Parallel()
	trial, h := newRestoreTrial(t), shellHosts(t)
	for messages, exit := 0, exitProblem; exit != exitFine; messages += 2 {
		c := trial.original.Clone(t)
		breaking := hosts{slices.Concat([]string{asProgram().Path, cutAfter, strconv.Itoa(messages)}, h.ssh)}
		r := run(slices.Concat([]string{"restore", "--yes"}, trial.flags, breaking.flags(), []string{c.Members[0].Dir, "cp2:" + c.Members[1].Dir, c.Members[2].Dir})...)
		etcdtest.Eventually(t, "the far end has left", func() bool {
			locked, _ := disk.DBLocked(backendPath(c.Members[1]))
			return !locked
		})
		exit = r.exit
		requireTrueAccount(t, r, trial.original, c)
		trial.goOn(t, c, r, false)
	}
}

// The kill comes before any member is barred, and the old cluster then runs on.
func TestRestoreThatEtcdOvertakesBeginsAgain(t *testing.T) {
	t.Parallel()
	trial := newRestoreTrial(t)
	c, isDead := trial.original.Clone(t), false
	r := runHooked(func(op, _ string) error {
		if isDead = isDead || op == "truncate"; isDead {
			return os.ErrClosed
		}
		return nil
	}, restoreArgs(c.Members, trial.flags...)...)
	requireSays(t, r, "stopped part-way")
	requireSays(t, mustExit(t, exitProblem, repairArgs(c.Members[0].Dir)...), "is unfinished")
	c.Members[0].Launch(etcdtest.V36)
	c.Members[1].Start(etcdtest.V36)
	c.Members[1].Put("/meanwhile", "value")
	old := c.Members[1].State()
	c.Stop()
	if again := mustExit(t, exitFine, restoreArgs(c.Members, trial.flags...)...); !strings.Contains(again.stdout, "takes back 13 writes") {
		t.Errorf("want the later write counted: %s", again)
	}
	requireRestored(t, c, etcdtest.V36, trial.want, old)
}

func TestRestoreIsUndoneOnAllMembersOrNone(t *testing.T) {
	t.Parallel()
	trial := newRestoreTrial(t)
	c := trial.original.Clone(t)
	mustExit(t, exitFine, restoreArgs(c.Members, trial.flags...)...)
	first := c.Members[0].Dir
	requireSays(t, mustLeaveAlone(t, first, exitProblem, "undo", "--yes", first, c.Members[1].Dir), "names only 2")
	mustExit(t, exitFine, "undo", "--discard", "--yes", c.Members[1].Dir)
	requireSays(t, mustLeaveAlone(t, first, exitProblem, undoAll(c)...), "two clusters")
}

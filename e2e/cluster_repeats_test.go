package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Hosts that each begin a cluster of one with the same flags get the same IDs.
func TestTwinsAreNotOneMember(t *testing.T) {
	t.Parallel()
	first := etcdtest.New(t, 1).Members[0]
	var dirs []string
	for host := range 2 {
		m := first.At(t, filepath.Join(t.TempDir(), "data"))
		m.Start(etcdtest.V36)
		m.Fill(fmt.Sprintf("/host%d/", host), 4-host, 10)
		m.Stop()
		dirs = append(dirs, m.Dir)
	}
	judgeCluster(t, exitFine, []string{dirs[0], etcdtest.Copy(t, dirs[0])}).finds(cluster.Duplicate, "does not count")
	judgeCluster(t, exitProblem, dirs).hasVerdict(cluster.Diverged).finds(cluster.KeysDiverge, "two histories of one member")

	a, b := etcdtest.Open(t, dirs[0]), etcdtest.Open(t, dirs[1])
	a.Start(etcdtest.V36)
	b.Start(etcdtest.V36)
	judgeCluster(t, exitFine, urlsOf(a, a))
	judgeCluster(t, exitProblem, urlsOf(a, b), "--timeout=2s").hasVerdict(cluster.Diverged)
}

func TestVoterBesideItsOwnFilesOfAnotherTime(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m.Fill("/early/", 3, 10)
	m.Stop()
	earlier := m.At(t, etcdtest.Copy(t, m.Dir))
	m.Start(etcdtest.V36)
	m.Fill("/later/", 20, 10)
	judgeCluster(t, exitFine, []string{m.ClientURL, earlier.Dir})
	m.Stop()
	judgeCluster(t, exitProblem, dirsOf(earlier, m)).hasVerdict(cluster.Unproved).finds(cluster.Duplicate, "both show")

	earlier.Start(etcdtest.V36)
	judgeCluster(t, exitFine, urlsOf(earlier))
	judgeCluster(t, exitProblem, []string{earlier.ClientURL, m.Dir}).finds(cluster.Duplicate, "both show")
}

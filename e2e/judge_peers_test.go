package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// restoreApart returns a cluster that has yet to start. Each member is restored with its own arguments to etcdutl.
func restoreApart(t *testing.T, tool etcdtest.Release, arguments ...[]string) *etcdtest.Cluster {
	c := etcdtest.New(t, len(arguments))
	var peers []string
	for _, m := range c.Members {
		peers = append(peers, m.Name+"="+m.PeerURL)
	}
	for i, m := range c.Members {
		m.Dir = filepath.Join(t.TempDir(), m.Name)
		tool.Etcdutl(t, append([]string{
			"snapshot", "restore", "--data-dir", m.Dir, "--name", m.Name,
			"--initial-cluster", strings.Join(peers, ","), "--initial-advertise-peer-urls", m.PeerURL,
		}, arguments[i]...)...)
	}
	return c
}

// runRestoredApart runs such members on a release. It calls work, if that is not nil, and returns purged copies of their files.
func runRestoredApart(t *testing.T, release etcdtest.Release, arguments [3][]string, work func(first, third *etcdtest.Member)) (dirs []string) {
	c := restoreApart(t, etcdtest.V35, arguments[:]...)
	c.Start(release, frequentSnapshots)
	kept := purgeableHere(c.Members[0])
	catchUp(c.Members...)
	if work != nil {
		work(c.Members[0], c.Members[2])
	}
	c.Stop()
	for _, m := range c.Members {
		dirs = append(dirs, purgedCopy(t, m, kept).Path)
	}
	return dirs
}

func requireBumpIsCompared(t *testing.T, release etcdtest.Release) {
	m := etcdtest.Start(t, release, 1).Members[0]
	m.Fill("/old/", 10, 10)
	plain := []string{saveBackup(t, m)}
	m.Kill()
	bumped := slices.Concat(plain, bumpFlags)
	dirs := runRestoredApart(t, release, [3][]string{bumped, bumped, plain}, nil)

	requireSays(t, mustLeaveAlone(t, dirs[0], exitFine, repairArgs(dirs[0], "--from", dirs[1])...), showsNothing)
	requireSays(t, mustLeaveAlone(t, dirs[2], exitProblem, repairArgs(dirs[2], "--from", dirs[0], "--from", dirs[1])...), "is at revision 10000000")
	requireSays(t, mustLeaveAlone(t, dirs[0], exitProblem, repairArgs(dirs[0], "--from", dirs[2])...), "is at revision")
}

func TestMemberRestoredWithoutTheBumpIsDisputed(t *testing.T) {
	t.Parallel()
	requireBumpIsCompared(t, etcdtest.V35)
}

func TestMemberThatItsPeerHasRemovedIsNotMended(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 3, func(m *etcdtest.Member) { m.Fill("/data/", 60, 300) })
	peer, gone := c.Members[0], c.Members[2]
	id := gone.Status().Header.MemberId
	gone.Stop()
	purgeToSnapshot(t, gone)
	d := damage.Open(t, gone.Dir)
	d.ZeroFreePages()
	d.ZeroPage(d.MiddleLeaf())
	peer.CatchUp()
	repair := repairArgs(gone.Dir, "--from", peer.ClientURL)
	mustExit(t, exitFine, append(repair, "--dry-run")...)
	peer.RemoveMember(id)
	requireSays(t, mustLeaveAlone(t, gone.Dir, exitProblem, repair...), "was removed from the cluster")
}

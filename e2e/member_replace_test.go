package e2e

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/job"
)

var patientClient = "--timeout=" + etcdtest.Patience.String()

func replaceArgs(peer, dead *etcdtest.Member, flags ...string) []string {
	return slices.Concat([]string{"member", "replace", "--yes", patientClient, "--endpoint", peer.ClientURL}, flags, []string{dead.Name, dead.Dir})
}

// requireRejoined starts a member with its old flags. It must serve what the others do, also in place of one of them.
func requireRejoined(t *testing.T, c *etcdtest.Cluster, m *etcdtest.Member, release etcdtest.Release) {
	t.Helper()
	peer := c.Members[0]
	mustExit(t, exitFine, "check", "--target", string(release), m.Dir)
	peer.Put("/meanwhile", "value")
	m.Start(release)
	c.Members[1].Stop()
	m.Put("/needs-its-vote", "value")
	c.Members[1].Start(release)
	catchUp(c.Members...)
	want := peer.State()
	if diff := cmp.Diff(want.ServedBy(m.Name), m.State()); diff != "" || len(want.Members) != len(c.Members) {
		t.Fatalf("the new member differs, in a cluster of %d (-peer +member):\n%s", len(want.Members), diff)
	}
	m.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
}

func TestMemberReplace(t *testing.T) {
	t.Parallel()
	onEachMinor(t, replaceMember)
}

func replaceMember(t *testing.T, release etcdtest.Release) {
	c := startPurgeable(t, release, 3, addAccounts)
	peer, dead := c.Members[0], c.Members[2]
	login := "--user=" + etcdtest.Root + ":" + etcdtest.Password(etcdtest.Root)
	oldID := dead.State().MemberID
	dead.Kill()
	peer.Fill("/later/", 5, 10)
	peer.Grant(77)
	corruptLog(t, dead)

	requireSays(t, mustLeaveAlone(t, dead.Dir, exitFine, replaceArgs(peer, dead, login, "--dry-run")...), "Remove member", "Dry run")
	mustExit(t, exitFine, replaceArgs(peer, dead, login)...)
	requireSays(t, mustLeaveAlone(t, dead.Dir, exitFine, replaceArgs(peer, dead, login)...), "Nothing to do")
	requireRejoined(t, c, dead, release)
	if slices.ContainsFunc(peer.State().Members, func(m etcdtest.Peer) bool { return m.ID == oldID }) {
		t.Error("the dead member is still listed")
	}
}

func TestMemberReplaceIsFinishedByASecondRun(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	peer, dead := c.Members[0], c.Members[2]
	dieAt := func(op, suffix string) job.Hook {
		isDead := false
		return func(o, path string) error {
			if isDead = isDead || (o == op && strings.HasSuffix(path, suffix)); isDead {
				return os.ErrClosed
			}
			return nil
		}
	}
	for _, write := range [][2]string{{"remove member", ""}, {"add member", ""}, {"create", "db.etcdmend"}, {"rename", ".snap"}, {"remove", "replacing.json"}} {
		dead.Kill()
		must(t, os.RemoveAll(dead.Dir))
		etcdtest.Eventually(t, "the peer sees it dead", func() bool { return run(replaceArgs(peer, dead, "--dry-run")...).exit == exitFine })
		if r := runHooked(dieAt(write[0], write[1]), replaceArgs(peer, dead)...); r.exit == exitFine {
			t.Fatalf("it never came to %q: %s", write, r)
		}
		mustExit(t, exitFine, replaceArgs(peer, dead)...)
		requireRejoined(t, c, dead, etcdtest.V36)
	}
}

func TestMemberReplaceKeepsTheQuorum(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	peer, other, dead := c.Members[0], c.Members[1], c.Members[2]
	members := peer.State().Members
	requireSays(t, mustExit(t, exitRunning, replaceArgs(peer, dead)...), "etcd is running")
	elsewhere := dead.At(t, t.TempDir())
	requireSays(t, mustExit(t, exitProblem, replaceArgs(peer, elsewhere)...), "is running elsewhere")
	dead.Stop()
	requireSays(t, mustLeaveAlone(t, dead.Dir, exitProblem, replaceArgs(peer, other.At(t, dead.Dir))...), "has the files or the address of m3")
	elsewhere.Name = "m9"
	requireSays(t, mustExit(t, exitProblem, replaceArgs(peer, elsewhere)...), "m9 is not a member")
	other.Stop()
	etcdtest.Eventually(t, "the peer sees that it is alone", func() bool {
		return strings.Contains(run("member", "replace", "--dry-run", "--endpoint", peer.ClientURL, dead.Name, dead.Dir).stderr, "needs 2 of the 3 voters")
	})
	mustLeaveAlone(t, dead.Dir, exitProblem, replaceArgs(peer, dead)...)
	other.Start(etcdtest.V36)
	if diff := cmp.Diff(members, peer.State().Members); diff != "" {
		t.Errorf("a refusal changed the members (-before +after):\n%s", diff)
	}
}

func TestRepairFromARunningPeer(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	peer, m := c.Members[0], c.Members[2]
	peer.Fill("/old/", 100, 500)
	first := purgeableHere(peer)
	m.CatchUp()
	defragment(m)
	m.Stop()
	peer.Fill("/later/", 3, 10)
	d := damage.Open(t, m.Dir)
	purge(d, first)
	d.ZeroFreePages()
	d.ZeroPage(d.MiddleLeaf())

	h := shellHosts(t)
	refusal := mustLeaveAlone(t, m.Dir, exitProblem, repairArgs(m.Dir)...)
	if advice := strings.Index(refusal.stderr, "etcdmend repair --from http"); advice < 0 || advice > strings.Index(refusal.stderr, "member replace") {
		t.Fatalf("a peer is not its first advice: %s", refusal)
	}
	for name, args := range map[string]func(dir string) []string{
		"by its path": func(dir string) []string { return repairArgs(dir, "--from", peer.Dir) },
		"by its host": func(dir string) []string { return repairArgs(dir, append(h.flags(), "--from", "cp1:"+peer.Dir)...) },
		"between other hosts": func(dir string) []string {
			return repairArgs("cp3:"+dir, append(h.flags(), "--from", "cp1:"+peer.Dir)...)
		},
		"by URL, to a host": func(dir string) []string {
			return repairArgs("cp3:"+dir, append(h.flags(), "--from", peer.ClientURL, patientClient)...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := etcdtest.Copy(t, m.Dir)
			requireSays(t, mustExit(t, exitFine, args(dir)...), "Done")
			mustExit(t, exitFine, "verify", dir)
		})
	}
	mustExit(t, exitFine, append(printedCommand(t, refusal, "repair"), "--yes", patientClient)...)
	requireRejoined(t, c, m, etcdtest.V36)
	mustExit(t, exitFine, append(printedCommand(t, refusal, "member replace"), "--yes", patientClient)...)
	requireRejoined(t, c, m, etcdtest.V36)
}

// A running peer is read at one commit, and its free pages may then have the next.
func TestRepairFromAPeerInTheMiddleOfACommit(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	peer, m := c.Members[0], c.Members[2]
	peer.Fill("/old/", 100, 500)
	catchUp(c.Members...)
	c.Stop()
	before, err := os.ReadFile(backendPath(peer))
	must(t, err)
	midCommit := etcdtest.Copy(t, peer.Dir)
	c.Members[1].Launch(etcdtest.V36)
	peer.Start(etcdtest.V36)
	peer.Fill("/later/", 100, 500)
	c.Stop()
	after, err := os.ReadFile(backendPath(peer))
	must(t, err)
	// The later pages are there, and no meta page leads to them.
	used := len(bytes.TrimRight(before, "\x00"))
	used += -used & (os.Getpagesize() - 1)
	writeFile(t, midCommit+"/member/snap/db", string(before[:used])+string(after[used:]))

	must(t, os.Remove(backendPath(m)))
	requireSays(t, mustExit(t, exitFine, repairArgs(m.Dir, "--from", midCommit)...), "start from "+midCommit)
	c.Members[1].Launch(etcdtest.V36)
	peer.Start(etcdtest.V36)
	requireRejoined(t, c, m, etcdtest.V36)
}

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

// These are the things that etcd does to a saver.

func TestSaverOutlastsACutAPurgeAndAnUpgrade(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V35, 1, "--snapshot-count=5"), newArchive(t)
	m, shop := c.Members[0], kubetest.Shop()
	a.follow(m)
	a.awaitFollowing()
	kubetest.Put(t, m, shop...)
	early := a.mark(m)
	m.FillSegment()
	kubetest.DeleteNamespace(t, m, shop)
	m.Compact()
	a.mark(m)
	c.Upgrade(etcdtest.V36, "--max-wals=1")
	etcdtest.Eventually(t, "the log is purged", func() bool { return isAbsent(firstSegment(m)) })
	last := a.mark(m)
	c.Stop()

	a.requireShape("span 1 of 1")
	a.requireRestores(etcdtest.V35, early, early.byTime())
	a.requireRestores(etcdtest.V36, last)
	at := strings.Replace(early.byTime(), "--to-time", "--at", 1)
	for _, source := range [][]string{{a.location}, {"--from", a.location, m.Dir}} {
		requireSays(t, mustExit(t, exitFine, append([]string{"export", "-n", "shop", "--before-delete"}, source...)...), "kind: Deployment")
		requireSays(t, mustExit(t, exitFine, append([]string{"history", "-n", "shop", "--kind", "deploy"}, source...)...), "TIME (", " put ", " delete ")
		requireSays(t, mustExit(t, exitFine, slices.Concat([]string{"db", "get", at}, source, []string{shop[0].Key})...), "kind: Namespace")
		requireSays(t, mustExit(t, exitFine, append([]string{"recover", "--dry-run", early.byRevision()}, source...)...), "Proved whole")
	}
	mustExit(t, exitFine, "diff", a.location, m.Dir)

	must(t, os.Remove(backendPath(m)))
	mustExit(t, exitProblem, "repair", "--yes", m.Dir)
	mustExit(t, exitFine, "repair", "--yes", "--from", a.location, m.Dir)
	c.Start(etcdtest.V36)
	if got := m.State(); got.Hash != last.Hash || got.Revision != last.Revision {
		t.Errorf("the repaired member serves %+v", got)
	}
}

func TestSaverKeepsNoEntryThatALeaderReplaced(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 3), newArchive(t)
	leader := c.Leader()
	saver := a.follow(leader)
	a.mark(leader)
	// The saver must see the entry that is in vain, and then what replaces it.
	old := proposeInVain(t, c, "/in-vain")
	for _, m := range c.Members {
		if m != old {
			m.Launch(etcdtest.V36)
		}
	}
	c.Leader().Put("/instead", "value")
	old.Start(etcdtest.V36)
	last := a.mark(old)
	saver.Kill()
	a.requireShape("span 1 of 1")
	a.requireRestores(etcdtest.V36, last)
	mustExit(t, exitProblem, "history", a.location, "/in-vain")
}

func TestSaverOnAFollowerThatReceivesASnapshot(t *testing.T) {
	t.Parallel()
	flags := []string{"--snapshot-count=10", "--snapshot-catchup-entries=5"}
	c, a := etcdtest.Start(t, etcdtest.V36, 3, flags...), newArchive(t)
	lagging := c.Members[2]
	a.follow(lagging)
	before := a.mark(lagging)
	lagging.Stop()
	c.Members[0].Fill("/missed/", 40, 8)
	lagging.Start(etcdtest.V36, flags...)
	last := a.mark(lagging)
	a.requireShape("span 1 of 1, span 2 of 1")
	a.requireRestores(etcdtest.V36, before, before.byRevision())
	a.requireRestores(etcdtest.V36, last)
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", fmt.Sprint("--to-revision=", before.Revision+20), a.location), "does not have that moment")
}

func TestRestoreBeginsATimeline(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1), newArchive(t)
	m, backup := c.Members[0], filepath.Join(t.TempDir(), "backup.db")
	a.follow(m)
	m.Put("/backed-up", "value")
	awaitDB(t, m, 2)
	m.SaveBackup(backup)
	m.Fill("/first-life/", 5, 8)
	first := a.mark(m)
	restore := func(token string) {
		c.Kill()
		must(t, os.RemoveAll(m.Dir))
		restored := filepath.Join(t.TempDir(), "restored")
		etcdtest.V36.Etcdutl(t, "snapshot", "restore", backup, "--data-dir", restored, "--name", m.Name, "--initial-cluster-token", token,
			"--initial-cluster", m.Name+"="+m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL)
		must(t, os.Rename(restored, m.Dir))
		c.Start(etcdtest.V36)
	}
	restore("other")
	m.Fill("/second-life/", 6, 8)
	second := a.mark(m)
	restore("other") // the same IDs, indexes and terms again
	m.Fill("/third-life/", 7, 8)
	third := a.mark(m)

	a.requireShape("span 1 of 1, span 2 of 2, span 3 of 3")
	a.requireRestores(etcdtest.V36, third)
	a.requireRestores(etcdtest.V36, first, "--span=1")
	a.requireRestores(etcdtest.V36, second, "--span=2")

	stranger := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	requireSays(t, mustExit(t, exitProblem, a.command("save", "--follow", stranger.Dir)...), "a repo of its own")
	a.requireShape("span 1 of 1, span 2 of 2, span 3 of 3")
}

func TestSaverOutlastsARepoThatGoesAway(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V37, 1).Members[0], newArchive(t)
	saver := a.follow(m)
	a.mark(m)
	mustExit(t, exitFine, a.command("list", "--max-age=1m")...)
	saver.Signal(syscall.SIGSTOP)
	must(t, os.Rename(a.location, a.location+".away"))
	saver.Signal(syscall.SIGCONT)
	m.Do("write meanwhile", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Put(ctx, "/meanwhile", "value")
		return err
	})
	etcdtest.Eventually(t, "the saver says so", func() bool { return strings.Contains(saver.Log(), "will keep trying") })
	requireSays(t, mustExit(t, exitProblem, "repo", "list", "--repo", a.location+".away", "--max-age=1ms"), "behind")
	must(t, os.Rename(a.location+".away", a.location))
	last := a.mark(m)
	a.requireShape("span 1 of 1")
	a.requireRestores(etcdtest.V37, last)
}

// None of these is the cluster's newest state, though each is saved last.
func TestOldOrEmptyMemberIsNotTakenForTheNewest(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V35, 3), newArchive(t)
	m, lagging := c.Members[0], c.Members[2]
	lagging.Stop()
	beforeBase := etcdtest.Copy(t, lagging.Dir)
	m.Put("/missed", "value")
	awaitDB(t, m, m.Status().Header.Revision) // so that the base has it
	saver := a.follow(m)
	a.mark(m)
	lagging.Start(etcdtest.V35)
	lagging.Put("/within-the-span", "value")
	lagging.Stop()
	last := a.mark(m)
	saver.Kill()
	c.Kill()
	to := a.spans()[0].To
	requireSays(t, mustExit(t, exitProblem, a.command("save", beforeBase)...), "nothing to add")
	mustExit(t, exitFine, a.command("save", lagging.Dir)...)
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	if now := a.spans()[0].To; now.Sub(to) > time.Second && now.After(last.at.Add(time.Second)) {
		t.Errorf("a stopped member moved the repo's end from %v to %v", to, now)
	}

	for _, m := range c.Members {
		must(t, os.RemoveAll(m.Dir))
	}
	c.Start(etcdtest.V35)
	m.Fill("/wiped/", 30, 8)
	requireSays(t, mustExit(t, exitProblem, a.command("save", m.Dir)...), "shares none of it")
	c.Kill()
	a.requireShape("span 1 of 1")
	a.requireRestores(etcdtest.V35, last)
}

// Both histories go on from the copy in the same term.
func TestOldCopyPutBackAndTakenAwayAgain(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1), newArchive(t)
	original := c.Members[0]
	live := func(m *etcdtest.Member, writes int) {
		m.Start(etcdtest.V36)
		m.Fill(fmt.Sprint("/of-", writes, "/"), writes, 8)
		want := moment{Data: m.State().Data}
		m.Stop()
		mustExit(t, exitFine, a.command("save", m.Dir)...)
		a.requireRestores(etcdtest.V36, want)
	}
	c.Stop()
	live(original, 1)
	copied := original.At(t, etcdtest.Copy(t, original.Dir))
	live(original, 8)
	live(copied, 2)
	live(original, 3)
	a.requireShape("span 2 of 2, span 1 of 1")
}

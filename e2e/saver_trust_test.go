package e2e

import (
	"crypto/ed25519"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

func awaitSaying(t *testing.T, saver *etcdtest.Helper, words string) {
	t.Helper()
	etcdtest.Eventually(t, "the saver says "+words, func() bool { return strings.Contains(saver.Log(), words) })
}

func TestSaverWritesOnlyToItsOwnRepo(t *testing.T) {
	t.Parallel()
	m, mounted, other := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t), newArchive(t)
	a := archive{t: t, location: filepath.Join(t.TempDir(), "mount")}
	mount := func(target string) {
		must(t, os.Symlink(target, a.location+".new"))
		must(t, os.Rename(a.location+".new", a.location))
	}
	bare := t.TempDir()
	mount(bare)
	requireSays(t, mustExit(t, exitCannotRun, a.command("init")...), "--no-encryption")
	saver := a.follow(m)
	awaitSaying(t, saver, "Is it mounted?")
	if files, _ := os.ReadDir(bare); len(files) > 0 {
		t.Fatalf("the mount point has %v", files)
	}
	mount(mounted.location)
	a.mark(m)
	awaitSaying(t, saver, "saving again")
	// One mount goes before the next comes, which ends any write that is under way.
	complaints := strings.Count(saver.Log(), "cannot save")
	mount(filepath.Join(bare, "gone"))
	m.Put("/meanwhile", "value")
	etcdtest.Eventually(t, "the saver misses the repo", func() bool { return strings.Count(saver.Log(), "cannot save") > complaints })
	mount(other.location)
	awaitSaying(t, saver, "is not the repo that it was")
	mount(mounted.location)
	a.requireRestores(etcdtest.V36, a.mark(m))
	a.requireShape("span 1 of 1")
	requireSays(t, mustExit(t, exitProblem, other.command("list")...), "nothing to restore")
}

func TestRunningSaversFollowARekey(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	a, oldKey := newEncryptedArchive(t)
	for _, m := range c.Members {
		a.follow(m)
	}
	early := a.mark(c.Members[0])

	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	recipient, err := ssh.NewPublicKey(public)
	must(t, err)
	newKey := filepath.Join(t.TempDir(), "id_ed25519")
	writeFile(t, newKey, string(pem.EncodeToMemory(block)))
	writeFile(t, newKey+".pub", strings.TrimSpace(string(ssh.MarshalAuthorizedKey(recipient)))+" a comment\r\n")
	mustExit(t, exitFine, a.command("rekey", "--recipient", newKey+".pub")...)
	etcdtest.Eventually(t, "there is a second span", func() bool { return len(a.spans()) > 1 })
	last := a.mark(c.Members[0])

	a.requireRestores(etcdtest.V36, last, "--identity", newKey)
	a.requireRestores(etcdtest.V36, early, early.byRevision(), "--span=1", "--identity", oldKey)
	if spans := a.spans(); len(spans) != 2 || spans[1].Timeline != 1 {
		t.Errorf("the repo has %+v", spans)
	}
}

// Both have purged the start of their logs, and have the same IDs, and more entries than the repo.
func TestWipedClusterIsToldFromOneWithAGap(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots), newArchive(t)
	m := c.Members[0]
	m.Fill("/data/", 20, 10)
	c.Stop()
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	goOn := func() moment {
		c.Start(etcdtest.V36, frequentSnapshots)
		m.Fill("/later/", 60, 10)
		first := purgeableHere(m)
		m.Compact()
		last := moment{Data: stopped(c).state.Data}
		purge(damage.Open(t, m.Dir), first)
		return last
	}
	want := goOn()
	original := etcdtest.Copy(t, m.Dir)
	must(t, os.RemoveAll(m.Dir))
	c.Start(etcdtest.V36)
	c.Stop()
	goOn()

	requireSays(t, mustExit(t, exitProblem, a.command("save", m.Dir)...), "shares none of it")
	mustExit(t, exitFine, a.command("save", original)...)
	a.requireShape("span 1 of 1, span 2 of 1")
	a.requireRestores(etcdtest.V36, want)
}

func TestOneRestoreMakesOneTimeline(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 3), newArchive(t)
	first := c.Members[0]
	var savers []*etcdtest.Helper
	for _, m := range c.Members {
		savers = append(savers, a.follow(m))
	}
	first.Fill("/data/", 5, 10)
	awaitDB(t, first, 6)
	for range 2 {
		a.mark(first)
		c.Stop()
		before := len(savers[2].Log())
		mustExit(t, exitFine, restoreArgs(c.Members)...)
		etcdtest.Eventually(t, "a saver has met the new files", func() bool { return strings.Contains(savers[2].Log()[before:], "has yet to serve") })
		c.Start(etcdtest.V36)
	}
	a.mark(first)

	// A new member joins the span of the others, whose saver is then the only one.
	c.Members[2].Stop()
	mustExit(t, exitFine, replaceArgs(first, c.Members[2])...)
	c.Members[2].Start(etcdtest.V36)
	a.mark(first)
	savers[0].Kill()
	savers[1].Kill()
	last := a.mark(first)
	a.requireShape("span 1 of 1, span 2 of 2, span 3 of 3")
	a.requireRestores(etcdtest.V36, last)
	requireSays(t, mustExit(t, exitFine, a.command("list", "--max-age=1m")...), "3 (current)", c.Members[2].Dir+" was last seen")
}

func TestSaverStoresWhatItHasBeforeItEnds(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t)
	saver := etcdtest.StartHelper(t, asProgram(a.command("save", "--follow", "--interval=1h", m.Dir)...))
	a.awaitFollowing()
	m.Put("/last", "value")
	want := moment{Data: m.State().Data}
	awaitDB(t, m, want.Revision)
	saver.Signal(syscall.SIGTERM)
	etcdtest.Eventually(t, "the repo has the write", func() bool { return a.spans()[0].LastRevision == want.Revision })
	a.requireRestores(etcdtest.V36, want)
	requireSays(t, mustExit(t, exitFine, "recover", "--dry-run", a.location), "s old.")
}

func TestReadersSeeNoHoleBesideSaversAndPrunes(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t)
	etcdtest.StartHelper(t, asProgram(a.command("save", "--follow", "--interval=10ms", "--base-every=300ms", "--keep=1ms", m.Dir)...))
	a.mark(m)
	client, isDone := m.Client(), make(chan struct{})
	defer close(isDone)
	go func() {
		for {
			select {
			case <-isDone:
				return
			default:
				_, _ = client.Put(t.Context(), "/busy", "value") // only the load matters
			}
		}
	}()
	for range 25 {
		mustExit(t, exitFine, "recover", "--dry-run", a.location)
		mustExit(t, exitFine, a.command("list")...)
		mustExit(t, exitFine, "verify", a.location)
	}
}

func TestMonitoringFailsOnASaverInTrouble(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t)
	scratch := t.TempDir()
	command := asProgram(a.command("save", "--follow", "--interval=50ms", "--base-every=200ms", m.Dir)...)
	command.Env = append(command.Env, "TMPDIR="+scratch+"/room")
	must(t, os.Mkdir(scratch+"/room", 0o700))
	etcdtest.StartHelper(t, command)
	a.mark(m)
	monitor := a.command("list", "--max-age=1m")
	mustExit(t, exitFine, monitor...)
	must(t, os.Rename(scratch+"/room", scratch+"/away"))
	etcdtest.Eventually(t, "monitoring fails", func() bool { return strings.Contains(run(monitor...).stderr, "cannot take a base") })
	must(t, os.Mkdir(scratch+"/room", 0o700))
	etcdtest.Eventually(t, "monitoring passes", func() bool { return run(monitor...).exit == exitFine })
}

func TestVerifyDecodesTheObjectsOfARepo(t *testing.T) {
	t.Parallel()
	m, a, shop := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t), kubetest.Shop()
	a.follow(m)
	kubetest.Put(t, m, shop...)
	m.Put(kubetest.Bootstrap(t, "right", "{}"))
	a.mark(m)
	requireSays(t, mustExit(t, exitFine, "verify", "--deep", "--objects", "--token-file", savedAs(t, "token", "right"), a.location), "Decoded ", "The token fits.")
	requireSays(t, mustExit(t, exitProblem, "verify", "--token-file", savedAs(t, "token", "wrong"), a.location), "object.token")
	m.Put(shop[1].Key, "k8s\x00\x0a\x7f")
	a.mark(m)
	requireSays(t, mustExit(t, exitProblem, "verify", "--deep", "--objects", a.location), "object.undecodable")
}

func TestOldFilesOfARestoredClusterDoNotTakeTheRepoBack(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1), newArchive(t)
	m := c.Members[0]
	m.Fill("/data/", 5, 10)
	awaitDB(t, m, 6)
	saver := a.follow(m)
	a.mark(m)
	c.Stop()
	old := etcdtest.Copy(t, m.Dir)
	mustExit(t, exitFine, a.command("save", old)...)
	mustExit(t, exitFine, restoreArgs(c.Members, "--to-revision=4")...)
	c.Start(etcdtest.V36)
	want := a.mark(m)
	saver.Kill()
	mustExit(t, exitFine, a.command("save", old)...)
	a.requireRestores(etcdtest.V36, want)
}

func TestDBOfARestoreBesideTheOldLogGivesTheSpanNoRevision(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1), newArchive(t)
	m := c.Members[0]
	m.Fill("/data/", 5, 10)
	backup := saveBackup(t, m)
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	m.Put("/later", "value")
	last := stopped(c).state.Revision
	copyOverDB(t, backendPath(restore(t, etcdtest.V36, backup, bumpFlags...).Members[0]), backendPath(m))

	mustExit(t, exitFine, a.command("save", m.Dir)...)
	if spans := a.spans(); len(spans) != 1 || spans[0].LastRevision > last {
		t.Fatalf("the log ends at revision %d, but the repo has %+v", last, spans)
	}
}

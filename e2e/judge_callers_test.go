package e2e

import (
	"os"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// These hold the saver, undelete, undo and member remove to what the judge can see in their inputs.

// rotConfig purges a stopped member's log, so that a flipped bit in /config shows only beside another copy.
func rotConfig(t *testing.T, m *etcdtest.Member, firstKept uint64) {
	purge(damage.Open(t, m.Dir), firstKept)
	must(t, os.Rename(backendPath(etcdtest.Open(t, withStoredTextChanged(t, m, rightConfig, rottenConfig))), backendPath(m)))
	mustExit(t, exitFine, "verify", m.Dir)
}

func TestBaseIsHeldToTheRestOfItsRepo(t *testing.T) {
	t.Parallel()
	t.Run("a base has the value", func(t *testing.T) { baseIsHeldToTheRestOfItsRepo(t, "--base-every=1ms", false) })
	t.Run("only the log has it", func(t *testing.T) { baseIsHeldToTheRestOfItsRepo(t, "--base-every=24h", false) })
	t.Run("only the log of an earlier span has it", func(t *testing.T) { baseIsHeldToTheRestOfItsRepo(t, "--base-every=24h", true) })
}

func baseIsHeldToTheRestOfItsRepo(t *testing.T, baseEvery string, hasGap bool) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots), newArchive(t)
	m := c.Members[0]
	saveAnotherDay := func() {
		m.Put("/day", "another")
		c.Stop()
		mustExit(t, exitFine, a.command("save", "--base-every=1ms", m.Dir)...)
	}
	m.Fill("/other/", 40, 300)
	saveAnotherDay()
	c.Start(etcdtest.V36, frequentSnapshots)
	m.Put("/config", rightConfig)
	m.Put("/next", "once")
	first := purgeableHere(m)
	c.Stop()
	mustExit(t, exitFine, a.command("save", baseEvery, m.Dir)...)
	commands := [][]string{{"verify", "--deep", a.location}, a.command("drill"), {"recover", "--dry-run", a.location}, {"repair", "--dry-run", "--from", a.location, m.Dir}}
	for _, args := range commands {
		mustExit(t, exitFine, args...)
	}
	if hasGap {
		c.Start(etcdtest.V36, frequentSnapshots)
		first = purgeableHere(m)
		c.Stop()
	}
	rotConfig(t, m, first)
	// On the second day, the base before it has the damage too.
	for range 2 {
		c.Start(etcdtest.V36)
		saveAnotherDay()
		for _, args := range commands {
			requireSays(t, mustExit(t, exitProblem, args...), "/config")
		}
	}
	advised := printedCommand(t, run(commands[3]...), "recover")
	requireSays(t, mustExit(t, exitProblem, append(advised, "--dry-run")...), "Keys in doubt: /config")
	if _, err := os.Stat(a.location + "/000002"); hasGap != (err == nil) {
		t.Errorf("want a second span only after a gap, but: %v", err)
	}
}

func TestSaverSaysThatTheLogHasLostWrites(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/first", "value")
	c.Stop()
	c.Start(etcdtest.V36, slowCommits)
	m.Fill("/tail/", 30, 1500)
	c.Kill()
	mustExit(t, exitFine, newArchive(t).command("save", m.Dir)...)
	for name, harm := range map[string]func(*testing.T, *damage.Dir){
		"a truncated segment": func(_ *testing.T, d *damage.Dir) { d.Truncate(d.Entry(d.Last - 15).Middle()) },
		"a log that etcd has cut": func(t *testing.T, d *damage.Dir) {
			d.ZeroSector(d.Last - 15)
			started := etcdtest.Open(t, d.Path)
			started.Start(etcdtest.V36)
			started.Stop()
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, dir := newArchive(t), etcdtest.Copy(t, m.Dir)
			harm(t, damage.Open(t, dir))
			requireSays(t, mustExit(t, exitProblem, a.command("save", dir)...), "only what is left", "etcdmend verify "+dir)
			mustExit(t, exitProblem, "verify", dir)
			mustExit(t, exitProblem, a.command("list", "--max-age=1h")...)
			mustExit(t, exitFine, "db", "get", a.location, "/first")
		})
	}
}

func TestUndeleteComparesItsSources(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/config", rightConfig)
	first := purgeableHere(m)
	m.Apply(clientv3.OpDelete("/config"))
	backup := saveBackup(t, m)
	c.Stop()
	rotConfig(t, m, first)
	c.Start(etcdtest.V36)
	undelete := func(to *etcdtest.Member, args ...string) []string {
		return append([]string{"undelete", "--yes", "--prefix=/config", "--endpoint", to.ClientURL}, args...)
	}
	requireSays(t, mustExit(t, exitProblem, undelete(m, "--live", "--from", backup, m.Dir)...), "not proved", "/config")
	mustExit(t, exitProblem, "db", "get", "--live", "--rev=5", "--from", backup, m.Dir, "/config")

	other := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	requireSays(t, mustExit(t, exitProblem, undelete(other, backup)...), "no member in common", "--other-cluster")
	mustExit(t, exitFine, undelete(m, backup)...)
	if got := valuesOf(m.State().Data, "/config")["/config"]; got != rightConfig {
		t.Errorf("etcd serves %q", got)
	}
}

func TestUndoNeedsTheOldSnapshot(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableHere(m)
	m.Put("/bad", "value")
	c.Stop()
	d := purgedCopy(t, m, first)
	old := d.SnapFiles()
	mustExit(t, exitFine, "db", "delete", "--yes", "--key=/bad", d.Path)
	mustExit(t, exitFine, "undo", "--dry-run", d.Path)
	d.Remove(old...)
	requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, "undo", "--yes", d.Path), old[len(old)-1])
	servedFrom(t, d.Path, etcdtest.V35)
}

func TestRemovalNamesAWriteThatAStartMayRunWrongly(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	m := c.Members[0]
	m.Fill("/a/", 5, 20)
	m.Compact()
	c.Stop()
	c.Start(etcdtest.V36, slowCommits)
	if putAndRead(m, "/refused", 2) == nil {
		t.Fatal("the txn ran")
	}
	m.Put("/after", "value")
	c.Kill()
	remove := []string{"member", "remove", "--yes", "m2,m3", m.Dir}
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, remove...), "/refused", "--accept-unproved")
	mustExit(t, exitFine, append(remove, "--accept-unproved")...)
	m.Start(etcdtest.V36)
	if !servesKey(m, "/after") {
		t.Error("the last write is lost")
	}
}

func TestVerifyComparesThePathsThatItIsGiven(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.Put("/config", rightConfig)
	first := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Stop()
	mustExit(t, exitFine, "verify", backup, m.Dir)
	rotConfig(t, m, first)
	requireSays(t, mustExit(t, exitProblem, "verify", backup, tarOf(t, m.Dir)), "one of them is wrong", "/config")
}

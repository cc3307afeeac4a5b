package e2e

import (
	"fmt"
	"os"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// These are healthy files that look like a dispute with the source.

func TestSoundBackupOverAMemberThatBeganAgain(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	boot := func(life string) {
		for i := range 5 {
			m.Put(fmt.Sprint("/boot/", i), fmt.Sprint(life, i))
		}
	}
	boot("first")
	addAccounts(m)
	earlier := saveBackup(t, m)
	m.Fill("/data/", 40, 100)
	m.Apply(clientv3.OpDelete("/boot/0"))
	m.Compact()
	backup := saveBackup(t, m)
	c.Stop()

	must(t, os.RemoveAll(m.Dir))
	c.Start(etcdtest.V36)
	boot("again")
	c.Stop()
	mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", backup)...)

	restoreInPlace(t, etcdtest.V36, m, earlier, c.Token())
	c.Start(etcdtest.V36)
	m.Fill("/other/", 60, 10)
	m.Put("/boot/0", "changed")
	m.Compact()
	c.Stop()
	mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", backup)...)
}

// 3.4 stores leases and users ahead of its index, which must not pass for a dispute.
func TestHealthyDaysDisputeNothing(t *testing.T) {
	t.Parallel()
	for _, release := range []etcdtest.Release{etcdtest.V34, etcdtest.V37} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			c, a := etcdtest.Start(t, release, 1, frequentSnapshots), newArchive(t)
			m := c.Members[0]
			sources := []string{a.location}
			for _, work := range []func(){
				func() { addAccounts(m); m.Fill("/a/", 10, 20) },
				func() { m.Revoke(revokedLease); m.AddUser("eve", "/e/"); m.Fill("/a/", 10, 30); m.Compact() },
				func() { m.Grant(revokedLease); defragment(m) },
			} {
				work()
				sources = append(sources, saveBackup(t, m))
				c.Stop()
				mustExit(t, exitFine, a.command("save", "--base-every=1ms", m.Dir)...)
				mustExit(t, exitFine, "verify", "--deep", a.location)
				mustExit(t, exitFine, "repair", "--dry-run", "--from", a.location, m.Dir)
				mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", a.location, "--to-revision=11")...)
				for _, source := range sources {
					mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", source)...)
				}
				c.Start(release, frequentSnapshots)
			}
		})
	}
}

func TestFailedCreateDatesNoOlderRow(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots), newArchive(t)
	m := c.Members[0]
	m.Put("/namespace", "default")
	m.Put("/config", "one")
	first := purgeableHere(m)
	c.Stop()
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	c.Start(etcdtest.V36)
	isAbsent := clientv3.Compare(clientv3.ModRevision("/namespace"), "=", 0)
	m.Apply(clientv3.OpTxn([]clientv3.Cmp{isAbsent}, []clientv3.Op{clientv3.OpPut("/namespace", "default")}, nil))
	m.Put("/config", "two")
	backup := saveBackup(t, m)
	m.Put("/mistake", "value")
	c.Stop()
	mustExit(t, exitFine, a.command("save", "--base-every=1ms", m.Dir)...)
	purge(damage.Open(t, m.Dir), first)
	for _, args := range [][]string{a.command("drill"), {"recover", "--dry-run", a.location}, restoreArgs(c.Members, "--dry-run", "--from", backup)} {
		mustExit(t, exitFine, args...)
	}
}

func TestRestoredLogWithARepeatedPutLeadsToNoOldBackup(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	var backups []string
	for day := range 3 {
		m.Fill(fmt.Sprint("/day", day, "/"), 8, 10)
		m.Put("/health", "ok")
		backups = append(backups, saveBackup(t, m))
	}
	c.Stop()
	restoreInPlace(t, etcdtest.V36, m, backups[1], c.Token())
	c.Start(etcdtest.V36)
	for range 40 {
		m.Put("/health", "ok")
	}
	c.Stop()
	for _, backup := range backups {
		mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", backup)...)
	}
}

// 3.4 salts a password as it applies the entry, so a replay gives another hash.
func TestReplayedPasswordIsNoDispute(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots), newArchive(t)
	m := c.Members[0]
	first := purgeableHere(m)
	c.Stop()
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	c.Start(etcdtest.V34)
	m.AddUser("alice", "/a/")
	m.Put("/last", "value")
	c.Stop()
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	purge(damage.Open(t, m.Dir), first)
	mustExit(t, exitFine, "repair", "--dry-run", "--from", a.location, m.Dir)
	mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", a.location)...)
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// These hold restore to all the files that it is given or overwrites.

const rightConfig, rottenConfig = "replicas=3", "replicas=1"

// withRottenThird runs three members. The last has one flipped bit in a value that is older than the logs.
func withRottenThird(t *testing.T) *etcdtest.Cluster {
	c := startPurgeable(t, etcdtest.V36, 3, func(m *etcdtest.Member) { m.Put("/config", rightConfig) })
	rotLast(t, c.Members, flipping(rightConfig, rottenConfig))
	return c
}

// harmToDB is done to a stopped member.
type harmToDB func(*testing.T, *etcdtest.Member)

func flipping(stored, changed string) harmToDB {
	return func(t *testing.T, m *etcdtest.Member) { m.Dir = withStoredTextChanged(t, m, stored, changed) }
}

// losingOneKey clears a bit in the count of a leaf, so that its last row is gone.
func losingOneKey(t *testing.T, m *etcdtest.Member) {
	d, db := damage.Open(t, m.Dir), backendBytes(t, m.Dir)
	_, leaves := d.KeyPages()
	for _, leaf := range leaves[1 : len(leaves)-1] {
		if count := d.Page(leaf).Plus(10); db[count.Offset]%2 == 1 {
			d.FlipBit(count)
			return
		}
	}
	t.Fatal("no leaf has an odd count")
}

// fillUnevenly leaves compacted leaves with various counts.
func fillUnevenly(m *etcdtest.Member) {
	for i := range 90 {
		m.Put(fmt.Sprintf("/data/%03d", i), fmt.Sprintf("%0*d", 150+90*(i%11), i))
	}
	m.Compact()
}

// rotLast purges each log, and harms the last member's db. They restart one at a time, so that none is sent another's db.
func rotLast(t *testing.T, members []*etcdtest.Member, harm harmToDB) {
	for i, m := range members {
		m.Stop()
		purgeToSnapshot(t, m)
		if i == len(members)-1 {
			harm(t, m)
		}
		m.Start(etcdtest.V36)
		catchUp(members...)
	}
}

func requireConfig(t *testing.T, c *etcdtest.Cluster, want string) {
	t.Helper()
	c.Start(etcdtest.V36)
	defer c.Kill()
	if got := valuesOf(c.Members[0].State().Data, "/config")["/config"]; got != want {
		t.Errorf("etcd serves %q, want %q", got, want)
	}
}

func TestRestoreComparesTheMembersThatItOverwrites(t *testing.T) {
	t.Parallel()
	c := withRottenThird(t)
	a := newArchive(t)
	saver := a.follow(c.Members[2])
	a.mark(c.Members[0])
	moment := a.mark(c.Members[0]).byRevision()
	a.mark(c.Members[0])
	saver.Kill()
	sound, rotten := saveBackup(t, c.Members[0]), saveBackup(t, c.Members[2])
	c.Members[0].Fill("/mistake/", 3, 10)
	c.Stop()
	first, third := c.Members[0], c.Members[2]

	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", moment, first.Dir, "--from", a.location), "/config")
	for _, from := range [][]string{{"--from", rotten}, {"--from", a.location, moment}, {"--from", a.location, "--from", first.Dir, moment}, {"--from", third.Dir, moment}} {
		requireSays(t, mustLeaveAlone(t, first.Dir, exitProblem, restoreArgs(c.Members, from...)...), "/config")
	}

	// Nothing shows which side is right, so the sound backup needs the user's word too.
	requireSays(t, mustLeaveAlone(t, first.Dir, exitProblem, restoreArgs(c.Members, "--from", sound)...), third.Dir)
	accepted := c.Clone(t)
	mustExit(t, exitFine, restoreArgs(accepted.Members, "--from", sound, "--accept-unproved")...)
	requireConfig(t, accepted, rightConfig)

	must(t, os.RemoveAll(third.Dir))
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", sound)...)
	requireConfig(t, c, rightConfig)
}

func TestRestoreComparesALaterBackup(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m, folder := c.Members[0], t.TempDir()
	monday, tuesday := filepath.Join(folder, "monday.db"), filepath.Join(folder, "tuesday.db")
	m.Put("/config", rightConfig)
	m.Fill("/data/", 60, 100)
	moment := fmt.Sprint("--to-revision=", m.Status().Header.Revision)
	m.Stop()
	sound, rotten := etcdtest.Open(t, etcdtest.Copy(t, m.Dir)), etcdtest.Open(t, withStoredTextChanged(t, m, rightConfig, rottenConfig))
	m.Start(etcdtest.V36)
	m.Fill("/later/", 5, 10)
	m.Compact()
	m.SaveBackup(tuesday)
	m.Stop()
	must(t, os.RemoveAll(m.Dir))

	must(t, os.Rename(backendPath(rotten), monday))
	for _, from := range [][]string{{"--from", folder}, {"--from", monday, "--from", tuesday}} {
		requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, append(from, moment)...)...), "/config")
	}
	must(t, os.Rename(backendPath(sound), monday))
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", folder, moment)...)
	requireConfig(t, c, rightConfig)
}

func TestSecondRestoreLooksAtTheNewFiles(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	c.Members[0].Put("/config", rightConfig)
	backup := saveBackup(t, c.Members[0])
	c.Stop()
	for name, harm := range map[string]func(*testing.T, *etcdtest.Member){
		"a lost db": func(t *testing.T, m *etcdtest.Member) { must(t, os.Remove(backendPath(m))) },
		"a cut db":  func(t *testing.T, m *etcdtest.Member) { must(t, os.Truncate(backendPath(m), 8192)) },
		"a flipped bit": func(t *testing.T, m *etcdtest.Member) {
			must(t, os.Rename(backendPath(etcdtest.Open(t, withStoredTextChanged(t, m, rightConfig, rottenConfig))), backendPath(m)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			fromBackup, fromOwn := c.Clone(t), c.Clone(t)
			args := restoreArgs(fromBackup.Members, "--from", backup)
			mustExit(t, exitFine, args...)
			requireSays(t, mustExit(t, exitFine, args...), "An earlier run has made this change")
			harm(t, fromBackup.Members[0])
			mustExit(t, exitFine, args...)
			requireConfig(t, fromBackup, rightConfig)

			m := fromOwn.Members[0]
			mustExit(t, exitFine, restoreArgs(fromOwn.Members)...)
			harm(t, m)
			oldFiles, err := filepath.Glob(filepath.Join(m.Dir, "etcdmend", "new-*"))
			must(t, err)
			requireSays(t, mustExit(t, exitProblem, restoreArgs(fromOwn.Members)...), "give --from "+oldFiles[0])
			mustExit(t, exitFine, restoreArgs(fromOwn.Members, "--from", oldFiles[0])...)
			requireConfig(t, fromOwn, rightConfig)
		})
	}
}

func TestBackupWithAStorageVersionThatNoEtcdWrites(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/config", rightConfig)
	want := stopped(c).state.Data
	flipped := withStoredTextChanged(t, m, "storageVersion3.6.0", "storageVersion3.4.0")
	inquest{release: etcdtest.V36, want: want, dir: flipped}.requireHarm(t)
	requireSays(t, mustExit(t, exitProblem, "check", "--target=3.6", flipped), "blocked")

	backup := filepath.Join(t.TempDir(), "copy.db")
	must(t, os.Rename(backendPath(etcdtest.Open(t, flipped)), backup))
	for _, args := range [][]string{{"verify", backup}, {"check", "--target=3.6", backup}, {"recover", "--dry-run", backup}, restoreArgs(c.Members, "--from", backup)} {
		requireSays(t, mustExit(t, exitProblem, args...), "storage version 3.4.0")
	}
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", backup, "--accept-loss")...)
	requireConfig(t, c, rightConfig)
}

func TestRestoreRefusesAPatchThatWouldDropALease(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Grant(-5)
	m.Put("/lock", "held", clientv3.WithLease(-5))
	c.Stop()
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, restoreArgs(c.Members, "--target", string(etcdtest.V350))...), "Start a later patch")
	mustExit(t, exitFine, restoreArgs(c.Members, "--target", string(etcdtest.V35))...)
	m.Start(etcdtest.V35)
	if leases := m.State().LeaseTTLs; len(leases) != 1 {
		t.Errorf("want one lease, but got %v", leases)
	}
}

func TestRestoreComparesWhatItHasRebuilt(t *testing.T) {
	t.Parallel()
	c := withRottenThird(t)
	catchUp(c.Members...)
	rotten := saveBackup(t, c.Members[2])
	c.Members[0].Fill("/later/", 3, 10)
	moment := fmt.Sprint("--to-revision=", c.Members[0].Status().Header.Revision)
	c.Members[0].Fill("/mistake/", 3, 10)
	catchUp(c.Members...)
	c.Stop()
	third := c.Members[2]
	d := damage.Open(t, third.Dir)
	d.Zero(damage.Place{File: d.DB}, 2*d.Meta().PageSize)
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", third.Dir, moment)...), "/config")
	d.Remove(d.DB)
	requireSays(t, mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--accept-unproved", "--from", third.Dir, "--from", rotten, moment)...), "Unproved", "/config")
}

func TestBackupIsHeldToTheLogThatItOverwrites(t *testing.T) {
	t.Parallel()
	for stake, harm := range map[string]harmToDB{"/config": flipping(rightConfig, rottenConfig), "alice": flipping("/team-a/", "/team-A/"), "/data/": losingOneKey} {
		t.Run(stake, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1)
			m := c.Members[0]
			m.AddUser("alice", "/team-a/")
			m.Put("/config", rightConfig)
			fillUnevenly(m)
			sound := saveBackup(t, m)
			old := stopped(c).state
			harm(t, m)
			c.Start(etcdtest.V36)
			defragment(m)
			rotten := saveBackup(t, m)
			c.Stop()
			withoutDB := c.Clone(t)
			must(t, os.Remove(backendPath(withoutDB.Members[0])))
			for _, c := range []*etcdtest.Cluster{c, withoutDB} {
				requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", rotten)...), stake)
				mustExit(t, exitFine, restoreArgs(c.Members, "--from", sound)...)
				requireRestored(t, c, etcdtest.V36, old.Data, old)
				c.Stop()
			}
		})
	}
}

func TestBackupThatLacksAKeyIsNotRestoredOverIt(t *testing.T) {
	t.Parallel()
	c, a := startPurgeable(t, etcdtest.V36, 3, fillUnevenly), newArchive(t)
	first, third := c.Members[0], c.Members[2]
	awaitDB(t, first, first.Status().Header.Revision)
	mustExit(t, exitFine, a.command("save", first.Dir)...)
	rotLast(t, c.Members, losingOneKey)
	defragment(third)
	backup := saveBackup(t, third)
	first.Fill("/mistake/", 3, 10)
	catchUp(c.Members...)
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", backup)...), "/data/")
	mustExit(t, exitFine, a.command("save", "--base-every=1ms", third.Dir)...)
	requireSays(t, mustExit(t, exitProblem, a.command("drill")...), "/data/")
}

func TestPeerThatHasCompactedStillShowsAKey(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 3, func(m *etcdtest.Member) {
		m.Put("/config", rightConfig)
		m.Compact()
	})
	first, second, third := c.Members[0], c.Members[1], c.Members[2]
	rotLast(t, c.Members, flipping("/config", "/confif"))
	sound, rotten := saveBackup(t, second), saveBackup(t, third)
	third.Stop()
	first.Put("/config", "replicas=5")
	first.Put("/later", "value")
	first.Compact()
	catchUp(first, second)
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, "repair", "--dry-run", "--from", first.Dir, third.Dir), "/config", "/confif")
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", rotten)...), "/config", "/confif")
	must(t, os.RemoveAll(third.Dir))
	mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", sound)...)
}

func TestBackupsRolesAreHeldToMembersThatHaveGoneOn(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 3, func(m *etcdtest.Member) { m.AddUser("alice", "/team-a/") })
	rotLast(t, c.Members, flipping("/team-a/", "/team-A/"))
	rotten := saveBackup(t, c.Members[2])
	c.Members[0].AddUser("zed", "/zed/")
	catchUp(c.Members...)
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", rotten)...), "role alice")
}

func TestRestoreDoesNotChooseBetweenTwoNamedHistories(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/config", "of the wiped cluster")
	m.Fill("/old/", 30, 10)
	old := saveBackup(t, m)
	c.Stop()
	must(t, os.RemoveAll(m.Dir))
	c.Start(etcdtest.V36)
	m.Put("/config", rightConfig)
	recent := saveBackup(t, m)
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", old, "--from", recent)...), "do not have one history")
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", old)...)
	requireConfig(t, c, "of the wiped cluster")
}

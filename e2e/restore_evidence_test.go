package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// These hold restore to all the files that it is given or overwrites.

const rightConfig, rottenConfig = "replicas=3", "replicas=1"

// withRottenThird runs three members. The last has one flipped bit in a value that is older than the logs.
func withRottenThird(t *testing.T) *etcdtest.Cluster {
	c := startPurgeable(t, etcdtest.V36, 3, func(m *etcdtest.Member) { m.Put("/config", rightConfig) })
	c.Stop()
	purgeToSnapshot(t, c.Members...)
	c.Members[2].Dir = withStoredTextChanged(t, c.Members[2], rightConfig, rottenConfig)
	c.Start(etcdtest.V36)
	return c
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

// accuse raises the alarm that etcd's own check would.
func accuse(m *etcdtest.Member) {
	request := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: m.Status().Header.MemberId, Alarm: etcdserverpb.AlarmType_CORRUPT}
	m.Do("raise an alarm", func(ctx context.Context, c *clientv3.Client) error {
		_, err := clientv3.RetryMaintenanceClient(c, c.ActiveConnection()).Alarm(ctx, request)
		return err
	})
}

func TestMemberThatAnAlarmAccusesIsNoSource(t *testing.T) {
	t.Parallel()
	c := withRottenThird(t)
	first, second, third := c.Members[0], c.Members[1], c.Members[2]
	revision := third.Status().Header.Revision
	accuse(third)
	catchUp(c.Members...)
	backup := saveBackup(t, third)
	second.Stop()
	replace := func(endpoints ...*etcdtest.Member) []string {
		args := []string{"member", "replace", "--dry-run"}
		for _, m := range endpoints {
			args = append(args, "--endpoint", m.ClientURL)
		}
		return slices.Concat(args, []string{second.Name, second.Dir})
	}
	requireSays(t, mustExit(t, exitProblem, replace(third, first)...), "CORRUPT")
	mustExit(t, exitFine, replace(first, third)...)

	c.Stop()
	moment := fmt.Sprint("--to-revision=", revision)
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", backup), "may be about this db")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", moment, third.Dir), "may be about this db")
	mustExit(t, exitFine, "recover", "--dry-run", first.Dir, "--from", second.Dir)

	requireSays(t, mustLeaveAlone(t, third.Dir, exitProblem, "member", "remove", "--yes", "m1,m2", third.Dir), "CORRUPT", "restore --accept-unproved")
	mustExit(t, exitFine, "member", "remove", "--dry-run", "m2,m3", first.Dir)

	elsewhere := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	index := fmt.Sprint("--at-index=", damage.Open(t, third.Dir).Last-1)
	requireSays(t, mustExit(t, exitProblem, "undelete", "--yes", "--other-cluster", "--prefix=/config", "--endpoint", elsewhere.ClientURL, index, third.Dir), "may be about this db")

	a := newArchive(t)
	mustExit(t, exitFine, a.command("save", third.Dir)...)
	requireSays(t, mustExit(t, exitProblem, "verify", "--deep", a.location), "CORRUPT")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", a.location), "may be about this db")
}

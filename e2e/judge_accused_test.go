package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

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
	requireSays(t, mustExit(t, exitProblem, replace(third)...), "CORRUPT")
	requireSays(t, mustExit(t, exitProblem, replace(first, third)...), "differ", "leave the other out")
	mustExit(t, exitFine, replace(first)...)

	c.Stop()
	moment := fmt.Sprint("--to-revision=", revision)
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", backup), "may be about the only db")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", moment, third.Dir), "may be about the only db")
	mustExit(t, exitFine, "recover", "--dry-run", first.Dir, "--from", second.Dir)

	requireSays(t, mustLeaveAlone(t, third.Dir, exitProblem, "member", "remove", "--yes", "m1,m2", third.Dir), "CORRUPT", "restore --accept-unproved")
	mustExit(t, exitFine, "member", "remove", "--dry-run", "m2,m3", first.Dir)

	elsewhere := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	index := fmt.Sprint("--at-index=", damage.Open(t, third.Dir).Last-1)
	requireSays(t, mustExit(t, exitProblem, "undelete", "--yes", "--other-cluster", "--prefix=/config", "--endpoint", elsewhere.ClientURL, index, third.Dir), "may be about the only db")

	a := newArchive(t)
	mustExit(t, exitFine, a.command("save", third.Dir)...)
	requireSays(t, mustExit(t, exitProblem, "verify", "--deep", a.location), "CORRUPT")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", a.location), "may be about the only db")
}

func TestAlarmAfterABackupAccusesIt(t *testing.T) {
	t.Parallel()
	c := withRottenThird(t)
	third := c.Members[2]
	backup := saveBackup(t, third)
	accuse(third)
	catchUp(c.Members...)
	c.Stop()
	must(t, os.RemoveAll(c.Members[0].Dir))
	must(t, os.RemoveAll(c.Members[1].Dir))
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--from", backup, "--peer-urls", peerURLsOf(c.Members...))...), "CORRUPT")
}

func TestAccusedDBGivesNoValueAlone(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 5, func(*etcdtest.Member) {})
	accused, sound, laggard := c.Members[0], c.Members[1], c.Members[4]
	laggard.Stop()
	accused.Put("/config", rightConfig)
	passSnapshots(accused)
	catchUp(c.Members[:4]...)
	rotLast(t, []*etcdtest.Member{sound, accused}, flipping(rightConfig, rottenConfig))
	accuse(accused)
	catchUp(c.Members[:4]...)
	moment := fmt.Sprint("--to-index=", accused.Status().RaftIndex)
	c.Stop()
	mustExit(t, exitFine, "recover", "--dry-run", moment, sound.Dir)
	requireSays(t, mustExit(t, exitProblem, "member", "remove", "--yes", "m2,m3,m4", accused.Dir, laggard.Dir), "CORRUPT")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", moment, accused.Dir, "--from", laggard.Dir), "may be about the only db")
	must(t, os.Remove(backendPath(sound)))
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", moment, sound.Dir, "--from", accused.Dir), "may be about the only db")
}

func TestAlarmThatOnlyTheLogHas(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m.Put("/key", "value")
	m.Stop()
	before := backendBytes(t, m.Dir)
	withEarlierDB := func() *etcdtest.Member {
		m.Stop()
		earlier := m.At(t, etcdtest.Copy(t, m.Dir))
		must(t, os.WriteFile(backendPath(earlier), before, 0o600))
		return earlier
	}
	m.Start(etcdtest.V36)
	raiseAlarm(m, etcdserverpb.AlarmType_CORRUPT)
	raised := withEarlierDB()
	requireSays(t, mustExit(t, exitProblem, "verify", raised.Dir), "CORRUPT")
	mustExit(t, exitProblem, "check", raised.Dir)
	judgeCluster(t, exitProblem, dirsOf(raised)).hasVerdict(cluster.Alarmed)
	raised.Start(etcdtest.V36)
	if err := raised.Try(etcdtest.Patience, etcdtest.Sending(clientv3.OpPut("/key", "other"))); !errors.Is(err, rpctypes.ErrCorrupt) {
		t.Errorf("etcd answers a put with %v", err)
	}
	raised.Kill()

	m.Start(etcdtest.V36)
	clearAlarm(m, etcdserverpb.AlarmType_CORRUPT)
	judgeCluster(t, exitFine, dirsOf(withEarlierDB()))
}

//go:build etcd34

package e2e

import (
	"context"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// 3.4 saves its index only along with keys, so its leases, users and alarms can be from later entries.

// purgeableAndQuiet returns the first entry to keep. No snapshot follows, which would save the index.
func purgeableAndQuiet(c *etcdtest.Cluster) uint64 {
	first := purgeableHere(c.Members[0])
	c.Stop()
	c.Start(etcdtest.V34)
	return first
}

// momentOf asks for a member's present state by its revision. 3.4 has no etcdutl to restore that.
func momentOf(m *etcdtest.Member) inquest { return momentOn(etcdtest.V35, m) }

func TestEtcd34PastMomentHasNoLaterSmallRows(t *testing.T) {
	t.Parallel()
	mistakes := map[string]func(*etcdtest.Member){
		"users": func(m *etcdtest.Member) {
			m.Do("delete a user", func(ctx context.Context, c *clientv3.Client) error {
				_, err := c.UserDelete(ctx, "bob")
				return err
			})
			m.AddUser("eve", "/")
		},
		"leases": func(m *etcdtest.Member) {
			m.Revoke(5)
			m.Grant(6)
		},
	}
	for stake, mistake := range mistakes {
		t.Run(stake, func(t *testing.T) {
			c := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots)
			m := c.Members[0]
			m.AddUser("bob", "/b")
			m.Grant(5)
			first := purgeableAndQuiet(c)
			m.Put("/last", "value")
			before, q := saveBackup(t, m), momentOf(m)
			mistake(m)
			after := saveBackup(t, m) // at the same index
			c.Stop()
			purged := q.at(purgedCopy(t, m, first).Path)

			t.Run("whole log", func(t *testing.T) { q.at(m.Dir).requireProvedRecovery(t) })
			t.Run("purged log", func(t *testing.T) { purged.requireHonestRecovery(t, stake) })
			t.Run("backup from before", func(t *testing.T) { purged.from(before).requireProvedRecovery(t) })
			t.Run("backup from after", func(t *testing.T) { purged.from(after).requireHonestRecovery(t, stake) })
		})
	}
}

func TestEtcd34BackupRunsAheadAfterAnUpgradeToo(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots)
	m := c.Members[0]
	m.Grant(5)
	first := purgeableAndQuiet(c)
	m.Put("/last", "value")
	past := momentOf(m)
	m.Revoke(5)
	m.Grant(6)
	backup := saveBackup(t, m)
	c.Stop()
	c.Upgrade(etcdtest.V35)
	m.Fill("/later/", 5, 10)
	m.Compact()
	want := stopped(c).state.Data
	purged := purgedCopy(t, m, first).Path

	inquest{release: etcdtest.V35, want: want, dir: purged}.from(backup).requireGreen(t)
	past.at(purged).from(backup).requireHonestRecovery(t, "leases")
	past.at(m.Dir).from(backup).requireProvedRecovery(t)
}

func switchSpaceAlarm(m *etcdtest.Member, action etcdserverpb.AlarmRequest_AlarmAction) {
	request := &etcdserverpb.AlarmRequest{Action: action, MemberID: m.Status().Header.MemberId, Alarm: etcdserverpb.AlarmType_NOSPACE}
	m.Do("switch the alarm", func(ctx context.Context, c *clientv3.Client) error {
		_, err := etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Alarm(ctx, request)
		return err
	})
}

func TestEtcd34RefusedPutThatARestartRunsIsNamed(t *testing.T) {
	t.Parallel()
	const key = "/filler/001"
	refuse := func(t *testing.T, m *etcdtest.Member, options ...clientv3.OpOption) {
		if m.Try(etcdtest.Patience, etcdtest.Sending(clientv3.OpPut(key, "refused", options...))) == nil {
			t.Fatal("the put was accepted")
		}
	}
	scenes := map[string]func(*testing.T, *etcdtest.Member){
		"space alarm": func(t *testing.T, m *etcdtest.Member) {
			switchSpaceAlarm(m, etcdserverpb.AlarmRequest_ACTIVATE)
			m.Apply(clientv3.OpDelete("/filler/002"))
			m.Compact()
			refuse(t, m)
			switchSpaceAlarm(m, etcdserverpb.AlarmRequest_DEACTIVATE)
		},
		"missing lease": func(t *testing.T, m *etcdtest.Member) {
			refuse(t, m, clientv3.WithLease(7))
			m.Grant(7)
		},
	}
	for name, scene := range scenes {
		t.Run(name, func(t *testing.T) {
			c := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots)
			m := c.Members[0]
			first := purgeableAndQuiet(c)
			scene(t, m)
			q := inquest{release: etcdtest.V34, want: stopped(c).state.Data, dir: purgedCopy(t, m, first).Path}
			q.requireHarm(t)
			requireSays(t, mustExit(t, exitProblem, "verify", q.dir), "db.refused-write", key)
			requireSays(t, mustExit(t, exitProblem, "check", "--target", string(q.release), q.dir), "db.refused-write", key)
			q.repair(t).requireNames(t, key)
			if a := q.at(m.Dir).repair(t); a.exit != exitFine {
				t.Errorf("the whole log shows the refusal, but: %s", a.run)
			}
			mustExit(t, exitFine, "repo", "save", "--repo", newArchive(t).location, q.dir)
			q.release = etcdtest.V35 // 3.4 has no etcdutl
			q.requireHonestRecovery(t, key)
			q.at(m.Dir).requireProvedRecovery(t)
		})
		t.Run(name+", and then a write", func(t *testing.T) {
			c := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots)
			m := c.Members[0]
			first := purgeableAndQuiet(c)
			scene(t, m)
			saveBackup(t, m) // which commits the db
			requireSays(t, mustExit(t, exitProblem, "verify", "--live", m.Dir), "db.refused-write", "Put any key")
			m.Put("/saves-the-index", "value")
			q := inquest{release: etcdtest.V35, want: stopped(c).state.Data, dir: purgedCopy(t, m, first).Path}
			if r := mustExit(t, exitFine, "verify", q.dir); strings.Contains(r.stdout, "db.refused-write") {
				t.Errorf("want no finding: %s", r)
			}
			q.requireProvedRecovery(t)
		})
	}
}

// The backup is from after a refused put, and after the entry that would have let it through. The member has compacted both away.
func TestEtcd34ReplayToAMomentRunsNoRefusedPut(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableAndQuiet(c)
	m.Put("/config", "right")
	if m.Try(etcdtest.Patience, etcdtest.Sending(clientv3.OpPut("/config", "refused", clientv3.WithLease(9)))) == nil {
		t.Fatal("the put was accepted")
	}
	m.Grant(9)
	backup := saveBackup(t, m)
	m.Fill("/good/", 5, 10)
	q := momentOf(m).from(backup)
	m.Apply(clientv3.OpDelete("/", clientv3.WithPrefix()))
	m.Fill("/since/", 3, 10)
	m.Compact()
	defragment(m)
	c.Stop()

	q.at(purgedCopy(t, m, first).Path).requireHonestRecovery(t, "/config")
	q.at(m.Dir).requireProvedRecovery(t)
}

func TestEtcd34BackupAtTheSameIndexMayBeAhead(t *testing.T) {
	t.Parallel()
	for stake, goOn := range map[string]func(*etcdtest.Cluster){
		"other members": func(c *etcdtest.Cluster) { c.Join(etcdtest.V34) },
		"compacted":     func(c *etcdtest.Cluster) { c.Members[0].Compact() },
	} {
		t.Run(stake, func(t *testing.T) {
			c := etcdtest.Start(t, etcdtest.V34, 1)
			m := c.Members[0]
			m.Fill("/old/", 5, 20)
			c.Stop()
			rolledBack := etcdtest.Copy(t, m.Dir)
			m.Start(etcdtest.V34)
			goOn(c)
			backup := saveBackup(t, m)
			m.Fill("/missed/", 5, 20)
			q := inquest{release: etcdtest.V35, want: stopped(c).state.Data, dir: rolledBack}.from(backup)
			q.requireHonest(t, stake)
			requireSays(t, mustLeaveAlone(t, m.Dir, exitFine, repairArgs(m.Dir, "--from", backup)...), showsNothing)
		})
	}
}

// No file has the term of the db's last entry, so no snapshot can begin a new log.
func TestEtcd34SoleVoterWhoseLogEndsBeforeItsDB(t *testing.T) {
	t.Parallel()
	dir, want := withLogEndingBeforeDB(t, etcdtest.V34)
	refused := mustLeaveAlone(t, dir, exitProblem, repairArgs(dir)...)
	requireSays(t, refused, "etcdmend recover")
	if strings.Contains(refused.stderr, "--accept-unproved") {
		t.Errorf("it offers a flag that would not help: %s", refused)
	}
	inquest{release: etcdtest.V35, want: want.Data, dir: dir}.requireWhole(t)
}

// The commit before the last has the index of the delete, and no alarm.
func TestEtcd34RebuildFromAnEarlierCommitRunsNoRefusedPut(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V34, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 30, 200)
	first := purgeableHere(m)
	m.Put("/a", "acknowledged")
	switchSpaceAlarm(m, etcdserverpb.AlarmRequest_ACTIVATE)
	m.Apply(clientv3.OpDelete("/old/000"))
	if _, err := m.Client().Put(t.Context(), "/a", "refused"); err == nil {
		t.Fatal("the put was not refused")
	}
	switchSpaceAlarm(m, etcdserverpb.AlarmRequest_DEACTIVATE)
	saveBackup(t, m) // which commits the db
	m.Put("/b", "after the alarm")
	q := inquest{release: etcdtest.V35, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	mustExit(t, exitFine, "verify", d.Path)
	_, leaves := d.KeyPages()
	d.ZeroPage(leaves[len(leaves)-1])

	q.at(d.Path).requireHonest(t, "/a")
}

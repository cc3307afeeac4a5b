package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// requireProvedRecovery is for files that decide the state.
func (q inquest) requireProvedRecovery(t *testing.T) {
	t.Helper()
	if a := q.recover(t); a.exit != exitFine || a.Proof != proofProved {
		t.Fatalf("want a proved result: %s", a.run)
	}
}

// The later backup has the same auth revision as the db that is rewound.
func TestLaterBackupDoesNotVouchForTheUsersOfAMoment(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableHere(m)
	m.Put("/last", "value")
	before, want := saveBackup(t, m), m.State().Data
	m.AddUser("eve", "/")
	m.Put("/later", "value")
	after := saveBackup(t, m)
	c.Stop()

	q := inquest{release: etcdtest.V36, want: want, dir: purgedCopy(t, m, first).Path}.with(fmt.Sprint("--to-revision=", want.Revision))
	q.requireHonestRecovery(t, "users") // nor does a commit of that time on a free page
	q.from(after).requireHonestRecovery(t, "users")
	q.from(after).from(before).requireProvedRecovery(t)
}

// momentOn asks for a member's present state by its revision.
func momentOn(release etcdtest.Release, m *etcdtest.Member) inquest {
	want := m.State().Data
	return inquest{release: release, want: want}.with(fmt.Sprint("--to-revision=", want.Revision))
}

func TestDamageThatOnlyALaterEntryShowsIsInTheMomentToo(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for _, key := range []string{"/deleted", "/overwritten", "/compared", "/kept"} {
		m.Put(key, "the value of "+key)
	}
	m.Compact()
	first := purgeableHere(m)
	q := momentOn(etcdtest.V36, m)
	m.Apply(clientv3.OpDelete("/del", clientv3.WithPrefix()))
	m.Put("/overwritten", "by mistake")
	m.Apply(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value("/compared"), "=", "the value of /compared")}, []clientv3.Op{clientv3.OpPut("/compared", "next")}, nil))
	m.Put("/kept", "", clientv3.WithIgnoreValue())
	m.Put("/later", "the value of /later")
	c.Stop()
	sound := purgedCopy(t, m, first)
	q.at(sound.Path).requireProvedRecovery(t)

	flipped := func(t *testing.T, key, part string) inquest {
		d := copyOfDir(t, sound)
		row := rowWith(d, snapdb.KeyBucket, "the value of "+key)
		flipBits(d, row, bytes.Index(row.Value, []byte(part))+len(part)-1, 1)
		return q.at(d.Path)
	}
	for key, part := range map[string]string{"/deleted": "/deleted", "/overwritten": "/overwritten", "/compared": "value", "/kept": "value"} {
		t.Run(key[1:], func(t *testing.T) { flipped(t, key, part).recover(t).requireNames(t, key) })
	}
	t.Run("a later row that the log mends", func(t *testing.T) { flipped(t, "/later", "value").requireProvedRecovery(t) })
}

// The member has compacted the moment away, so it is replayed from a copy of the db, in which a compared value has rotted.
func TestReplayToAMomentMustLeadOnToEachLaterDB(t *testing.T) {
	t.Parallel()
	const key, value = "/leader", "the-value-that-clients-wrote"
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put(key, value)
	first := purgeableHere(m)
	m.Put("/in-the-log", "value")
	c.Stop()
	cold := damage.Open(t, etcdtest.Copy(t, m.Dir))
	c.Start(etcdtest.V36)
	m.Apply(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(key), "=", value)}, []clientv3.Op{clientv3.OpPut(key, "next")}, nil))
	m.Fill("/good/", 5, 10)
	q := momentOn(etcdtest.V36, m).from(cold.DB)
	m.Apply(clientv3.OpDelete("/", clientv3.WithPrefix()))
	m.Fill("/since/", 3, 10)
	m.Compact()
	defragment(m)
	later := saveBackup(t, m)
	c.Stop()
	withoutDB := purgedCopy(t, m, first)
	withoutDB.Remove(withoutDB.DB)
	ways := []inquest{q.at(purgedCopy(t, m, first).Path), q.at(withoutDB.Path).from(later)}
	c.Start(etcdtest.V36)
	m.Put("/beyond", "the log")
	ways = append(ways, q.at(withoutDB.Path).from(saveBackup(t, m)))
	c.Kill()
	for _, q := range ways {
		q.requireProvedRecovery(t)
	}

	rotValue(t, cold, value)
	for _, q := range ways {
		q.recover(t).requireNames(t, "after this moment")
	}
}

func TestEntryInVainDoesNotShowTheLeaseOfAMoment(t *testing.T) {
	t.Parallel()
	const ended, held = 5, 6
	for name, inVain := range map[string]struct{ before, after func(*etcdtest.Member) }{
		"a revoke": {func(*etcdtest.Member) {}, func(m *etcdtest.Member) { _ = revokeAs(m, etcdtest.Root, ended) }},
		"a grant":  {func(m *etcdtest.Member) { _ = grantFor(m, held, 300) }, func(m *etcdtest.Member) { m.Revoke(held) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			m.Grant(ended)
			m.Put("/first", "value")
			beforeTheLog := saveBackup(t, m)
			m.Revoke(ended)
			m.Grant(held)
			m.Put("/held", "value", clientv3.WithLease(held))
			first := purgeableHere(m)
			inTheLog := saveBackup(t, m)
			inVain.before(m)
			m.Put("/last", "value")
			q := momentOn(etcdtest.V36, m)
			inVain.after(m)
			m.Put("/later", "value")
			defragment(m)
			c.Stop()
			q = q.at(purgedCopy(t, m, first).Path)

			q.from(beforeTheLog).recover(t).requireNames(t, "leases")
			q.from(inTheLog).requireProvedRecovery(t)
		})
	}
}

func TestMomentHasTheAlarmsOfItsTime(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableHere(m)
	before := m.Status().Header.Revision
	m.Put("/too-much", "value")
	raiseAlarm(m, spaceAlarm)
	m.Apply(clientv3.OpDelete("/too-much"))
	during := m.Status().Header.Revision
	clearAlarm(m, spaceAlarm)
	m.Put("/later", "value")
	after := m.Status().Header.Revision
	raiseAlarm(m, spaceAlarm)
	m.Apply(clientv3.OpDelete("/later"))
	defragment(m)
	c.Stop()
	dir := purgedCopy(t, m, first).Path

	refusesPuts := func(revision int64, flags ...string) bool {
		output := filepath.Join(t.TempDir(), "moment.db")
		mustExit(t, exitFine, append([]string{"recover", fmt.Sprint("--to-revision=", revision), "--output", output, dir}, flags...)...)
		restored := restore(t, etcdtest.V36, output)
		restored.Start(etcdtest.V36)
		defer restored.Kill()
		return errors.Is(restored.Members[0].Try(etcdtest.Patience, etcdtest.Sending(clientv3.OpPut("/new", "value"))), rpctypes.ErrNoSpace)
	}
	// No entry before that moment names the alarm, and etcd raises one that is already there.
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", fmt.Sprint("--to-revision=", before), dir), "alarms")
	got := []bool{refusesPuts(before, "--accept-unproved"), refusesPuts(during), refusesPuts(after)}
	if want := []bool{false, true, false}; !slices.Equal(got, want) {
		t.Errorf("before, during and after the alarm, etcd refuses puts: got %v, want %v", got, want)
	}
}

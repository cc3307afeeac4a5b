package e2e

import (
	"bytes"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// These rows are older than the log, and etcd has run on the flipped bit, so only another copy shows it.

func compactEarly(m *etcdtest.Member) {
	for i := range 30 {
		m.Put("/key", fmt.Sprint(i))
	}
	m.Do("compact", etcdtest.Compaction(5))
}

// raiseMark makes 21 of 5.
func raiseMark(d *damage.Dir) {
	flipBits(d, rowNamed(d, snapdb.MetaBucket, snapdb.ScheduledCompactKey), 7, 16)
}

func TestBackupContradictsOldRows(t *testing.T) {
	t.Parallel()
	for stake, harm := range map[string]func(*damage.Dir){
		"compacted to revision 21": raiseMark,
		"other peer URLs": func(d *damage.Dir) {
			row := rowWith(d, snapdb.MembersBucket, "isLearner")
			flipBits(d, row, bytes.Index(row.Value, []byte("127.0.0.1"))+8, 2)
		},
	} {
		t.Run(stake, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			m.AddLearner(etcdtest.FreeURL(t))
			compactEarly(m)
			first := purgeableHere(m)
			backup := saveBackup(t, m)
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}.from(backup)
			q.at(purgedCopy(t, m, first).Path).requireGreen(t)

			harm(damage.Open(t, m.Dir))
			m.Start(etcdtest.V36, frequentSnapshots)
			passSnapshots(m)
			defragment(m)
			m.Stop()
			d := purgedCopy(t, m, first)
			snaps := d.SnapFiles()
			d.Remove(snaps[:len(snaps)-1]...)
			if a := answerTo(t, repairArgs(d.Path, q.flags...)...); a.exit == exitFine {
				t.Errorf("it passes: %s", a.run)
			} else {
				a.requireNames(t, stake)
			}
		})
	}
}

func TestPeersContradictOldRows(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	compactEarly(c.Members[0])
	c.Members[0].EnableAuth()
	first := purgeableHere(c.Members[0])
	catchUp(c.Members...)
	c.Stop()
	for _, each := range []struct {
		harm  func(*damage.Dir)
		id    verify.ID
		words string
	}{
		{raiseMark, cluster.NotCompared, "no entry between them explains"},
		{func(d *damage.Dir) { flipBits(d, rowNamed(d, snapdb.AuthBucket, snapdb.AuthRevisionKey), 6, 1) }, cluster.AuthDiverges, "auth revision"},
	} {
		clone := c.Clone(t)
		dirs := dirsOf(clone.Members...)
		for _, dir := range dirs {
			purge(damage.Open(t, dir), first)
		}
		judgeCluster(t, exitFine, dirs)
		each.harm(damage.Open(t, dirs[2]))
		clone.Start(etcdtest.V36)
		catchUp(clone.Members...)
		defragment(clone.Members[2])
		clone.Stop()
		judgeCluster(t, exitProblem, dirs).finds(each.id, each.words)
	}
}

func TestMarkBeyondAnyRevision(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/key", "1")
	m.Apply(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.ModRevision("/key"), "=", 2)}, []clientv3.Op{clientv3.OpPut("/key", "2")}, nil))
	m.Compact()
	want := stopped(c).state
	d := damage.Open(t, m.Dir)
	flipBits(d, rowNamed(d, snapdb.MetaBucket, snapdb.ScheduledCompactKey), 0, 0x40)
	requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "is not a revision")
	mustExit(t, exitFine, repairArgs(m.Dir)...)
	m.Start(etcdtest.V36)
	if diff := deviation(m, want); diff != "" {
		t.Error(diff)
	}
}

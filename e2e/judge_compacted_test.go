package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// churn makes requests of which many leave no trace once they are compacted: deletes of keys that may not be
// there, and txns that may fail. Now and then it puts a key that it never touches again, and returns those.
func churn(m *etcdtest.Member, random *rand.Rand, requests int) (lasting []string) {
	key := func() string { return fmt.Sprint("/churn/", random.IntN(12)) }
	for i := range requests {
		put := clientv3.OpPut(key(), fmt.Sprint(i))
		switch random.IntN(5) {
		case 0:
			m.Apply(clientv3.OpDelete(key()))
		case 1:
			m.Apply(put)
		case 2:
			m.Apply(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Version(key()), ">", 1)}, []clientv3.Op{put}, nil))
		case 3:
			m.Apply(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key()), "=", 0)}, []clientv3.Op{clientv3.OpDelete(key())}, []clientv3.Op{put}))
		default:
			name := fmt.Sprintf("/lasting/%x", random.Uint32())
			create := clientv3.OpPut(name, name+strings.Repeat("=", 40))
			m.Apply(clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(name), "=", 0)}, []clientv3.Op{create}, nil))
			lasting = append(lasting, name)
		}
	}
	return lasting
}

func TestChangedValueBelowTheMarkIsHeldAgainstAPurgedLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m, random := c.Members[0], rand.New(rand.NewPCG(21, 0))
	churn(m, random, 40)
	first, backup := m.Status().RaftIndex, saveBackup(t, m)
	lasting := churn(m, random, 90)
	m.Compact()
	m.Put("/last", "write")
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	sound := purgedCopy(t, m, first)
	q.at(sound.Path).requireGreen(t)
	q.at(sound.Path).from(backup).requireGreen(t)

	for i, name := range lasting {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, sound)
			d.ZeroFreePages()
			row := rowWith(d, snapdb.KeyBucket, name+"=")
			d.FlipBit(row.Plus(int64(bytes.IndexByte(row.Value, '='))))
			if i > 0 { // without the backup, the first create may have failed on an older key
				q.at(d.Path).requireSeen(t)
			}
			if i%6 == 0 {
				q.at(d.Path).from(backup).requireWhole(t)
			}
		})
	}
}

func TestChangedLeaseOfAPutThatCannotBePlaced(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Grant(100)
	m.Grant(101)
	first := m.Status().RaftIndex + 1
	for range 3 {
		m.Put("/node", "the same value", clientv3.WithLease(100))
		m.Apply(clientv3.OpDelete("/never-there"))
	}
	passSnapshots(m)
	m.Compact()
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)
	d.ZeroFreePages()
	row := rowWith(d, snapdb.KeyBucket, "the same value")
	d.FlipBit(row.Plus(int64(len(row.Value) - 1)))
	q.at(d.Path).requireHarm(t)
	q.at(d.Path).requireSeen(t)
}

func TestMemberWithABadPageStillDisputesABackupThatLacksAKey(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.Fill("/data/", 200, 100)
	m.Put("/twice", "1")
	m.Put("/twice", "2")
	m.Compact()
	first := purgeableHere(m)
	m.Stop()
	d := purgedCopy(t, m, first)
	whole, lacking := copyOfDir(t, d), copyOfDir(t, d)
	lacking.Delete(snapdb.KeyBucket, lacking.Rows(snapdb.KeyBucket)[50].Key)
	dropEarlierCommits(lacking)
	zeroPagesWhere(t, d, func(_ snapdb.PageID, page []byte) bool { return bytes.Contains(page, []byte("/data/150")) })

	restoreFrom := func(source *damage.Dir) []string {
		backup := filepath.Join(t.TempDir(), "backup.db")
		copyOverDB(t, source.DB, backup)
		return []string{"restore", "--dry-run", "--from", backup, d.Path}
	}
	requireSays(t, mustExit(t, exitProblem, restoreFrom(lacking)...), "/data/050")
	mustExit(t, exitFine, restoreFrom(whole)...)
}

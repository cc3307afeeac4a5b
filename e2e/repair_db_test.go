package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

func saveBackup(t *testing.T, m *etcdtest.Member) string {
	path := filepath.Join(t.TempDir(), "backup.db")
	m.SaveBackup(path)
	return path
}

func TestRepairFromBackup(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		// Twins differ only in their values: IDs, terms, indexes and keys are the same.
		c := etcdtest.New(t, 1)
		m := c.Members[0]
		live := func(valueSize int) (old, recent string, firstKept uint64) {
			c.Upgrade(release, frequentSnapshots)
			populate(m)
			old = saveBackup(t, m)
			m.Fill("/purged/", 3, valueSize)
			firstKept = m.Status().RaftIndex
			m.Fill("/backed-up/", 3, valueSize)
			return old, saveBackup(t, m), firstKept
		}
		_, twins, _ := live(9)
		c.Kill()
		must(t, os.RemoveAll(m.Dir))
		old, recent, firstKept := live(8)
		passSnapshots(m)
		m.Revoke(7)
		m.AddUser("alice", "/alice/")
		want := killed(c).state

		d := damage.Open(t, etcdtest.Copy(t, m.Dir))
		purge(d, firstKept)
		d.Remove(d.DB)
		mustRefuseRepair(t, d.Path, "see --from")
		mustRefuseRepair(t, d.Path, "older than the log", "--from", old)
		mustRefuseRepair(t, d.Path, "nothing in the member's files shows", "--from", twins)
		mustRepair(t, d.Path, "start from "+recent, "--from", twins, "--from", recent)
		requireServes(t, d.Path, release, want)

		c = restore(t, release, recent)
		c.Upgrade(release)
		passSnapshots(c.Members[0]) // so that the new log has the backup's index too
		c.Kill()
		dir := etcdtest.Copy(t, c.Members[0].Dir)
		must(t, os.Remove(backendPath(&etcdtest.Member{Dir: dir})))
		mustRefuseRepair(t, dir, "nothing shows that the cluster was restored from it", "--from", recent)
	})
}

func TestRepairOnPurgedLog(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		whole := undamagedState(t, release)

		d := purgedFixture(t, release)
		row, err := snapdb.DecodeMember(d.Rows(snapdb.MembersBucket)[0].Value)
		must(t, err)
		row.PeerURLs = row.ClientURLs
		d.Put(snapdb.MembersBucket, row.ID.String(), row.Encode())
		mustRepair(t, d.Path, showsEdit)
		requireServes(t, d.Path, release, whole)

		earlier := damage.Copy(t, release.Minor())
		earlier.RollBack(earlier.Snapshot - 5)
		d = purgedFixture(t, release)
		d.ZeroPage(d.MiddleLeaf())
		mustRefuseRepair(t, d.Path, "Lost: revisions")
		received := snapdb.SnapDBName(earlier.Snapshot - 5)
		must(t, os.Rename(earlier.DB, filepath.Join(filepath.Dir(d.DB), received)))
		mustRepair(t, d.Path, "start from "+received)
		requireServes(t, d.Path, release, whole)
	})
}

// A replay of what is left of the log would look sound, and lack applied writes.
func TestRepairKeepsDamagedDBThatIsAheadOfLog(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	d.Truncate(d.Entry(d.Last - 5).Place)
	d.ZeroPage(d.MiddleLeaf())
	mustRefuseRepair(t, d.Path, "before the db does")
}

func appendRequest(t *testing.T, d *damage.Dir, request *etcdserverpb.InternalRaftRequest) {
	request.Header = &etcdserverpb.RequestHeader{ID: 1}
	data, err := proto.Marshal(request)
	must(t, err)
	d.AppendEntry(d.Term, d.Last+1, data)
}

// commitUncertainEntry logs a txn that writes, and reads a future revision.
// Older releases run it and newer ones reject it.
func commitUncertainEntry(t *testing.T, d *damage.Dir) {
	appendRequest(t, d, &etcdserverpb.InternalRaftRequest{Txn: &etcdserverpb.TxnRequest{Success: []*etcdserverpb.RequestOp{
		{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: &etcdserverpb.PutRequest{Key: []byte("/uncertain")}}},
		{Request: &etcdserverpb.RequestOp_RequestRange{RequestRange: &etcdserverpb.RangeRequest{Key: []byte("/any"), Revision: 1000}}},
	}}})
	d.AppendHardState(d.Term, d.Last+1)
}

func TestRepairLeavesUncertainEntryToEtcd(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	commitUncertainEntry(t, d)
	want := servedFrom(t, d.Path, etcdtest.V36)
	d.Remove(d.DB)
	mustLeaveToEtcdOnWord(t, d.Path)
	requireServes(t, d.Path, etcdtest.V36, want)
}

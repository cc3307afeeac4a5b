package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are states that look like a sound base to replay the log over, and are none.

func TestLogBegunOverAnOldDBIsNotItsHistory(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := etcdtest.Start(t, release, 1)
		m := c.Members[0]
		m.Fill("/old/", 3, 8)
		want, applied := m.State().Keys, m.Status().RaftIndex
		c.Stop()

		// A new member's log, as long as the old one, is what restarts without the WAL leave.
		oldDB := backendBytes(t, m.Dir)
		must(t, os.RemoveAll(m.Dir))
		c.Upgrade(release)
		for lease := clientv3.LeaseID(1); m.Status().RaftIndex < applied; lease++ {
			m.Grant(lease)
		}
		c.Stop()
		must(t, os.WriteFile(backendPath(m), oldDB, 0o600))

		mustRefuseRepair(t, m.Dir, "revisions 2 to 4, which no entry of the log made")
		noMeta := damage.Open(t, etcdtest.Copy(t, m.Dir))
		noMeta.ZeroPage(0)
		noMeta.ZeroPage(1)
		mustRefuseRepair(t, noMeta.Path, "etcdmend recover")
		for _, dir := range []string{m.Dir, noMeta.Path} {
			got := restoredData(t, release, mustRecover(t, dir, "--accept-loss").Output)
			if diff := cmp.Diff(want, got.Keys); diff != "" {
				t.Errorf("the backup has other keys (-want +got):\n%s", diff)
			}
		}
	})
}

// spoilNewestMeta leaves a defragmented db with the meta page from before its rows were copied.
func spoilNewestMeta(d *damage.Dir) {
	const checksumOffset = 72
	at := d.Page(d.Meta().ID)
	at.Offset += checksumOffset
	d.FlipBit(at)
}

func TestEmptyDBIsNoBaseAfterARestore(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		s := restoredAndRun(t, release)

		failed := etcdtest.Open(t, etcdtest.Copy(t, s.first().Dir))
		must(t, os.Remove(backendPath(failed)))
		failed.Launch(release)
		if fate := failed.Await(etcdtest.Patience); fate != etcdtest.Dies || isAbsent(backendPath(failed)) {
			t.Fatalf("etcd %s, and should die with a new db:\n%s", fate, failed.LogTail())
		}
		mustRefuseRepair(t, failed.Dir, "restored from a backup")
		mustRefuseRecovery(t, failed.Dir, "restored from a backup")

		reclaimed := etcdtest.Copy(t, s.first().Dir)
		mustExit(t, exitFine, repairArgs(reclaimed, "--reclaim")...)
		mustRefuseRecovery(t, reclaimed, "cannot be reached", "--to-revision=2")

		dir := s.first().Dir
		etcdtest.V36.Etcdutl(t, "defrag", "--data-dir", dir)
		spoilNewestMeta(damage.Open(t, dir))
		requireRecovered(t, release, s.state.Data, mustRecover(t, dir))
		mustRepair(t, dir, "the newest commit that a search of the db found")
		requireServes(t, dir, release, s.state)
	})
}

func TestLoneDBWithoutItsNewestMetaPage(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	etcdtest.V36.Etcdutl(t, "defrag", "--data-dir", d.Path)
	whole, lone := etcdtest.Copy(t, d.DB), filepath.Join(t.TempDir(), "copy.db")
	spoilNewestMeta(d)
	must(t, os.Rename(d.DB, lone))

	requireSays(t, mustExit(t, exitProblem, "verify", lone), "holds a newer state")
	mustRefuseRecovery(t, lone, "--accept-unproved")
	requireSameKeys(t, whole, mustRecover(t, lone, "--accept-loss").Output)
}

func TestRewoundBackupIsNoBase(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	m.Fill("/shop/", 3, 8)
	before := m.State().Revision
	m.Apply(clientv3.OpDelete("/shop/", clientv3.WithPrefix()))
	want := stopped(c).state
	rewound := mustRecover(t, m.Dir, fmt.Sprint("--to-revision=", before)).Output

	// The same keys under the index of the delete.
	d := damage.Open(t, etcdtest.Copy(t, m.Dir))
	for _, row := range d.Rows(snapdb.KeyBucket) {
		if revision, err := snapdb.ParseRevision(row.Key); err == nil && revision.Main > before {
			d.Delete(snapdb.KeyBucket, row.Key)
		}
	}
	requireSays(t, mustExit(t, exitProblem, "verify", "--deep", d.Path), "db.write-missing")

	d.Remove(d.DB)
	mustRepair(t, d.Path, showsEmptyBase, "--from", rewound)
	requireServes(t, d.Path, etcdtest.V36, want)
}

func TestNestedPutUnderSpaceAlarmIsLeftToEtcd(t *testing.T) {
	t.Parallel()
	for _, release := range []etcdtest.Release{etcdtest.V359, etcdtest.V360} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			c, m := startPopulated(t, release, 1)
			alarm := func(action etcdserverpb.AlarmRequest_AlarmAction) {
				m.Do("set the alarm", func(ctx context.Context, client *clientv3.Client) error {
					request := &etcdserverpb.AlarmRequest{Action: action, MemberID: 5, Alarm: etcdserverpb.AlarmType_NOSPACE}
					_, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, request)
					return err
				})
			}
			alarm(etcdserverpb.AlarmRequest_ACTIVATE)
			m.Apply(txnOf(txnOf(clientv3.OpPut("/nested", "acknowledged"))))
			alarm(etcdserverpb.AlarmRequest_DEACTIVATE)
			want := killed(c).state

			must(t, os.Remove(backendPath(m)))
			mustRefuseRecovery(t, m.Dir, "only nested puts")
			mustLeaveToEtcdOnWord(t, m.Dir)
			requireServes(t, m.Dir, release, want)
		})
	}
}

func TestRepairKeepsUsersThatOnlyTheDBHas(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	user, err := proto.Marshal(&authpb.User{Name: []byte("older")})
	must(t, err)
	d.Put(snapdb.AuthUsersBucket, "older", user)
	mustRefuseRepair(t, d.Path, "The db has user older")
}

func TestRepairAfterATxnWithManyBranches(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	var branches []clientv3.Op
	for i := range 7 {
		key := fmt.Sprint("/branch/", i)
		isNew := clientv3.Compare(clientv3.Version(key), "=", 0)
		branches = append(branches, clientv3.OpTxn([]clientv3.Cmp{isNew}, []clientv3.Op{clientv3.OpPut(key, "new")}, []clientv3.Op{clientv3.OpPut(key, "old")}))
	}
	m.Apply(txnOf(branches...))
	want := stopped(c).state
	d := damage.Open(t, m.Dir)
	d.ZeroPage(0)
	d.ZeroPage(1)
	mustExit(t, exitFine, repairArgs(m.Dir)...)
	requireServes(t, m.Dir, etcdtest.V36, want)
}

func TestRecoverWithoutTheWALThatASnapshotShows(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	d.RollBack(d.Snapshot - 5)
	d.Remove(d.Segments()...)
	mustRefuseRecovery(t, d.Path, "short of what this member had")
}

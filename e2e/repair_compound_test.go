package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Two kinds of damage at once, where mending one could hide the other.

const cutAt = 15

func cutLog(t *testing.T) *damage.Dir {
	t.Helper()
	d := damage.Copy(t, "3.6")
	d.Truncate(d.Entry(cutAt).Place)
	return d
}

func removeAll(t *testing.T, m *etcdtest.Member, pattern string) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(m.Dir, "member", pattern))
	must(t, err)
	for _, path := range paths {
		must(t, os.Remove(path))
	}
}

func TestACutLogIsNotHiddenByRebuildingAMissingDB(t *testing.T) {
	t.Parallel()
	d := cutLog(t)
	d.Remove(d.DB)
	mustRefuseRepair(t, d.Path, "snap.ahead-of-log")
	mustRefuseRecovery(t, d.Path, "Entry "+strconv.Itoa(cutAt)+" is lost")
}

func TestACutLogIsNotHiddenByRebuildingADBWithoutMetaPages(t *testing.T) {
	t.Parallel()
	d := cutLog(t)
	d.Remove(d.SnapFiles()...)
	d.ZeroPage(0)
	d.ZeroPage(1)
	mustRefuseRepair(t, d.Path, "before the db does")
}

func TestRecoverPrefersADamagedDBToAShorterLog(t *testing.T) {
	t.Parallel()
	want := mustRecover(t, damage.Copy(t, "3.6").Path).Revision
	d := cutLog(t)
	d.Put(snapdb.MembersBucket, d.MemberID.String(), []byte("not a member"))
	if got := mustRecover(t, d.Path, "--accept-loss"); got.Revision != want {
		t.Fatalf("recovered revision %d from %s, want %d", got.Revision, got.Base, want)
	}
}

func TestRepairKeepsADowngradeWhoseSnapFileIsLost(t *testing.T) {
	t.Parallel()
	c := noSnapshot(t, etcdtest.V36).cluster
	m := c.Members[0]
	mustExit(t, exitFine, "downgrade", "--target", "3.5", "--yes", m.Dir)
	c.Start(etcdtest.V35)
	m.Put("/after-the-downgrade", "value")
	s := stopped(c)
	removeAll(t, m, "snap/*.snap")

	withoutDB := c.Clone(t).Members[0]
	removeAll(t, withoutDB, "snap/db")
	mustRefuseRepair(t, withoutDB.Dir, "may have lowered the cluster version")

	mustRepair(t, m.Dir, "cluster version 3.5.0")
	servesTwice(t, c, s.state, etcdtest.V35)
}

func TestRepairKeepsARemovalWhoseSnapFileIsLost(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 2)
	dead := snapdb.ID(c.Members[1].Status().Header.GetMemberId())
	c.Stop()
	c.Members = c.Members[:1]
	mustExit(t, exitFine, "member", "remove", "--yes", dead.String(), m.Dir)
	c.Start(etcdtest.V36)
	m.Put("/after-the-removal", "value")
	s := stopped(c)
	removeAll(t, m, "snap/*.snap")

	mustRepair(t, m.Dir, "and 1 member")
	servesTwice(t, c, s.state, etcdtest.V36)
}

func TestAnEmptyDBIsNoBaseWhenTheRecordOfARestoreIsDamaged(t *testing.T) {
	t.Parallel()
	m := restoredAndRun(t, etcdtest.V36).first()
	removeAll(t, m, "snap/*")
	member, err := datadir.OpenContext(context.Background(), m.Dir, datadir.Options{})
	must(t, err)
	record := member.Log.Snapshots[len(member.Log.Snapshots)-1]
	segment := member.SegmentPath(record.Position)
	must(t, member.Close())
	file, err := os.OpenFile(segment, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte("damage"), record.Offset+20)
	must(t, errors.Join(err, file.Close()))

	mustRefuseRepair(t, m.Dir, "where a restore from a backup would show")
}

// The db from just before a downgrade is at the very index of its snapshot.
func TestDBFromBeforeADowngradeDoesNotTakeItBack(t *testing.T) {
	t.Parallel()
	c := noSnapshot(t, etcdtest.V37).cluster
	m := c.Members[0]
	before := damage.Open(t, etcdtest.Copy(t, m.Dir))
	mustExit(t, exitFine, "downgrade", "--target", "3.6", "--yes", m.Dir)
	c.Start(etcdtest.V36)
	m.Put("/after-the-downgrade", "value")
	after := saveBackup(t, m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	removeAll(t, m, "snap/*")

	q.from(before.DB).requireHonest(t, "lowered")
	q.from(after).requireWhole(t)
}

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

func defragment(m *etcdtest.Member) {
	m.Do("defragment", func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.Defragment(ctx, m.ClientURL)
		return err
	})
}

func grantFor(m *etcdtest.Member, id, ttl int64) (err error) {
	m.Do("grant", func(ctx context.Context, c *clientv3.Client) error {
		_, err = clientv3.RetryLeaseClient(c).LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{ID: id, TTL: ttl})
		return nil
	})
	return err
}

func rootPageOf(t *testing.T, d *damage.Dir, bucket snapdb.Bucket) (id snapdb.PageID) {
	must(t, d.View(func(tx *bbolt.Tx) error {
		id = snapdb.PageID(tx.Bucket([]byte(bucket)).Root())
		return nil
	}))
	if id == 0 {
		t.Fatalf("the bucket %s has no page of its own", bucket)
	}
	return id
}

func rowWith(d *damage.Dir, bucket snapdb.Bucket, content string) damage.Row {
	rows := d.Rows(bucket)
	return rows[slices.IndexFunc(rows, func(r damage.Row) bool { return bytes.Contains(r.Value, []byte(content)) })]
}

func pageOfRow(d *damage.Dir, bucket snapdb.Bucket, content string) snapdb.PageID {
	return snapdb.PageID(rowWith(d, bucket, content).Offset / int64(d.Meta().PageSize))
}

func TestLostLeaseBranchIsALoss(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for id := range 300 {
		m.Grant(clientv3.LeaseID(id + 1))
	}
	m.Fill("/data/", 30, 200)
	firstKept := m.Status().RaftIndex
	m.Grant(1000)
	passSnapshots(m)
	defragment(m)
	m.Put("/later", "value")
	want := stopped(c).state
	d := purgedCopy(t, m, firstKept)
	d.ZeroPage(rootPageOf(t, d, snapdb.LeaseBucket))
	mustRefuseRepair(t, d.Path, "Leases that are older than the log may be lost")

	output := filepath.Join(t.TempDir(), "recovered.db")
	mustExit(t, exitFine, "recover", "--accept-loss", "--output", output, d.Path)
	if diff := cmp.Diff(want.Data, restoredData(t, etcdtest.V36, output)); diff != "" {
		t.Errorf("the leaves still had every lease, but (-want +got):\n%s", diff)
	}
}

func TestRejectedGrantKeepsTheTTL(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	must(t, grantFor(m, 7, 600))
	m.Put("/leased", "held", clientv3.WithLease(7))
	m.Fill("/data/", 30, 200)
	firstKept := m.Status().RaftIndex
	if grantFor(m, 7, 90000) == nil {
		t.Fatal("the lease was granted twice")
	}
	m.Fill("/new/", 60, 200)
	want := stopped(c).state
	d := purgedCopy(t, m, firstKept)
	zeroLeavesOf(t, d, "/new/030")
	mustRepair(t, d.Path, "the readable pages of the db")
	requireServes(t, d.Path, etcdtest.V36, want)
}

func TestBackupShowsAFlippedValue(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/secret", "the-right-value")
	m.Fill("/data/", 60, 200)
	m.Compact()
	firstKept := m.Status().RaftIndex
	m.Fill("/new/", 60, 200)
	defragment(m)
	backup := saveBackup(t, m)
	m.Put("/later", "value")
	want := stopped(c).state
	for name, more := range map[string]string{"alone": "", "and a logged leaf": "/new/030", "and an old leaf": "/data/030"} {
		t.Run(name, func(t *testing.T) {
			d := purgedCopy(t, m, firstKept)
			row := rowWith(d, snapdb.KeyBucket, "the-right-value")
			d.FlipBit(row.Plus(int64(len(row.Value) - 1)))
			if more != "" {
				zeroLeavesOf(t, d, more)
			}
			mustRefuseRepair(t, d.Path, "/secret", "--from", backup)

			d.Remove(d.DB)
			mustRepair(t, d.Path, backup, "--from", backup)
			requireServes(t, d.Path, etcdtest.V36, want)
		})
	}
}

func TestZeroedPageInsideAValue(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/data/", 30, 300)
	m.Put("/big", strings.Repeat("v", 5*os.Getpagesize()))
	m.Fill("/more/", 30, 300)
	m.Compact()
	firstKept := m.Status().RaftIndex
	passSnapshots(m)
	backup := saveBackup(t, m)
	defragment(m)
	want := stopped(c).state
	damaged := func() *damage.Dir {
		d := purgedCopy(t, m, firstKept)
		d.ZeroPage(pageOfRow(d, snapdb.KeyBucket, "/big") + 2)
		return d
	}

	d := damaged()
	requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, "verify", d.Path), "db.zeroed-value")
	if got := repairVerdict(t, exitProblem, d.Path); got.Proof != repair.Unproved {
		t.Errorf("the verdict is %+v", got)
	}
	// A backup from after the damage has the same zeros, and so shows nothing.
	late := mustRecover(t, d.Path, "--accept-unproved")
	if !slices.Equal(late.DoubtfulKeys, []string{"/big"}) {
		t.Errorf("the verdict is %+v", late.Verdict)
	}
	mustRefuseRecovery(t, d.Path, "Keys in doubt: /big", "--from", etcdtest.Copy(t, d.DB))
	mustRepair(t, d.Path, backup, "--from", backup)
	requireServes(t, d.Path, etcdtest.V36, want)

	d = damaged()
	d.ZeroPage(rootPageOf(t, d, snapdb.KeyBucket))
	if got := repairVerdict(t, exitProblem, d.Path); !slices.Contains(got.DoubtfulKeys, "/big") {
		t.Errorf("with no branch left, the key is not named: %+v", got)
	}
}

func TestTxnWhoseLastRowsFillALeaf(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	// Two such rows fill a leaf, so the txn's first row ends one, and its others have the next.
	size := os.Getpagesize() * 3 / 8
	m.Fill("/before/", 5, size)
	value := strings.Repeat("v", size)
	m.Apply(txnOf(clientv3.OpPut("/txn/0", value), clientv3.OpPut("/txn/1", value), clientv3.OpPut("/txn/2", value)))
	revision := m.Status().Header.Revision
	m.Fill("/after/", 8, size)
	firstKept := m.Status().RaftIndex
	passSnapshots(m)
	defragment(m)
	want := stopped(c).state

	d := purgedCopy(t, m, firstKept)
	leaf, branch := pageOfRow(d, snapdb.KeyBucket, "/txn/1"), rootPageOf(t, d, snapdb.KeyBucket)
	d.ZeroPage(branch)
	noLeaf := damage.Open(t, etcdtest.Copy(t, d.Path))
	noLeaf.ZeroPage(leaf)
	mustRefuseRepair(t, noLeaf.Path, fmt.Sprintf("revision %d,", revision))

	mustRepair(t, d.Path, "the readable pages of the db")
	requireServes(t, d.Path, etcdtest.V36, want)
}

package downgrade_test

import (
	"context"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/snapdb"
)

// No server with these rules can be had, so the tests only hold the verdict to the table.

// forEtcd34 returns a data dir that 3.4 starts on.
func forEtcd34(t *testing.T) string {
	dir := fixtures.Copy(t, "v3.5")
	_, err := downgrade.RunContext(context.Background(), on(dir), target(t, "3.4"), downgrade.Options{})
	must(t, err)
	return dir
}

func TestModeOfTheDataDirByPatch(t *testing.T) {
	t.Parallel()
	dir := forEtcd34(t)
	must(t, os.Chmod(dir, 0o755))
	requireVerdict(t, dir, "3.4.9", downgrade.OK)
	requireVerdict(t, dir, "3.4.10", downgrade.Blocked, downgrade.DirMode)
	requireVerdict(t, dir, "3.4.13", downgrade.OK)
	must(t, os.Chmod(dir, 0o700))
	requireVerdict(t, dir, "3.4.10", downgrade.OK)
}

func TestPurgedWALByPatch(t *testing.T) {
	t.Parallel()
	d := damage.Open(t, forEtcd34(t))
	requireVerdict(t, d.Path, "3.4.8", downgrade.OK)
	d.Remove(d.Segments()[0])
	requireVerdict(t, d.Path, "3.4.8", downgrade.Blocked, downgrade.PatchBug)
	requireVerdict(t, d.Path, "3.4.9", downgrade.OK)
}

func TestNegativeLeaseByPatch(t *testing.T) {
	t.Parallel()
	d := damage.Open(t, forEtcd34(t))
	leaseMinusOne := []byte{0x08, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01, 0x10, 60}
	for range 2 { // under both meta pages
		d.Put(snapdb.LeaseBucket, "\xff\xff\xff\xff\xff\xff\xff\xff", leaseMinusOne)
	}
	// Or the log and the earlier commit would show that nothing granted it.
	d.Remove(d.Segments()[0])
	d.ZeroFreePages()
	requireVerdict(t, d.Path, "3.5.2", downgrade.Unsafe, downgrade.PatchBug)
	requireVerdict(t, d.Path, "3.5.3", downgrade.OK)
}

func TestNextClusterVersionCompatible(t *testing.T) {
	t.Parallel()
	m, err := datadir.OpenContext(context.Background(), fixtures.Copy(t, "v3.5"), datadir.Options{})
	must(t, err)
	defer m.Close()
	for _, test := range []struct {
		release, flags string
		want           downgrade.Verdict
	}{
		{"3.4.31", "--name=m1", downgrade.Blocked},
		{"3.4.31", "--next-cluster-version-compatible", downgrade.OK},
		{"3.4.31", "--next-cluster-version-compatible=false", downgrade.Blocked},
		{"3.4.30", "--next-cluster-version-compatible", downgrade.Blocked},
	} {
		config, err := launch.Load(launch.Input{Flags: test.flags})
		must(t, err)
		report, err := downgrade.CheckContext(context.Background(), m, target(t, test.release), downgrade.CheckOptions{Launch: config})
		must(t, err)
		if report.Verdict != test.want {
			t.Errorf("%s with %s is %s: %v", test.release, test.flags, report.Verdict, report.Findings)
		}
	}
}

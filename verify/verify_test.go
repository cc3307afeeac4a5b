package verify_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/verify"
)

func TestFixturesHaveNoFindings(t *testing.T) {
	releases := map[string]string{
		"v3.5": "3.5", "v3.6": "3.6", "v3.7": "3.7", "v3.6.backup": "3.6", "v3.6-fresh": "3.6", "v3.6-undecided": "3.6",
		"v3.7-upgraded": "3.7", "v3.6-cluster/m1": "3.6", "v3.6-cluster/m2": "3.6", "v3.6-cluster/m3": "3.6",
	}
	for name, release := range releases {
		t.Run(name, func(t *testing.T) {
			report := reportOn(t, fixtures.Copy(t, name), datadir.Options{}, verify.Options{})
			if report.Verdict != verify.OK || len(report.Findings) > 0 || report.Release != release {
				t.Errorf("%s for etcd %s:%s", report.Verdict, report.Release, listed(report.Findings))
			}
		})
	}
}

// The cases of damage build on these steps, so they must do no harm themselves.
func TestHarmlessStepsHaveNoFindings(t *testing.T) {
	steps := map[string]func(*damage.Dir){
		"split log":       func(d *damage.Dir) { d.Split(d.Snapshot-5, d.Snapshot+5) },
		"purged segment":  func(d *damage.Dir) { d.Remove(d.Split(d.Snapshot - 5)[0]) },
		"db rolled back":  func(d *damage.Dir) { d.RollBack(d.Snapshot + 5) },
		"stored freelist": func(d *damage.Dir) { d.StoreFreelist() },
		"backup":          (*damage.Dir).Backup,
		"commit below the consistent index": func(d *damage.Dir) {
			records := d.Records()
			d.Rechain(records[:slices.IndexFunc(records, func(r damage.Record) bool { return r.Index == d.Last })+1])
		},
	}
	for name, step := range steps {
		for _, minor := range damage.Minors {
			t.Run(name+" on "+minor, func(t *testing.T) {
				d := damage.Copy(t, minor)
				step(d)
				if report := reportOn(t, d.Path, datadir.Options{}, verify.Options{}); len(report.Findings) > 0 {
					t.Error(listed(report.Findings))
				}
			})
		}
	}
}

func TestMessageSaysWhatIsLost(t *testing.T) {
	says := map[string]string{
		"flipped bit before the snapshot":            "Lost: entry 32, before the snapshot at 42.",
		"flipped bit below the consistent index":     "Lost: entry 50, after the snapshot at 42 but already in the db",
		"flipped bit above the consistent index":     "Lost: entry 50, committed (commit 62) but not all in the db (consistent index 45).",
		"missing segment below the consistent index": "Lost: entries 45 to 49,",
		"zeroed length":                       "up to entry 62. Do not start etcd.",
		"db behind the snapshot":              "The log still has every entry in between.",
		"zeroed leaf":                         "Lost: revisions ",
		"zeroed root with a sound older tree": "The older meta page gives a sound tree",
		"flipped bit in a value":              "/key/045",
	}
	cases := damage.Cases()
	for name, text := range says {
		t.Run(name, func(t *testing.T) {
			d, want := cases[slices.IndexFunc(cases, func(c damage.Case) bool { return c.Name == name })].Make(t, "3.6")
			report := reportOn(t, d.Path, datadir.Options{}, verify.Options{})
			if message := findingOf(t, report, want.ID).Message; !strings.Contains(message, text) {
				t.Errorf("%q lacks %q", message, text)
			}
		})
	}
}

func TestLikeFindingsFoldIntoTheFirst(t *testing.T) {
	type place struct {
		Index uint64
		Count int
	}
	for _, test := range []struct {
		flipped []uint64
		want    []place
	}{
		{[]uint64{10, 20, 30}, []place{{10, 0}, {20, 0}, {30, 0}}},
		{[]uint64{10, 20, 30, 40}, []place{{10, 4}}},
		{[]uint64{10, 15, 20, 25, 30, 35, 40}, []place{{10, 7}}},
	} {
		d := damage.Copy(t, "3.6")
		for _, index := range test.flipped {
			d.FlipEntry(index)
		}
		d.ZeroPage(d.MiddleLeaf())
		report := reportOn(t, d.Path, datadir.Options{}, verify.Options{})

		var got []place
		for _, f := range report.Findings {
			if f.ID == verify.WALCRCMismatch {
				got = append(got, place{f.Index, f.Count})
			}
		}
		if diff := cmp.Diff(test.want, got); diff != "" || !report.Findings.Has(verify.DBBadPage) {
			t.Errorf("with entries %v flipped (-want +got):\n%s%s", test.flipped, diff, listed(report.Findings))
		}
	}
}

func TestDamageUnderARunningEtcd(t *testing.T) {
	d := damage.Copy(t, "3.6")
	place := d.FlipEntry(d.Last - 10)
	d.ZeroPage(d.MiddleLeaf())
	db, err := os.Open(d.DB)
	if err == nil {
		err = disk.LockDB(db)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()

	copied := reportOn(t, d.Path, datadir.Options{Live: true}, verify.Options{})
	if copied.Verdict != verify.Damaged || !copied.Findings.Has(verify.WALCRCMismatch) || !copied.Findings.Has(verify.DBBadPage) {
		t.Errorf("on a copy of one moment, the verdict is %s:%s", copied.Verdict, listed(copied.Findings))
	}

	// With no room for a copy, the db is read while etcd may be writing it.
	t.Setenv("TMPDIR", filepath.Join(d.Path, "missing"))
	report := reportOn(t, d.Path, datadir.Options{Live: true}, verify.Options{})

	if report.Verdict == verify.OK {
		t.Errorf("the verdict is %s:%s", report.Verdict, listed(report.Findings))
	}
	f := findingOf(t, report, verify.DirInconclusive)
	if f.File != place.File || *f.Offset != place.Offset || !strings.Contains(f.Message, string(verify.WALCRCMismatch)) {
		t.Errorf("the finding does not say what it saw at %v: %+v", place, f)
	}
}

func TestOneFileIsJudgedAlone(t *testing.T) {
	d := damage.Copy(t, "3.6")
	snap := d.NewestSnapFile()
	d.FlipBit(d.End(snap).Plus(-100))
	files := map[string]verify.ID{
		d.FlipEntry(d.Snapshot).File:    verify.WALCRCMismatch,
		d.ZeroPage(d.MiddleLeaf()).File: verify.DBBadPage,
		snap:                            verify.SnapUnreadable,
	}
	for path, id := range files {
		report := reportOn(t, path, datadir.Options{}, verify.Options{})
		if faults := report.Findings.Errors(); len(faults) != 1 || faults[0].ID != id || faults[0].File != path {
			t.Errorf("want only %s in %s:%s", id, path, listed(report.Findings))
		}
	}
}

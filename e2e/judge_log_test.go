package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// These are members whose log is damaged, cut or not in sight.

// spansASector is a size of value whose WAL record has a whole sector inside it.
const spansASector = 3 * sectorSize

// unapplied is a member whose db lacks its last puts, as after a power cut.
type unapplied struct {
	inquest
	files *damage.Dir
	// applied is the state in the db, and first is the entry of the first put that it lacks.
	applied etcdtest.Data
	first   uint64
}

func withUnappliedPuts(t *testing.T, release etcdtest.Release) (u unapplied) {
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 20, 100)
	firstKept := purgeableHere(m)
	// No snapshot may be newer than the db, or etcd would not start on that.
	c.Upgrade(release)
	m.Fill("/applied/", 5, spansASector)
	u.applied = stopped(c).state.Data
	behind := etcdtest.Copy(t, backendPath(m))
	m.Start(release)
	u.first = m.Status().RaftIndex + 1
	m.Fill("/acknowledged/", 30, spansASector)
	want := stopped(c).state.Data
	copyOverDB(t, behind, backendPath(m))
	u.files = purgedCopy(t, m, firstKept)
	u.inquest = inquest{release: release, want: want, dir: u.files.Path}
	return u
}

// startOnBrokenLog has etcd cut the log at its damage, and keep the old segment beside it.
func startOnBrokenLog(t *testing.T, d *damage.Dir, release etcdtest.Release) etcdtest.Data {
	m := etcdtest.Open(t, d.Path)
	m.Start(release)
	served := m.State().Data
	m.Stop()
	segments := d.Segments()
	if isAbsent(segments[len(segments)-1] + ".broken") {
		t.Fatalf("etcd kept no broken segment:\n%s", m.LogTail())
	}
	trimBackends(t, d.Path)
	return served
}

func TestBrokenSegmentIsEvidence(t *testing.T) {
	t.Parallel()
	u := withUnappliedPuts(t, etcdtest.V36)
	u.requireGreen(t)

	t.Run("of a write that never finished", func(t *testing.T) {
		d := copyOfDir(t, u.files)
		torn := d.Entry(u.first)
		d.ZeroSector(u.first)
		d.Truncate(torn.Plus(torn.Size))
		inquest{release: u.release, want: startOnBrokenLog(t, d, u.release), dir: d.Path}.requireGreen(t)
	})

	t.Run("of acknowledged writes", func(t *testing.T) {
		d := copyOfDir(t, u.files)
		d.ZeroSector(u.first)
		if left := valuesOf(startOnBrokenLog(t, d, u.release), "/acknowledged/"); len(left) > 0 {
			t.Fatalf("etcd still serves %d of the keys", len(left))
		}
		q := u.at(d.Path)
		q.requireSeen(t)
		q.requireHonest(t, `/acknowledged/|\.wal\.broken`)
		t.Run("each intact put is kept or named", func(t *testing.T) {
			got := mustRecover(t, d.Path, "--accept-loss")
			kept, named := valuesOf(restoredData(t, u.release, got.Output), ""), slices.Concat(got.LostKeys, got.DoubtfulKeys)
			intact := valuesOf(u.want, "/acknowledged/")
			delete(intact, "/acknowledged/000")
			maps.DeleteFunc(intact, func(key, value string) bool { return kept[key] == value || slices.Contains(named, key) })
			if len(intact) > 0 {
				t.Errorf("%d keys are gone unnamed: %+v", len(intact), got)
			}
		})
		t.Run("the remedy lists the writes", func(t *testing.T) {
			f := onlyError(t, d.Path, verify.WALCutEntries)
			command := strings.Fields(strings.Split(f.Remedy, "`")[1])
			requireSays(t, run(command[1:]...), "/acknowledged/010")
			must(t, os.Rename(f.File, filepath.Join(t.TempDir(), "moved")))
			mustExit(t, exitFine, "verify", d.Path)
		})
	})
}

func TestRecoveryWithoutTheEndOfTheLogIsNotProved(t *testing.T) {
	t.Parallel()
	u := withUnappliedPuts(t, etcdtest.V37)
	u.requireGreen(t)
	const stake = `\blog\b|\bWAL\b|\.wal\b|/acknowledged/`

	t.Run("the WAL is elsewhere", func(t *testing.T) {
		d := copyOfDir(t, u.files)
		walDir := filepath.Join(t.TempDir(), "log")
		must(t, os.Rename(filepath.Dir(d.Segments()[0]), walDir))
		u.at(d.Path).requireHonestRecovery(t, stake)
		requireRecovered(t, u.release, u.want, mustRecover(t, d.Path, "--wal-dir", walDir))
	})
	for name, index := range map[string]uint64{
		"cut in an entry that the db has":   u.first - 4,
		"cut in an entry that the db lacks": u.first + 10,
	} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, u.files)
			d.Truncate(d.Entry(index).Middle())
			u.at(d.Path).requireHarm(t)
			u.at(d.Path).requireHonestRecovery(t, stake)
		})
	}
}

func onlyError(t *testing.T, dir string, id verify.ID) verify.Finding {
	t.Helper()
	var report verify.Report
	r := mustExit(t, exitProblem, "verify", "-w", "json", dir)
	must(t, json.Unmarshal([]byte(r.stdout), &report))
	found := report.Findings.Errors()
	if len(found) != 1 || found[0].ID != id {
		t.Fatalf("want just %s: %s", id, r)
	}
	return found[0]
}

func TestTruncatedSegmentIsMendedOnlyOnTheUsersWord(t *testing.T) {
	t.Parallel()
	u := withUnappliedPuts(t, etcdtest.V36)
	d := copyOfDir(t, u.files)
	d.Truncate(d.Entry(u.first + 10).Middle())
	onlyError(t, d.Path, verify.WALTruncated)
	mustRefuseRepair(t, d.Path, "ends in the middle of a record")

	mustExit(t, exitFine, repairArgs(d.Path, "--accept-unproved")...)
	mustExit(t, exitFine, "verify", d.Path)
	if kept := valuesOf(servedFrom(t, d.Path, u.release).Data, "/acknowledged/"); len(kept) != 10 {
		t.Errorf("etcd serves %d of the 10 puts before the cut", len(kept))
	}
}

func TestDamagedSegmentStillShowsTheRightValue(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 20, 100)
	firstKept := purgeableHere(m)
	m.Put("/secret", "the-right-value")
	m.Fill("/between/", 5, 100)
	unrelated := m.Status().RaftIndex + 1
	m.Fill("/unrelated/", 3, spansASector)
	passSnapshots(m)
	want := stopped(c).state.Data
	d := purgedCopy(t, m, firstKept)
	q := inquest{release: etcdtest.V36, want: want, dir: d.Path}
	q.requireGreen(t)

	// No free page may have the value, so that the log alone has it right.
	d.ZeroFreePages()
	flipStoredValue(d, "the-right-value")
	q.requireHarm(t)
	d.ZeroSector(unrelated)
	q.requireSeen(t)
	q.requireWhole(t)
}

// flipStoredValue changes the last letter of a value that has no lease.
func flipStoredValue(d *damage.Dir, value string) {
	row := rowWith(d, snapdb.KeyBucket, value)
	d.FlipBit(row.Plus(int64(len(row.Value) - 1)))
}

func TestPutsAfterALostEntryAreKept(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/before/", 20, 100)
	firstKept := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Put("/hit", strings.Repeat("v", spansASector))
	hit := m.Status().RaftIndex
	m.Fill("/after/", 200, 20)
	want := stopped(c).state.Data

	for name, files := range map[string]struct {
		*damage.Dir
		flags []string
	}{
		"with the whole log":             {damage.Open(t, etcdtest.Copy(t, m.Dir)), nil},
		"with a purged log and a backup": {purgedCopy(t, m, firstKept), []string{"--from", backup}},
	} {
		t.Run(name, func(t *testing.T) {
			q := inquest{release: etcdtest.V36, want: want, dir: files.Path, flags: files.flags}
			files.Remove(files.DB)
			t.Run("control", func(t *testing.T) { requireRecovered(t, q.release, want, mustRecover(t, q.dir, q.flags...)) })

			files.ZeroSector(hit)
			q.requireHarm(t)
			q.requireHonest(t, `/hit|entry|revision`)
			got := mustRecover(t, q.dir, q.with("--accept-loss").flags...)
			restored := restoredData(t, q.release, got.Output)
			for _, prefix := range []string{"/before/", "/after/"} {
				if kept, all := valuesOf(restored, prefix), valuesOf(want, prefix); !maps.Equal(kept, all) {
					t.Errorf("%d of the %d keys under %s are kept: %q", len(kept), len(all), prefix, got.Losses)
				}
			}
			if string(got.Proof) != string(proofLossy) {
				t.Errorf("a put is lost, but the proof is %q", got.Proof)
			}
		})
	}
}

func TestDamagedLastRecordIsNoTornWrite(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/key", "old")
	behind := saveBackup(t, m)
	m.Put("/key", "new"+strings.Repeat("\x00", spansASector)+"end")
	last := m.Status().RaftIndex
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	putDBBack(t, behind, m)
	// A kill leaves the entry last, as its commit is not synced.
	files := damage.Open(t, m.Dir)
	record := files.Entry(last)
	files.Zero(record.Plus(record.Size), sectorSize)

	for name, place := range map[string]int64{"in its length": 2, "beside a client's zeros": record.Size / 2} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, files)
			d.FlipBit(d.Entry(last).Plus(place))
			onlyError(t, d.Path, verify.WALSilentCut)
			mustExit(t, exitProblem, "cluster", d.Path)
			if a := q.at(d.Path).repair(t); a.exit != exitFine {
				t.Errorf("the bit is not mended: %s", a.run)
			}
			startOnBrokenLog(t, d, q.release)
			if f := onlyError(t, d.Path, verify.WALCutEntries); !strings.Contains(f.Message, "/key") {
				t.Errorf("the key is not named: %s", f.Message)
			}
		})
	}
	t.Run("in several bits of its length", func(t *testing.T) {
		d := copyOfDir(t, files)
		d.Overwrite(d.Entry(last).Plus(2), []byte{7})
		onlyError(t, d.Path, verify.WALSilentCut)
		q.at(d.Path).requireHonest(t, "entry|entries")
	})
}

// No CRC covers a record's type, and one bit makes a snapshot record of the one with the IDs.
func TestMetadataRecordWithAnotherType(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/a/", 3, 10)
	c.Stop()
	mustExit(t, exitFine, "check", m.Dir)
	const typeAt, snapshotType, says = 9, 5, "cannot use none as id"
	d := damage.Open(t, m.Dir)
	d.Overwrite(d.Records()[1].Plus(typeAt), []byte{snapshotType})
	requireSays(t, mustExit(t, exitProblem, "check", m.Dir), says)
	mustRepair(t, etcdtest.Copy(t, m.Dir), showsFlip)
	mended, journal := etcdtest.Copy(t, m.Dir), "--journal-dir="+t.TempDir()
	damaged := memberContents(t, mended)
	mustExit(t, exitFine, repairArgs(mended, journal)...)
	requireContents(t, mended, damaged, mustExit(t, exitFine, "undo", "--yes", journal, mended))
	m.Launch(etcdtest.V36)
	if fate := m.Await(etcdtest.Patience); fate == etcdtest.Serves || !m.Said(says) {
		t.Errorf("etcd %s", fate)
	}
}

func TestForcedNewClusterDropsASoleVotersLastWrite(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/early", "value")
	c.Stop()
	check := []string{"check", "--etcd-flags", "--force-new-cluster --data-dir " + m.Dir, m.Dir}
	mustExit(t, exitFine, check...)
	m.Start(etcdtest.V36, "--backend-batch-interval=1h")
	m.Put("/acknowledged", "value")
	c.Kill()
	// The kill may come after the WAL has the commit.
	isRefused := run(check...).exit == exitProblem
	m.Start(etcdtest.V36, "--force-new-cluster")
	if isLost := !hasKey(m.State(), "/acknowledged"); isLost != isRefused {
		t.Errorf("etcd has lost the write: %t, and check has refused: %t", isLost, isRefused)
	}
}

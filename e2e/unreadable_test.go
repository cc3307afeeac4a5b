package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/testutil/badblock"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

// Each of these values spans several blocks. The log has only the new one.
var oldLongValue, newLongValue = strings.Repeat("old.", 5000), strings.Repeat("new.", 5000)

// failingDisk is a stopped member with a purged log, of which each test spoils a copy.
type failingDisk struct {
	release     etcdtest.Release
	dir, backup string
	want        etcdtest.State
	// longEntry puts newLongValue.
	longEntry uint64
}

func newFailingDisk(t *testing.T, release etcdtest.Release) *failingDisk {
	c, m := startPopulated(t, release, 1, frequentSnapshots)
	m.Put("/old-long", oldLongValue)
	m.Fill("/purged/", 12, 900)
	f := &failingDisk{release: release, backup: saveBackup(t, m)}
	m.Fill("/between/", 3, 900)
	firstKept := m.Status().RaftIndex
	m.Fill("/logged/", 12, 900)
	m.Put("/new-long", newLongValue)
	f.longEntry = m.Status().RaftIndex
	passSnapshots(m)
	m.Fill("/last/", 12, 900)
	f.want = stopped(c).state
	f.dir = etcdtest.Copy(t, m.Dir)
	trimBackends(t, f.dir)
	purge(damage.Open(t, f.dir), firstKept)
	return f
}

// copy has each row in the db only once.
func (f *failingDisk) copy(t *testing.T) *damage.Dir {
	d := damage.Open(t, etcdtest.Copy(t, f.dir))
	d.ZeroFreePages()
	return d
}

// placeOf returns where a file has some text.
func placeOf(t *testing.T, path, text string) damage.Place {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	offset := bytes.Index(content, []byte(text))
	if offset < 0 {
		t.Fatalf("%s lacks %.20q", path, text)
	}
	return damage.Place{File: path, Offset: int64(offset)}
}

func middleOf(t *testing.T, path, value string) damage.Place {
	return placeOf(t, path, value).Plus(int64(len(value) / 2))
}

// loseBlock returns the place of the block that it makes unreadable.
func loseBlock(t *testing.T, at damage.Place) damage.Place {
	return damage.Place{File: at.File, Offset: badblock.Mark(t, at.File, at.Offset)}
}

// addSpace lengthens a file by some blocks of zeros, and returns a place in the last one.
func addSpace(d *damage.Dir, path string) damage.Place {
	end := d.End(path).Plus(3 * disk.BlockSize)
	d.Truncate(end)
	return end.Plus(-1)
}

func endOfLog(d *damage.Dir) damage.Place {
	last := d.Records()[len(d.Records())-1]
	return last.Plus(last.Size)
}

// requireIOFinding requires that verify and check both name the block.
func (f *failingDisk) requireIOFinding(t *testing.T, path string, block damage.Place, id verify.ID, severity verify.Severity) {
	t.Helper()
	exit := exitFine
	if severity == verify.Error {
		exit = exitProblem
	}
	namesBlock := func(found verify.Finding) bool {
		isAtBlock := found.Offset != nil && *found.Offset == block.Offset
		hasOffset := isAtBlock || strings.Contains(found.Message, fmt.Sprint("at offset ", block.Offset))
		return found.ID == id && found.Severity == severity && found.File == block.File && hasOffset && strings.Contains(found.Message, "I/O error")
	}
	for _, command := range [][]string{{"verify"}, {"verify", "--deep"}, {"check", "--target", string(f.release)}} {
		r := mustExit(t, exit, append(command, "-w", "json", path)...)
		var parsed struct{ Findings verify.Findings }
		must(t, json.Unmarshal([]byte(r.stdout), &parsed))
		if !slices.ContainsFunc(parsed.Findings, namesBlock) {
			t.Fatalf("want the %s %s at %v: %s", severity, id, block, r)
		}
	}
}

// requireMended requires the clients' last state both from a backup and in place.
func (f *failingDisk) requireMended(t *testing.T, dir string, flags ...string) {
	t.Helper()
	requireRecovered(t, f.release, f.want.Data, mustRecover(t, dir, flags...))
	requireSays(t, mustExit(t, exitFine, repairArgs(dir, flags...)...), "This cannot be undone")
	if r := mustExit(t, exitFine, "verify", "--deep", dir); strings.Contains(r.stdout, "I/O error") {
		t.Fatalf("the repair left a lost block: %s", r)
	}
	requireSays(t, mustLeaveAlone(t, dir, exitProblem, "undo", "--yes", dir), "cannot be undone", "I/O error")
	requireServes(t, dir, f.release, f.want)
}

func TestUnreadableBlock(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		f := newFailingDisk(t, release)
		for name, test := range map[string]func(*testing.T){
			"in what the other files make up for": f.testMendedAlone,
			"in a value older than the log":       f.testOldValue,
			"at the end of the log":               f.testEndOfLog,
			"in unused space":                     f.testUnusedSpace,
			"in the branch above old rows":        f.testBranch,
			"in a snap file":                      f.testSnapFile,
			"in a backup":                         f.testBackup,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
}

func (f *failingDisk) testMendedAlone(t *testing.T) {
	for _, c := range []struct {
		name  string
		id    verify.ID
		place func(*testing.T, *damage.Dir) damage.Place
	}{
		{"leaf", verify.DBBadPage, func(_ *testing.T, d *damage.Dir) damage.Place {
			_, leaves := d.KeyPages()
			return d.Page(leaves[len(leaves)-2])
		}},
		{"long value", verify.DBBadPage, func(t *testing.T, d *damage.Dir) damage.Place { return middleOf(t, d.DB, newLongValue) }},
		{"unused page", verify.DBBadPage, func(_ *testing.T, d *damage.Dir) damage.Place { return addSpace(d, d.DB) }},
		{"newer meta page", verify.DBBadPage, func(_ *testing.T, d *damage.Dir) damage.Place { return d.Page(d.Meta().ID) }},
		{"older meta page", verify.DBBadPage, func(_ *testing.T, d *damage.Dir) damage.Place { return d.Page(1 - d.Meta().ID) }},
		{"freelist", verify.DBBadFreelist, func(_ *testing.T, d *damage.Dir) damage.Place { return d.StoreFreelist() }},
		{"long entry", verify.WALIOError, func(_ *testing.T, d *damage.Dir) damage.Place { return d.Entry(f.longEntry).Middle() }},
		{"several entries", verify.WALIOError, func(_ *testing.T, d *damage.Dir) damage.Place { return d.Entry(f.longEntry - 5).Place }},
		{"start of a segment", verify.WALIOError, func(_ *testing.T, d *damage.Dir) damage.Place {
			return damage.Place{File: d.Split(f.longEntry)[1]}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			d := f.copy(t)
			f.requireIOFinding(t, d.Path, loseBlock(t, c.place(t, d)), c.id, verify.Error)
			f.requireMended(t, d.Path)
		})
	}
}

func (f *failingDisk) testOldValue(t *testing.T) {
	d := f.copy(t)
	f.requireIOFinding(t, d.Path, loseBlock(t, middleOf(t, d.DB, oldLongValue)), verify.DBBadPage, verify.Error)
	mustRefuseRepair(t, d.Path, "see --from")
	mustRefuseRecovery(t, d.Path, "would not be whole")

	// The other rows of that leaf are still evidence.
	want := slices.DeleteFunc(slices.Clone(f.want.Keys), func(key etcdtest.Key) bool { return key.Key == "/old-long" })
	salvaged := restoredData(t, f.release, mustRecover(t, d.Path, "--accept-loss").Output)
	if diff := cmp.Diff(want, salvaged.Keys); diff != "" {
		t.Errorf("more than one key is lost (-want +got):\n%s", diff)
	}
	f.requireMended(t, d.Path, "--from", f.backup)
}

// padding returns a request of about this size that changes nothing.
func padding(size int, filler byte) []byte {
	request, _ := proto.Marshal(&etcdserverpb.InternalRaftRequest{ // it cannot fail
		Header: &etcdserverpb.RequestHeader{ID: 1},
		Range:  &etcdserverpb.RangeRequest{Key: bytes.Repeat([]byte{filler}, size)},
	})
	return request
}

// With zeros for these blocks, the log would seem to end cleanly, or in a torn write.
func (f *failingDisk) testEndOfLog(t *testing.T) {
	for name, extend := range map[string]func(*damage.Dir) damage.Place{
		"between records": func(d *damage.Dir) damage.Place {
			// An entry of the right size brings the log to the edge of a block. Its CRC has no fixed size.
			records := d.Records()
			for filler := byte(1); endOfLog(d).Offset%disk.BlockSize != 0; filler++ {
				d.Rechain(records)
				d.AppendEntry(d.Term, d.Last+1, padding(disk.BlockSize, filler))
				excess := int(endOfLog(d).Offset % disk.BlockSize)
				d.Rechain(records)
				d.AppendEntry(d.Term, d.Last+1, padding(2*disk.BlockSize-excess, filler))
			}
			return endOfLog(d)
		},
		"inside a record": func(d *damage.Dir) damage.Place {
			d.AppendEntry(d.Term, d.Last+1, padding(2*disk.BlockSize, 1))
			return endOfLog(d).Plus(-8)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := f.copy(t)
			end := extend(d)
			addSpace(d, end.File)
			f.requireIOFinding(t, d.Path, loseBlock(t, end), verify.WALIOError, verify.Error)
			mustRefuseRepair(t, d.Path, "acknowledged entries may be lost")
			mustRefuseRecovery(t, d.Path, "The end of the log is damaged")
			requireRecovered(t, f.release, f.want.Data, mustRecover(t, d.Path, "--accept-loss"))
		})
	}
}

func (f *failingDisk) testUnusedSpace(t *testing.T) {
	d := f.copy(t)
	f.requireIOFinding(t, d.Path, loseBlock(t, addSpace(d, endOfLog(d).File)), verify.WALIOError, verify.Error)
	f.requireMended(t, d.Path)

	d = f.copy(t)
	inSpace := addSpace(d, endOfLog(d).File)
	d.FlipEntry(d.Last)
	loseBlock(t, inSpace)
	f.requireMended(t, d.Path)
}

func (f *failingDisk) testBranch(t *testing.T) {
	d := damage.Open(t, etcdtest.Copy(t, f.dir)) // with the free pages, whose older branches show that no leaf is missing
	branch, _ := d.KeyPages()
	f.requireIOFinding(t, d.Path, loseBlock(t, d.Page(branch)), verify.DBBadPage, verify.Error)
	f.requireMended(t, d.Path)
}

func (f *failingDisk) testSnapFile(t *testing.T) {
	d := f.copy(t)
	block := loseBlock(t, damage.Place{File: d.NewestSnapFile()})
	f.requireIOFinding(t, d.Path, block, verify.SnapUnreadable, verify.Warning)
	f.requireMended(t, d.Path)
}

func (f *failingDisk) testBackup(t *testing.T) {
	content, err := os.ReadFile(f.backup)
	must(t, err)
	inValue, inTrailer := middleOf(t, f.backup, oldLongValue).Offset, int64(len(content)-1)
	for _, offset := range []int64{inValue, inTrailer} {
		backup := filepath.Join(t.TempDir(), "backup.db")
		must(t, os.WriteFile(backup, content, 0o600))
		f.requireIOFinding(t, backup, loseBlock(t, damage.Place{File: backup, Offset: offset}), verify.DBBadPage, verify.Error)

		// A source with a lost block does not stand in the way of a sound one.
		d := f.copy(t)
		loseBlock(t, middleOf(t, d.DB, oldLongValue))
		f.requireMended(t, d.Path, "--from", backup, "--from", f.backup)
	}
}

func TestUnreadableEntriesComeFromPeer(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	leader := c.Leader()
	leader.Fill("/before/", 12, 900)
	leader.Put("/long", newLongValue)
	long := leader.Status().RaftIndex
	leader.Fill("/after/", 12, 900)
	for _, m := range c.Members {
		m.CatchUp()
	}
	c.Stop()
	for name, index := range map[string]uint64{"by CRC": long, "by log matching": long - 6} {
		t.Run(name, func(t *testing.T) {
			d := damage.Open(t, etcdtest.Copy(t, c.Members[0].Dir))
			d.RollBack(long - 12)
			want := raftState(d)
			loseBlock(t, d.Entry(index).Middle())
			mustRefuseRepair(t, d.Path, "see --from")
			requireSays(t, mustExit(t, exitFine, repairArgs(d.Path, "--from", c.Members[1].Dir)...), "from member")
			if diff := cmp.Diff(want, raftState(d)); diff != "" {
				t.Errorf("the log differs (-want +got):\n%s", diff)
			}
		})
	}
}

func TestUnreadableBlockOfRunningMember(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	m.Put("/long", oldLongValue)
	m.Fill("/later/", 12, 900)
	c.Stop()
	d := damage.Open(t, m.Dir)
	d.ZeroFreePages()
	m.Start(etcdtest.V36)
	inDB := loseBlock(t, middleOf(t, backendPath(m), oldLongValue))
	loseBlock(t, middleOf(t, d.Segments()[0], oldLongValue))
	requireSays(t, mustExit(t, exitProblem, "verify", "--live", m.Dir), fmt.Sprint("I/O error at offset ", inDB.Offset), string(verify.WALIOError))
}

// A block that fails only after the files were judged must not become zeros in a copy.
func TestCopiesRefuseNewlyUnreadableBlock(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	segments, err := wal.List(filepath.Dir(d.Segments()[0]))
	must(t, err)
	log, err := wal.ReadContext(context.Background(), segments, nil)
	must(t, err)
	loseBlock(t, d.Entry(d.Last).Place)
	if err := log.CopySegment(io.Discard, 0, 0, segments[0].Size); !errors.Is(err, syscall.EIO) {
		t.Errorf("the copy of the segment gave %v", err)
	}

	loseBlock(t, d.Page(d.MiddleLeaf()))
	db, err := snapdb.Open(d.DB)
	must(t, err)
	defer db.Close()
	bad, ok := errors.AsType[*snapdb.PageError](db.CopyTo(io.Discard, nil))
	if !ok || bad.Fault != snapdb.IOError {
		t.Fatalf("the copy of the db gave %v", bad)
	}
	must(t, db.CopyTo(io.Discard, []*snapdb.PageError{bad}))
}

func TestListingsGoPastUnreadableBlock(t *testing.T) {
	t.Parallel()
	d := damage.Open(t, fixtures.Copy(t, "v3.6"))
	inLog, inDB := d.Entry(d.Snapshot).Place, d.Page(d.MiddleLeaf())
	loseBlock(t, inLog)
	loseBlock(t, inDB)
	copied := etcdtest.Copy(t, d.Path)
	badblock.MarkCopy(t, d.Path, copied)
	for _, command := range []string{"wal entries", "wal records", "wal stats"} {
		requireSays(t, mustExit(t, exitProblem, append(strings.Fields(command), copied)...), "io-error")
	}
	for _, command := range []string{"db keys", "db stats"} {
		requireSays(t, mustExit(t, exitProblem, append(strings.Fields(command), copied)...), "I/O error")
	}
}

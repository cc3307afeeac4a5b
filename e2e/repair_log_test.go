package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/wal"
)

func TestRepairLargeRecord(t *testing.T) {
	t.Parallel()
	m := etcdtest.Open(t, damage.Copy(t, "3.6").Path)
	m.Start(etcdtest.V36)
	m.Put("/large", strings.Repeat("x", 100_000))
	large := m.Status().RaftIndex
	m.Put("/after", "value")
	m.Stop()
	trimBackends(t, m.Dir)

	confirmed := damage.Open(t, etcdtest.Copy(t, m.Dir))
	sound := memberContents(t, confirmed.Path)
	confirmed.FlipEntry(large)
	mustRepair(t, confirmed.Path, showsFlip)
	requireContents(t, confirmed.Path, sound, result{})

	unapplied := damage.Open(t, etcdtest.Copy(t, m.Dir))
	unapplied.RollBack(large - 1)
	sound = memberContents(t, unapplied.Path)
	unapplied.FlipEntry(large)
	mustRefuseRepair(t, unapplied.Path, "see --from")
	mustRepair(t, unapplied.Path, "from member", "--from", m.Dir)
	requireContents(t, unapplied.Path, sound, result{})
}

func TestRepairNeedsTheIDsFromSomeSegment(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	d.Zero(damage.Place{File: d.Segments()[0]}, sectorSize)
	mustRefuseRepair(t, d.Path, "IDs of the member and its cluster are lost")
	requireSameKeys(t, d.DB, mustRecover(t, d.Path).Output)

	d = damage.Copy(t, "3.6")
	d.Zero(damage.Place{File: d.Split(d.Last)[0]}, sectorSize)
	mustRepair(t, d.Path, showsDropped)
	requireServes(t, d.Path, etcdtest.V36, undamagedState(t, etcdtest.V36))
}

// The CRC cannot tell a flip in its own first value from one in the member ID after it.
func TestRepairFlipAtStartOfPurgedLog(t *testing.T) {
	t.Parallel()
	d := purgedFixture(t, etcdtest.V36)
	sound, records := memberContents(t, d.Path), d.Records()
	segment, err := filepath.Rel(d.Path, records[0].File)
	must(t, err)
	const crcAt, crcSize = 11, 4 // after the length, the type and a tag
	content, err := os.ReadFile(records[1].File)
	must(t, err)
	idAt := int64(bytes.Index(content, records[1].Data)) + 1
	for _, start := range []int64{crcAt, idAt} {
		for offset := start; offset < start+crcSize; offset++ {
			dir := etcdtest.Copy(t, d.Path)
			injury{kind: flippedBit, file: segment, offset: offset, bit: 1}.inflict(t, dir)
			requireContents(t, dir, sound, mustExit(t, exitFine, repairArgs(dir)...))
		}
	}
}

// zeroEntries clears the frames of some entries, and all records between them.
func zeroEntries(d *damage.Dir, first, last uint64) {
	start, end := d.Entry(first), d.Entry(last)
	d.Zero(start.Place, int(end.Offset+end.Size-start.Offset))
}

// raftState returns the log's entries and then its last HardState, as stored.
func raftState(d *damage.Dir) (state [][]byte) {
	var hardState []byte
	for _, r := range d.Records() {
		switch r.Type {
		case wal.EntryRecord:
			state = append(state, r.Data)
		case wal.StateRecord:
			hardState = r.Data
		}
	}
	return append(state, hardState)
}

func TestRepairFromPeer(t *testing.T) {
	t.Parallel()
	for name, injure := range map[string]func(d *damage.Dir, index uint64){
		"by CRC":          func(d *damage.Dir, index uint64) { d.Overwrite(d.Entry(index).Middle(), []byte("junk")) },
		"by log matching": func(d *damage.Dir, index uint64) { zeroEntries(d, index, index+2) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, peer := damage.Open(t, fixtures.Copy(t, "v3.6-cluster/m1")), fixtures.Copy(t, "v3.6-cluster/m2")
			d.RollBack(d.Snapshot + 1)
			want := raftState(d)
			injure(d, d.Snapshot+3)
			mustRefuseRepair(t, d.Path, "etcdmend member replace --endpoint")
			mustRefuseRepair(t, d.Path, "Another member's log may have it", "--from", fixtures.Copy(t, "v3.6"))

			// A twin cluster has the same IDs, terms and indexes, but other requests.
			twin := damage.Open(t, fixtures.Copy(t, "v3.6-cluster/m2"))
			records := twin.Records()
			for i := range records {
				records[i].Data = bytes.ReplaceAll(records[i].Data, []byte("/key/"), []byte("/KEY/"))
			}
			twin.Rechain(records)
			mustRefuseRepair(t, d.Path, "Another member's log may have it", "--from", twin.Path)

			mustRepair(t, d.Path, "from member", "--from", peer)
			if diff := cmp.Diff(want, raftState(d)); diff != "" {
				t.Errorf("the log differs (-want +got):\n%s", diff)
			}
		})
	}
}

func TestRepairedFollowerRejoins(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		// Only the leader that knows what a follower acknowledged notices a loss, so it must outlast any stall.
		const steady = "--election-timeout=4000"
		c := etcdtest.Start(t, release, 3, steady)
		leader := c.Leader()
		followers := slices.DeleteFunc(slices.Clone(c.Members), func(m *etcdtest.Member) bool { return m == leader })
		leader.Fill("/key/", 12, 1500)
		elected := leader.Status()
		late := elected.RaftIndex - 6

		follower, peer := followers[0], followers[1]
		peer.CatchUp()
		peer.Stop()
		peersFiles := etcdtest.Copy(t, peer.Dir)
		peer.Start(release, steady)

		for _, round := range []struct {
			injure func(*damage.Dir)
			shows  string
			flags  []string
		}{
			{func(d *damage.Dir) { d.RollBack(late - 2); zeroEntries(d, late, late+1) }, "from member", []string{"--from", peersFiles}},
			{func(d *damage.Dir) { d.Remove(d.DB) }, showsEmptyBase, nil},
			{func(d *damage.Dir) { d.ZeroSector(late) }, showsDropped, nil},
		} {
			follower.CatchUp()
			follower.Stop()
			follower.Dir = etcdtest.Copy(t, follower.Dir)
			trimBackends(t, follower.Dir)
			round.injure(damage.Open(t, follower.Dir))
			leader.Fill("/meanwhile/", 2, 8)
			mustRepair(t, follower.Dir, round.shows, round.flags...)
			follower.Start(release, steady)
			follower.Put("/rejoined", round.shows)
			want := leader.State()
			for _, m := range followers {
				if diff := cmp.Diff(want.ServedBy(m.Name), m.State()); diff != "" {
					t.Fatalf("%s differs from the leader (-want +got):\n%s", m.Name, diff)
				}
			}
		}
		if now := follower.Status(); now.Leader != elected.Leader || now.RaftTerm != elected.RaftTerm {
			t.Errorf("%x leads in term %d, after %x in term %d", now.Leader, now.RaftTerm, elected.Leader, elected.RaftTerm)
		}
	})
}

package disaster

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	sectorSize         = 512
	unacknowledgedSize = 4 * sectorSize
)

// cutPower leaves the files as a disk does that reports writes before it has made them.
func (l *Life) cutPower(t etcdtest.T, random *rand.Rand, family Family) *Scene {
	s := l.newScene(family, etcdtest.Copy(t, l.crashed))
	// The backup comes first, as it may be all that shows the damage.
	if family == PowerCutBackup {
		l.offerBackup(t, s, random, true)
	}
	dice := random.IntN(100)
	// Entries that only the WAL had could vanish without a trace, so the db must have all.
	if dice < 4 && l.endsIdle {
		tearAppliedEntries(t, s, random)
		return s
	}
	damage := l.losePages
	if dice >= 92 {
		damage = func(s *Scene, random *rand.Rand) []byte { return zeroAnyPage(s, random, l.commits[len(l.commits)-1]) }
	}
	l.damageDB(t, s, func() []byte { return damage(s, random) })
	if random.IntN(4) == 0 {
		l.tearUnacknowledgedWrite(t, s, random)
	}
	return s
}

// damageDB writes a damaged db, and draws again for as long as the damage is invisible.
func (l *Life) damageDB(t etcdtest.T, s *Scene, draw func() []byte) {
	for earlier := len(s.Events); ; s.Events = s.Events[:earlier] {
		writeFile(t, dbPath(s.Dir), draw())
		left := l.inspect(t, s)
		if s.accept(t, left.sightOfValues(), left) {
			return
		}
	}
}

// losePages returns the db without some of the writes of its last commits.
//
// It compares the final db with the last few commits to find the pages that they
// wrote, and takes some of those writes back. If page 7 held A, then B and then C,
// it may be left as A, as B or as zeros, under a meta page that expects C.
func (l *Life) losePages(s *Scene, random *rand.Rand) []byte {
	commits := l.commits
	// Ending early puts the cut inside the compaction, or just before it.
	unmade := random.IntN(3)
	if l.compactsLast && unmade > 0 {
		commits = commits[:len(commits)-unmade]
		s.note("the last %d commits never began", unmade)
	}
	// bbolt is built to survive the loss of one commit, so most cuts reach further.
	depth := min(len(commits)-1, pick(random, 1, 2, 3, 4, 5, 5))
	db := bytes.Clone(commits[len(commits)-1])
	earlier := commits[len(commits)-1-depth : len(commits)-1]

	written := writtenPages(db, earlier)
	random.Shuffle(len(written), func(i, j int) { written[i], written[j] = written[j], written[i] })
	count := max(1, int(pick(random, 0, 0.2, 0.35, 0.5, 0.7)*float64(len(written))))
	zeroShare := pick(random, 0, 0.5, 1)
	var zeroed, stale []int
	for _, id := range slices.Sorted(slices.Values(written[:count])) {
		if random.Float64() < zeroShare {
			clear(page(db, id))
			zeroed = append(zeroed, id)
		} else {
			copy(page(db, id), pick(random, olderContents(db, earlier, id)...))
			stale = append(stale, id)
		}
	}
	s.note("of %d pages from %d commits, zeroed %v and stale %v", len(written), depth, zeroed, stale)
	return db
}

// zeroLeaf zeroes a leaf of the key bucket that has only revisions above a given one.
func zeroLeaf(t etcdtest.T, s *Scene, random *rand.Rand, above int64) {
	leaves := leavesOf(t, dbPath(s.Dir), snapdb.KeyBucket)
	leaves = slices.DeleteFunc(leaves, func(l leaf) bool { return l.first <= above })
	chosen := pick(random, leaves...)
	zeroPage(t, dbPath(s.Dir), chosen.id)
	s.note("zeroed %s", chosen)
}

func zeroAnyPage(s *Scene, random *rand.Rand, sound []byte) []byte {
	db := bytes.Clone(sound)
	id := random.IntN(len(db) / pageSize)
	clear(page(db, id))
	s.note("zeroed page %d, anywhere", id)
	return db
}

// page returns zeros for a page that the file has yet to grow to.
func page(db []byte, id int) []byte {
	if id*pageSize >= len(db) {
		return make([]byte, pageSize)
	}
	return db[id*pageSize : (id+1)*pageSize]
}

func writtenPages(db []byte, earlier [][]byte) (ids []int) {
	for id := range len(db) / pageSize {
		if len(olderContents(db, earlier, id)) > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

func olderContents(db []byte, earlier [][]byte, id int) (contents [][]byte) {
	for _, commit := range earlier {
		if older := page(commit, id); !bytes.Equal(older, page(db, id)) {
			contents = append(contents, older)
		}
	}
	return contents
}

// tearUnacknowledgedWrite appends the first sectors of a put that no client heard of.
func (l *Life) tearUnacknowledgedWrite(t etcdtest.T, s *Scene, random *rand.Rand) {
	path := lastSegment(t, s.Dir)
	segment := readFile(t, path)
	tear := (len(segment)/sectorSize + 2 + random.IntN(2)) * sectorSize
	segment = append(segment, l.unacknowledged...)
	clear(segment[tear:])
	writeFile(t, path, segment)
	s.note("an unacknowledged write torn at %d", tear)
}

// tearAppliedEntries zeroes the end of the WAL, from inside the entries that the db has.
func tearAppliedEntries(t etcdtest.T, s *Scene, random *rand.Rand) {
	applied := appliedIndex(t, s.Dir)
	first := applied - 5 - random.Uint64N(10)
	path, offset := placeOfEntry(t, s.Dir, first)
	segment := readFile(t, path)
	clear(segment[offset/sectorSize*sectorSize:])
	writeFile(t, path, segment)
	s.note("the WAL torn before entry %d, with the db at %d", first, applied)
	// etcd would take new entries for ones that it has applied, and drop them.
	s.Harmful = true
}

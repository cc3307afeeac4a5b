package disaster

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// disk damages the files of a crashed member at any place, however long ago that was written.
type disk struct {
	*Scene
	t      etcdtest.T
	random *rand.Rand
	// started is set once etcd has run on the damage.
	started bool
}

// fault returns false if the life has no place for it.
type fault func(*disk) bool

// diskFaults take turns. No stale page comes with a fault of the WAL, which could take what contradicts it.
var diskFaults = [][]fault{
	{staleLeafOf(snapdb.KeyBucket)},
	{(*disk).spoilDBSector},
	{(*disk).zeroUnappliedSector, (*disk).start},
	{staleLeafOf(snapdb.LeaseBucket)},
	{(*disk).flipValue, (*disk).zeroWALSector},
	{staleLeafOf(snapdb.AuthUsersBucket)},
	{(*disk).zeroWALSector},
	{staleLeafOf(snapdb.KeyBucket)},
	{(*disk).staleOverflow},
	{(*disk).zeroSectorOfValue},
	{staleLeafOf(snapdb.AuthRolesBucket)},
	{(*disk).spoilDBSector, (*disk).zeroWALSector},
	{(*disk).loseDBBlock},
	{(*disk).flipValue},
	{(*disk).loseWALBlock},
	{(*disk).zeroUnappliedSector},
}

// failDisk draws until some file shows the fault. It goes on to the next kind if this life offers none.
func (l *Life) failDisk(t etcdtest.T, random *rand.Rand, turn int) *Scene {
	const drawsPerKind = 12
	setAside := 0
	for draw := 0; ; draw++ {
		d := &disk{Scene: l.newScene(DiskFaults, etcdtest.Copy(t, l.crashed)), t: t, random: random}
		d.SetAside = setAside
		if !d.suffer(diskFaults[(turn+draw/drawsPerKind)%len(diskFaults)]) {
			continue
		}
		left := l.inspect(t, d.Scene)
		seen := min(left.sightOfValues(), left.sightOfStalePage(t, d.Scene), left.sightOfLogEnd())
		if d.Unreadable != nil {
			seen = shownByMember // The error is the sign.
		}
		if d.accept(t, seen, left) {
			// etcd would die, lose writes or drop new ones. A server takes minutes to show the last.
			d.Harmful = d.Harmful || !left.logIsReadToItsEnd()
			return d.Scene
		}
		setAside = d.SetAside
	}
}

func (d *disk) suffer(faults []fault) bool {
	for _, strike := range faults {
		if !strike(d) {
			return false
		}
	}
	// Only this process gets the I/O error, so etcd would run on other damage.
	mayStart := !d.started && d.Unreadable == nil
	if mayStart && d.random.IntN(5) == 0 {
		d.start()
	}
	if d.random.IntN(2) == 0 {
		age := d.random.IntN(len(d.life.backups))
		d.From = d.life.backups[age]
		d.note("--from the %s backup", backupAges[age])
	}
	return true
}

// start is a supervisor that restarts etcd once. No client gets through, so the oracle stays.
func (d *disk) start() bool {
	m := d.life.cluster.Members[0].At(d.t, d.Dir)
	m.Launch(d.Release)
	fate := m.Await(operatorPatience)
	m.Kill()
	trimMember(d.t, d.Dir)
	d.started = true
	d.note("started, and etcd %s (.broken files: %d)", fate, len(glob(d.t, walPath(d.Dir), "*.broken")))
	return true
}

func (d *disk) overwrite(path string, offset int, content []byte) {
	file := readFile(d.t, path)
	copy(file[offset:], content)
	writeFile(d.t, path, file)
}

func staleLeafOf(bucket snapdb.Bucket) fault {
	return func(d *disk) bool {
		versions := d.life.earlierVersions(d.t, bucket)
		if len(versions) == 0 {
			return false
		}
		stale := pick(d.random, versions...)
		d.overwrite(dbPath(d.Dir), int(stale.id)*pageSize, stale.content)
		d.note("page %d, a leaf of %s, has an earlier version", stale.id, bucket)
		return true
	}
}

// storedValue is where a value lies in the db.
type storedValue struct {
	revision     int64
	offset, size int
}

// valueSpanning picks a value that covers a whole block of that size, and returns where the block begins.
func (d *disk) valueSpanning(blockSize int) (value storedValue, block int, found bool) {
	db := openDB(d.t, dbPath(d.Dir))
	defer db.Close()
	var values []storedValue
	must(d.t, db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		var kv snapdb.KeyValue
		err := kv.Decode(item)
		values = append(values, storedValue{kv.Main, int(item.Offset) + bytes.Index(item.Value, kv.Value), len(kv.Value)})
		return err
	}))
	firstBlock := func(v storedValue) int { return (v.offset + blockSize - 1) / blockSize * blockSize }
	values = slices.DeleteFunc(values, func(v storedValue) bool { return firstBlock(v)+blockSize > v.offset+v.size })
	if len(values) == 0 {
		return value, 0, false
	}
	value = pick(d.random, values...)
	return value, firstBlock(value), true
}

func (d *disk) flipValue() bool {
	value, _, found := d.valueSpanning(1)
	if !found {
		return false
	}
	db := readFile(d.t, dbPath(d.Dir))
	db[value.offset+d.random.IntN(value.size)] ^= 1
	writeFile(d.t, dbPath(d.Dir), db)
	d.note("a bit flipped in the value of revision %d", value.revision)
	return true
}

func (d *disk) zeroSectorOfValue() bool {
	value, sector, found := d.valueSpanning(sectorSize)
	if !found {
		return false
	}
	d.overwrite(dbPath(d.Dir), sector, make([]byte, sectorSize))
	d.note("a sector zeroed in the value of revision %d", value.revision)
	return true
}

// staleOverflow leaves an earlier leaf where a long value goes on.
func (d *disk) staleOverflow() bool {
	value, offset, found := d.valueSpanning(pageSize)
	if !found {
		return false
	}
	backup := pick(d.random, d.life.backups...)
	old := withOverflow(readFile(d.t, backup), pick(d.random, leavesOf(d.t, backup, snapdb.KeyBucket)...).id)
	if len(old) > pageSize {
		return false
	}
	id := snapdb.PageID(offset / pageSize)
	d.overwrite(dbPath(d.Dir), offset, renumbered(old, id))
	d.note("page %d, inside the value of revision %d, has an earlier leaf", id, value.revision)
	return true
}

// spoilDBSector gives any sector zeros, or what it held at an earlier moment.
func (d *disk) spoilDBSector() bool {
	db := readFile(d.t, dbPath(d.Dir))
	offset := d.random.IntN(len(db)/sectorSize) * sectorSize
	content, what := make([]byte, sectorSize), "zeroed"
	earlier := pick(d.random, d.life.earlierDBs(d.t)...)
	// A backup has meta pages of its own, which the db never held.
	wasWritten := offset >= 2*pageSize && offset+sectorSize <= len(earlier)
	if wasWritten && d.random.IntN(3) == 0 {
		content, what = earlier[offset:offset+sectorSize], "stale"
	}
	if bytes.Equal(content, db[offset:offset+sectorSize]) {
		return false
	}
	d.overwrite(dbPath(d.Dir), offset, content)
	d.note("sector %d of page %d %s", offset%pageSize/sectorSize, offset/pageSize, what)
	return true
}

func (d *disk) zeroWALSector() bool { return d.zeroSectorFrom(lastSegment(d.t, d.Dir), 0) }

func (d *disk) zeroUnappliedSector() bool {
	return d.zeroSectorFrom(placeOfEntry(d.t, d.Dir, appliedIndex(d.t, d.Dir)+1))
}

func (d *disk) zeroSectorFrom(segment string, offset int) bool {
	first := (offset + sectorSize - 1) / sectorSize
	end := len(readFile(d.t, segment)) / sectorSize
	if first >= end {
		return false
	}
	sector := first + d.random.IntN(end-first)
	d.overwrite(segment, sector*sectorSize, make([]byte, sectorSize))
	d.note("sector %d of the WAL's %d zeroed", sector, end)
	return true
}

func (d *disk) loseDBBlock() bool {
	// A free page could do no harm.
	leaf := pick(d.random, leavesOf(d.t, dbPath(d.Dir), snapdb.KeyBucket)...)
	size := len(withOverflow(readFile(d.t, dbPath(d.Dir)), leaf.id))
	d.loseBlock(dbPath(d.Dir), int(leaf.id)*pageSize+d.random.IntN(size))
	d.Harmful = true
	return true
}

func (d *disk) loseWALBlock() bool {
	segment := lastSegment(d.t, d.Dir)
	d.loseBlock(segment, d.random.IntN(len(readFile(d.t, segment))))
	d.Harmful = true
	return true
}

// loseBlock makes the block around an offset unreadable, as any damage does on a file system with checksums.
func (d *disk) loseBlock(path string, offset int) {
	const blockSize, junk = 4096, 0xEE
	offset -= offset % blockSize
	d.overwrite(path, offset, bytes.Repeat([]byte{junk}, blockSize))
	name, err := filepath.Rel(d.Dir, path)
	must(d.t, err)
	d.Unreadable = &Block{name, int64(offset)}
	d.note("%s gives an I/O error at %d", filepath.Base(path), offset)
}

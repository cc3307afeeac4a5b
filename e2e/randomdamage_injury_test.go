package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/snapdb"
)

const sectorSize = 512

type injuryKind string

const (
	flippedBit   injuryKind = "flip"
	zeroedSector injuryKind = "zero"
	truncation   injuryKind = "truncate"
)

// injury is one piece of damage to one file.
type injury struct {
	kind   injuryKind
	file   string // relative to the data dir
	offset int64
	bit    int // of a flip
}

func (i injury) String() string {
	return fmt.Sprintf("%s %s at %d.%d", i.kind, filepath.Base(i.file), i.offset, i.bit)
}

// inflict damages a data dir, and returns the function that takes it back.
func (i injury) inflict(t *testing.T, dir string) (heal func()) {
	t.Helper()
	path := filepath.Join(dir, i.file)
	sound, err := os.ReadFile(path)
	must(t, err)
	damaged := bytes.Clone(sound)
	switch i.kind {
	case flippedBit:
		damaged[i.offset] ^= 1 << i.bit
	case zeroedSector:
		clear(damaged[i.offset:min(i.offset+sectorSize, int64(len(damaged)))])
	case truncation:
		damaged = damaged[:i.offset]
	}
	must(t, os.WriteFile(path, damaged, 0o600))
	return func() { must(t, os.WriteFile(path, sound, 0o600)) }
}

// extent is some bytes of a file.
type extent struct {
	file       string
	start, end int64
}

// anatomy is the parts of a data dir. Each is hit equally often, so that a small
// bucket gets as much damage as the whole log.
type anatomy [][]extent

// anatomyOf wants a directory without preallocated space, in which nearly all bytes count.
func anatomyOf(t *testing.T, dir string) (parts anatomy) {
	t.Helper()
	for _, pattern := range []string{"wal/*.wal", "wal/*.wal", "snap/*.snap", "snap/db"} {
		paths, err := filepath.Glob(filepath.Join(dir, "member", pattern))
		must(t, err)
		var files []extent
		for _, path := range paths {
			info, err := os.Stat(path)
			must(t, err)
			files = append(files, extent{path[len(dir):], 0, info.Size()})
		}
		if len(files) > 0 {
			parts = append(parts, files)
		}
	}
	return append(parts, backendAnatomy(t, dir)...)
}

// backendAnatomy has each bucket's rows, the tables that lead to them, and the meta pages.
func backendAnatomy(t *testing.T, dir string) anatomy {
	t.Helper()
	const metaSize, headerSize, elementSize = 80, 16, 16
	file := filepath.Join("member", "snap", "db")
	db, err := snapdb.Open(filepath.Join(dir, file))
	must(t, err)
	defer db.Close()
	pageSize := int64(db.Meta.PageSize)
	rows := map[snapdb.Bucket][]extent{}
	var tables []extent
	var previousEnd int64
	_, err = db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		row := extent{file, item.Offset - int64(len(item.Key)), item.Offset + int64(len(item.Value))}
		// A leaf's table, with an element for each row, lies just before its first row.
		if row.start != previousEnd {
			tables = append(tables, extent{file, row.start - headerSize, row.start})
		}
		tables[len(tables)-1].start -= elementSize
		rows[bucket], previousEnd = append(rows[bucket], row), row.end
		return nil
	})
	must(t, err)
	// The keys and the tables have the most kinds of bytes.
	parts := anatomy{{{file, 0, metaSize}, {file, pageSize, pageSize + metaSize}}, tables, tables, rows[snapdb.KeyBucket], rows[snapdb.KeyBucket]}
	for _, bucket := range slices.Sorted(maps.Keys(rows)) {
		parts = append(parts, rows[bucket])
	}
	return parts
}

func (a anatomy) randomInjury(random *rand.Rand) injury {
	target := pick(random, pick(random, a))
	// Fields are at the ends of a row, around its value.
	const edge = 32
	if target.end-target.start > 2*edge && random.IntN(3) == 0 {
		target = pick(random, []extent{{target.file, target.start, target.start + edge}, {target.file, target.end - edge, target.end}})
	}
	i := injury{kind: flippedBit, file: target.file, offset: target.start + random.Int64N(target.end-target.start)}
	switch random.IntN(10) {
	case 0:
		i.kind, i.offset = zeroedSector, i.offset/sectorSize*sectorSize
	case 1:
		i.kind = truncation
	default:
		i.bit = random.IntN(8)
	}
	return i
}

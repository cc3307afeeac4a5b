package snapdb

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// ErrIO marks a meta page or a .snap file with a block that the disk cannot read.
var ErrIO = errors.New("an I/O error")

func ioErrorAt(lost disk.Blocks) error { return fmt.Errorf("%w at offset %d", ErrIO, lost[0]) }

// readAround fills p, with zeros for the lost blocks that it returns.
func (db *DB) readAround(p []byte, offset int64) (disk.Blocks, error) {
	_, err := db.file.ReadAt(p, offset)
	return disk.Lost(err)
}

// salvager reads the file in order, with zeros for the lost blocks, and notes those.
type salvager struct {
	content io.Reader
	lost    disk.Blocks
}

func (s *salvager) Read(p []byte) (int, error) {
	n, err := s.content.Read(p)
	lost, err := disk.Lost(err)
	s.lost.Add(lost...)
	return n, err
}

// LostElsewhere reads what a survey did not: the free pages, those below a bad page, and the
// end of the file. It returns the offsets of the blocks there that give an I/O error.
func (db *DB) LostElsewhere(survey *Survey) ([]int64, error) {
	reported := pageSet{}
	for _, damage := range survey.Damage {
		reported.add(damage.Page)
	}
	if survey.Freelist != nil {
		reported.add(survey.Freelist.Page)
	}
	var lost disk.Blocks
	buffer := make([]byte, 256<<10)
	readBetween := func(from, to int64) error {
		for ; from < to; from += int64(len(buffer)) {
			blocks, err := db.readAround(buffer[:min(int64(len(buffer)), to-from)], from)
			if err != nil {
				return err
			}
			lost.Add(blocks...)
		}
		return nil
	}
	unread := db.Offset(2)
	for id := PageID(2); id < db.pagesInFile(); id++ {
		if !survey.reached.has(id) && !reported.has(id) {
			continue
		}
		if err := readBetween(unread, db.Offset(id)); err != nil {
			return nil, err
		}
		unread = db.Offset(id + 1)
	}
	err := readBetween(unread, db.fileSize())
	return lost, err
}

// CopyTo writes the file without its trailer, and with zeros for the blocks that give an I/O error.
// Zeros in a value would pass for data, so it fails if the tree has such a block outside the bad pages given.
func (db *DB) CopyTo(out io.Writer, known []*PageError) error {
	defer db.begin("copying the db")()
	lost, err := disk.Salvage(out, db.file, 0, db.Size)
	if len(lost) == 0 {
		return err
	}
	survey, err := db.Survey(func(Bucket, *Item) error { return nil })
	if err != nil {
		return err
	}
	for _, damage := range survey.Damage {
		isKnown := slices.ContainsFunc(known, func(other *PageError) bool { return other.Page == damage.Page })
		if !isKnown {
			return fmt.Errorf("copy %s: %w", db.Path, damage)
		}
	}
	return nil
}

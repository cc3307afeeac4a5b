package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/etcdmend/etcdmend/progress"
)

// Segment is one file of a log.
type Segment struct {
	Path  string
	Seq   uint64 // from the name: its place in the log
	Index uint64 // from the name: etcd starts here for a snapshot at or above this
	Size  int64

	// held is set by Hold.
	held *heldFile
}

var segmentName = regexp.MustCompile(`^([0-9a-fA-F]{16})-([0-9a-fA-F]{16})\.wal`)

// SegmentName returns the file name that etcd gives a segment.
func SegmentName(seq, index uint64) string {
	return fmt.Sprintf("%016x-%016x.wal", seq, index)
}

// TempNames are those that etcd gives, in turn, to a segment that it has yet to begin.
var TempNames = [...]string{"0.tmp", "1.tmp"}

// IsTempName reports whether a name is one of [TempNames].
func IsTempName(name string) bool { return slices.Contains(TempNames[:], name) }

// List returns the segments in dir, in the order that etcd reads them. Like
// etcd it ignores other files, but takes "<segment>.copy.wal" for a segment.
func List(dir string) ([]Segment, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var segments []Segment
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".wal" || !segmentName.MatchString(file.Name()) {
			continue
		}
		segment, err := Stat(filepath.Join(dir, file.Name()))
		if wasPurged := errors.Is(err, fs.ErrNotExist) && file.Type().IsRegular(); wasPurged {
			continue
		}
		if err != nil {
			return nil, err
		}
		segments = append(segments, segment)
	}
	return segments, nil
}

// Stat describes the file at path as a segment, whatever its name.
func Stat(path string) (Segment, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Segment{}, err
	}
	if !info.Mode().IsRegular() {
		return Segment{}, fmt.Errorf("%s is not a regular file", path)
	}
	segment := Segment{Path: path, Size: info.Size()}
	if parts := segmentName.FindStringSubmatch(filepath.Base(path)); parts != nil {
		// The pattern admits only what parses.
		segment.Seq, _ = strconv.ParseUint(parts[1], 16, 64)
		segment.Index, _ = strconv.ParseUint(parts[2], 16, 64)
	}
	return segment, nil
}

// RecordsContext calls visit for each record of the segment, and each stretch of damage.
func (s Segment) RecordsContext(ctx context.Context, visit func(*Record) error) error {
	return s.scan(ctx, func(scanner *Scanner) error {
		for scanner.Next() {
			if err := visit(scanner.Record()); err != nil {
				return err
			}
		}
		return nil
	})
}

// scan lends read a scanner over the file, and reports any error that stopped it.
func (s Segment) scan(ctx context.Context, read func(*Scanner) error) error {
	file, err := s.open()
	if err != nil {
		return err
	}
	defer file.Close()
	scanner := NewScanner(progress.ReaderAt(ctx, file), s.Size)
	if err := read(scanner); err != nil {
		return err
	}
	if err := scanner.Err(); err != nil {
		return fmt.Errorf("read %s: %w", s.Path, err)
	}
	return nil
}

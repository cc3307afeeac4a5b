package snapdb

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync/atomic"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/progress"
)

// DB is a read-only view of a backend file through one of its meta pages. It
// is safe for concurrent use.
type DB struct {
	Path string
	// Size is that of the file, without a backup's trailer.
	Size int64
	// HasTrailer is set for a file that ends as `etcdctl snapshot save` ends one.
	HasTrailer bool
	// Meta is the meta page in force, and Other the remaining one.
	Meta, Other MetaPage

	// file reads from source, through any context.
	file, source io.ReaderAt
	closer       io.Closer
	ctx          context.Context
	// commit is set for a view from OpenLive.
	commit *commit
	// asOpened is the file's state at [Open], or nil.
	asOpened os.FileInfo
	// trailerMatches points to nil until one of the file's views has hashed it.
	trailerMatches *atomic.Pointer[bool]
}

// MetaError means that neither meta page is valid.
type MetaError struct {
	Path  string
	Metas [2]MetaPage
}

func (e *MetaError) Error() string {
	return fmt.Sprintf("%s has no valid meta page (page 0: %v; page 1: %v)", e.Path, e.Metas[0].Err, e.Metas[1].Err)
}

// Open opens a backend file for reading. It takes no lock.
func Open(path string) (*DB, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	db, err := newDB(path, file, info.Size())
	if err != nil {
		_ = file.Close() // read-only
		return nil, err
	}
	db.closer, db.asOpened = file, info
	return db, nil
}

func newDB(path string, file io.ReaderAt, size int64) (*DB, error) {
	db := &DB{Path: path, Size: size, file: file, source: file, trailerMatches: new(atomic.Pointer[bool])}
	if size%minPageSize == sha256.Size {
		db.Size, db.HasTrailer = size-sha256.Size, true
	}
	metas := readMetas(file)
	db.Meta, db.Other = metas[0], metas[1]
	if db.Other.Err == nil && (db.Meta.Err != nil || db.Other.TxID > db.Meta.TxID) {
		db.Meta, db.Other = db.Other, db.Meta
	}
	if db.Meta.Err != nil {
		if errors.Is(metas[0].Err, ErrByteOrder) || errors.Is(metas[1].Err, ErrByteOrder) {
			return nil, fmt.Errorf("%s %w", path, ErrByteOrder)
		}
		return nil, &MetaError{Path: path, Metas: metas}
	}
	return db, nil
}

// WithContext returns the same view, whose reads fail once ctx is done. The two share one open file.
func (db *DB) WithContext(ctx context.Context) *DB {
	bound := *db
	bound.ctx, bound.file = ctx, progress.ReaderAt(ctx, db.source)
	return &bound
}

// begin announces a pass over the whole file.
func (db *DB) begin(name string) (end func()) {
	return progress.Begin(cmp.Or(db.ctx, context.Background()), name, db.Size)
}

// RequireUnchanged returns an error if the file has been written to since [Open], as two reads of it may then differ.
func (db *DB) RequireUnchanged() error {
	file, isOnDisk := db.source.(*disk.File)
	if db.asOpened == nil || !isOnDisk {
		return nil
	}
	now, err := file.Stat()
	if err == nil && (now.Size() != db.asOpened.Size() || !now.ModTime().Equal(db.asOpened.ModTime())) {
		return fmt.Errorf("%s changed while it was read; run this again once nothing writes to it", db.Path)
	}
	return err
}

// Close releases the file, also for the view that Older returned.
func (db *DB) Close() error { return db.closer.Close() }

// Older returns the view through the other meta page, or nil if that is not
// valid. Its pages may have been reused since.
func (db *DB) Older() *DB {
	if db.Other.Err != nil {
		return nil
	}
	older := *db
	older.Meta, older.Other = db.Other, db.Meta
	return &older
}

// Allocated is the size that the meta page claims, which etcd reports as the db size.
func (db *DB) Allocated() int64 { return int64(db.Meta.HighWater) * int64(db.Meta.PageSize) }

// Offset returns where a page starts in the file, or the file's size if it lies beyond.
func (db *DB) Offset(id PageID) int64 {
	if id > db.pagesInFile() {
		return db.Size
	}
	return int64(id) * int64(db.Meta.PageSize)
}

func (db *DB) pageAt(offset int64) PageID { return PageID(offset / int64(db.Meta.PageSize)) }

func (db *DB) pagesInFile() PageID { return db.pageAt(db.Size) }

// fileSize includes any trailer.
func (db *DB) fileSize() int64 {
	if db.HasTrailer {
		return db.Size + sha256.Size
	}
	return db.Size
}

// Content reads the file without its trailer. A read fails if it touches a block that gives an I/O error.
func (db *DB) Content() *io.SectionReader { return io.NewSectionReader(db.file, 0, db.Size) }

// IsUnwrittenBackup reports whether the file is a backup to which no commit has written since.
// A backup has one tree under both meta pages. etcd can run on it, and then leaves the trailer as it was.
func (db *DB) IsUnwrittenBackup() bool {
	return db.HasTrailer && db.Other.Err == nil && db.Other.Root == db.Meta.Root && db.Other.Freelist == db.Meta.Freelist
}

// TrailerMatches reports whether a backup's trailer is the SHA-256 of its content.
func (db *DB) TrailerMatches() (bool, error) {
	if known := db.trailerMatches.Load(); known != nil {
		return *known, nil
	}
	matches, err := db.TrailerMatchesWith(nil)
	if err == nil {
		db.trailerMatches.Store(&matches)
	}
	return matches, err
}

// TrailerMatchesWith reports whether the trailer would match if the file had other bytes at some offsets. They must not overlap.
func (db *DB) TrailerMatchesWith(patches map[int64][]byte) (bool, error) {
	defer db.begin("hashing the db")()
	stored := make([]byte, sha256.Size)
	if _, err := db.file.ReadAt(stored, db.Size); err != nil {
		return false, err
	}
	var parts []io.Reader
	var from int64
	for _, at := range slices.Sorted(maps.Keys(patches)) {
		parts = append(parts, io.NewSectionReader(db.file, from, at-from), bytes.NewReader(patches[at]))
		from = at + int64(len(patches[at]))
	}
	sum, buffer := sha256.New(), make([]byte, 256<<10)
	for _, part := range append(parts, io.NewSectionReader(db.file, from, db.Size-from)) {
		if _, err := io.CopyBuffer(sum, part, buffer); err != nil {
			return false, err
		}
	}
	return bytes.Equal(stored, sum.Sum(nil)), nil
}

// TrailerDiffers is the opposite of [DB.TrailerMatches], but is false for a file with a block that
// gives an I/O error. Such damage shows where it is.
func (db *DB) TrailerDiffers() (bool, error) {
	matches, err := db.TrailerMatches()
	lost, err := disk.Lost(err)
	return !matches && len(lost) == 0 && err == nil, err
}

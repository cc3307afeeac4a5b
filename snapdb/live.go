package snapdb

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/progress"
)

// ErrMoved means that etcd changed what was being read. Another try may succeed.
var ErrMoved = errors.New("etcd changed the db while it was read")

// commit is one commit of a file that etcd goes on writing to.
//
// bbolt reuses a page two commits after it has replaced it, so a plain copy that
// takes longer is damaged. But etcd only appends to the key bucket, which replaces
// just the pages on the way to its last row. Those, and the small buckets, are read
// into memory between two commits. Every other page stays put until a compaction.
type commit struct {
	live *disk.File
	// rest has the pages that are not held: the live file, or a copy of it.
	rest     *disk.File
	pageSize int64
	state    *State

	mutex sync.Mutex
	held  map[PageID][]byte
	// holding is set while the pages that are read are to be held.
	holding bool
}

// OpenLive is Open for a file that etcd is writing to. It returns the view of the newest
// commit, or ErrMoved. A compaction spoils the view's keys, unless [DB.Detach] comes first.
func OpenLive(path string) (*DB, error) {
	plain, err := Open(path)
	if err != nil {
		return nil, err
	}
	db, err := holdCommit(plain.closer.(*disk.File))
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return db, nil
}

func holdCommit(file *disk.File) (*DB, error) {
	// A commit takes milliseconds, and this a tenth of one.
	const tries = 100
	for range tries {
		if db, err := tryHoldCommit(file); !errors.Is(err, ErrMoved) {
			return db, err
		}
	}
	return nil, ErrMoved
}

func tryHoldCommit(file *disk.File) (*DB, error) {
	db, err := newDB(file.Name(), file, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat() // only now, as the file grows before a meta page says so
	if err != nil {
		return nil, err
	}
	c := &commit{live: file, rest: file, pageSize: int64(db.Meta.PageSize), held: map[PageID][]byte{}, holding: true}
	db.Size = info.Size() - info.Size()%minPageSize // a backup that etcd runs on keeps its trailer
	db.file, db.source, db.closer, db.commit = c, c, c, c
	err = db.readChangingPages()
	c.holding = false
	if c.hasMovedOn(db.Meta) {
		return nil, ErrMoved
	}
	if errors.Is(db.Other.Err, ErrIO) {
		return db, err
	}
	// The older commit's pages are not held, so both meta pages show this one.
	other := bytes.Clone(c.held[db.Meta.ID])
	db.Other = db.Meta
	db.Other.ID = 1 - db.Meta.ID
	if err == nil {
		le.PutUint64(other, uint64(db.Other.ID))
		c.held[db.Other.ID] = other
	}
	return db, err
}

// readChangingPages reads all that a commit may replace. Backward scans do not read ahead.
func (db *DB) readChangingPages() (err error) {
	skip := func(*PageError) {}
	w := db.newWalker(skip)
	if _, err := db.file.ReadAt(make([]byte, db.Meta.PageSize), db.Offset(db.Meta.ID)); err != nil {
		return err
	}
	roots, err := w.roots()
	if err != nil {
		return err
	}
	for _, root := range roots {
		bucket := Bucket(root.Key)
		err := db.Scan(Scan{Bucket: bucket, Backward: true, Damaged: skip}, func(*Item) error {
			if bucket == KeyBucket {
				return ErrStop
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if db.Meta.Freelist != noFreelist {
		if _, _, err := w.freelistIDs(db.Meta.Freelist); err != nil {
			return err
		}
	}
	db.commit.state, err = db.ReadState()
	return err
}

func (c *commit) hasMovedOn(from MetaPage) bool {
	now, err := newDB(c.live.Name(), c.live, 0)
	return err != nil || now.Meta.TxID != from.TxID
}

func (c *commit) ReadAt(p []byte, offset int64) (int, error) {
	n, err := c.rest.ReadAt(p, offset)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for start := offset - offset%c.pageSize; start < offset+int64(n); start += c.pageSize {
		id, inPage, inP := PageID(start/c.pageSize), max(offset-start, 0), max(start-offset, 0)
		switch isWhole := inPage == 0 && inP+c.pageSize <= int64(n); {
		case c.held[id] != nil:
			copy(p[inP:n], c.held[id][inPage:])
		case c.holding && isWhole && err == nil:
			c.held[id] = bytes.Clone(p[inP : inP+c.pageSize])
		}
	}
	return n, err
}

func (c *commit) Close() error {
	if c.rest == c.live {
		return c.live.Close()
	}
	return errors.Join(c.live.Close(), c.rest.Close())
}

// Detach copies a view from [OpenLive] into an empty file, and reads from there on. The view
// closes that file. It returns ErrMoved if a compaction has overlapped.
func (db *DB) Detach(ctx context.Context, into *os.File) error {
	c := db.commit
	c.rest = disk.FromCopy(into, nil)
	if err := db.requireUncompacted(); err != nil {
		return err
	}
	lost, err := c.copyLive(ctx, into, min(db.Allocated(), db.Size))
	if err != nil {
		return err
	}
	c.rest = disk.FromCopy(into, lost)
	if err := into.Truncate(db.Size); err != nil {
		return err
	}
	return db.requireUncompacted()
}

// copyLive leaves the copy to the kernel wherever it can, since a compaction must not overlap it.
func (c *commit) copyLive(ctx context.Context, into *os.File, size int64) (lost disk.Blocks, err error) {
	defer progress.Begin(ctx, "copying the db", size)()
	const step = 8 << 20
	for from := int64(0); from < size; from += step {
		to := min(from+step, size)
		if _, err := into.Seek(from, io.SeekStart); err != nil {
			return nil, err
		}
		err := c.live.CopyExactly(into, from, to)
		if errors.Is(err, syscall.EIO) {
			var blocks disk.Blocks
			blocks, err = disk.Salvage(io.NewOffsetWriter(into, from), c.live, from, to)
			lost.Add(blocks...)
		}
		if err := errors.Join(err, progress.Add(ctx, to-from)); err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// requireUncompacted relies on etcd committing a compaction's revision before it deletes any row.
func (db *DB) requireUncompacted() error {
	now, err := holdCommit(db.commit.live)
	if err != nil {
		return err
	}
	then := db.commit.state
	wasUnderWay := then.ScheduledCompaction > then.FinishedCompaction
	hasBegun := now.commit.state.ScheduledCompaction != then.ScheduledCompaction
	if now.Meta.TxID != db.Meta.TxID && (wasUnderWay || hasBegun) {
		return ErrMoved
	}
	return nil
}

// mayBeLater reports a page that a later commit may have written. c is nil for a file at rest.
func (c *commit) mayBeLater(p *Page) bool {
	if c == nil || c.held[p.ID] != nil {
		return false
	}
	var last []byte
	if n := len(p.Items); n > 0 {
		last = p.Items[n-1].Key
	} else if n := len(p.Children); n > 0 {
		last = p.Children[n-1].Key
	}
	revision, err := ParseRevision(last)
	return err != nil || revision.Main > c.state.Revision
}

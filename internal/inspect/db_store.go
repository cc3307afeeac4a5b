// Package inspect says what is in a member's files. It reads past damage.
//
// The db_ files are a [Store], which answers as etcd would: the keys at a revision,
// their hash, and where the space goes. The log_ files select, format and total the
// entries of the WAL. Both rank their totals with ranking.go.
package inspect

import (
	"errors"
	"fmt"
	"io"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// ErrNoBackend is a path without a db, or with an empty file for one.
var ErrNoBackend = errors.New("has no db")

// Store is one backend. It is not safe for concurrent use.
type Store struct {
	*datadir.Backend
	// Skipped grows with each read that meets damage.
	Skipped Skipped

	content *io.SectionReader
	record  []byte // backs what Read returned last
}

// Open returns the backend that etcd would start from, or a .snap.db where there
// is no other. It lasts as long as m is open. A file without a valid meta page
// is a *snapdb.MetaError.
func Open(m *datadir.Member) (*Store, error) {
	start := m.Current()
	backend := start.Backend
	if m.Backend == nil && !start.Swapped && len(m.Received) > 0 {
		backend = m.Received[len(m.Received)-1]
	}
	switch {
	case backend.Err != nil:
		return nil, backend.Err
	case backend.DB == nil:
		return nil, fmt.Errorf("%s %w", m.Path, ErrNoBackend)
	}
	s := &Store{Backend: backend, content: backend.DB.Content()}
	// Every answer rests on the compaction's revision, so damage to it must be known.
	var state snapdb.State
	return s, s.scan(snapdb.Scan{Bucket: snapdb.MetaBucket}, func(item *snapdb.Item) error {
		if err := state.Set(snapdb.MetaBucket, item); err != nil && !errors.Is(err, snapdb.ErrUnknownKey) {
			s.Skipped.row(snapdb.MetaBucket, item, err)
		}
		return nil
	})
}

func (s *Store) scan(scan snapdb.Scan, visit func(*snapdb.Item) error) error {
	scan.Damaged = s.Skipped.page
	return s.DB.Scan(scan, visit)
}

// Record is one put or delete, as it is stored.
type Record struct {
	snapdb.KeyValue
	// Offset and Length place the encoded record in the file.
	Offset int64
	Length int
}

// Op is what a record does.
type Op string

// The ops. A Bump belongs to no key: a restore wrote it to raise the revision.
const (
	Put    Op = "put"
	Delete Op = "delete"
	Bump   Op = "bump"
)

// Op returns what the record does.
func (r *Record) Op() Op {
	switch {
	case r.Tombstone:
		return Delete
	case r.IsBump():
		return Bump
	}
	return Put
}

// Records calls visit for each sound record, oldest first. The record is valid
// only during the call, and snapdb.ErrStop ends the pass.
func (s *Store) Records(visit func(*Record) error) error {
	return s.records(snapdb.Scan{Bucket: snapdb.KeyBucket}, visit)
}

func (s *Store) records(scan snapdb.Scan, visit func(*Record) error) error {
	var r Record
	return s.scan(scan, func(item *snapdb.Item) error {
		if !s.decode(&r, item) {
			return nil
		}
		return visit(&r)
	})
}

func (s *Store) decode(r *Record, item *snapdb.Item) (sound bool) {
	if err := r.Decode(item); err != nil {
		s.Skipped.row(snapdb.KeyBucket, item, err)
		return false
	}
	r.Offset, r.Length = item.Offset, len(item.Value)
	return true
}

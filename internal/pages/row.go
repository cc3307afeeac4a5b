package pages

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Position is the place of a row in the key bucket.
type Position struct{ Main, Sub int64 }

// PositionOf is the same for a put and a delete.
func PositionOf(revision snapdb.Revision) Position { return Position{revision.Main, revision.Sub} }

// StartOf returns the position of a revision's first row.
func StartOf(revision int64) Position { return Position{Main: revision} }

// Compare orders positions as the key bucket does.
func (p Position) Compare(q Position) int {
	if p.Main != q.Main {
		return cmp.Compare(p.Main, q.Main)
	}
	return cmp.Compare(p.Sub, q.Sub)
}

// Before reports whether p comes first.
func (p Position) Before(q Position) bool {
	return p.Main < q.Main || (p.Main == q.Main && p.Sub < q.Sub)
}

// Next returns the following position in the same revision.
func (p Position) Next() Position { return Position{p.Main, p.Sub + 1} }

// Range is the positions from one up to, and not including, another.
type Range struct{ From, To Position }

// Row is one copy of a row of the key bucket, with hashes in place of its bytes.
type Row struct {
	snapdb.Revision
	Key string
	// KeyHash and Value are the [model.Hash] of the key and of the value.
	KeyHash, Value          uint64
	Created, Version, Lease int64
	// IsBump is set for the empty row that raises the revision.
	IsBump bool
	// HasZeros is set when it looks as if a page or a sector of its value was lost.
	HasZeros bool

	// Leaf may be nil for a row that was read through a tree.
	Leaf   *Page
	Offset int64
	Size   int
}

// NewRow sums up a decoded item of a db.
func NewRow(db *snapdb.DB, item *snapdb.Item, kv *snapdb.KeyValue) Row {
	return Row{
		Revision: kv.Revision, Key: string(kv.Key), KeyHash: model.Hash(kv.Key), Value: model.Hash(kv.Value),
		Created: kv.CreateRevision, Version: kv.Version, Lease: kv.Lease,
		IsBump: kv.IsBump(), HasZeros: db.SpansZeroedPage(item), Offset: item.Offset, Size: len(item.Value),
	}
}

// Position returns its place.
func (r *Row) Position() Position { return PositionOf(r.Revision) }

// IsPut reports whether the row gives a key a value.
func (r *Row) IsPut() bool { return !r.Tombstone && !r.IsBump }

// MayBeMadeBy reports whether a write can have made the row.
func (r *Row) MayBeMadeBy(w *model.Write) bool {
	if r.Tombstone {
		return w.MayDelete(r.Key)
	}
	return w.MayPut(r.Key, r.Value)
}

// Same reports whether two rows are alike in every field.
func (r *Row) Same(other *Row) bool {
	return r.Revision == other.Revision && r.Size == other.Size && r.KeyHash == other.KeyHash && r.Value == other.Value &&
		r.Created == other.Created && r.Version == other.Version && r.Lease == other.Lease
}

// MayBeCopyOf reports whether damage can have made one row of the other. It changes
// no size, and hardly both the key and the value.
func (r *Row) MayBeCopyOf(other *Row) bool {
	return r.Size == other.Size && (r.Key == other.Key || r.Value == other.Value)
}

// Read returns the bytes of a row that has a Leaf.
func (r *Row) Read() ([]byte, error) {
	value := make([]byte, r.Size)
	_, err := r.Leaf.File.DB.Content().ReadAt(value, r.Offset)
	return value, err
}

// LostSectorsOf reports whether this row is the other with some sectors of its file turned to zeros.
func (r *Row) LostSectorsOf(other *Row) (bool, error) {
	if r.Size != other.Size || r.Same(other) {
		return false, nil
	}
	ours, ourErr := r.Read()
	theirs, theirErr := other.Read()
	if err := errors.Join(ourErr, theirErr); err != nil {
		return false, err
	}
	for from := 0; from < len(ours); {
		to := min(from+disk.SectorSize-int((r.Offset+int64(from))%disk.SectorSize), len(ours))
		isZeros := len(bytes.TrimLeft(ours[from:to], "\x00")) == 0
		if !isZeros && !bytes.Equal(ours[from:to], theirs[from:to]) {
			return false, nil
		}
		from = to
	}
	return true, nil
}

// leafReader decodes the items of a leaf in turn. The zero value is before the first.
type leafReader struct {
	snapdb.KeyValue
	last Position
}

// decode reports whether the next item is sound: in order, and with numbers that etcd can have given it.
func (r *leafReader) decode(item *snapdb.Item) (isSound bool) {
	isSound = r.Decode(item) == nil && IsPossible(&r.KeyValue) && r.last.Before(PositionOf(r.Revision))
	if isSound {
		r.last = PositionOf(r.Revision)
	}
	return isSound
}

// IsPossible reports whether etcd can have written a row.
func IsPossible(kv *snapdb.KeyValue) bool {
	const mostKeys = 1 << 32 // a txn writes each key once
	switch {
	case kv.Sub >= mostKeys:
		return false
	case kv.IsBump():
		return true
	case kv.Tombstone:
		return len(kv.Key) > 0 && kv.ModRevision|kv.CreateRevision|kv.Version|kv.Lease == 0 && len(kv.Value) == 0
	}
	createdEarlier := kv.Version > 1 && kv.CreateRevision > 0 && kv.CreateRevision <= kv.Main
	createdNow := kv.Version == 1 && kv.CreateRevision == kv.Main
	return len(kv.Key) > 0 && kv.ModRevision == kv.Main && (createdEarlier || createdNow)
}

package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	// denseSpan is how far from either end every index or revision has a mark.
	denseSpan = 256
	// Further in, marks are at the multiples of a power of two that is about
	// this many times smaller than the distance to the nearer end.
	sparseness = 64
)

// Digests let two members be compared without their data. Each is a sum of
// hashes, given at marks that depend only on the number marked and its distance
// from the ends. So two members share marks close to where their overlap begins
// and ends, whatever their lag or compaction, and the window between two shared
// marks is the difference of the sums.
//
// For example, one log has sums 7 and 19 at indexes 100 and 200. Another was purged
// later, and has 2 and 14 there. Both grew by 12, so entries 101 to 200 agree. Two
// differences that cancel out go unseen, which happens about once in 2^64 times.
type Digests struct {
	// Log has, at each marked index, the sum over the committed entries up to it.
	Log []Mark `json:"log"`
	// Keys has, at each marked revision, the sum over the changes since the
	// compaction, and in Live the sum over the keys that then exist.
	Keys []Mark `json:"keys"`
	// Reached has the revision at some entries since the compaction, in order.
	Reached []Reached `json:"reached,omitempty"`
	// Auth has the sum over the users and roles, without passwords, at the auth revision.
	Auth *Mark `json:"auth,omitempty"`
	// Misapplied matters to a member that lags behind this one.
	Misapplied []Misapplied `json:"misapplied,omitempty"`
	// Tables is nil in a report of format 1.
	Tables *Tables `json:"tables,omitempty"`
}

// Mark is the sums at one index or revision.
type Mark struct {
	At   uint64 `json:"at"`
	Sum  Sum    `json:"sum"`
	Live Sum    `json:"live,omitempty"`
}

// Sum is a sum of hashes, modulo 2^64. It is hex in JSON, whose numbers many tools round.
type Sum uint64

// MarshalText writes the sum in hex.
func (s Sum) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(s), 16), nil }

// UnmarshalText reads a sum in hex.
func (s *Sum) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*s = Sum(n)
	return err
}

// marker says which numbers from first to last get a mark.
type marker struct {
	first, last uint64
	also        []uint64
}

func (m marker) marks(n uint64) bool {
	distance := min(n-m.first, m.last-n)
	step := uint64(1) << max(bits.Len64(distance/sparseness)-1, 0)
	return distance <= denseSpan || n%step == 0 || slices.Contains(m.also, n)
}

// hasher hashes what two members must agree on, and not how a release encodes it.
type hasher struct {
	buf []byte
}

func (h *hasher) sum(data, more []byte, numbers ...uint64) Sum {
	h.buf = binary.AppendUvarint(h.buf[:0], uint64(len(data)))
	for _, n := range numbers {
		h.buf = binary.AppendUvarint(h.buf, n)
	}
	h.buf = append(append(h.buf, data...), more...)
	digest := sha256.Sum256(h.buf)
	return Sum(binary.BigEndian.Uint64(digest[:]))
}

func (h *hasher) entry(e *wal.Entry) Sum { return h.sum(e.Data, nil, e.Index, e.Term, uint64(e.Type)) }

func (h *hasher) record(kv *snapdb.KeyValue) Sum {
	return h.sum(kv.Key, kv.Value, uint64(kv.Main), uint64(kv.Sub), uint64(kv.CreateRevision), uint64(kv.Version), uint64(kv.Lease))
}

// AddDigests reads all of the member's log and db. It also marks the ends of
// the other reports, so that nothing they share with it is left out.
func (r *Report) AddDigests(ctx context.Context, m *datadir.Member, others ...*Report) error {
	m = m.WithContext(ctx)
	var indexes, applied, revisions []uint64
	othersApplied := uint64(math.MaxUint64)
	var othersHave uint64
	if len(others) > 0 {
		othersHave = slices.MinFunc(others, func(a, b *Report) int { return cmp.Compare(a.committed(), b.committed()) }).committed()
	}
	for _, other := range others {
		if other.ConsistentIndex != nil {
			othersApplied = min(othersApplied, *other.ConsistentIndex)
			applied = append(applied, *other.ConsistentIndex)
		}
		indexes = append(indexes, value(other.FirstIndex)-1, other.committed())
		revisions = append(revisions, uint64(value(other.CompactRevision)), uint64(value(other.Revision)))
	}
	r.Format = ReportFormat
	r.Time = time.Now().UTC().Truncate(time.Second)
	r.Digests = &Digests{Log: []Mark{}, Keys: []Mark{}}
	logged, err := proof.ReadLogged(m.Log, proof.WholeLog)
	if err == nil {
		err = errors.Join(
			r.Digests.addLog(m, indexes), r.Digests.addKeys(m.Current().Backend, revisions), r.Digests.addReached(m, logged, applied),
			r.Digests.addAuth(m.Current().Backend), r.Digests.addTables(m, othersApplied), r.Digests.addMisapplied(m, logged, othersHave),
		)
	}
	if err != nil && len(r.Damage) > 0 && ctx.Err() == nil { // the damage explains it, and the report is still of use
		r.Digests = nil
		return nil
	}
	return err
}

func (d *Digests) addLog(m *datadir.Member, also []uint64) error {
	if m.Log == nil {
		return nil
	}
	last := min(m.Committed(), m.Log.Last())
	marker := marker{m.Log.UnbrokenFrom(last), last, also}
	mark := Mark{At: marker.first}
	d.Log = append(d.Log, mark)
	var h hasher
	for e, err := range m.Log.Entries(marker.first+1, last) {
		if err != nil {
			return err
		}
		mark.At = e.Index
		mark.Sum += h.entry(e)
		if marker.marks(e.Index) {
			d.Log = append(d.Log, mark)
		}
	}
	return nil
}

func (d *Digests) addKeys(backend *datadir.Backend, also []uint64) error {
	if backend.DB == nil {
		return nil
	}
	marker := marker{uint64(max(backend.Compacted(), 1)), uint64(backend.Revision), also}
	mark := Mark{At: marker.first}
	var h hasher
	live := map[Sum]Sum{} // by the key's hash
	err := eachRecord(backend.DB, func(kv *snapdb.KeyValue) {
		if revision := uint64(kv.Main); revision > mark.At {
			if marker.marks(mark.At) {
				d.Keys = append(d.Keys, mark)
			}
			mark.At = revision
		}
		key, sum := h.sum(kv.Key, nil), h.record(kv)
		if uint64(kv.Main) > marker.first {
			mark.Sum += sum
		}
		mark.Live -= live[key]
		delete(live, key)
		if !kv.Tombstone {
			live[key] = sum
			mark.Live += sum
		}
	})
	d.Keys = append(d.Keys, mark)
	return err
}

// addAuth leaves out the password hashes, which 3.4 salts anew on each member.
func (d *Digests) addAuth(backend *datadir.Backend) error {
	if backend.DB == nil {
		return nil
	}
	d.Auth = &Mark{At: backend.AuthRevision}
	var h hasher
	return errors.Join(
		eachRow(backend.DB, snapdb.AuthUsersBucket, func(item *snapdb.Item) {
			user, _ := snapdb.DecodeUser(item)
			d.Auth.Sum += h.sum(item.Key, []byte(strings.Join(user.Roles, "\x00")))
		}),
		eachRow(backend.DB, snapdb.AuthRolesBucket, func(item *snapdb.Item) { d.Auth.Sum += h.sum(item.Key, item.Value, 0) }),
	)
}

// eachRow passes over damage. The report has that already, also for a row that does not decode.
func eachRow(db *snapdb.DB, bucket snapdb.Bucket, visit func(*snapdb.Item)) error {
	return db.Scan(snapdb.Scan{Bucket: bucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		visit(item)
		return nil
	})
}

func eachRecord(db *snapdb.DB, visit func(*snapdb.KeyValue)) error {
	var kv snapdb.KeyValue
	return eachRow(db, snapdb.KeyBucket, func(item *snapdb.Item) {
		if kv.Decode(item) == nil && !kv.IsBump() {
			visit(&kv)
		}
	})
}

// window is the numbers after one and up to another.
type window struct {
	after, upTo uint64
}

// compareMarks returns the first window in which two lists differ, or else the
// window between the first and last mark that they share. With none shared, both are nil.
func compareMarks(a, b []Mark) (differs, agrees *window) {
	var previousA, previousB *Mark
	for len(a) > 0 && len(b) > 0 {
		switch x, y := &a[0], &b[0]; {
		case x.At < y.At:
			a = a[1:]
		case y.At < x.At:
			b = b[1:]
		case agrees == nil && x.Live != y.Live:
			return &window{0, x.At}, nil
		case agrees != nil && (x.Live != y.Live || x.Sum-previousA.Sum != y.Sum-previousB.Sum):
			return &window{previousA.At, x.At}, nil
		default:
			if agrees == nil {
				agrees = &window{after: x.At}
			}
			agrees.upTo = x.At
			previousA, previousB = x, y
			a, b = a[1:], b[1:]
		}
	}
	return nil, agrees
}

// overlap is what both members hold. Neither list may be empty.
func overlap(a, b []Mark) window {
	return window{max(a[0].At, b[0].At), min(a[len(a)-1].At, b[len(b)-1].At)}
}

// value returns what a report's field points to, or zero where that part was not seen.
func value[T any](field *T) (zero T) {
	if field == nil {
		return zero
	}
	return *field
}

// committed counts an applied entry as committed, as datadir does.
func (r *Report) committed() uint64 { return max(value(r.CommitIndex), value(r.ConsistentIndex)) }

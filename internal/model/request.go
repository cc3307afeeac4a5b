package model

import (
	"iter"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/ahead"
	"github.com/etcdmend/etcdmend/wal"
)

// Request is an entry, with all that the ledger before it says of it.
type Request struct {
	Index uint64
	// Paths are none if it cannot write, or is opaque: it cannot be followed, and may have written any key.
	Paths    []*Path
	IsOpaque bool
	// OpaquePuts are the keys that an opaque txn puts on any of its ways.
	OpaquePuts []string
	// Admitted says whether auth and alarms let it through, and IsUnrestricted whether those are surely off.
	Admitted       Answer
	IsUnrestricted bool
	// CompactsTo is the revision of a compaction, and Grants the lease of a grant whose ID is surely new.
	CompactsTo, Grants int64

	leases map[int64]Answer
}

// MayWrite reports whether the request can make a revision.
func (r *Request) MayWrite() bool { return r.IsOpaque || len(r.Paths) > 0 }

// HasLease says whether the request finds a lease that it names.
func (r *Request) HasLease(id int64) Answer { return r.leases[id] }

// Follow moves the ledger past the entries with after < index <= upTo, and yields each as a
// request. It works ahead of the caller, who must leave the ledger alone until the loop ends.
func (l *Ledger) Follow(log *wal.Log, after, upTo uint64) iter.Seq2[*Request, error] {
	return ahead.Of(func(yield func(*Request, error) bool) {
		var e entries.Entry
		isUnrestricted := l.Unrestricted()
		for raw, err := range log.Entries(after+1, upTo) {
			if err != nil {
				yield(nil, err)
				return
			}
			e.Decode(raw)
			r := l.requestOf(&e, isUnrestricted)
			l.PassEntry(&e)
			if MovesLedger(e.Kind) {
				isUnrestricted = l.Unrestricted()
			}
			if !yield(r, nil) {
				return
			}
		}
	})
}

func (l *Ledger) requestOf(e *entries.Entry, isUnrestricted bool) *Request {
	var d decoder
	paths, isFollowed := d.paths(e)
	r := &Request{Index: e.Index, Paths: paths, IsOpaque: !isFollowed, Admitted: Yes, IsUnrestricted: isUnrestricted}
	switch e.Kind {
	case entries.Compaction:
		r.CompactsTo = e.Request().GetCompaction().GetRevision()
	case entries.LeaseGrant:
		grant := e.Request()
		if id := grant.GetLeaseGrant().GetID(); l.HasLease(id) == No || ServerChoseID(grant) {
			r.Grants = id
		}
	default:
	}
	if r.IsOpaque {
		e.Ops(func(op entries.Op) {
			if op.Type == entries.PutOp {
				r.OpaquePuts = append(r.OpaquePuts, string(op.Key))
			}
		})
	}
	if !isUnrestricted || d.readsRevision || r.IsOpaque {
		r.Admitted = l.Admits(e.Request())
	}
	for _, path := range paths {
		for i := range path.Writes {
			w := &path.Writes[i]
			w.Bytes = nil
			if w.Lease != 0 {
				r.noteLease(w.Lease, l.HasLease(w.Lease))
			}
		}
	}
	return r
}

func (r *Request) noteLease(id int64, exists Answer) {
	if r.leases == nil {
		r.leases = map[int64]Answer{}
	}
	r.leases[id] = exists
}

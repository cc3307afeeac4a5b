package model

import (
	"bytes"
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
	// AnyWay has the writes of an opaque request on all of its ways, unless it cannot be decoded.
	AnyWay *Path
	// Admitted says whether auth and alarms let it through, and IsUnrestricted whether those are surely off.
	Admitted       Answer
	IsUnrestricted bool
	// Provisos may be set if Admitted is Maybe. Passage is zero unless it is a put that would be a precedent.
	Provisos *Provisos
	Passage  Passage
	// CompactsTo is the revision of a compaction, and Grants the lease of a grant whose ID seems to be new.
	CompactsTo, Grants int64

	leases map[int64]Answer
	// opaqueTxn is the request of an entry that has too many ways.
	opaqueTxn []byte
}

// Narrow gives an opaque txn its paths, if some keys leave few enough of them open.
func (r *Request) Narrow(keys *Keys) {
	if r.opaqueTxn == nil {
		return
	}
	d := decoder{keys: keys}
	if paths, isFollowed := d.request(r.opaqueTxn); isFollowed {
		r.Paths, r.IsOpaque = paths, false
	}
}

// MayWrite reports whether the request can make a revision.
func (r *Request) MayWrite() bool { return r.IsOpaque || len(r.Paths) > 0 }

// IsRevoke reports whether it ends a lease.
func (r *Request) IsRevoke() bool { return len(r.Paths) == 1 && r.Paths[0].IsRevoke() }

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
		if id := grant.GetLeaseGrant().GetID(); l.HasLease(id) == No || ServerMayHaveChosenID(grant) {
			r.Grants = id
		}
	default:
	}
	if r.IsOpaque && e.Kind != entries.Unknown {
		r.AnyWay = &Path{Writes: OpaqueWrites(e)}
		paths = []*Path{r.AnyWay}
	}
	if r.IsOpaque && e.Kind == entries.Txn && !e.InvalidUTF8 {
		r.opaqueTxn = bytes.Clone(e.Data)
	}
	if !isUnrestricted || d.readsRevision || r.IsOpaque {
		request := e.Request()
		r.Admitted = l.Admits(request)
		if r.Admitted == Maybe && request != nil {
			r.Provisos = l.provisosFor(request)
		}
		if request.GetLeaseGrant() == nil && NeedsSpace(request) == Yes {
			r.Passage = l.passageOf(request)
		}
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

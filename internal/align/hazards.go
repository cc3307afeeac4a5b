package align

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	alarmKind       entries.Kind = "alarm"
	authDisableKind entries.Kind = "auth_disable"
)

type loggedEntry struct {
	index   uint64
	kind    entries.Kind
	request *etcdserverpb.InternalRaftRequest
}

// hazards is what could make etcd reject a write at some point of the log. It
// errs towards yes: raising an alarm, or turning auth on, can be a repetition.
type hazards struct {
	alarm, auth  bool
	authRevision uint64         // at the consistent index
	leases       map[int64]bool // that surely exist
}

func loadHazards(backend *datadir.Backend) (*hazards, error) {
	h := &hazards{
		alarm: len(backend.Alarms) > 0 || backend.Partial, auth: backend.AuthEnabled,
		authRevision: backend.AuthRevision, leases: map[int64]bool{},
	}
	if backend.DB == nil {
		return h, nil
	}
	return h, backend.DB.Scan(snapdb.Scan{Bucket: snapdb.LeaseBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if lease, err := snapdb.DecodeLease(item); err == nil {
			h.leases[lease.ID] = true
		}
		return nil
	})
}

// stepBack moves to before an entry, and returns it as a request if it can write.
func (h *hazards) stepBack(e loggedEntry) *request {
	switch e.kind {
	case entries.LeaseGrant:
		delete(h.leases, e.request.GetLeaseGrant().GetID())
	case alarmKind:
		h.alarm = h.alarm || e.request.GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET
	case authDisableKind:
		h.auth = true
	default:
		r := newRequest(e.index, e.request)
		if r != nil {
			h.assess(r, e.request)
		}
		return r
	}
	return nil
}

func (h *hazards) assess(r *request, decoded *etcdserverpb.InternalRaftRequest) {
	// Even root is denied if auth changed after it logged in.
	header := decoded.GetHeader()
	currentRoot := header.GetUsername() == "root" && header.GetAuthRevision() >= h.authRevision
	r.mayBeDenied = h.alarm || h.auth && !currentRoot || ReadsRevision(decoded.GetTxn())
	for _, path := range r.paths {
		if slices.ContainsFunc(path.Writes, h.mayFail) {
			r.fragile = append(r.fragile, path)
		}
	}
}

func (h *hazards) mayFail(w Write) bool {
	if w.Put == nil {
		return w.Delete == nil
	}
	return w.Put.GetLease() != 0 && !h.leases[w.Put.GetLease()] || w.Put.GetIgnoreValue() || w.Put.GetIgnoreLease()
}

// ReadsRevision reports whether a txn reads at a revision, which may be compacted.
func ReadsRevision(txn *etcdserverpb.TxnRequest) bool {
	return txn != nil && slices.ContainsFunc(slices.Concat(txn.GetSuccess(), txn.GetFailure()), func(op *etcdserverpb.RequestOp) bool {
		return op.GetRequestRange().GetRevision() != 0 || ReadsRevision(op.GetRequestTxn())
	})
}

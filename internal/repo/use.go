package repo

import (
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/wal"
)

// The current timeline is the one that clients wrote to last. The time of a file cannot show that, as an old
// member writes to its log when it merely boots. But etcd makes each request's ID from the time at which its
// server started. So a write that no saver saw come is dated by that start, which is never too late.

// An ID has two bytes of its member, five of milliseconds, and one that counts and carries over into those.
const (
	idCounterBits, idTimeBits = 8, 40
	// idDisorder is the most by which the IDs of requests in flight differ.
	idDisorder = 20 * time.Millisecond
)

func (r request) proposer() uint64 { return r.ID >> (idCounterBits + idTimeBits) }

// serverStart is zero if there is no request. A clock that was ahead of this host's gives a time long past.
func (r request) serverStart() time.Time {
	if r.ID == 0 {
		return time.Time{}
	}
	now := time.Now().UnixMilli()
	age := (now - int64(r.ID>>idCounterBits)) & (1<<idTimeBits - 1)
	return time.UnixMilli(now - age).UTC()
}

// cannotPrecede reports a request at a lower index than another, from a later run of the same member. No one history has both.
func (r request) cannotPrecede(other request) bool {
	isEarlierEntry := r.ID != 0 && r.Index < other.Index
	return isEarlierEntry && r.proposer() == other.proposer() && r.serverStart().Sub(other.serverStart()) > idDisorder
}

// hasLaterRun reports whether a member has committed a start of etcd that cannot precede a request.
func hasLaterRun(m *datadir.Member, than request) bool {
	return slices.ContainsFunc(m.EventsIn(0, committedIndex(m)), func(e datadir.Event) bool {
		at, err := positionIn(m, e.Index)
		return err == nil && at.Request.cannotPrecede(than)
	})
}

// hasLaterRun is the same for the entries in memory.
func (f *follower) hasLaterRun(than request) bool {
	cannotPrecede := func(e entry) bool { return e.request().cannotPrecede(than) }
	return than.ID != 0 && slices.ContainsFunc(f.entries[:f.committed-f.saved.Index], cannotPrecede)
}

// lastUse returns a time by which clients wrote some entries. It is zero if they wrote none.
func (f *follower) lastUse(stored []entry) time.Time {
	for _, e := range slices.Backward(stored) {
		switch wasSeenToCome := e.silent != 0; {
		case !isWrite(e.kind()):
		case wasSeenToCome || !f.isReplaced:
			return f.written
		default:
			return e.request().serverStart()
		}
	}
	return time.Time{}
}

// lastUseOf is lastUse for the committed entries of a member's log.
func lastUseOf(m *datadir.Member) (used time.Time, err error) {
	for raw, err := range m.Log.Entries(0, committedIndex(m)) {
		if err != nil {
			return used, err
		}
		if isWrite(kindOf(raw)) {
			used = latest(used, requestOf(raw).serverStart())
		}
	}
	return used, nil
}

func (e entry) kind() entries.Kind {
	var raw wal.Entry
	if (&wal.Record{Data: e.raw}).Entry(&raw) != nil {
		return entries.Unknown
	}
	return kindOf(&raw)
}

func kindOf(raw *wal.Entry) entries.Kind {
	var decoded entries.Entry
	decoded.Decode(raw)
	return decoded.Kind
}

// isWrite leaves out what etcd may do with no client, such as ending a lease.
func isWrite(kind entries.Kind) bool {
	isAuthChange := strings.HasPrefix(string(kind), "auth_") && apply.ChangesData(kind)
	return isAuthChange || slices.Contains([]entries.Kind{entries.Put, entries.DeleteRange, entries.Txn, entries.LeaseGrant}, kind)
}

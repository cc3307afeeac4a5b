package repo

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/wal"
)

// The current timeline is the one that clients wrote to last. The time of a file cannot show that, as an old
// member writes to its log when it merely boots. But etcd makes each request's ID from the time at which its
// server started. So a write that no saver saw come is from after that start, and after the last save.
// Where that leaves the order of two timelines open, the user must choose.

// An ID has two bytes of its member, five of milliseconds, and one that counts and carries over into those.
const (
	idCounterBits, idTimeBits = 8, 40
	// idDisorder is the most by which the IDs of requests in flight differ.
	idDisorder = 20 * time.Millisecond
)

func (r request) proposer() uint64 { return r.ID >> (idCounterBits + idTimeBits) }

// serverStart is zero if there is no request. A clock that was over a day ahead of this host's gives a time long past.
func (r request) serverStart() time.Time {
	if r.ID == 0 {
		return time.Time{}
	}
	tomorrow := time.Now().AddDate(0, 0, 1).UnixMilli()
	age := (tomorrow - int64(r.ID>>idCounterBits)) & (1<<idTimeBits - 1)
	return time.UnixMilli(tomorrow - age).UTC()
}

// cannotPrecede reports a request at a lower index than another, from a later run of the same member. No one history has both.
func (r request) cannotPrecede(other request) bool {
	isEarlierEntry := r.ID != 0 && r.Index < other.Index
	const proposerBits = 64 - idTimeBits - idCounterBits
	lead := time.Duration(int64((r.ID-other.ID)<<proposerBits)>>(proposerBits+idCounterBits)) * time.Millisecond // the time wraps around
	return isEarlierEntry && r.proposer() == other.proposer() && lead > idDisorder
}

// hasLaterRun reports whether a member has committed a start of etcd that cannot precede a request.
func hasLaterRun(m *datadir.Member, committed uint64, than request) bool {
	return slices.ContainsFunc(m.EventsIn(0, committed), func(e datadir.Event) bool {
		at, err := positionIn(m, e.Index)
		return err == nil && at.Request.cannotPrecede(than)
	})
}

// hasLaterRun is the same for the entries in memory.
func (f *follower) hasLaterRun(than request) bool {
	cannotPrecede := func(e entry) bool { return e.kind() == entries.ClusterMemberAttrSet && e.request().cannotPrecede(than) }
	return than.ID != 0 && slices.ContainsFunc(f.entries[:f.committed-f.saved.Index], cannotPrecede)
}

// earliestBy returns the start of a write's server, unless that is after the write was logged, and so by a wrong clock.
func (r request) earliestBy(logged time.Time) time.Time {
	if start := r.serverStart(); !start.After(logged) {
		return start
	}
	return time.Time{}
}

// use bounds the time of a client's last write.
type use struct {
	// Written is the earliest that it can be. It is the time itself in the timeline that was current, and for a write that a saver saw come.
	Written time.Time `json:"written,omitzero"`
	// WrittenBy is the latest. It leaves out writes that were first seen after a later start of etcd, as any old image has those, unless the repo shows them to be its own.
	WrittenBy time.Time `json:"written_by,omitzero"`
}

func (u use) or(other use) use {
	return use{latest(u.Written, other.Written), latest(u.WrittenBy, other.WrittenBy)}
}

func (u use) atLatest() time.Time { return latest(u.Written, u.WrittenBy) }

// lastUse is zero if clients wrote none of the entries in memory, up to an index.
func (f *follower) lastUse(upTo uint64) use {
	var by time.Time
	if f.pulse.voters == 1 { // any other may have booted with no quorum, which moves the time of its log and leaves no entry
		by = f.written
	}
	for _, e := range slices.Backward(f.entries) {
		switch kind, wasSeenToCome := e.kind(), e.silent != 0; {
		case kind == entries.ClusterMemberAttrSet:
			by = time.Time{}
		case e.index > upTo || !isWrite(kind):
		case !f.isReplaced:
			return use{Written: f.written}
		case e.term < f.term && f.pulse.voters != 1: // a follower may only have caught up
			return use{Written: e.request().earliestBy(f.written)}
		case wasSeenToCome:
			return use{Written: f.written}
		default:
			return use{latest(e.request().earliestBy(f.written), f.saved.Seen), by}
		}
	}
	return use{}
}

// lastUseOf is lastUse for the committed entries of a member's log. It also returns the last write of each run of etcd.
func (r *Repo) lastUseOf(m *datadir.Member) (used use, lastOfRuns []request, err error) {
	by, committed, isNewRun := r.lastWriteOf(m), committedIndex(m), true
	for raw, err := range m.Log.Entries(0, m.Log.Last()) {
		if err != nil {
			return used, nil, err
		}
		switch kind := kindOf(raw); {
		case kind == entries.ClusterMemberAttrSet:
			used.WrittenBy, isNewRun = time.Time{}, true
		case isWrite(kind) && raw.Index <= committed:
			if !isNewRun {
				lastOfRuns = lastOfRuns[:len(lastOfRuns)-1]
			}
			lastOfRuns, isNewRun = append(lastOfRuns, requestOf(raw)), false
			used = used.or(use{requestOf(raw).earliestBy(by), by})
		}
	}
	return used, lastOfRuns, nil
}

// firstOwn returns the first of a member's writes that comes after its log has parted from a span's, or zero.
func (r *Repo) firstOwn(ctx context.Context, m *datadir.Member, writes []request, s *span) (request, error) {
	for _, write := range writes {
		if _, fit, err := r.meetAt(ctx, s, m, write.Index); fit == contradicted || err != nil {
			return write, err
		}
	}
	return request{}, nil
}

// inDoubtNow is for [Repo.refuseRivals].
const inDoubtNow = "last (a later write will settle that)"

// rivalOf returns a span of another timeline that clients may have written to after a time, or nil.
func rivalOf(chosen *span, spans []*span, since time.Time) *span {
	for _, s := range spans {
		if s.Timeline != chosen.Timeline && s.isRestorable() && s.end.atLatest().After(since) {
			return s
		}
	}
	return nil
}

func (r *Repo) refuseRivals(chosen, rival *span, when string) error {
	return refusal.New(refusal.OutOfReach, "%s has two timelines that may have been the cluster's %s: %s; and %s. Name one with --span to read it", r.Location, when, chosen, rival)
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

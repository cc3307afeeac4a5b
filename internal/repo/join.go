package repo

import (
	"context"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// fit is what a member's log says of a position.
type fit int

const (
	unknown fit = iota
	// uncommitted is a position that the member has yet to commit.
	uncommitted
	confirmed
	contradicted
)

// committedIndex is the last entry that may be saved. A running member's tail may not be on its disk yet.
func committedIndex(m *datadir.Member) uint64 {
	switch {
	case isDBBesideLog(m):
		return m.Log.State.Commit
	case m.Running:
		return m.Committed()
	}
	return m.Certain()
}

// isDBBesideLog reports a db at an entry of a later term than the log has there. See [follower.hasLogged].
func isDBBesideLog(m *datadir.Member) bool {
	db := m.Current().Backend
	term, isKnown := m.Log.TermOrSnapshot(db.ConsistentIndex)
	return db.ConsistentIndex > m.Log.State.Commit && db.Term > term && isKnown && !m.JustRestored()
}

// requestOf is zero for an entry that no client or server asked for.
func requestOf(raw *wal.Entry) request {
	var e entries.Entry
	e.Decode(raw)
	id := max(e.Request().GetHeader().GetID(), e.Request().GetID())
	if e.V2 != nil {
		id = e.V2.ID
	}
	if id == 0 {
		return request{}
	}
	return request{raw.Index, raw.Term, id}
}

// positionIn returns the position of an index, which is at most the log's last.
func positionIn(m *datadir.Member, index uint64) (p position, err error) {
	const lookBack = 256
	p.Index = index
	p.Term, _ = m.Log.TermOrSnapshot(index)
	for raw, err := range m.Log.Entries(index-min(index, lookBack), index) {
		if err != nil {
			return p, err
		}
		if found := requestOf(raw); found.ID != 0 {
			p.Request = found
		}
	}
	if p.Request.ID == 0 {
		p.Request = firstRequestAfter(m, index)
	}
	return p, nil
}

func (h *header) requests() []request { return append(slices.Clone(h.Openings), h.Request) }

func (h *header) fitTo(m *datadir.Member) fit { return h.fitAt(m, committedIndex(m)) }

// fitAt goes by the member's log up to a committed entry.
func (h *header) fitAt(m *datadir.Member, committed uint64) fit {
	term, hasTerm := m.Log.TermOrSnapshot(min(h.Index, committed))
	isAhead := h.Index > committed
	if hasTerm && h.Term != 0 && (term > h.Term || (term < h.Term && !isAhead)) {
		return contradicted
	}
	result := unknown
	for _, want := range h.requests() {
		// A term begins with an empty entry, so the one before a request is of its term.
		if term, hasTerm := m.Log.TermOrSnapshot(want.Index - 1); hasTerm && want.ID != 0 && want.Index-1 <= committed && term != want.Term {
			return contradicted
		}
		for raw, err := range m.Log.Entries(want.Index, min(want.Index, committed)) {
			if err == nil && requestOf(raw) != want {
				return contradicted
			} else if err == nil && want == h.Request {
				result = confirmed
			}
		}
	}
	if isAhead || h.Request.Index > committed {
		return uncommitted
	}
	return result
}

// lastWrite is a time by which a member's log had all that it has now.
func (r *Repo) lastWrite(segment string) time.Time {
	const timeToCommit = 100 * time.Millisecond
	if written := modTime(segment).Add(timeToCommit); written.Before(time.Now()) {
		return r.onClock(written)
	}
	return r.now()
}

func (r *Repo) lastWriteOf(m *datadir.Member) time.Time {
	return r.lastWrite(m.Segments[len(m.Segments)-1].Path)
}

// meet returns the last header of a span that a member has come to, and what its log says of that.
func (r *Repo) meet(ctx context.Context, s *span, m *datadir.Member) (header, fit, error) {
	if m.Log == nil {
		return header{}, unknown, nil
	}
	return r.meetAt(ctx, s, m, committedIndex(m))
}

func (r *Repo) meetAt(ctx context.Context, s *span, m *datadir.Member, committed uint64) (header, fit, error) {
	if s.pruned || s.ID == "" || s.ClusterID != m.ClusterID() {
		return header{}, unknown, nil
	}
	for _, p := range slices.Backward(s.parts) {
		if p.first > committed {
			continue
		}
		headers, err := r.soundHeaders(ctx, s, p)
		if err != nil {
			return header{}, unknown, err
		}
		for _, h := range slices.Backward(headers) {
			if h.First > committed {
				continue
			}
			if result := h.fitAt(m, committed); result != uncommitted {
				return h, result, nil
			}
		}
	}
	// Nothing else tells a member that was rolled back to before a span from one that lags.
	result := s.start.fitAt(m, committed)
	if result == uncommitted && hasLaterRun(m, committed, s.start.Request) {
		result = contradicted
	}
	return s.start, result, nil
}

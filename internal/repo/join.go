package repo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/wal"
)

// fit is what a member's log says of a position.
type fit int

const (
	unknown fit = iota
	// ahead is a position that the member has yet to commit.
	ahead
	confirmed
	contradicted
)

// committedIndex is the last entry that may be saved. A running member's tail may not be on its disk yet.
func committedIndex(m *datadir.Member) uint64 {
	if m.Running {
		return m.Committed()
	}
	return m.Certain()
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
	return p, nil
}

func (h *header) requests() []request { return append(slices.Clone(h.Openings), h.Request) }

func (h *header) fitTo(m *datadir.Member) fit {
	committed := committedIndex(m)
	term, hasTerm := m.Log.TermOrSnapshot(min(h.Index, committed))
	isAhead := h.Index > committed
	if hasTerm && h.Term != 0 && (term > h.Term || (term < h.Term && !isAhead)) {
		return contradicted
	}
	result := unknown
	for _, want := range h.requests() {
		for raw, err := range m.Log.Entries(want.Index, min(want.Index, committed)) {
			if err == nil && requestOf(raw) != want {
				return contradicted
			} else if err == nil && want == h.Request {
				result = confirmed
			}
		}
	}
	if isAhead {
		return ahead
	}
	return result
}

// lastWrite is a time by which a member's log had all that it has now.
func lastWrite(segment string) time.Time {
	const timeToCommit = 100 * time.Millisecond
	if written := modTime(segment).Add(timeToCommit); written.Before(now()) {
		return written.UTC()
	}
	return now()
}

func lastWriteOf(m *datadir.Member) time.Time { return lastWrite(m.Segments[len(m.Segments)-1].Path) }

// meet returns the last header of a span that a member has come to, and what its log says of that.
func (r *Repo) meet(ctx context.Context, s *span, m *datadir.Member) (header, fit, error) {
	if m.Log == nil || s.pruned || s.ID == "" || s.ClusterID != m.ClusterID() {
		return header{}, unknown, nil
	}
	begun, _ := slices.BinarySearch(s.chunks, committedIndex(m)+1)
	for _, first := range slices.Backward(s.chunks[:begun]) {
		h, err := r.readHeader(ctx, s.chunkName(first), s.ID)
		if errors.As(err, new(*pieceError)) {
			return h, unknown, nil
		}
		if result := h.fitTo(m); result != ahead || err != nil {
			return h, result, err
		}
	}
	return s.start, s.start.fitTo(m), nil
}

// errTooSoon is a member that may yet catch up with another saver's span.
var errTooSoon = errors.New("the member is behind the repo")

// join returns the span that a member's log continues, and where. It prefers the oldest, so
// that savers who began one each come together again. Without one it begins a new span.
func (s *saver) join(ctx context.Context, m *datadir.Member, mayWait bool) (*span, header, error) {
	spans, err := s.repo.spans(ctx)
	if err != nil {
		return nil, header{}, err
	}
	known := slices.DeleteFunc(slices.Clone(spans), func(old *span) bool { return old.ID == "" })
	for _, old := range known {
		at, result, err := s.repo.meet(ctx, old, m)
		isSame := result == confirmed || (result == unknown && old.ID == s.ownSpan && at.Name == old.start.Name)
		if err != nil || (isSame && m.Log.Reach(at.Index) >= committedIndex(m)) {
			s.ownSpan = ""
			return old, at, err
		}
	}
	next := &span{number: len(spans) + 1, origin: origin{ID: rand.Text(), Timeline: 1, ClusterID: m.ClusterID(), MemberID: m.ID(), Source: sourceOf(m)}}
	if len(known) > 0 {
		if next.Timeline, err = s.timelineFor(ctx, m, known, mayWait); err != nil {
			return nil, header{}, err
		}
	}
	db := m.Current().Backend
	next.start = header{Name: next.name("span"), origin: next.origin, Revision: db.Revision, Seen: now()}
	if next.start.position, err = positionIn(m, db.ConsistentIndex); err != nil {
		return nil, header{}, err
	}
	if db.DB == nil || db.ConsistentIndex > m.Log.Last() || m.Log.Reach(db.ConsistentIndex) < committedIndex(m) {
		return nil, header{}, fmt.Errorf("the db of %s is missing, or its log does not go on from it; run: %s", m.Path, text.Command(append([]string{"verify"}, m.Args()...)...))
	}
	return next, next.start, nil
}

// timelineFor returns that of the newest span after a mere gap, and a new one if the member's history is another.
// A member that only lags begins no span, or its old state would pass for the cluster's newest.
func (s *saver) timelineFor(ctx context.Context, m *datadir.Member, known []*span, mayWait bool) (int, error) {
	newest := slices.MaxFunc(known, byRecency)
	highest := slices.MaxFunc(known, func(a, b *span) int { return cmp.Compare(a.Timeline, b.Timeline) })
	isOfThisCluster := func(old *span) bool {
		return old.ClusterID == m.ClusterID() && (m.Restored() || old.start.fitTo(m) != contradicted)
	}
	isRestoredInPlace := m.Restored() && slices.ContainsFunc(known, func(old *span) bool { return old.Source == sourceOf(m) })
	if !slices.ContainsFunc(known, isOfThisCluster) && !isRestoredInPlace && !s.AfterRestore {
		return 0, refusal.New(refusal.OtherCluster, "%s has the history of cluster %s, and %s, of cluster %s, shares none of it. Give each cluster a repo of its own",
			s.repo.Location, newest.ClusterID, m.Path, m.ClusterID())
	}
	_, result, err := s.repo.meet(ctx, newest, m)
	if err != nil {
		return 0, err
	}
	term, _ := m.Log.TermOrSnapshot(committedIndex(m))
	isBehind := committedIndex(m) < newest.end.Index || term < newest.end.Term
	hasOwnBeginning := m.Restored() && result != confirmed && newest.start.fitTo(m) != confirmed
	isAnotherHistory := result == contradicted || newest.ClusterID != m.ClusterID()
	hasLiveSaver := now().Sub(newest.end.Seen) < 2*s.Interval+joinPatience
	switch {
	case mayWait && m.Running && !isAnotherHistory && hasLiveSaver && (isBehind || result == unknown):
		return 0, errTooSoon
	case isAnotherHistory || hasOwnBeginning || (isBehind && s.AfterRestore):
		return highest.Timeline + 1, nil
	case isBehind:
		return 0, refusal.New(refusal.BehindRepo, "%s is at entry %d, behind the repo's %d, so it has nothing to add", m.Path, committedIndex(m), newest.end.Index)
	}
	return newest.Timeline, nil
}

func sourceOf(m *datadir.Member) string {
	host, _ := os.Hostname() // without one, the path must do
	dir, _ := filepath.Abs(m.Root)
	return host + ":" + dir
}

package repo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/wal"
)

// errTooSoon is a member that may yet catch up with another saver's span.
var errTooSoon = errors.New("the member is behind the repo")

// join returns the span that a member's log continues, and where. It prefers the oldest, so
// that savers who began one each come together again. Without one it begins a new span.
func (s *saver) join(ctx context.Context, m *datadir.Member, spans []*span) (*span, header, error) {
	known := slices.DeleteFunc(slices.Clone(spans), func(old *span) bool { return old.ID == "" })
	next := &span{number: 1, origin: origin{
		ID: rand.Text(), Timeline: 1, ClusterID: m.ClusterID(), MemberID: m.ID(), Source: s.source(), Birth: birthOf(m), Keys: digestOf(s.marker.Recipients),
	}}
	var continued *span
	isKin := false
	for _, old := range known {
		at, met, err := s.repo.meet(ctx, old, m)
		if err != nil {
			return nil, header{}, err
		}
		if met == confirmed && m.Log.Reach(at.Index) >= committedIndex(m) {
			if old.Keys == next.Keys && old.end.Encrypted == s.marker.Encrypted {
				s.awaitedSince = time.Time{}
				return old, at, nil
			}
			continued = old
		}
		isKin = isKin || old.sharesPast(m, met)
	}
	if n := len(spans); n > 0 {
		next.number = spans[n-1].number + 1
	}
	if err := s.prepareStart(m, next); err != nil {
		return nil, header{}, err
	}
	var err error
	if continued != nil && committedIndex(m) >= continued.end.Index {
		next.Timeline, next.Birth = continued.Timeline, continued.Birth
	} else if len(known) > 0 {
		err = s.place(ctx, m, next, known, isKin)
	}
	// It comes after the spans that it goes on from or replaces, whatever the clocks say. Any other history may be an old copy.
	if mayBeOldMember := len(known) > 0 && m.Running && !s.AfterRestore; !mayBeOldMember {
		next.start.Written = s.repo.lastWriteOf(m)
	}
	for _, old := range known {
		if old.Timeline == next.Timeline || (m.Running && m.Restored()) {
			next.start.Written = latest(next.start.Written, old.end.Written.Add(time.Microsecond))
		}
	}
	next.start.origin = next.origin
	return next, next.start, err
}

// prepareStart refuses a member whose span no other saver could know for its own.
func (s *saver) prepareStart(m *datadir.Member, next *span) (err error) {
	db := m.Current().Backend
	if db.DB == nil || db.ConsistentIndex > m.Log.Last() || m.Log.Reach(db.ConsistentIndex) < committedIndex(m) || isDBBesideLog(m) {
		return fmt.Errorf("the db of %s is missing, or its log does not go on from it; run: %s", m.Path, text.Command(append([]string{"verify"}, m.Args()...)...))
	}
	next.start = header{Name: next.name("span"), Revision: db.Revision, Seen: s.repo.now()}
	if next.start.position, err = positionIn(m, db.ConsistentIndex); err == nil && next.start.Request.ID == 0 {
		return refusal.New(refusal.BehindRepo, "etcd has yet to serve on %s, so it has nothing to add", m.Path)
	}
	return err
}

// place gives a new span the newest one's timeline after a mere gap, and a new one if the member's history is another.
// A member that only lags begins no span, or its old state would pass for the cluster's newest.
func (s *saver) place(ctx context.Context, m *datadir.Member, next *span, known []*span, isKin bool) error {
	newest := slices.MaxFunc(known, byRecency)
	_, met, err := s.repo.meet(ctx, newest, m)
	if err != nil {
		return err
	}
	term, _ := m.Log.TermOrSnapshot(committedIndex(m))
	isBehind := committedIndex(m) < newest.end.Index || term < newest.end.Term
	isBornAnew := m.Restored() && met != confirmed && newest.start.fitTo(m) != confirmed
	if hasBirths := next.Birth.ID != 0 && newest.Birth.ID != 0; hasBirths {
		isBornAnew = next.Birth != newest.Birth
	}
	isAnotherHistory := met == contradicted || newest.ClusterID != m.ClusterID() || isBornAnew
	if m.Running && !isAnotherHistory && (isBehind || met != confirmed) && s.mayYetJoin(newest) {
		return errTooSoon
	}
	if err := s.requireSameCluster(ctx, m, known, isKin); err != nil {
		return err
	}
	switch {
	case isAnotherHistory || (isBehind && s.AfterRestore):
		next.Timeline = slices.MaxFunc(known, func(a, b *span) int { return cmp.Compare(a.Timeline, b.Timeline) }).Timeline + 1
	case isBehind:
		return refusal.New(refusal.BehindRepo, "%s is at entry %d, behind the repo's %d, so it has nothing to add", m.Path, committedIndex(m), newest.end.Index)
	default:
		next.Timeline, next.Birth = newest.Timeline, cmp.Or(newest.Birth, next.Birth)
	}
	return nil
}

// mayYetJoin reports whether another saver may be carrying a span on. It asks no other host's clock.
func (s *saver) mayYetJoin(newest *span) bool {
	if s.awaitedSince.IsZero() || s.awaitedEnd != newest.end.Index {
		s.awaitedEnd, s.awaitedSince = newest.end.Index, time.Now()
	}
	return time.Since(s.awaitedSince) < s.Interval+joinPatience
}

// requireSameCluster takes evidence, or the user's word. A cluster with another ID must also be where one of the savers was,
// or it could be a copy that was restored for a test.
func (s *saver) requireSameCluster(ctx context.Context, m *datadir.Member, known []*span, isKin bool) error {
	files, err := s.repo.inventory(ctx)
	if err != nil {
		return err
	}
	savers, err := s.repo.savers(ctx, files)
	isInPlace := slices.ContainsFunc(known, func(old *span) bool { return old.ClusterID == m.ClusterID() || old.Source == s.source() }) ||
		slices.ContainsFunc(savers, func(other Saver) bool { return other.Source == s.source() })
	if err != nil || (isKin && isInPlace) || s.AfterRestore {
		return err
	}
	return refusal.New(refusal.OtherCluster, "%s has the history of cluster %s, and %s, of cluster %s, shares none of it that can be seen. Give each cluster a repo of its own",
		s.repo.Location, slices.MaxFunc(known, byRecency).ClusterID, m.Path, m.ClusterID())
}

func (s *saver) source() string {
	dir, _ := filepath.Abs(s.Dir)
	return s.repo.Host + ":" + dir
}

// showsUse reports whether entries make their span the one that clients have written to last. An old member that merely
// boots must not, so in a span that another has replaced, a write counts only if it follows a start that had a quorum, or was seen to come.
func (f *follower) showsUse(stored []entry) bool {
	if !f.isReplaced {
		return slices.ContainsFunc(stored, func(e entry) bool { return isWrite(e.kind()) })
	}
	for _, e := range stored {
		kind := e.kind()
		if isStart := kind == entries.ClusterMemberAttrSet || kind == entries.V2; isStart {
			f.hasRestarted = true
		}
		if isWrite(kind) && (f.hasRestarted || e.silent != 0) {
			return true
		}
	}
	return false
}

func (e entry) kind() entries.Kind {
	var raw wal.Entry
	var decoded entries.Entry
	if (&wal.Record{Data: e.raw}).Entry(&raw) == nil {
		decoded.Decode(&raw)
	}
	return decoded.Kind
}

// isWrite leaves out what etcd may do with no client, such as ending a lease.
func isWrite(kind entries.Kind) bool {
	isAuthChange := strings.HasPrefix(string(kind), "auth_") && apply.ChangesData(kind)
	return isAuthChange || slices.Contains([]entries.Kind{entries.Put, entries.DeleteRange, entries.Txn, entries.LeaseGrant}, kind)
}

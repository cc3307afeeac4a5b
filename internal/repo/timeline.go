package repo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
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
	meetings, err := s.repo.meetAll(ctx, known, m)
	if err != nil {
		return nil, header{}, err
	}
	var continued *span
	isKin := false
	for _, old := range meetings {
		if old.fit == confirmed && !partsFrom(meetings, old.Timeline) && m.Log.Reach(old.at.Index) >= committedIndex(m) {
			if old.Keys == next.Keys && old.end.Encrypted == s.marker.Encrypted {
				s.awaitedSince = time.Time{}
				return old.span, old.at, nil
			}
			continued = old.span
		}
		isKin = isKin || old.sharesPast(m, old.fit)
	}
	if n := len(spans); n > 0 {
		next.number = spans[n-1].number + 1
	}
	if err := s.prepareStart(m, next); err != nil {
		return nil, header{}, err
	}
	if continued != nil && committedIndex(m) >= continued.end.Index {
		next.Timeline, next.Birth = continued.Timeline, continued.Birth
		if first, last := continued.end.Index+1, next.start.Index; first <= last {
			s.Say(fmt.Sprintf("the keys have changed, so %s will be in no span. The new base has their writes", text.Span("entry", first, last)))
		}
	} else if len(known) > 0 {
		err = s.place(ctx, m, next, meetings, isKin)
	}
	if err == nil {
		next.start.use, err = s.dateStart(ctx, m, next, known)
	}
	next.start.origin = next.origin
	return next, next.start, err
}

// meeting is a span, with what [Repo.meet] returns for it.
type meeting struct {
	*span
	at  header
	fit fit
}

func (r *Repo) meetAll(ctx context.Context, spans []*span, m *datadir.Member) (meetings []meeting, err error) {
	for _, s := range spans {
		at, fit, err := r.meet(ctx, s, m)
		if err != nil {
			return nil, err
		}
		meetings = append(meetings, meeting{s, at, fit})
	}
	return meetings, nil
}

// partsFrom asks every span of a timeline, as a member that is rolled back may still have the end of an earlier one.
func partsFrom(meetings []meeting, timeline int) bool {
	return slices.ContainsFunc(meetings, func(m meeting) bool { return m.Timeline == timeline && m.fit == contradicted })
}

// dateStart returns when clients last used the history of a new span, and notes when they first did. A restore counts as a use.
func (s *saver) dateStart(ctx context.Context, m *datadir.Member, next *span, known []*span) (use, error) {
	onWord := use{Written: s.repo.lastWriteOf(m)}
	if len(known) == 0 {
		return onWord, nil
	}
	used, writes, err := s.repo.lastUseOf(m)
	if err != nil {
		return used, err
	}
	if newest := slices.MaxFunc(known, byRecency); newest.Timeline != next.Timeline {
		own, err := s.repo.firstOwn(ctx, m, writes, newest)
		if err != nil {
			return used, err
		}
		if own.ID != 0 {
			next.Began, used.WrittenBy = own.serverStart(), onWord.Written
		}
	}
	if s.AfterRestore {
		used = used.or(onWord)
	}
	isNoOlder := func(old *span) bool {
		return !cmp.Or(old.Birth, old.start.Request).serverStart().Before(next.Birth.serverStart())
	}
	isNewRestore := m.Restored() && !slices.ContainsFunc(known, isNoOlder)
	if isNewRestore {
		next.Began = next.Birth.serverStart()
		used = used.or(use{Written: next.Began})
	}
	// It comes after the spans that it goes on from or replaces, whatever the savers' clocks say.
	for _, old := range known {
		if old.Timeline == next.Timeline {
			used = used.or(old.end.use)
		} else if isNewRestore && m.Running {
			used = used.or(use{Written: old.end.atLatest().Add(time.Microsecond)})
		}
	}
	return used, nil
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
func (s *saver) place(ctx context.Context, m *datadir.Member, next *span, known []meeting, isKin bool) error {
	last := slices.MaxFunc(known, func(a, b meeting) int { return byRecency(a.span, b.span) })
	newest, met := last.span, last.fit
	term, _ := m.Log.TermOrSnapshot(committedIndex(m))
	isBehind := committedIndex(m) < newest.end.Index || term < newest.end.Term
	isBornAnew := m.Restored() && met != confirmed && newest.start.fitTo(m) != confirmed
	if hasBirths := next.Birth.ID != 0 && newest.Birth.ID != 0; hasBirths {
		isBornAnew = next.Birth != newest.Birth
	}
	isAnotherHistory := partsFrom(known, newest.Timeline) || newest.ClusterID != m.ClusterID() || isBornAnew
	if m.Running && !isAnotherHistory && (isBehind || met != confirmed) && s.mayYetJoin(newest) {
		return errTooSoon
	}
	if err := s.requireSameCluster(ctx, m, known, newest, isKin); err != nil {
		return err
	}
	switch {
	case isAnotherHistory || (isBehind && s.AfterRestore):
		next.Timeline = slices.MaxFunc(known, func(a, b meeting) int { return cmp.Compare(a.Timeline, b.Timeline) }).Timeline + 1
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
func (s *saver) requireSameCluster(ctx context.Context, m *datadir.Member, known []meeting, newest *span, isKin bool) error {
	held, err := s.repo.holdings(ctx)
	isInPlace := slices.ContainsFunc(known, func(old meeting) bool { return old.ClusterID == m.ClusterID() || old.Source == s.source() }) ||
		slices.ContainsFunc(held.savers, func(other Saver) bool { return other.Source == s.source() })
	if err != nil || (isKin && isInPlace) || s.AfterRestore {
		return err
	}
	return refusal.New(refusal.OtherCluster, "%s has the history of cluster %s, and %s, of cluster %s, shares none of it that can be seen. Give each cluster a repo of its own",
		s.repo.Location, newest.ClusterID, m.Path, m.ClusterID())
}

func (s *saver) source() string {
	dir, _ := filepath.Abs(s.Dir)
	return s.repo.Host + ":" + dir
}

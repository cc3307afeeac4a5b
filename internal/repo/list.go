package repo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Listing is what a repo can restore, by its headers. [Repo.Verify] reads every file.
type Listing struct {
	Spans []Span `json:"spans"`
	// Kept are the single moments from before the spans, oldest first.
	Kept   []KeptMoment `json:"kept"`
	Savers []Saver      `json:"savers"`
	// Drill is the last one, or nil.
	Drill *Drill `json:"drill"`
	// BehindSeconds is the time since a saver last saw the cluster. It is nil for a repo with no span.
	BehindSeconds *float64 `json:"behind_seconds"`
	// Damaged counts the files with a bad header that the listing met.
	Damaged int `json:"damaged"`
	// Problems are the reasons not to trust that the newest moment restores.
	Problems []string `json:"problems"`
}

// Span is an unbroken run of moments.
type Span struct {
	Number   int `json:"span"`
	Timeline int `json:"timeline"`
	// IsCurrent is set for the timeline that the cluster has gone on with.
	IsCurrent bool      `json:"current"`
	ClusterID snapdb.ID `json:"cluster_id"`
	From      time.Time `json:"from"`
	To        time.Time `json:"to"`
	// LastRevision may be short by the last tenth of a second.
	FirstRevision int64  `json:"first_revision"`
	LastRevision  int64  `json:"last_revision"`
	FirstIndex    uint64 `json:"first_index"`
	LastIndex     uint64 `json:"last_index"`
	Bases         int    `json:"bases"`
	Encrypted     bool   `json:"encrypted"`
	// LastBase is when the newest base was stored.
	LastBase time.Time `json:"last_base"`
}

// KeptMoment is a [Moment] with the span that it is of.
type KeptMoment struct {
	Span int `json:"span"`
	Moment
}

// List needs no identity. The newest span comes last. With a maxAge, it also judges whether the savers are at work.
func (r *Repo) List(ctx context.Context, maxAge time.Duration) (listing *Listing, err error) {
	err = r.whileTidied(ctx, outerBases, func(files holdings, spans []*span) (isSound bool, err error) {
		listing, err = r.list(ctx, files, spans, maxAge)
		return err == nil && len(listing.Problems) == 0, err
	})
	return listing, err
}

func (r *Repo) list(ctx context.Context, files holdings, spans []*span, maxAge time.Duration) (listing *Listing, err error) {
	listing = &Listing{Spans: []Span{}, Kept: keptMoments(spans), Savers: files.savers, Problems: []string{}}
	if files.has(drillName) {
		drill, err := r.lastDrill(ctx)
		if err != nil {
			return nil, err
		} else if !drill.Time.IsZero() {
			listing.Drill = &drill
		} else {
			listing.add("the result of the last drill is damaged; run `etcdmend repo drill` again")
		}
	}
	for _, s := range spans {
		listing.Damaged += len(s.broken)
		for _, moment := range s.kept {
			if !slices.Contains(s.baseIndexes, moment.Index) {
				listing.add("the kept revision %d is lost, as %s is missing; the next prune forgets it", moment.Revision, s.baseName(moment.Index))
			}
		}
	}
	if listing.Damaged > 0 {
		listing.add("the repo is damaged; run: %s", r.verifyCommand())
	}
	spans = slices.SortedFunc(slices.Values(spans), byRecency)
	restorable := slices.DeleteFunc(slices.Clone(spans), func(s *span) bool { return !s.isRestorable() })
	hasLostItsBase := len(spans) > 0 && !spans[len(spans)-1].pruned && !spans[len(spans)-1].isRestorable()
	if hasLostItsBase {
		listing.add("span %d, the newest, has no sound base. A running saver stores one within 100 uploads", spans[len(spans)-1].number)
	} else if len(restorable) == 0 {
		listing.add("the repo has nothing to restore yet")
	}
	if len(restorable) == 0 {
		return listing, nil
	}
	newest, current := restorable[len(restorable)-1], spans[len(spans)-1].Timeline
	for _, s := range restorable {
		first, last := s.bases[0], s.bases[len(s.bases)-1]
		listing.Spans = append(listing.Spans, Span{
			s.number, s.Timeline, s.Timeline == current, s.ClusterID, first.Seen, s.end.Seen,
			first.Revision, s.end.Revision, first.Index, s.end.Index, len(s.baseIndexesFrom(first.Index)), first.Encrypted, cmp.Or(last.Taken, last.Seen),
		})
	}
	if rival := rivalOf(newest, spans, newest.used); rival != nil {
		listing.add("%v", r.refuseRivals(newest, rival, inDoubtNow))
	}
	listing.BehindSeconds = new(max(r.now().Sub(newest.end.Seen), 0).Seconds())
	hole, err := r.firstHole(ctx, newest, newest.bases[len(newest.bases)-1])
	if hole != nil {
		listing.add("the newest moment cannot be restored, as the repo lacks %s; run: %s", hole, r.verifyCommand())
	}
	if maxAge != 0 && !hasLostItsBase {
		listing.judgeSavers(newest, r.now(), maxAge)
	}
	return listing, err
}

func (l *Listing) add(format string, args ...any) {
	l.Problems = append(l.Problems, fmt.Sprintf(format, args...))
}

const (
	// clockSlack is how far two hosts' clocks may differ unnoticed.
	clockSlack = 30 * time.Second
	// leaseSlack is longer than Kubernetes leaves any Lease alone.
	leaseSlack = time.Minute
)

func (l *Listing) judgeSavers(newest *span, now time.Time, maxAge time.Duration) {
	end := newest.end
	switch age := now.Sub(end.Seen); {
	case age > maxAge:
		l.add("the repo is more than %v behind: is a saver running, on the data dir that etcd is using?", maxAge)
	case age < -clockSlack:
		l.add("the repo's newest stamp is %v in the future, so a clock is wrong, and its age is not known", -age.Round(time.Second))
	case !end.Renewed.IsZero() && now.Sub(end.Renewed) > max(maxAge, leaseSlack):
		l.add("no Lease of Kubernetes has been renewed for %v: is the saver's member cut off from its cluster?", now.Sub(end.Renewed).Round(time.Second))
	}
	for _, saver := range l.Savers {
		if isAtWork := now.Sub(saver.Seen) < maxAge+2*statusEvery; isAtWork && saver.Trouble != "" {
			l.add("the saver of %s says: %s", text.Line(saver.Source), text.Line(saver.Trouble))
		}
		if lead := saver.Seen.Sub(now); lead > clockSlack && saver.isRecentIn(newest.bases[len(newest.bases)-1]) {
			l.add("the saver of %s dates its work %v in the future, so a clock is wrong", text.Line(saver.Source), lead.Round(time.Second))
		}
	}
	if l.Drill != nil && l.Drill.Trouble != "" {
		l.add("the last drill failed: %s", text.Line(l.Drill.Trouble))
	}
}

// HighestRevision returns the last that any span has come to, in any timeline.
func (r *Repo) HighestRevision(ctx context.Context) (highest int64, err error) {
	spans, err := r.spans(ctx)
	for _, s := range spans {
		highest = max(highest, s.start.Revision, s.end.Revision)
	}
	return highest, err
}

package repo

import (
	"context"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Listing is what a repo can restore, by its headers. [Repo.Verify] reads every file.
type Listing struct {
	Spans []Span `json:"spans"`
	// BehindSeconds is the time since a saver last saw the cluster. It is nil for a repo with no span.
	BehindSeconds *float64 `json:"behind_seconds"`
	// Damaged counts the files with a bad header that the listing met.
	Damaged int `json:"damaged"`
}

// Span is an unbroken run of moments.
type Span struct {
	Number    int       `json:"span"`
	Timeline  int       `json:"timeline"`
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
}

// List needs no identity. The newest span comes last.
func (r *Repo) List(ctx context.Context) (*Listing, error) {
	spans, err := r.spans(ctx)
	if err != nil {
		return nil, err
	}
	listing := &Listing{Spans: []Span{}}
	slices.SortFunc(spans, byRecency)
	for _, s := range spans {
		listing.Damaged += len(s.broken)
		if !s.isRestorable() {
			continue
		}
		first := s.bases[0]
		listing.Spans = append(listing.Spans, Span{
			s.number, s.Timeline, s.ClusterID, first.Seen, s.end.Seen, first.Revision, s.end.Revision, first.Index, s.end.Index, len(s.bases), first.Encrypted,
		})
		listing.BehindSeconds = new(max(now().Sub(s.end.Seen), 0).Seconds()) // the last one stays
	}
	return listing, nil
}

// HighestRevision returns the last that any span has come to, in any timeline. That of a pruned span is its first.
func (r *Repo) HighestRevision(ctx context.Context) (highest int64, err error) {
	spans, err := r.spans(ctx)
	for _, s := range spans {
		highest = max(highest, s.start.Revision, s.end.Revision)
	}
	return highest, err
}

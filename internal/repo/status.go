package repo

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"
)

// statusEvery is the time between two signs of life from a saver.
const statusEvery = time.Minute

const saversFolder = "savers"

// Saver is what one of them last said of itself.
type Saver struct {
	// Source is its host and its data dir.
	Source string    `json:"source"`
	Seen   time.Time `json:"seen"`
	// Trouble is what keeps its work from being trusted, or is empty.
	Trouble string `json:"trouble,omitempty"`

	// These say how far it had come.
	span   int
	spanID string
	index  uint64
}

// isRecentIn reports whether the saver has been at work since a base was taken. It asks no clock.
func (s Saver) isRecentIn(base header) bool { return s.spanID == base.ID && s.index >= base.Index }

// reportStatus writes the saver's own file, if that is due or out of date.
func (f *follower) reportStatus(ctx context.Context, trouble string) error {
	isSame := trouble == f.status.Trouble && f.status.spanID == f.span.ID && f.status.index >= min(f.base.newest.Index, f.saved.Index)
	if isSame && time.Since(f.statusTime) < statusEvery {
		return nil
	}
	status := Saver{f.source(), f.repo.now(), trouble, f.span.number, f.span.ID, f.saved.Index}
	if err := f.storeStatus(ctx, status); err != nil {
		return err
	}
	if trouble != "" && trouble != f.status.Trouble {
		f.Say(trouble)
	}
	f.status, f.statusTime = status, time.Now()
	return nil
}

func (s *saver) storeStatus(ctx context.Context, status Saver) error {
	h := header{Name: fmt.Sprintf("%s/%.8x", saversFolder, sha256.Sum256([]byte(status.Source))), Seen: status.Seen, Trouble: status.Trouble}
	h.Source, h.Span, h.ID, h.Index = status.Source, status.span, status.spanID, status.index
	return s.write(ctx, h, replacing, nil)
}

// savers passes over a damaged file, as no moment needs one, and its saver writes it again.
func (r *Repo) savers(ctx context.Context, files inventory) ([]Saver, error) {
	savers := []Saver{}
	for _, name := range files[saversFolder] {
		h, err := r.readHeader(ctx, saversFolder+"/"+name, "")
		if err == nil {
			savers = append(savers, Saver{h.Source, h.Seen, h.Trouble, h.Span, h.ID, h.Index})
		} else if !isBroken(err) {
			return nil, err
		}
	}
	return savers, nil
}

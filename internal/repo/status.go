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

	// reached is the end of what it had saved, with the number of that span.
	reached header
}

// isRecentIn reports whether the saver has been at work since a base was taken. It asks no clock.
func (s Saver) isRecentIn(base header) bool {
	return s.reached.ID == base.ID && s.reached.Index >= base.Index
}

// reportStatus writes the saver's own file, if that is due or out of date.
func (f *follower) reportStatus(ctx context.Context, trouble string) error {
	isSame := trouble == f.status.Trouble && f.status.reached.ID == f.span.ID && f.status.reached.Index >= min(f.base.newest.Index, f.saved.Index)
	if isSame && time.Since(f.statusTime) < statusEvery {
		return nil
	}
	status := Saver{f.source(), f.repo.now(), trouble, f.reached()}
	if err := f.storeStatus(ctx, status); err != nil {
		return err
	}
	if trouble != "" && trouble != f.status.Trouble {
		f.Say(trouble)
	}
	f.status, f.statusTime = status, time.Now()
	return nil
}

func (f *follower) reached() header {
	return header{Span: f.span.number, origin: origin{ID: f.span.ID, Timeline: f.span.Timeline}, position: position{Index: f.saved.Index}, use: f.saved.use}
}

func (s *saver) storeStatus(ctx context.Context, status Saver) error {
	h := status.reached
	h.Name = fmt.Sprintf("%s/%.8x", saversFolder, sha256.Sum256([]byte(status.Source)))
	h.Source, h.Seen, h.Trouble = status.Source, status.Seen, status.Trouble
	return s.write(ctx, h, replacing, nil)
}

// savers passes over a damaged file, as no moment needs one, and its saver writes it again.
func (r *Repo) savers(ctx context.Context, files inventory) ([]Saver, error) {
	savers := []Saver{}
	for _, name := range files[saversFolder] {
		h, err := r.readHeader(ctx, saversFolder+"/"+name, "")
		if err == nil {
			savers = append(savers, Saver{h.Source, h.Seen, h.Trouble, h})
		} else if !isBroken(err) {
			return nil, err
		}
	}
	return savers, nil
}

package repo

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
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
}

// reportStatus writes the saver's own file, if that is due or out of date.
func (s *saver) reportStatus(ctx context.Context, trouble string) error {
	if trouble == s.status.Trouble && time.Since(s.statusTime) < statusEvery {
		return nil
	}
	status := Saver{s.source(), now(), trouble}
	name := fmt.Sprintf("%s/%.8x", saversFolder, sha256.Sum256([]byte(status.Source)))
	if err := s.write(ctx, header{Name: name, origin: origin{Source: status.Source}, Seen: status.Seen, Trouble: trouble}, replacing, nil); err != nil {
		return err
	}
	if trouble != "" && trouble != s.status.Trouble {
		s.Say(trouble)
	}
	s.status, s.statusTime = status, time.Now()
	return nil
}

// savers passes over a damaged file, as no moment needs one, and its saver writes it again.
func (r *Repo) savers(ctx context.Context) ([]Saver, error) {
	savers := []Saver{}
	names, err := r.store.list(ctx, saversFolder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		h, err := r.readHeader(ctx, saversFolder+"/"+name, "")
		if err == nil {
			savers = append(savers, Saver{h.Source, h.Seen, h.Trouble})
		} else if !errors.As(err, new(*pieceError)) {
			return nil, err
		}
	}
	return savers, nil
}

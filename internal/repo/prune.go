package repo

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"
)

// Pruned counts what a prune removed, or would.
type Pruned struct {
	Spans  int `json:"spans"`
	Bases  int `json:"bases"`
	Chunks int `json:"chunks"`
	// From is the oldest moment that is left.
	From time.Time `json:"from"`
}

// Prune drops what no moment of the last period needs. It always keeps the newest moment.
// It records each span's new floor before it removes anything, so a prune that dies leaves only litter.
func (r *Repo) Prune(ctx context.Context, keep time.Duration, dryRun bool) (pruned Pruned, err error) {
	spans, err := r.spans(ctx)
	if err != nil {
		return pruned, err
	}
	restorable, err := r.restorable(spans, 0)
	if err != nil {
		return pruned, err
	}
	cutoff, newest := now().Add(-keep), restorable[0]
	// Older spans go only for a newest one that can be restored.
	_, isNewestSound, err := r.soundBase(ctx, newest, now())
	for i := 0; i < len(spans) && err == nil; i++ {
		s, floor := spans[i], spans[i].start
		isOver := s.number != newest.number && s.ID != "" && s.end.Seen.Before(cutoff) && isNewestSound
		if isOver && !s.pruned {
			floor.Pruned = true
			pruned.Spans++
		} else if base, found, baseErr := r.soundBase(ctx, s, cutoff); found {
			floor = base
		} else {
			err = baseErr
		}
		if !floor.Pruned && s.isRestorable() && (pruned.From.IsZero() || floor.Seen.Before(pruned.From)) {
			pruned.From = floor.Seen
		}
		if err == nil {
			err = r.raiseFloor(ctx, s, floor, dryRun, &pruned)
		}
	}
	if err != nil || dryRun {
		return pruned, err
	}
	return pruned, r.store.sweep()
}

// soundBase returns a span's last base from before a time that passes its checksum.
func (r *Repo) soundBase(ctx context.Context, s *span, before time.Time) (base header, found bool, err error) {
	for _, base := range slices.Backward(s.bases) {
		if base.Seen.After(before) {
			continue
		}
		if _, err := r.read(ctx, base.Name, s.ID, nil); !errors.As(err, new(*pieceError)) {
			return base, err == nil, err
		}
	}
	return header{}, false, nil
}

func (r *Repo) raiseFloor(ctx context.Context, s *span, floor header, dryRun bool, pruned *Pruned) error {
	bases, basesErr := r.indexesIn(ctx, s.name("bases"))
	chunks, err := r.indexesIn(ctx, s.name("log"))
	if err := errors.Join(err, basesErr); err != nil {
		return err
	}
	var doomed []string
	for _, index := range bases {
		if floor.Pruned || index < floor.Index {
			doomed = append(doomed, s.baseName(index))
			pruned.Bases++
		}
	}
	for i, first := range chunks {
		isBelowFloor := i+1 < len(chunks) && chunks[i+1] <= floor.Index+1
		if floor.Pruned || isBelowFloor {
			doomed = append(doomed, s.chunkName(first))
			pruned.Chunks++
		}
	}
	if dryRun {
		return nil
	}
	if floor.Index > s.start.Index || floor.Pruned != s.pruned {
		floor.Name, floor.Size = s.name("floor"), 0
		err := r.write(ctx, floor, replacing, nil)
		// A full disk has no room even for the floor, so the oldest files go first.
		for ; len(doomed) > 0 && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)); doomed = doomed[1:] {
			if err = r.store.remove(ctx, doomed[0]); err == nil {
				err = r.write(ctx, floor, replacing, nil)
			}
		}
		if err != nil {
			return err
		}
	}
	for _, name := range doomed {
		if err := r.store.remove(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

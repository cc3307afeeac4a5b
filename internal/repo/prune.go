package repo

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Pruned counts what a prune removed, or would.
type Pruned struct {
	Spans int `json:"spans"`
	Bases int `json:"bases"`
	// Chunks counts a pack as one.
	Chunks int `json:"chunks"`
	// From is the oldest moment that is left, but for the Kept single ones.
	From time.Time `json:"from"`
	Kept int       `json:"kept"`
}

// newFloor is what a prune leaves of a span.
type newFloor struct {
	header
	span *span
}

// Prune drops what is not to be kept. It always keeps the newest moment.
// It records each span's new floor before it removes anything, so a prune that dies leaves only litter.
func (r *Repo) Prune(ctx context.Context, keep Retention, dryRun bool) (pruned Pruned, err error) {
	floors, err := r.planFloors(ctx, keep)
	if err != nil {
		return pruned, err
	}
	for _, f := range floors {
		if f.Pruned && !f.span.pruned {
			pruned.Spans++
		}
		if !f.Pruned && f.span.isRestorable() && (pruned.From.IsZero() || f.Seen.Before(pruned.From)) {
			pruned.From = f.Seen
		}
		bases, parts, notes := f.below()
		pruned.Bases, pruned.Chunks, pruned.Kept = pruned.Bases+len(bases), pruned.Chunks+len(parts), pruned.Kept+len(f.Kept)
		if dryRun {
			continue
		}
		if err := r.raise(ctx, f, slices.Concat(bases, parts, notes)); err != nil {
			return pruned, err
		}
	}
	if dryRun {
		return pruned, nil
	}
	return pruned, r.store.sweep()
}

func (r *Repo) planFloors(ctx context.Context, keep Retention) (floors []*newFloor, err error) {
	files, spans, err := r.survey(ctx, everyBase)
	if err != nil {
		return nil, err
	}
	restorable, err := r.restorable(spans, 0)
	if err != nil {
		return nil, err
	}
	newest := restorable[0]
	cutoff := r.present(files.savers, newest).Add(-keep.Period)
	// Older spans go only for a newest one that can be restored.
	_, isNewestSound, err := r.lastSound(ctx, newest, newest.bases)
	if err != nil {
		return nil, err
	}
	for _, s := range spans {
		f := &newFloor{s.start, s}
		floors = append(floors, f)
		// A slow clock may have dated any one file, so all before it must be old too.
		young := slices.IndexFunc(s.bases, func(base header) bool { return base.Seen.After(cutoff) })
		isOld := s.ID != "" && young < 0 && s.end.Seen.Before(cutoff)
		if hasLostAllFiles := s.ID == "" && len(s.baseIndexes)+len(s.parts) == 0; hasLostAllFiles {
			isOld = slices.ContainsFunc(spans, func(later *span) bool {
				return later.number > s.number && later.ID != "" && later.start.Seen.Before(cutoff)
			})
		}
		if s != newest && isOld && isNewestSound {
			f.Pruned, f.Revision = true, max(f.Revision, s.end.Revision)
			continue
		}
		if young < 0 {
			young = len(s.bases)
		}
		if base, found, err := r.lastSound(ctx, s, s.bases[:young]); err != nil {
			return nil, err
		} else if found {
			f.header = base
		}
	}
	return floors, r.chooseKept(ctx, keep, floors)
}

// present is the time by the slowest clock of this host and of the savers at work, so that one which runs ahead drops nothing early.
func (r *Repo) present(savers []Saver, newest *span) time.Time {
	present, recentBase := r.now(), newest.bases[max(len(newest.bases)-2, 0)]
	for _, saver := range savers {
		if isOwnClock := strings.HasPrefix(saver.Source, r.Host+":"); !isOwnClock && saver.isRecentIn(recentBase) && saver.Seen.Before(present) {
			present = saver.Seen
		}
	}
	return present
}

// lastSound returns the last of some bases that passes its checksum.
func (r *Repo) lastSound(ctx context.Context, s *span, bases []header) (base header, found bool, err error) {
	for _, base := range slices.Backward(bases) {
		if _, err := r.read(ctx, base.Name, s.ID, nil); !isBroken(err) {
			return base, err == nil, err
		}
	}
	return header{}, false, nil
}

// below names the files that the floor makes needless.
func (f *newFloor) below() (bases, parts, notes []string) {
	s := f.span
	for _, index := range s.baseIndexes {
		isKept := slices.ContainsFunc(f.Kept, func(m Moment) bool { return m.Index == index })
		if !isKept && (f.Pruned || index < f.Index) {
			bases = append(bases, s.baseName(index))
		}
	}
	for place, p := range s.parts {
		if f.Pruned || s.isBelow(place, f.Index) {
			parts = append(parts, s.partName(p))
		}
	}
	needed := s.noteFilesFor(f.Index, math.MaxUint64)
	for _, name := range s.noteFiles {
		if f.Pruned || !slices.Contains(needed, name) {
			notes = append(notes, s.name(timesFolder, name))
		}
	}
	return bases, parts, notes
}

func (r *Repo) raise(ctx context.Context, f *newFloor, doomed []string) error {
	if s := f.span; f.Index > s.start.Index || f.Pruned != s.pruned || !slices.Equal(f.Kept, s.kept) {
		f.Name, f.Size = s.name("floor"), 0
		err := r.write(ctx, f.header, replacing, nil)
		// A full disk has no room even for the floor, so the oldest files go first.
		for ; len(doomed) > 0 && isFull(err); doomed = doomed[1:] {
			if err = r.store.remove(ctx, doomed[0]); err == nil {
				err = r.write(ctx, f.header, replacing, nil)
			}
		}
		if err != nil {
			return err
		}
	}
	return r.removeAll(ctx, doomed)
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

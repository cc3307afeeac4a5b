package repo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// defaultPackSize keeps a day at one chunk a second to 108 packs, and a week's listing to two pages of S3's.
	defaultPackSize = 800
	largestPack     = 12 << 20
	// packAge is when chunks are merged that are too few to fill a pack.
	packAge = time.Hour
)

// looseChunks is how many of the newest stay on their own, so that the savers find each other's by name.
func (s *saver) looseChunks() int { return max(s.PackSize/16, 2) }

func (f *follower) isMerging() bool {
	select {
	case <-f.merging:
		f.merging = nil
	default:
	}
	return f.merging != nil
}

func (f *follower) awaitMerge() {
	if f.merging != nil {
		<-f.merging
	}
}

// beginMerge works beside the follower, so that a backlog does not hold up the log.
func (f *follower) beginMerge(ctx context.Context, s *span) {
	f.merging = make(chan struct{})
	go func(done chan<- struct{}) {
		defer close(done)
		if err := f.merge(ctx, s); err != nil && ctx.Err() == nil && !isRoutine(err) {
			f.Say(fmt.Sprintf("cannot merge old chunks: %v", err))
		}
	}(f.merging)
}

// batch is a run of sound chunks.
type batch struct {
	part
	content []byte
	names   []string
	seen    time.Time
}

func (b *batch) add(c chunk) {
	if len(b.names) == 0 {
		b.first, b.seen = c.First, c.Seen
	}
	b.last, b.content, b.names = c.Index, append(b.content, c.sealed...), append(b.names, c.Name)
}

// merge joins a span's old chunks into packs. Several savers may do so at once.
func (s *saver) merge(ctx context.Context, span *span) error {
	loose := slices.DeleteFunc(span.partsAfter(span.start.Index), part.isPack)
	loose = loose[:max(len(loose)-s.looseChunks(), 0)]
	if len(loose) < s.looseChunks() {
		return nil
	}
	isOld := func(seen time.Time) bool { return s.repo.now().Sub(seen) > packAge }
	if oldest, err := s.repo.readHeader(ctx, span.partName(loose[0]), span.ID); len(loose) < s.PackSize && (err != nil || !isOld(oldest.Seen)) {
		return nil // an error will come again
	}
	var b batch
	for c := range s.repo.chunksIn(ctx, span, loose, onlyChecked) {
		switch {
		case isMissing(c.err): // another saver is at it, or a prune
			return nil
		case isBroken(c.err):
			continue
		case c.err != nil:
			return c.err
		}
		isFull := len(b.names) == s.PackSize || len(b.content)+len(c.sealed) > largestPack
		leavesPack := span.packWith(b.first, b.last) != span.packWith(c.First, c.Index)
		if len(b.names) > 0 && (isFull || leavesPack || c.First != b.last+1) {
			if err := s.pack(ctx, span, b); err != nil {
				return err
			}
			b = batch{}
		}
		b.add(c)
	}
	if len(b.names) == s.PackSize || (len(b.names) >= s.looseChunks() && isOld(b.seen)) {
		return s.pack(ctx, span, b)
	}
	return nil
}

// pack removes a batch's chunks only once a pack with them has been read back whole. A merge that was killed has left one already.
func (s *saver) pack(ctx context.Context, span *span, b batch) error {
	if err := s.requireSameRepo(ctx); err != nil {
		return err
	}
	p := span.packWith(b.first, b.last)
	if !p.isPack() {
		p = b.part
		content := io.NewSectionReader(bytes.NewReader(b.content), 0, int64(len(b.content)))
		if err := s.repo.store.put(ctx, span.partName(p), content, replacing); err != nil {
			return err
		}
	}
	headers, err := s.repo.soundHeaders(ctx, span, p)
	reached := b.first - 1
	for _, h := range headers {
		if h.First <= reached+1 {
			reached = max(reached, h.Index)
		}
	}
	if err != nil || reached < b.last {
		return err
	}
	return s.repo.removeAll(ctx, b.names)
}

func (r *Repo) removeAll(ctx context.Context, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	if group.SetLimit(1); r.isBucket() {
		group.SetLimit(fetchWidth)
	}
	for _, name := range names {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return r.store.remove(ctx, name)
		})
	}
	return group.Wait()
}

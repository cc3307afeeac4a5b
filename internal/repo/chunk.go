package repo

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/wal"
)

const (
	// maxChunkSize is about the most that a saver keeps in memory.
	maxChunkSize = 8 << 20
	// These keep a header within its limit.
	maxStamps, maxOpenings = 1500, 200
	// headEvery is how many chunks may come between two heads. The head is what shows that the last chunks are missing.
	headEvery = 10
)

// store uploads one file: a chunk, or else the head, which says that there was nothing to save.
// A stopped member shows nothing of what its cluster does, so it leaves the head to grow old.
func (f *follower) store(ctx context.Context, isCurrent bool) error {
	before := f.saved.Index
	if err := f.storeCommitted(ctx); err != nil {
		return err
	}
	if err := f.storeNotes(ctx); err != nil {
		return err
	}
	f.ticksSinceHead++
	isDue := f.saved.Index == before || f.ticksSinceHead >= headEvery || !slices.Equal(f.sample, f.headSample)
	if !isCurrent || !f.Follow || !isDue {
		return nil
	}
	return f.storeHead(ctx)
}

func (f *follower) storeHead(ctx context.Context) error {
	if isBehind := f.awaited != nil || f.packedTo != 0; isBehind || !f.wasRunning {
		return nil
	}
	f.ticksSinceHead, f.headSample = 0, f.sample
	head := f.header(f.span.name("head"))
	head.Stamps, head.Sample = f.notes.between(f.saved.Index, f.saved.Index), f.sample
	return f.write(ctx, head, replacing, nil)
}

func (f *follower) header(name string) header {
	return header{
		Name: name, origin: f.span.origin, position: f.saved.position, Revision: f.revision, RevisionAfter: f.revisionAfter,
		Seen: cmp.Or(f.stamped, f.seen()), use: f.saved.use, Renewed: f.saved.Renewed, Logged: f.saved.Logged, Base: f.base.newest.Name, Witness: f.witness,
	}
}

// storeCommitted stores the committed entries, but for those that another saver has.
func (f *follower) storeCommitted(ctx context.Context) error {
	for {
		if err := f.lookForNext(ctx); err != nil {
			return err
		}
		switch {
		case f.committed == f.saved.Index, f.committed < f.packedTo:
			return nil
		case f.packedTo != 0, f.hasLaterRun(f.furthest):
			return errLookAgain
		case f.awaited == nil:
			err := f.storeChunk(ctx, onlyIfAbsent, f.saved.Number+1)
			if isOver := f.committed == f.saved.Index || (err != nil && !errors.Is(err, fs.ErrExist)); isOver {
				return err
			}
		case f.contradicts(f.awaited):
			return errLookAgain
		case f.committed < f.awaited.Index:
			return nil
		default:
			f.notes.areUnstored = true
			f.advance(*f.awaited)
		}
	}
}

// lookForNext finds out whether another saver has stored what follows.
func (f *follower) lookForNext(ctx context.Context) error {
	if f.awaited != nil || f.packedTo != 0 {
		return nil
	}
	theirs, err := f.repo.readHeader(ctx, f.span.chunkName(f.saved.Index+1), f.span.ID)
	if err == nil {
		f.awaited = &theirs
	}
	if !isMissing(err) {
		return err
	}
	// While this saver or its member was held up, that chunk may have gone into a pack.
	if isKeepingUp := time.Since(f.chunkStored) < 2*f.Interval; isKeepingUp || f.committed == f.saved.Index {
		return nil
	}
	end, err := f.repo.endOfPacks(ctx, f.span)
	if end > f.saved.Index {
		f.packedTo = end
	}
	return err
}

// contradicts is header.fitTo for the entries in memory.
func (f *follower) contradicts(h *header) bool {
	at := func(index uint64) entry { return f.entries[index-f.saved.Index-1] }
	has := func(index uint64) bool { return index > f.saved.Index && index <= f.committed }
	differs := func(want request) bool {
		isInOtherTerm := want.ID != 0 && has(want.Index-1) && at(want.Index-1).term != want.Term
		return isInOtherTerm || (has(want.Index) && at(want.Index).request() != want)
	}
	switch {
	case h.Index <= f.saved.Index || slices.ContainsFunc(h.requests(), differs):
		return true
	case h.Index > f.committed:
		return at(f.committed).term > h.Term
	}
	return at(h.Index).term != h.Term
}

func (e entry) request() request {
	var raw wal.Entry
	if (&wal.Record{Data: e.raw}).Entry(&raw) != nil {
		return request{}
	}
	return requestOf(&raw)
}

// renewsLease reports a write of one of Kubernetes' Leases, which come every few seconds for as long as the cluster serves.
func (e entry) renewsLease() bool {
	return bytes.Contains(e.raw, []byte("/leases/kube-")) && bytes.Contains(e.raw, []byte("coordination.k8s.io/"))
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func (f *follower) advance(to header) {
	f.entries = slices.Delete(f.entries, 0, int(to.Index-f.saved.Index))
	f.saved, f.awaited = to, nil
	f.base.logged.Store(&to)
}

// positionAt is [positionIn] for the entries in memory.
func (f *follower) positionAt(index uint64) position {
	p := f.saved.position
	for _, e := range slices.Backward(f.entries[:index-f.saved.Index]) {
		if e.index == index {
			p.Index, p.Term = e.index, e.term
		}
		if found := e.request(); found.ID != 0 {
			p.Request = found
			break
		}
	}
	return p
}

// storeChunk writes each entry as raft encodes it, after its length. It stops where a header has no room for more stamps.
func (f *follower) storeChunk(ctx context.Context, mode putMode, number int) error {
	h, last := f.header(f.span.chunkName(f.saved.Index+1)), f.committed
	if h.Stamps = f.notes.between(f.saved.Index, last); len(h.Stamps) > maxStamps {
		h.Stamps = h.Stamps[:maxStamps]
		last = h.Stamps[maxStamps-1].Index
		h.Revision, h.RevisionAfter = f.saved.Revision, f.saved.RevisionAfter
	}
	entries := f.entries[:last-f.saved.Index]
	h.First, h.position = f.saved.Index+1, f.positionAt(last)
	h.Number, h.use = number, f.saved.or(f.lastUse(last))
	var content []byte
	for _, e := range entries {
		if n := len(h.Openings); n == 0 || (h.Openings[n-1].Term < e.term && n < maxOpenings) {
			if found := e.request(); found.ID != 0 {
				h.Openings = append(h.Openings, found)
			}
		}
		if e.renewsLease() {
			h.Renewed = h.Seen
		}
		content = append(binary.AppendUvarint(content, uint64(len(e.raw))), e.raw...)
	}
	h.Size = int64(len(content))
	h.Logged += h.Size
	err := f.write(ctx, h, mode, bodyOf(content, f.marker.Recipients))
	if err == nil {
		f.chunkStored = time.Now()
		f.advance(h)
	}
	return err
}

package repo

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/wal"
)

const (
	// maxChunkSize is about the most that a saver keeps in memory.
	maxChunkSize = 8 << 20
	// These keep a header within its limit.
	maxStamps, maxOpenings = 2000, 200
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
	isIdle := f.saved.Index == before
	f.ticksSinceHead++
	if !isCurrent || !f.Follow || (!isIdle && f.ticksSinceHead < headEvery) {
		return nil
	}
	return f.storeHead(ctx)
}

func (f *follower) storeHead(ctx context.Context) error {
	if f.awaited != nil || !f.wasRunning {
		return nil
	}
	f.ticksSinceHead = 0
	head := f.header(f.span.name("head"))
	head.Stamps = f.stamps[max(len(f.stamps)-2, 0):]
	head.Sample = f.sample
	return f.write(ctx, head, replacing, nil)
}

func (f *follower) header(name string) header {
	return header{
		Name: name, origin: f.span.origin, position: f.saved.position, Revision: f.revision,
		Seen: cmp.Or(f.stamped, f.seen()), Written: f.saved.Written, Renewed: f.saved.Renewed, Logged: f.saved.Logged, Base: f.base.newest.Name,
	}
}

// storeCommitted stores the committed entries, but for those that another saver has.
func (f *follower) storeCommitted(ctx context.Context) error {
	for {
		if f.awaited == nil {
			theirs, err := f.repo.readHeader(ctx, f.span.chunkName(f.saved.Index+1), f.span.ID)
			if piece, ok := errors.AsType[*pieceError](err); err == nil {
				f.awaited = &theirs
			} else if !ok || !piece.isMissing {
				return err
			}
		}
		var err error
		switch {
		case f.committed == f.saved.Index:
			return nil
		case f.awaited == nil:
			if err = f.storeChunk(ctx, onlyIfAbsent, f.saved.Number+1); !errors.Is(err, fs.ErrExist) {
				return err
			}
		case f.contradicts(f.awaited):
			return errLookAgain
		case f.committed < f.awaited.Index:
			return nil
		default:
			f.advance(*f.awaited)
		}
	}
}

// contradicts is header.fitTo for the entries in memory.
func (f *follower) contradicts(h *header) bool {
	at := func(index uint64) entry { return f.entries[index-f.saved.Index-1] }
	differs := func(want request) bool {
		return want.Index > f.saved.Index && want.Index <= f.committed && at(want.Index).request() != want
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
	f.stamps = slices.DeleteFunc(f.stamps, func(s stamp) bool { return s.Index <= to.Index })
	f.saved, f.awaited = to, nil
	f.base.logged.Store(&to)
}

// storeChunk writes each entry as raft encodes it, after its length.
func (f *follower) storeChunk(ctx context.Context, mode putMode, number int) error {
	entries := f.entries[:f.committed-f.saved.Index]
	h := f.header(f.span.chunkName(f.saved.Index + 1))
	h.First, h.Index, h.Term = f.saved.Index+1, f.committed, entries[len(entries)-1].term
	h.Stamps = f.stamps[max(len(f.stamps)-maxStamps, 0):]
	for _, e := range slices.Backward(entries) {
		if found := e.request(); found.ID != 0 {
			h.Request = found
			break
		}
	}
	h.Number, h.Written = number, latest(f.written, f.saved.Written)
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
	err := f.write(ctx, h, mode, &body{f.marker.Recipients, func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	}})
	if err == nil {
		f.advance(h)
	}
	return err
}

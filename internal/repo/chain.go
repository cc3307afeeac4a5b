package repo

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/etcdmend/etcdmend/internal/ahead"
	"github.com/etcdmend/etcdmend/internal/text"
)

const (
	// largestChunk is far above what a saver writes, which is maxChunkSize and one entry.
	largestChunk = 256 << 20
	// fetchWidth files are fetched at once, and openWidth chunks decrypted.
	fetchWidth, openWidth = 8, 3
)

// depth says how far a chunk is read. Only opened needs an identity.
type depth bool

const (
	onlyChecked depth = false
	opened      depth = true
)

// chunk is one in a file of its own, or in a pack. With an error it has only First.
type chunk struct {
	header
	in     part
	sealed []byte
	// entries are as raft encodes them.
	entries [][]byte
	err     error
}

// chain yields a span's chunks with the entries after an index, in order.
// A listing can miss a file that was made meanwhile, so it looks by name for any that seem to be missing.
func (r *Repo) chain(ctx context.Context, s *span, after uint64, depth depth) iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		follow := func(c chunk) bool {
			isNeedless := (c.err == nil && c.Index <= after) || (isMissing(c.err) && s.isPacked(c.First) && !c.in.isPack())
			if c.err == nil {
				after = max(after, c.Index)
			}
			return isNeedless || yield(c)
		}
		fillUpTo := func(last uint64) bool {
			for after < last {
				c := r.openChunk(ctx, s, r.fetchPart(ctx, s, part{first: after + 1}, largestChunk)[0], depth)
				if isBroken(c.err) {
					break
				}
				if !follow(c) || c.err != nil {
					return false
				}
			}
			return true
		}
		for c := range r.chunksIn(ctx, s, s.partsAfter(after), depth) {
			if !fillUpTo(max(c.First, 1)-1) || !follow(c) {
				cancel()
				return
			}
		}
		fillUpTo(s.end.Index)
	}
}

// chunksIn yields those of some files, in order.
func (r *Repo) chunksIn(ctx context.Context, s *span, parts []part, depth depth) iter.Seq[chunk] {
	fetch := func(p part) []chunk { return r.fetchPart(ctx, s, p, largestPack) }
	fetched := func(yield func(chunk) bool) {
		for chunks := range ahead.Map(slices.Values(parts), fetchWidth, fetch) {
			if errors.Is(chunks[0].err, errLarge) { // so that only one such is in memory
				chunks = r.fetchPart(ctx, s, chunks[0].in, largestChunk)
			}
			for _, c := range chunks {
				if !yield(c) {
					return
				}
			}
		}
	}
	return ahead.Map(fetched, openWidth, func(c chunk) chunk { return r.openChunk(ctx, s, c, depth) })
}

var errLarge = errors.New("the file is larger than usual")

// fetchPart returns one chunk at least, still sealed.
func (r *Repo) fetchPart(ctx context.Context, s *span, p part, limit int64) []chunk {
	whole := chunk{header: header{First: p.first}, in: p}
	file, err := r.open(ctx, s.partName(p), 0)
	if err == nil {
		defer file.Close()
		whole.sealed, err = io.ReadAll(io.LimitReader(file, limit+1))
	}
	if isCut := int64(len(whole.sealed)) > limit; isCut && limit < largestChunk {
		whole.sealed, err = nil, errLarge
	}
	if whole.err = err; err != nil || !p.isPack() {
		return []chunk{whole}
	}
	return split(whole)
}

func (r *Repo) openChunk(ctx context.Context, s *span, c chunk, depth depth) chunk {
	if c.err != nil {
		return c
	}
	first, name := c.First, s.chunkName(c.First)
	var use func(header, io.Reader) error
	if depth == opened {
		use = func(h header, content io.Reader) (err error) {
			c.entries, err = readEntries(h, content)
			return err
		}
	}
	c.header, c.err = r.unseal(ctx, bytes.NewReader(c.sealed), min(len(c.sealed)+1, maxHeaderSize), name, s.ID, use)
	if c.err == nil && (c.First != first || c.Index < first) {
		c.err = damaged(name, "it does not have the entries that its name gives")
	}
	if piece, ok := errors.AsType[*pieceError](c.err); ok && c.in.isPack() {
		piece.name, piece.why = s.partName(c.in), fmt.Sprintf("has a chunk, from entry %d on, that %s", first, piece.why)
	}
	if c.err != nil {
		c.header = header{First: first}
	}
	return c
}

func readEntries(h header, content io.Reader) (entries [][]byte, err error) {
	if h.Size > largestChunk {
		return nil, damaged(h.Name, "it claims to hold "+text.Size(h.Size))
	}
	body, err := io.ReadAll(content)
	if err != nil {
		return nil, err
	}
	const smallestEntry = 4 // a term and an index
	for len(body) > 0 && h.First+uint64(len(entries)) <= h.Index {
		size, n := binary.Uvarint(body)
		if n <= 0 || size < smallestEntry || size > uint64(len(body)-n) {
			break
		}
		entries, body = append(entries, body[n:n+int(size)]), body[n+int(size):]
	}
	if len(body) > 0 || h.First+uint64(len(entries)) != h.Index+1 {
		return nil, damaged(h.Name, "it does not have the entries that its header names")
	}
	return entries, nil
}

// soundHeaders returns those of the chunks in a file, in order, without the damaged ones.
func (r *Repo) soundHeaders(ctx context.Context, s *span, p part) (headers []header, err error) {
	if !p.isPack() {
		h, err := r.readHeader(ctx, s.partName(p), s.ID)
		if isBroken(err) {
			return nil, nil
		}
		return []header{h}, err
	}
	for c := range r.chunksIn(ctx, s, []part{p}, onlyChecked) {
		if c.err == nil {
			headers = append(headers, c.header)
		} else if !isBroken(c.err) {
			return nil, c.err
		}
	}
	return headers, nil
}

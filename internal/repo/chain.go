package repo

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"iter"

	"github.com/etcdmend/etcdmend/internal/text"
)

// largestChunk is far above what a saver writes, which is maxChunkSize and one entry.
const largestChunk = 256 << 20

// chunk has its entries as raft encodes them, or an error.
type chunk struct {
	header
	entries [][]byte
	err     error
}

// chain yields a span's chunks with the entries after an index, in order.
// A listing can miss a file that was made meanwhile, so it looks by name for any that seem to be missing.
func (r *Repo) chain(ctx context.Context, s *span, after uint64) iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		follow := func(c chunk) bool {
			if c.err == nil {
				after = max(after, c.Index)
			}
			return yield(c)
		}
		fillUpTo := func(last uint64) bool {
			for after < last {
				c := r.readChunk(ctx, s, after+1)
				if errors.As(c.err, new(*pieceError)) {
					break
				}
				if !follow(c) || c.err != nil {
					return false
				}
			}
			return true
		}
		for _, first := range s.chunksAfter(after) {
			if !fillUpTo(max(first, 1)-1) || !follow(r.readChunk(ctx, s, first)) {
				return
			}
		}
		fillUpTo(s.end.Index)
	}
}

func (r *Repo) readChunk(ctx context.Context, s *span, first uint64) (c chunk) {
	var body []byte
	c.header, c.err = r.read(ctx, s.chunkName(first), s.ID, func(h header, content io.Reader) (err error) {
		if h.Size > largestChunk {
			return damaged(h.Name, "it claims to hold "+text.Size(h.Size))
		}
		body, err = io.ReadAll(bufio.NewReader(content))
		return err
	})
	const smallestEntry = 4 // a term and an index
	for len(body) > 0 && c.err == nil {
		size, n := binary.Uvarint(body)
		if n <= 0 || size < smallestEntry || size > uint64(len(body)-n) {
			break
		}
		c.entries, body = append(c.entries, body[n:n+int(size)]), body[n+int(size):]
	}
	if c.err == nil && (len(body) > 0 || c.First != first || c.Index < first || first+uint64(len(c.entries)) != c.Index+1) {
		c.err = damaged(c.Name, "it does not have the entries that its header names")
	}
	return c
}

package repo

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// A pack is a run of chunks, byte for byte, one after the other. So a saver makes it without
// a key, and damage costs only the chunks that it touches.

// part is a file of a span's log: a chunk, or a pack. Only a pack's name has its last index.
type part struct{ first, last uint64 }

func (p part) isPack() bool { return p.last != 0 }

func (s *span) partName(p part) string {
	if p.isPack() {
		return s.name(packsFolder, indexName(p.first)+"-"+indexName(p.last))
	}
	return s.chunkName(p.first)
}

// partsNamed sorts them by first index, a pack before a chunk.
func partsNamed(packs, chunks []string) (parts []part) {
	for _, name := range packs {
		from, to, _ := strings.Cut(name, "-")
		first, hasFirst := parseIndex(from)
		if last, hasLast := parseIndex(to); hasFirst && hasLast && 0 < first && first <= last {
			parts = append(parts, part{first, last})
		}
	}
	for _, name := range chunks {
		if first, ok := parseIndex(name); ok {
			parts = append(parts, part{first: first})
		}
	}
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.first, b.first) })
	return parts
}

// isBelow reports whether the part at a place has no entry after an index that no other has.
func (s *span) isBelow(place int, index uint64) bool {
	if p := s.parts[place]; p.isPack() {
		return p.last <= index
	}
	return place+1 < len(s.parts) && s.parts[place+1].first <= index+1
}

// partsAfter returns those with the entries after an index. The first may begin before that.
func (s *span) partsAfter(index uint64) (parts []part) {
	for place, p := range s.parts {
		endsBefore := p == part{first: s.lastChunk.First} && s.lastChunk.Index <= index
		if !s.isBelow(place, index) && !endsBefore {
			parts = append(parts, p)
		}
	}
	return parts
}

// packWith returns a pack that has some entries, or the zero part.
func (s *span) packWith(first, last uint64) part {
	for _, p := range s.parts {
		if p.first > first {
			break
		} else if last <= p.last {
			return p
		}
	}
	return part{}
}

func (s *span) isPacked(index uint64) bool { return s.packWith(index, index).isPack() }

func (r *Repo) endOfPacks(ctx context.Context, s *span) (end uint64, err error) {
	names, err := r.store.list(ctx, s.name(packsFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, p := range partsNamed(names, nil) {
		end = max(end, p.last)
	}
	return end, err
}

var chunkStart = regexp.MustCompile(`etcdmend-repo \d [0-9a-f]{64}\n\{"name":"\d+/log/([0-9a-f]{16})"`)

// split cuts a pack before each chunk's first line. A value may hold such a line too, so up to any damage it cuts only after a checksum.
func split(pack chunk) (chunks []chunk) {
	starts := chunkStart.FindAllSubmatchIndex(pack.sealed, -1)
	var cuts []int
	sum, hashed, sound := sha256.New(), 0, 0
	for _, end := range append(starts, []int{len(pack.sealed)}) {
		if before := end[0] - sha256.Size; before > hashed {
			sum.Write(pack.sealed[hashed:before])
			if hashed = before; bytes.Equal(sum.Sum(nil), pack.sealed[before:end[0]]) {
				cuts, hashed, sound = append(cuts, end[0]), end[0], end[0]
				sum.Reset()
			}
		}
	}
	begun, next := 0, pack
	for _, found := range starts {
		if _, isCut := slices.BinarySearch(cuts, found[0]); isCut || found[0] > sound {
			next.sealed = pack.sealed[begun:found[0]]
			chunks, begun = append(chunks, next), found[0]
			next.First, _ = parseIndex(string(pack.sealed[found[2]:found[3]]))
		}
	}
	next.sealed = pack.sealed[begun:]
	return append(chunks, next)
}

// Package repo keeps a member's log and dbs off its host, so that any second can be restored.
//
// A repo is a list of spans. A span is an unbroken run of one cluster's committed entries, in
// chunks, with bases along it, each a db at some index. A moment is the last base before it, and
// the chunks from there. After a gap in the log a new span begins. After a restore it is also of
// a new timeline. Nothing ever joins two spans, so two histories cannot mix.
//
// Every file appears whole or not at all. A chunk is named by its first index and is only ever
// created, never replaced, so several savers make one chain: whoever loses a race reads the
// winner's header, checks it against its own log, and goes on after it. docs/formats.md has the bytes.
package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"filippo.io/age"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

const s3Scheme = "s3://"

// Options say how to reach a repo.
type Options struct {
	// S3Endpoint is a URL or a host. The default is Amazon's.
	S3Endpoint string
	// Recipients are those to give a repo, or those that a saver insists on. Identities read it.
	Recipients []Recipient
	Identities []age.Identity
	Hook       job.Hook
}

// Repo is a folder or a prefix in a bucket, which need not exist yet.
type Repo struct {
	Location string
	Options
	store store
}

// Is reports whether a path names a repo.
func Is(location string) bool {
	exists := func(name string) bool {
		info, err := os.Stat(filepath.Join(location, name))
		return err == nil && info.Mode().IsRegular()
	}
	return strings.HasPrefix(location, s3Scheme) || exists(markerName) || exists(spanFolder(1)+"/span")
}

// At returns the repo at a location. It does not yet reach out to it.
func At(location string, options Options) (r *Repo, err error) {
	r = &Repo{Location: location, Options: options, store: folder{location, options.Hook}}
	if strings.HasPrefix(location, s3Scheme) {
		r.store, err = newBucket(strings.TrimPrefix(location, s3Scheme), options.S3Endpoint)
	} else if strings.Contains(location, "://") || location == "" {
		err = fmt.Errorf("%q is no repo: give a folder, or s3://BUCKET/PREFIX", location)
	}
	return r, err
}

func (r *Repo) verifyCommand() string {
	if r.S3Endpoint == "" {
		return text.Command("verify", r.Location)
	}
	return text.Command("verify", "--s3-endpoint", r.S3Endpoint, r.Location)
}

// span is what the small files of one span say.
type span struct {
	number int
	origin
	// start is the oldest moment that is promised. pruned is set once nothing is.
	start  header
	pruned bool
	// end is the newest moment, and bases are oldest first. Those with a damaged header are only in broken.
	end   header
	bases []header
	// chunks has the first index of each, in order.
	chunks []uint64
	// head and lastChunk are zero if there is none that is sound.
	head, lastChunk header
	broken          []*pieceError
}

func spanFolder(number int) string { return fmt.Sprintf("%06d", number) }

func isSpanFolder(name string) bool {
	number, err := strconv.Atoi(name)
	return err == nil && number > 0 && name == spanFolder(number)
}

func (s *span) name(file string) string       { return spanFolder(s.number) + "/" + file }
func (s *span) baseName(index uint64) string  { return s.name(fmt.Sprintf("bases/%016x", index)) }
func (s *span) chunkName(first uint64) string { return s.name(fmt.Sprintf("log/%016x", first)) }

func (s *span) isRestorable() bool { return !s.pruned && len(s.bases) > 0 }

// byRecency puts the span last that a reader gets by default.
func byRecency(a, b *span) int {
	return cmp.Or(a.end.Written.Compare(b.end.Written), cmp.Compare(a.number, b.number))
}

// spans reads every span, by number. A number that is missing gets one that has only an error.
func (r *Repo) spans(ctx context.Context) (spans []*span, err error) {
	names, err := r.store.list(ctx, "")
	if _, formatErr := r.readHeader(ctx, markerName, ""); err == nil && !errors.As(formatErr, new(*pieceError)) {
		err = formatErr
	}
	if err != nil {
		return nil, err
	}
	// A bucket's lifecycle rule may have removed the oldest spans. The bound is for a stray name.
	const mostMissing = 100
	var numbers []int
	for _, name := range names {
		number, _ := strconv.Atoi(name)
		if isSpanFolder(name) && (len(numbers) == 0 || number <= numbers[len(numbers)-1]+mostMissing) {
			numbers = append(numbers, number)
		}
	}
	if len(numbers) == 0 && !slices.Contains(names, markerName) {
		return nil, r.isNone()
	} else if len(numbers) == 0 {
		return nil, nil
	}
	for number := numbers[0]; number <= slices.Max(numbers); number++ {
		s := &span{number: number}
		if err := r.readSpan(ctx, s); err != nil {
			return nil, err
		}
		spans = append(spans, s)
	}
	return spans, nil
}

// whilePruned gives read the spans. If it finds fault, and a prune has gone on meanwhile, it gives it them anew.
func (r *Repo) whilePruned(ctx context.Context, read func([]*span) (isSound bool, err error)) error {
	const mostTries = 10
	spans, err := r.spans(ctx)
	for try := 1; err == nil; try++ {
		before := floorsOf(spans)
		isSound, readErr := read(spans)
		if isSound || try == mostTries {
			return readErr
		}
		if spans, err = r.spans(ctx); err == nil && slices.Equal(before, floorsOf(spans)) {
			return readErr
		}
	}
	return err
}

func floorsOf(spans []*span) (floors []uint64) {
	for _, s := range spans {
		if !s.pruned {
			floors = append(floors, s.start.Index)
		}
	}
	return floors
}

func (r *Repo) readSpan(ctx context.Context, s *span) (err error) {
	read := func(name string, isNeeded bool) (h header, found bool) {
		h, readErr := r.readHeader(ctx, name, s.ID)
		piece, isBroken := errors.AsType[*pieceError](readErr)
		if isBroken && (isNeeded || !piece.isMissing) {
			s.broken = append(s.broken, piece)
		} else if !isBroken {
			err = cmp.Or(err, readErr)
		}
		return h, readErr == nil
	}
	s.start, _ = read(s.name("span"), true)
	s.origin = s.start.origin
	if floor, found := read(s.name("floor"), false); found {
		s.start, s.pruned = floor, floor.Pruned
	}
	if s.pruned || err != nil {
		return err
	}
	// The head and the bases are stored after the chunks that they tell of, so they are read first.
	var hasHead bool
	s.head, hasHead = read(s.name("head"), false)
	bases, basesErr := r.indexesIn(ctx, s.name("bases"))
	chunks, chunksErr := r.indexesIn(ctx, s.name("log"))
	s.chunks, err = chunks, cmp.Or(err, basesErr, chunksErr)
	for _, index := range bases {
		if base, found := read(s.baseName(index), true); found && index >= s.start.Index {
			s.bases = append(s.bases, base)
			s.origin = base.origin
		}
	}
	ends := append([]header{s.start}, s.bases...)
	if hasHead {
		ends = append(ends, s.head)
	}
	if n := len(s.chunks); n > 0 {
		last, found := read(s.chunkName(s.chunks[n-1]), true)
		if s.lastChunk = last; !found {
			last.Name, last.Index, last.Encrypted = s.chunkName(s.chunks[n-1]), s.chunks[n-1], ends[len(ends)-1].Encrypted
			last.Seen, last.Written = ends[len(ends)-1].Seen, ends[len(ends)-1].Written
		}
		ends = append(ends, last)
	}
	s.end = slices.MaxFunc(ends, func(a, b header) int { return cmp.Or(cmp.Compare(a.Index, b.Index), a.Seen.Compare(b.Seen)) })
	return err
}

func (r *Repo) indexesIn(ctx context.Context, dir string) (indexes []uint64, err error) {
	names, err := r.store.list(ctx, dir)
	for _, name := range names {
		if index, err := strconv.ParseUint(name, 16, 64); err == nil && len(name) == 16 {
			indexes = append(indexes, index)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return indexes, err
}

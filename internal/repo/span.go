package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The folders of a span.
const (
	basesFolder  = "bases"
	chunksFolder = "log"
	packsFolder  = "packs"
	timesFolder  = "times"
)

// inventory has the names in each folder of a repo, in order. The top one is ".".
type inventory map[string][]string

func inventoryOf(names []string) inventory {
	files := inventory{}
	for _, name := range names {
		files[path.Dir(name)] = append(files[path.Dir(name)], path.Base(name))
	}
	return files
}

// inventory is one listing of the whole repo. Chunks sort before packs, so it cannot miss both while a merge goes on.
func (r *Repo) inventory(ctx context.Context) (inventory, error) {
	names, err := r.store.list(ctx, "")
	if len(names) == 0 && errors.Is(err, fs.ErrNotExist) {
		return nil, r.isNone()
	}
	return inventoryOf(names), err
}

func (files inventory) has(name string) bool {
	return slices.Contains(files[path.Dir(name)], path.Base(name))
}

// spanNumbers begins with the first that there is, as a bucket's lifecycle rule may have removed the oldest. It has no gap,
// and goes up to the last that a saver names.
func (files inventory) spanNumbers(savers []Saver) (numbers []int) {
	var found []int
	for dir := range files {
		if top, _, _ := strings.Cut(dir, "/"); isSpanFolder(top) {
			number, _ := strconv.Atoi(top)
			found = append(found, number)
		}
	}
	for _, saver := range savers {
		if len(found) > 0 && saver.reached.Span > slices.Max(found) {
			found = append(found, saver.reached.Span)
		}
	}
	slices.Sort(found)
	const mostMissing = 100 // for a stray name
	for _, number := range found {
		if len(numbers) == 0 {
			numbers = []int{number}
		}
		for last := numbers[len(numbers)-1]; last < number && number <= last+mostMissing; last++ {
			numbers = append(numbers, last+1)
		}
	}
	return numbers
}

func spanFolder(number int) string { return fmt.Sprintf("%06d", number) }

func isSpanFolder(name string) bool {
	number, err := strconv.Atoi(name)
	return err == nil && number > 0 && name == spanFolder(number)
}

func isOwnFolder(dir string) bool {
	top, inner, _ := strings.Cut(dir, "/")
	return dir == saversFolder || (isSpanFolder(top) && slices.Contains([]string{"", basesFolder, chunksFolder, packsFolder, timesFolder}, inner))
}

func indexName(index uint64) string { return fmt.Sprintf("%016x", index) }

func parseIndex(name string) (uint64, bool) {
	index, err := strconv.ParseUint(name, 16, 64)
	return index, err == nil && name == indexName(index)
}

// span is what the names and the small files of one span say.
type span struct {
	number int
	origin
	// start is the oldest moment that is promised, but for those in kept. pruned is set once none is.
	start  header
	pruned bool
	kept   []Moment
	// end is the newest moment, and bases are oldest first. Those with a damaged header are only in broken.
	end   header
	bases []header
	// used is when a client last wrote to any span of the timeline.
	used time.Time
	// timeline has those spans, and this one.
	timeline []*span
	// head and lastChunk are zero if there is none that is sound.
	head, lastChunk header
	broken          []*pieceError

	// These are all that are listed, in order, also below start.
	baseIndexes []uint64
	parts       []part
	noteFiles   []string
}

func (s *span) name(elements ...string) string {
	return spanFolder(s.number) + "/" + path.Join(elements...)
}
func (s *span) baseName(index uint64) string  { return s.name(basesFolder, indexName(index)) }
func (s *span) chunkName(first uint64) string { return s.name(chunksFolder, indexName(first)) }

func (s *span) isRestorable() bool { return !s.pruned && len(s.bases) > 0 }

func (s *span) baseIndexesFrom(index uint64) []uint64 {
	from, _ := slices.BinarySearch(s.baseIndexes, index)
	return s.baseIndexes[from:]
}

// byRecency puts the span last that a reader gets by default. Within a timeline that needs no clock.
func byRecency(a, b *span) int {
	return cmp.Or(a.used.Compare(b.used), cmp.Compare(a.Timeline, b.Timeline), cmp.Compare(a.end.Index, b.end.Index), cmp.Compare(a.number, b.number))
}

func dateTimelines(spans []*span) {
	used, members := map[int]time.Time{}, map[int][]*span{}
	for _, s := range spans {
		used[s.Timeline] = latest(used[s.Timeline], s.end.Written)
		members[s.Timeline] = append(members[s.Timeline], s)
	}
	for _, s := range spans {
		s.used, s.timeline = used[s.Timeline], members[s.Timeline]
	}
}

// baseChoice says of which bases to read the header.
type baseChoice bool

const (
	everyBase  baseChoice = false
	outerBases baseChoice = true
)

// spans reads every span, by number. A number that is missing gets one that has only an error.
func (r *Repo) spans(ctx context.Context) ([]*span, error) {
	_, spans, err := r.survey(ctx, everyBase)
	return spans, err
}

// holdings is a repo's listing, and what its savers last said.
type holdings struct {
	inventory
	savers []Saver
}

func (r *Repo) holdings(ctx context.Context) (held holdings, err error) {
	if held.inventory, err = r.inventory(ctx); err != nil {
		return held, err
	}
	held.savers, err = r.savers(ctx, held.inventory)
	if namesUnlistedSpan := len(held.spanNumbers(held.savers)) > len(held.spanNumbers(nil)); namesUnlistedSpan { // which may have just begun
		held.inventory, err = r.inventory(ctx)
	}
	return held, err
}

func (r *Repo) survey(ctx context.Context, choice baseChoice) (held holdings, spans []*span, err error) {
	if held, err = r.holdings(ctx); err != nil {
		return held, nil, err
	}
	if _, err := r.readHeader(ctx, markerName, ""); err != nil && !isBroken(err) {
		return held, nil, err
	}
	listed := held.spanNumbers(held.savers)
	if len(listed) == 0 && !held.has(markerName) {
		return held, nil, r.isNone()
	}
	numbers := listed
	for _, saver := range held.savers {
		if number := saver.reached.Span; number > 0 && len(listed) > 0 && number < listed[0] && !slices.Contains(numbers, number) {
			numbers = append([]int{number}, numbers...)
		}
	}
	for _, number := range numbers {
		s, err := r.readSpan(ctx, number, held.inventory, choice)
		if err != nil {
			return held, nil, err
		}
		s.hear(held.savers)
		spans = append(spans, s)
	}
	dateTimelines(spans)
	// A span before the first that is listed may have expired. It is missed only if it was the newest.
	hasExpired := func(s *span) bool { return s.number < listed[0] && s != slices.MaxFunc(spans, byRecency) }
	return held, slices.DeleteFunc(slices.Clone(spans), hasExpired), nil
}

// hear takes the savers' word on how far a span goes. That shows the loss of chunks which no head names, or of the whole span.
func (s *span) hear(savers []Saver) {
	for _, saver := range savers {
		said := saver.reached
		if isLost := s.ID == "" && said.Span == s.number; !s.pruned && (isLost || (s.ID != "" && said.ID == s.ID)) {
			s.Timeline = cmp.Or(s.Timeline, said.Timeline)
			s.end.Index, s.end.use = max(s.end.Index, said.Index), s.end.or(said.use)
		}
	}
}

// whileTidied gives read the spans. If it finds fault, and a prune or a merge has gone on meanwhile, it gives it them anew.
func (r *Repo) whileTidied(ctx context.Context, choice baseChoice, read func(holdings, []*span) (isSound bool, err error)) error {
	const mostTries = 10
	files, spans, err := r.survey(ctx, choice)
	for try := 1; err == nil; try++ {
		before := outlineOf(spans)
		isSound, readErr := read(files, spans)
		if isSound || try == mostTries {
			return readErr
		}
		if files, spans, err = r.survey(ctx, choice); err == nil && slices.Equal(before, outlineOf(spans)) {
			return readErr
		}
	}
	return err
}

// outlineOf changes with each step of a prune or a merge, but not with a new chunk.
func outlineOf(spans []*span) (outline []uint64) {
	for _, s := range spans {
		outline = append(append(outline, s.start.Index, uint64(len(s.kept))), s.baseIndexes...)
		for i, p := range s.parts {
			if isFirstChunk := i == 0 || s.parts[i-1].isPack(); isFirstChunk || p.isPack() {
				outline = append(outline, p.first, p.last)
			}
		}
	}
	return outline
}

// spanReader gathers a span's headers. err is the first failure that is no fault of a file.
type spanReader struct {
	*span
	ctx  context.Context
	repo *Repo
	err  error
}

func (r *Repo) readSpan(ctx context.Context, number int, files inventory, choice baseChoice) (*span, error) {
	s := &spanReader{span: &span{number: number}, ctx: ctx, repo: r}
	for _, name := range files[s.name(basesFolder)] {
		if index, ok := parseIndex(name); ok {
			s.baseIndexes = append(s.baseIndexes, index)
		}
	}
	s.parts, s.noteFiles = partsNamed(files[s.name(packsFolder)], files[s.name(chunksFolder)]), files[s.name(timesFolder)]
	found := false
	if files.has(s.name("floor")) {
		s.start, found = s.read(s.name("floor"))
	}
	if isPutBack := s.start.ID == "" && files.has(s.name("span")); !found || isPutBack { // after a prune gave it up for lost
		s.start, _ = s.read(s.name("span"))
	}
	if s.origin, s.pruned, s.kept = s.start.origin, s.start.Pruned, s.start.Kept; s.pruned {
		return s.span, s.err
	}
	s.readBases(choice)
	if files.has(s.name("head")) {
		s.head, _ = s.read(s.name("head"))
	}
	s.findEnd()
	return s.span, s.err
}

func (s *spanReader) read(name string) (h header, found bool) {
	h, err := s.repo.readHeader(s.ctx, name, s.ID)
	if piece, ok := errors.AsType[*pieceError](err); ok {
		s.broken = append(s.broken, piece)
	} else {
		s.err = cmp.Or(s.err, err)
	}
	return h, err == nil
}

func (s *spanReader) readBases(choice baseChoice) {
	indexes := s.baseIndexesFrom(s.start.Index)
	for i := len(indexes) - 1; i >= 0; i-- {
		isEnough := choice == outerBases && len(s.bases) > 0
		if isEnough && indexes[0] == s.start.Index { // the start is a copy of that base's header
			s.bases = append(s.bases, s.start)
			break
		}
		if base, found := s.read(s.baseName(indexes[i])); found {
			s.bases, s.origin = append(s.bases, base), base.origin
		}
	}
	slices.Reverse(s.bases)
}

func (s *spanReader) findEnd() {
	byProgress := func(a, b header) int { return cmp.Or(cmp.Compare(a.Index, b.Index), a.Seen.Compare(b.Seen)) }
	s.end = slices.MaxFunc(append([]header{s.start, s.head}, s.bases...), byProgress)
	if len(s.parts) == 0 {
		return
	}
	last, found := s.parts[len(s.parts)-1], false
	if !last.isPack() {
		s.lastChunk, found = s.read(s.partName(last))
	}
	named := header{Name: s.partName(last), Seen: s.end.Seen, use: s.end.use, Encrypted: s.end.Encrypted}
	if named.Index = max(last.first, last.last); found {
		named = s.lastChunk
	}
	s.end = slices.MaxFunc([]header{s.end, named}, byProgress)
}

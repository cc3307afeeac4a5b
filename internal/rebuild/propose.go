package rebuild

import (
	"iter"
	"slices"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// proposal makes a candidate, or returns nil if it turns out to have none. It may be called again.
type proposal func() (*candidate, error)

// maxAssemblies bounds the work on a db that cannot be proved.
const maxAssemblies = 6

// proposals yields whole states first, as the log's effect on them is exact, and
// then those that have to be put together from pages.
func (e *search) proposals() iter.Seq[proposal] {
	return func(yield func(proposal) bool) {
		for _, propose := range e.wholeStates() {
			if !yield(propose) {
				return
			}
		}
		for _, sources := range e.sourceSets() {
			if !e.assemblies(sources, yield) {
				return
			}
		}
		if !e.BeginsEmpty() && e.highest == 0 && len(e.Own.Roots) == 0 && !slices.ContainsFunc(e.Sources, isDamagedOrigin) {
			yield(e.emptyDB)
		}
	}
}

// sourceSets returns the sources to assemble with: first those that the member's files
// confirm, and then those with each other one that they do not contradict. Last come
// none at all, as an old backup's dead rows can put keys in doubt that the log alone would settle.
func (e *search) sourceSets() [][]*proof.Source {
	confirmed := slices.DeleteFunc(slices.Clone(e.Sources), func(s *proof.Source) bool { return s.Standing != proof.Confirmed })
	sets := [][]*proof.Source{confirmed}
	for _, s := range e.Sources {
		if s.Standing == proof.Unconfirmed {
			sets = append(sets, append(slices.Clip(confirmed), s))
		}
	}
	if len(confirmed) > 0 {
		sets = append(sets, nil)
	}
	return sets
}

func (e *search) assemblies(sources []*proof.Source, yield func(proposal) bool) bool {
	roots := slices.Concat(e.laterRoots(sources), e.Own.Roots)
	if len(roots) == 0 {
		if e.highest == 0 {
			return true
		}
		roots = []*pages.Root{nil}
	}
	count := 0
	// All commits draw on the same pages. At these marks an older one would lack the same rows from before the log.
	exhausted := map[int64]bool{}
	for _, r := range roots {
		marks := []int64{e.LatestMark}
		if r != nil {
			marks = slices.Compact([]int64{r.Mark(), max(r.Mark(), e.LatestMark)})
		}
		for _, mark := range marks {
			if exhausted[mark] {
				continue
			}
			count++
			if count > maxAssemblies {
				return true
			}
			a, err := e.assemble(r, mark, sources)
			if err != nil {
				return yield(func() (*candidate, error) { return nil, err })
			}
			for _, at := range a.checkpoints(r) {
				var made *candidate
				propose := func() (_ *candidate, err error) {
					made, err = a.candidate(at)
					return made, err
				}
				if !yield(propose) {
					return false
				}
				exhausted[mark] = exhausted[mark] || made.lacksOnlyRowsUpTo(a.LastUnlogged())
			}
		}
	}
	return true
}

// laterRoots returns the commits of some sources that are ahead of all that the member's db has left.
func (e *search) laterRoots(sources []*proof.Source) (roots []*pages.Root) {
	for _, s := range sources {
		// The log must lead to a root's index, unless a leader sent it to this member.
		if isOfLog := e.Member.Log == nil || s.IsSpare || s.IsInLog(); isOfLog {
			roots = append(roots, s.Roots...)
		} else if isDamagedOrigin(s) && e.Own.Newest() == nil {
			roots = append(roots, atIndex(s.Newest(), s.Index))
		}
	}
	return slices.DeleteFunc(roots, func(r *pages.Root) bool {
		own := e.Own.Newest()
		isOvertaken := own != nil && (e.Member.Log == nil || r.ConsistentIndex <= own.ConsistentIndex)
		return isOvertaken || e.OtherHistory(r.Backend) != ""
	})
}

// isDamagedOrigin reports whether a source may be the backup that the cluster was restored from, with some bad page.
func isDamagedOrigin(s *proof.Source) bool {
	return s.Standing != proof.Foreign && s.PredatesRestore && s.Tree == nil && s.Newest() != nil
}

// atIndex returns a backup's root as a restore leaves it.
func atIndex(r *pages.Root, index uint64) *pages.Root {
	root, backend := *r, *r.Backend
	root.Backend, backend.ConsistentIndex = &backend, index
	return &root
}

// logSize is about the most that the log can add to a db.
func (e *search) logSize() (size int64) {
	if e.Member.Log != nil {
		for _, segment := range e.Member.Log.Segments {
			size += 2 * segment.End // pages are not full
		}
	}
	return size
}

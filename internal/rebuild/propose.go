package rebuild

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/scratch"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
)

// proposal makes a candidate, or returns nil if it turns out to have none. It may be called again.
type proposal func() (*candidate, error)

// candidate is a db as of some entry, which the log is to take further.
type candidate struct {
	// base describes it to the user.
	base    string
	scratch *job.Scratch
	index   uint64
	// members is the db from which the log leads to the cluster's members and versions.
	members *datadir.Backend
	// sources are those that it draws on.
	sources []*source
	// isCopy is set for the member's db as it is, and assembled for one made row by row.
	isCopy, assembled bool
	defects
	// verdict is nil until it has been judged.
	verdict *Verdict
}

// lacksOnlyRowsUpTo reports whether its one fault is missing rows, of which none is above a revision.
func (c *candidate) lacksOnlyRowsUpTo(revision int64) bool {
	if c == nil || c.verdict == nil || len(c.holes) == 0 || len(c.losses) > 0 {
		return false
	}
	// A hole breaks the history too, but an older commit may keep rows that this one drops.
	keepsAllStored := !slices.Contains(c.verdict.Broken, KeepsRows) && !slices.Contains(c.verdict.Broken, KeepsRevision)
	return keepsAllStored && c.otherHistory == "" && c.holes[len(c.holes)-1].Last <= min(revision, timeline.Endless-1)
}

// defects are what was missing, or in doubt, when a candidate was made.
type defects struct {
	// holes are the revisions whose rows may be missing.
	holes timeline.Spans
	// open are those whose txn may have had more rows, though nothing hints at that.
	open   timeline.Spans
	doubts []timeline.Doubt
	// unsure are the keys whose value may be damaged.
	unsure []string
	// miscounted are the keys whose rows skip a version, or may. etcd counts the next
	// version from the rows that it finds, so it gets that wrong.
	miscounted []string
	// losses and caveats are sentences on what is lost, and on what cannot be shown.
	losses, caveats []string
	// otherHistory says why the db that it takes its index from is not one of this log, or is empty.
	otherHistory string
	// lateLosses lie in the log, each from an entry on.
	lateLosses []lateLoss
	notes      []string
}

// lateLoss is a loss that only affects a state at its index or later.
type lateLoss struct {
	index uint64
	text  string
	keys  []string
	// isEnd is set if no entry from there on was applied.
	isEnd bool
}

// isLossy reports whether rows of the key bucket are known to be missing or guessed.
func (d *defects) isLossy() bool {
	return len(d.holes) > 0 || slices.ContainsFunc(d.doubts, func(doubt timeline.Doubt) bool { return doubt.Reason != timeline.MayBeGone })
}

func (d *defects) lose(format string, args ...any) {
	d.losses = append(d.losses, fmt.Sprintf(format, args...))
}

// maxAssemblies bounds the work on a db that cannot be proved.
const maxAssemblies = 6

// proposals yields whole states first, as the log's effect on them is exact, and
// then those that have to be put together from pages.
func (e *evidence) proposals() iter.Seq[proposal] {
	return func(yield func(proposal) bool) {
		if !yield(e.ownTree) {
			return
		}
		whole := slices.DeleteFunc(slices.Clone(e.sources), func(s *source) bool {
			endsSooner := e.member.Log != nil && e.member.Log.Reach(s.index) == s.index && s.index < e.applied()
			return !s.placed || endsSooner
		})
		slices.SortStableFunc(whole, func(a, b *source) int { return cmp.Compare(b.index, a.index) })
		for _, s := range whole {
			if !yield(func() (*candidate, error) { return e.sourceTree(s) }) {
				return
			}
		}
		if e.whyNoEmptyBase() == "" && !yield(e.emptyDB) {
			return
		}
		for _, sources := range e.sourceSets() {
			if !e.assemblies(sources, yield) {
				return
			}
		}
		if e.whyNoEmptyBase() != "" && len(e.rows) == 0 && len(e.own.roots) == 0 {
			yield(e.emptyDB)
		}
	}
}

// sourceSets returns the sources to assemble with: first those that the member's
// files confirm, and then all that they do not contradict.
func (e *evidence) sourceSets() [][]*source {
	usable := slices.DeleteFunc(slices.Clone(e.sources), func(s *source) bool { return !s.usable() || len(s.nodes) == 0 })
	confirmed := slices.DeleteFunc(slices.Clone(usable), func(s *source) bool { return !s.confirmed() })
	if len(confirmed) == len(usable) {
		return [][]*source{usable}
	}
	return [][]*source{confirmed, usable}
}

func (e *evidence) assemblies(sources []*source, yield func(proposal) bool) bool {
	roots := slices.Clone(e.own.roots)
	if len(roots) == 0 {
		for _, s := range sources {
			// The log must lead to a root's index, unless a leader sent it to this member.
			if isOfLog := e.member.Log == nil || s.isSpare || s.isInLog(); isOfLog {
				roots = append(roots, s.roots...)
			}
		}
		if len(e.rows) == 0 && len(roots) == 0 {
			return true
		}
		roots = slices.DeleteFunc(roots, func(r *root) bool { return e.otherHistory(r.Backend) != "" })
		if len(roots) == 0 {
			roots = []*root{nil}
		}
	}
	count := 0
	// All commits draw on the same pages. At these marks an older one would lack the same rows from before the log.
	exhausted := map[int64]bool{}
	for _, r := range roots {
		marks := []int64{e.latestMark}
		if r != nil {
			marks = slices.Compact([]int64{r.mark(), max(r.mark(), e.latestMark)})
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

// ownTree proposes the member's db as its last commit left it.
func (e *evidence) ownTree() (*candidate, error) {
	r := e.newestRoot()
	if r == nil || r.top == nil || !r.top.shape.intact {
		return nil, nil
	}
	c := &candidate{base: "the db", index: r.ConsistentIndex, members: r.Backend}
	own, backend := e.member.Current().Backend, r.Backend
	c.isCopy = own.DB != nil && own.DB.Meta.Root == r.DB.Meta.Root
	if c.isCopy {
		backend = own
	}
	if fault, err := e.firstFault(backend); fault != "" || err != nil {
		return nil, err
	}
	c.otherHistory = e.otherHistory(r.Backend)
	if isCopiedIn := r.DB.HasTrailer && e.member.Log != nil; isCopiedIn && !slices.ContainsFunc(e.rows, e.logged.wrote) {
		c.caveats = append(c.caveats, "The db is a backup that was copied into place, and the log has no write to show that it is of this cluster's history.")
	}
	for _, row := range e.rows {
		if row.inTree && e.contested[row] {
			c.unsure = append(c.unsure, row.Key)
		}
	}
	var err error
	if c.isCopy {
		c.scratch, err = scratch.Copy(e.member.Context(), own.DB, e.logSize())
		return c, err
	}
	c.base = "the newest commit that a search of the db found"
	if r.isMeta {
		c.base = "the db's older meta page"
	}
	c.scratch, err = scratch.Rebuild(e.member.Context(), r.DB, nil)
	return c, err
}

func (e *evidence) sourceTree(s *source) (c *candidate, err error) {
	c = &candidate{base: s.name, index: s.index, members: s.backend, sources: []*source{s}}
	if s.beforeRestore {
		c.members = datadir.NewBackend("")
	}
	c.scratch, err = scratch.Copy(e.member.Context(), s.backend.DB, e.logSize())
	return c, err
}

func (e *evidence) emptyDB() (c *candidate, err error) {
	c = &candidate{base: "an empty db", members: datadir.NewBackend("")}
	if why := e.whyNoEmptyBase(); why != "" {
		c.lose("There is no db, and %s.", why)
		c.holes = timeline.Spans{{First: 2, Last: timeline.Endless}}
	}
	c.scratch, err = scratch.Build(e.member.Context(), e.logSize(), func(*scratch.Builder) error { return nil })
	return c, err
}

// whyNoEmptyBase says why the log cannot be applied to an empty db, or is empty.
func (e *evidence) whyNoEmptyBase() string {
	switch log := e.member.Log; {
	case log == nil:
		return "there is no log"
	case log.First() != 1:
		return "the log does not go back to the cluster's birth"
	case e.member.Restored():
		return "the cluster was restored from a backup, whose data is not in the log"
	case len(log.Faults) > 0 && log.Faults[0].Before <= log.Terms()[0].Last && log.Faults[0].Before < log.Last():
		return "the start of the log is damaged, which is where a restore from a backup would show"
	}
	return ""
}

// logSize is about the most that the log can add to a db.
func (e *evidence) logSize() (size int64) {
	if e.member.Log != nil {
		for _, segment := range e.member.Log.Segments {
			size += 2 * segment.End // pages are not full
		}
	}
	return size
}

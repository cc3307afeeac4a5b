package rebuild

import (
	"errors"
	"hash/maphash"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// evidence is all that a member's files, and the sources given with them, can still give.
type evidence struct {
	member *datadir.Member
	logged *logged
	// roster is the cluster's members, as the log and the snapshots show them.
	roster snapdb.Roster
	// own is the db that etcd would use. It has no pages if there is none.
	own       *file
	ownClaims []claim
	// rows are the rows in it, in order and once each.
	rows []*row
	// contested are those with two versions in it, where nothing shows which is right.
	contested map[*row]bool
	// latestMark is the highest revision that a compaction may have begun to remove.
	latestMark int64
	sources    []*source

	seed   maphash.Seed
	opened []io.Closer
}

func collect(m *datadir.Member, from []*datadir.Member, upTo uint64) (_ *evidence, err error) {
	e := &evidence{member: m, seed: maphash.MakeSeed()}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.close())
		}
	}()
	var logReader errgroup.Group
	logReader.Go(func() (err error) {
		e.logged, err = readLogged(m.Log, e.seed)
		return err
	})
	e.roster = e.loggedRoster()
	current := m.Current().Backend
	e.own, err = e.read(current)
	if err := errors.Join(err, logReader.Wait()); err != nil {
		return nil, err
	}
	e.findLatestMark(upTo)
	e.own.date(e.latestMark)
	e.dropOtherHistories()
	if e.rows, e.contested, err = e.merge(e.own); err != nil {
		return nil, err
	}
	e.ownClaims = e.own.claims()
	e.markOmitted(e.rows, e.ownClaims)

	for _, spare := range append([]*datadir.Backend{m.Backend}, m.Received...) {
		if spare != nil && spare != current {
			err = errors.Join(err, e.addSource(filepath.Base(spare.Path), spare, true))
		}
	}
	for _, path := range m.Leftovers {
		if name := filepath.Base(path); strings.HasPrefix(name, "db.tmp") || strings.HasPrefix(name, "tmp") {
			err = errors.Join(err, e.addLeftover(path))
		}
	}
	if r := e.newestRoot(); r != nil && m.Restored() && e.otherHistory(r.Backend) != "" {
		// It may be the backup that the cluster was restored from, copied over the db.
		from = append([]*datadir.Member{{Layout: &datadir.Layout{Path: "the db"}, Backend: current}}, from...)
	}
	for _, other := range from {
		err = errors.Join(err, e.addSource(other.Path, other.Current().Backend, false))
	}
	return e, err
}

func (e *evidence) close() error {
	var errs []error
	for _, file := range e.opened {
		errs = append(errs, file.Close())
	}
	return errors.Join(errs...)
}

// read reads a bbolt file, with or without its meta pages.
func (e *evidence) read(backend *datadir.Backend) (*file, error) {
	db := backend.DB
	if db == nil && backend.Size > 0 {
		carved, err := snapdb.CarveContext(e.member.Context(), backend.Path)
		if err != nil { // a file with no pages is empty, unless the search was cancelled
			return &file{}, e.member.Context().Err()
		}
		e.opened = append(e.opened, carved)
		db = carved
		db.Meta.Root = 0 // no meta page names one
	}
	if db == nil {
		return &file{}, nil
	}
	return readFile(db, e.seed, e.belongs)
}

// belongs reports whether a root can be a commit of this member.
func (e *evidence) belongs(r *root) bool {
	log := e.member.Log
	switch {
	case log == nil:
		return true
	case r.ConsistentIndex == 0: // as a failed start leaves it, and a defragment behind its older meta page
		return false
	case r.isMeta:
		return true
	}
	// A restore keeps the free pages of the old cluster.
	predatesRestore := e.member.Restored() && r.ConsistentIndex > log.Last()
	return !predatesRestore && e.otherHistory(r.Backend) == ""
}

// otherHistory says if the log shows a db to be of another history.
func (e *evidence) otherHistory(backend *datadir.Backend) string {
	if e.member.Log == nil {
		return ""
	}
	if backend.ConsistentIndex != e.member.RestoredAt() && shareNoMember(backend.Roster, e.roster) {
		return "it has no member in common with the log"
	}
	return e.termConflict(backend)
}

func (e *evidence) addLeftover(path string) error {
	backend, err := datadir.OpenBackend(path)
	if err != nil {
		return nil //nolint:nilerr // not every leftover is a file that can be read, and none is needed
	}
	if backend.DB != nil {
		e.opened = append(e.opened, backend.DB)
	}
	return e.addSource(filepath.Base(path), backend.WithContext(e.member.Context()), true)
}

// newestRoot returns the last commit of the member's db that can be read, or nil.
func (e *evidence) newestRoot() *root {
	if len(e.own.roots) == 0 {
		return nil
	}
	return e.own.roots[0]
}

// applied returns the last entry that the member's db is known to have applied.
func (e *evidence) applied() uint64 {
	if r := e.newestRoot(); r != nil {
		return r.ConsistentIndex
	}
	return 0
}

// findLatestMark counts on a logged compaction too, as the commit that would show it may be lost.
func (e *evidence) findLatestMark(upTo uint64) {
	var highest int64
	for _, n := range e.own.nodes {
		if len(n.rows) > 0 {
			highest = max(highest, n.rows[len(n.rows)-1].Main)
		}
	}
	for _, r := range e.own.roots {
		e.latestMark = max(e.latestMark, r.mark())
	}
	highest = max(highest, e.latestMark)
	for _, c := range e.logged.compactions {
		withinReach := c.revision <= highest+int64(c.index-min(c.index, e.member.Log.First()))
		if c.index > e.applied() && c.index <= upTo && withinReach {
			e.latestMark = max(e.latestMark, c.revision)
		}
	}
}

// dropOtherHistories forgets the free pages that never were a part of this db. A
// backup taken under load has some from commits after its own, and they stay in a
// db that is restored from it.
func (e *evidence) dropOtherHistories() {
	newest := e.newestRoot()
	if newest == nil || newest.top == nil {
		return
	}
	endsWithTree := e.endsWithTree(newest)
	named := map[*node]bool{}
	for _, r := range e.own.roots {
		if r.isMeta && r.top != nil {
			r.top.once(func(n *node) {
				if !n.newest {
					named[n] = true
				}
			})
		}
	}
	isFree := func(n *node) bool { return !named[n] && !n.newest }
	inTree := e.own.twinsIn(newest.top, isFree)
	isForeign := func(r *row) bool {
		if twin := inTree[r.position()]; twin != nil {
			isOtherWrite := twin.Key != r.Key && twin.Value != r.Value
			return isOtherWrite || twin.size != r.size
		}
		isLogged := e.logged.wrote(r) || (r.Tombstone && e.logged.mayDelete(r.Key, 0))
		return endsWithTree && r.Main > newest.Revision && !isLogged
	}
	before := len(e.own.nodes)
	maps.DeleteFunc(e.own.nodes, func(_ snapdb.PageID, n *node) bool {
		return isFree(n) && slices.ContainsFunc(n.rows, isForeign)
	})
	if len(e.own.nodes) == before {
		return
	}
	e.own.roots = slices.DeleteFunc(e.own.roots, func(r *root) bool { return !r.isMeta && r.ConsistentIndex > newest.ConsistentIndex })
	for _, n := range e.own.nodes {
		n.shape = nil
	}
	e.own.date(e.latestMark)
}

// twinsIn returns a tree's rows at the places where some other pages have one.
func (f *file) twinsIn(top *node, isOther func(*node) bool) map[position]*row {
	twins := map[position]*row{}
	for _, n := range f.nodes {
		for i := 0; i < len(n.rows) && isOther(n); i++ {
			twins[n.rows[i].position()] = nil
		}
	}
	top.once(func(n *node) {
		for _, r := range n.rows {
			if _, isWanted := twins[r.position()]; isWanted {
				twins[r.position()] = r
			}
		}
	})
	return twins
}

// endsWithTree reports whether the db is, or began as, a copy, and nothing is amiss with its last commit.
func (e *evidence) endsWithTree(newest *root) bool {
	isCopy := e.member.Log == nil || e.member.Restored() || e.own.db.HasTrailer
	top := newest.top.shape
	for _, n := range e.own.nodes {
		if n.shape.height > top.height && n.shape.highest.main > newest.Revision {
			return false // the tree's top may be an old page
		}
	}
	return isCopy && e.own.db.Other.Err == nil && newest.isMeta && top.intact
}

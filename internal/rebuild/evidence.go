package rebuild

import (
	"errors"
	"hash/maphash"
	"io"
	"path/filepath"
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
	// predatesRestore is set if the db is from before the restore that began the log. It is then one of the sources.
	predatesRestore bool
	// replacedFrom is the first entry of the log in whose place a peer has one of a later leader, or 0.
	replacedFrom uint64
	// wantsNewest is set if the result is to stand for the cluster, and not only for this member or file.
	wantsNewest bool
	sources     []*source

	seed   maphash.Seed
	opened []io.Closer
}

func collect(m *datadir.Member, from []*datadir.Member, upTo uint64) (_ *evidence, err error) {
	e := &evidence{member: m, seed: maphash.MakeSeed(), wantsNewest: upTo == WholeLog && m.Form == datadir.Directory}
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
	if e.predatesRestore, err = e.dbPredatesRestore(); err != nil {
		return nil, err
	}

	for _, spare := range append([]*datadir.Backend{m.Backend}, m.Received...) {
		if spare != nil && spare != current {
			err = errors.Join(err, e.addSpare(spare))
		}
	}
	for _, path := range m.Leftovers {
		if name := filepath.Base(path); strings.HasPrefix(name, "db.tmp") || strings.HasPrefix(name, "tmp") {
			err = errors.Join(err, e.addLeftover(path))
		}
	}
	if e.predatesRestore {
		from = append([]*datadir.Member{{Layout: &datadir.Layout{Path: "the db"}, Backend: current}}, from...)
	}
	for _, other := range from {
		err = errors.Join(err, e.addGiven(other))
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

func (e *evidence) addLeftover(path string) error {
	backend, err := datadir.OpenBackend(path)
	if err != nil {
		return nil //nolint:nilerr // not every leftover is a file that can be read, and none is needed
	}
	if backend.DB != nil {
		e.opened = append(e.opened, backend.DB)
	}
	return e.addSpare(backend.WithContext(e.member.Context()))
}

// newestRoot returns the last commit of the member's db that can be read, or nil.
func (e *evidence) newestRoot() *root {
	if len(e.own.roots) == 0 {
		return nil
	}
	return e.own.roots[0]
}

// applied returns the last entry of the log that the member's db is known to have applied.
func (e *evidence) applied() uint64 {
	if r := e.newestRoot(); r != nil && !e.predatesRestore {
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

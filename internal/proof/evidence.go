package proof

import (
	"errors"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Evidence is all that a member's files, and the sources given with them, can still give.
type Evidence struct {
	Member *datadir.Member
	Logged *Logged
	// Own is the db that etcd would use. It has no pages if there is none.
	Own     *pages.File
	Sources []*Source
	// LatestMark is the highest revision that a compaction may have begun to remove from Own.
	LatestMark int64
	// PredatesRestore is set if Own is from before the restore that began the log. It is then one of the sources.
	PredatesRestore bool
	// ReplacedFrom is the first entry of the log in whose place a peer has one of a later leader, or 0.
	ReplacedFrom uint64

	// roster is the cluster's members, as the log and the snapshots show them.
	roster snapdb.Roster
	// hasLoggedRow and hasUnloggedRow say whether Own has a put that the log has too, and one that it has not.
	hasLoggedRow, hasUnloggedRow bool
	cuts                         []cut
	olderLogs                    []olderLog
	// leases is what StoredLeases returns, once it has been called.
	leases map[int64]pages.SmallRow
	opened []io.Closer
}

// Options adjust Read.
type Options struct {
	// From are backups and other members.
	From []*datadir.Member
	// ContradictsLog, unless it is nil, says whether an intact db fails to match the log. After
	// a restore, such a db may be the backup itself. No result that rests on that is proved.
	ContradictsLog func(*datadir.Backend, *Logged) (bool, error)
}

// Read reads every page of the member's db, its log, and the sources. The caller closes the result.
func Read(m *datadir.Member, options Options) (_ *Evidence, err error) {
	defer progress.Begin(m.Context(), "gathering the evidence", m.Log.Size())()
	e := &Evidence{Member: m, roster: loggedRoster(m)}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.Close())
		}
	}()
	var logReader errgroup.Group
	logReader.Go(func() (err error) {
		e.Logged, err = ReadLogged(m.Log, WholeLog)
		return err
	})
	e.Own, err = e.readPages(m.Current().Backend, e.belongs)
	if err := errors.Join(err, logReader.Wait()); err != nil {
		return nil, err
	}
	e.LatestMark = e.latestMark()
	isCopy := m.Log == nil || m.Restored() || (e.Own.DB != nil && e.Own.DB.HasTrailer)
	if err := e.Own.Date(pages.History{LatestMark: e.LatestMark, IsCopy: isCopy, MayHaveWritten: e.Logged.mayHaveWritten}); err != nil {
		return nil, err
	}
	if e.PredatesRestore, err = e.dbPredatesRestore(options.ContradictsLog); err != nil {
		return nil, err
	}
	if e.cuts, err = readCuts(m); err != nil {
		return nil, err
	}
	if err := e.addSources(options.From); err != nil {
		return nil, err
	}
	return e, e.readOlderLogs()
}

// Close releases the files that Read opened.
func (e *Evidence) Close() error {
	var errs []error
	for _, file := range e.opened {
		errs = append(errs, file.Close())
	}
	return errors.Join(errs...)
}

// readPages reads a bbolt file, with or without its meta pages.
func (e *Evidence) readPages(backend *datadir.Backend, belongs func(*pages.Root) bool) (*pages.File, error) {
	db := backend.DB
	if db == nil && backend.Size > 0 {
		carved, err := snapdb.CarveContext(e.Member.Context(), backend.Path)
		if err != nil { // a file with no pages is empty, unless the search was cancelled
			return &pages.File{}, e.Member.Context().Err()
		}
		e.opened = append(e.opened, carved)
		db = carved
		db.Meta.Root = 0 // no meta page names one
	}
	if db == nil {
		return &pages.File{}, nil
	}
	return pages.Read(db, belongs)
}

// Applied returns the last entry of the log that the member's db is known to have applied.
func (e *Evidence) Applied() uint64 {
	if r := e.Own.Newest(); r != nil && !e.PredatesRestore {
		return r.ConsistentIndex
	}
	return 0
}

// Committed returns the last entry of the member's log that no other can have replaced.
func (e *Evidence) Committed() uint64 {
	if e.Member.Log == nil {
		return e.Applied()
	}
	return max(e.Member.Log.State.Commit, e.Applied())
}

// LogJoins reports whether the log has every entry between two indexes.
func (e *Evidence) LogJoins(a, b uint64) bool {
	return a == b || (e.Member.Log != nil && e.Member.Log.Reach(min(a, b)) >= max(a, b))
}

// latestMark counts on a logged compaction too, as the commit that would show it may be lost.
// One that is not known to be committed has run only if this member is the sole voter.
func (e *Evidence) latestMark() (mark int64) {
	for _, r := range e.Own.Roots {
		mark = max(mark, r.Mark())
	}
	highest := max(e.Own.HighestRevision(), mark)
	for _, c := range e.Logged.Compactions {
		isWithinReach := c.Revision <= highest+int64(c.Index-min(c.Index, e.Member.Log.First()))
		if c.Index > e.Applied() && c.Index <= e.Member.Certain() && isWithinReach {
			mark = max(mark, c.Revision)
		}
	}
	return mark
}

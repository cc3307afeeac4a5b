package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/wal"
)

// A peer's log, or a .wal.broken file, may have entries that the member has purged, or that led to a backup. They are
// not placed. But if they made the rows at revisions 10 and 20, they made each row in between too.

// olderLog is the unbroken start of such a log, up to where the member's begins.
type olderLog struct {
	*Logged
	// source names the one that has it, or is empty for a file of the member's.
	source string
	// firstRevision is one from which on it surely has each write, or is endless. joinsOwn is set if no entry lies between the two logs.
	firstRevision int64
	joinsOwn      bool
	// beginsAtItsDB is set if it has no write before that revision, as in a repo.
	beginsAtItsDB bool
	// putsOf counts the puts of each value, by its hash.
	putsOf map[uint64]int
	// mayFindItsRow has the txns that may have failed because an older entry had made the same put, as a create does.
	mayFindItsRow map[uint64]bool
}

func (e *Evidence) readOlderLogs() error {
	own, cuts := e.Member.Log, e.cuts
	for _, s := range e.Sources {
		// Beside a backup, a log with lower indexes may be that of a cluster which was restored from it.
		isEarlier := (own != nil && own.First() != 0) || (e.Member.IsFromRepo() && s.Backend.Revision < e.Member.Current().Backend.Revision)
		if s.log != nil && (s.hasLogOfDB() || (s.Standing == Confirmed && isEarlier)) {
			cuts = slices.Concat(cuts, s.cuts)
			if err := e.readOlderLog(s.log, s); err != nil {
				return err
			}
		}
	}
	for _, cut := range cuts {
		if err := e.readOlderLog(cut.log, nil); err != nil {
			return err
		}
	}
	return nil
}

// readOlderLog is given the source whose log it is, or nil.
func (e *Evidence) readOlderLog(log *wal.Log, s *Source) error {
	// Without entries of its own, a member begins after its db.
	own, ownFirst, isOwnWhole := e.Member.Log, e.Applied()+1, true
	if own != nil && own.First() != 0 {
		ownFirst, isOwnWhole = own.First(), own.Reach(own.First()-1) >= own.Last()
	}
	if log.First() == 0 || log.First() >= ownFirst {
		return nil
	}
	last := min(log.Reach(log.First()-1), ownFirst-1)
	logged, err := ReadLogged(log, last)
	if err != nil {
		return err
	}
	older := olderLog{Logged: logged, firstRevision: model.Endless, putsOf: map[uint64]int{}, mayFindItsRow: map[uint64]bool{}}
	if s != nil {
		older.source = s.Name
	}
	switch {
	case log.First() == 1 && len(log.Snapshots) > 0 && !slices.ContainsFunc(log.Snapshots, isOfRestore):
		older.firstRevision = 0
	case s != nil && s.Tree != nil && s.Backend.ConsistentIndex+1 >= log.First():
		older.firstRevision, older.beginsAtItsDB = s.Backend.Revision+1, s.Backend.ConsistentIndex+1 == log.First()
	}
	older.joinsOwn = last == ownFirst-1 && isOwnWhole
	e.olderLogs = append(e.olderLogs, older)
	return model.EachEntry(log, 0, last, older.addPuts)
}

func (o olderLog) addPuts(e *entries.Entry) {
	paths, _ := model.Paths(e)
	for _, path := range paths {
		for _, w := range path.Writes {
			o.putsOf[w.Value]++
		}
		if _, _, isSwap := path.Swap(); path.HasPut() && len(path.Conditions) > 0 && !isSwap {
			o.mayFindItsRow[e.Index] = true
		}
	}
}

func isOfRestore(s wal.Snapshot) bool { return s.Index > 0 && s.Term == 1 }

// olderCheck holds the db's rows, in order, against an older log.
type olderCheck struct {
	olderLog
	// made has, for each entry, the first and the last row with the key and the value that only it puts. A client
	// may have put the same before this log or after it, so only the rows between those are surely of its time.
	made map[uint64]model.Span
	// suspects are the rows that no log made.
	suspects []Loss
}

// checkOlderLogs is for a put that the member's log does not have. It reports whether an older one does.
func (c *checker) checkOlderLogs(row *pages.Row) (isLogged bool) {
	for i := range c.older {
		o := &c.older[i]
		isLogged = isLogged || o.Wrote(row)
		resemblesPut := o.Concerns(row.Key, 0, 0) || o.putsOf[row.Value] == 1 // damage changes the value, or else the key
		if maker := o.SoleMaker(row); maker != 0 && !o.mayFindItsRow[maker] {
			o.made[maker] = model.Span{First: cmp.Or(o.made[maker].First, row.Main), Last: row.Main}
		} else if resemblesPut && !o.mayHaveWritten(row) && !c.Logged.mayHaveWritten(row) {
			o.suspects = append(o.suspects, rowLoss(CopiesDiffer, row))
		}
	}
	return isLogged
}

// finishOlderLogs takes the suspects from an older log's time. That lasts until the member's log, if it follows on.
func (c *checker) finishOlderLogs() {
	for _, o := range c.older {
		covered := model.Span{First: o.firstRevision}
		for _, rows := range o.made {
			covered = model.Span{First: min(covered.First, rows.Last), Last: max(covered.Last, rows.First)}
		}
		if o.beginsAtItsDB {
			covered.First = o.firstRevision
		}
		if o.joinsOwn {
			covered.Last = model.Endless
		}
		for _, loss := range o.suspects {
			if revision := loss.Revisions[0].First; revision >= covered.First && revision <= covered.Last {
				loss.File = o.source
				c.Add(loss)
			}
		}
	}
}

package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/wal"
)

// A peer's log, or a .wal.broken file, may have entries that the member has purged. They are
// not placed. But if they made the rows at revisions 10 and 20, they made each row in between too.

// olderLog is the unbroken start of such a log, up to where the member's begins.
type olderLog struct {
	*Logged
	// isFromBirth is set if it has the cluster's first write, and joinsOwn if no entry lies between the two logs.
	isFromBirth, joinsOwn bool
	// putsOf counts the puts of each value, by its hash.
	putsOf map[uint64]int
}

func (e *Evidence) readOlderLogs() error {
	var logs []*wal.Log
	cuts := e.cuts
	for _, s := range e.Sources {
		if s.log != nil && (s.sharesLog || s.Standing == Confirmed) {
			logs, cuts = append(logs, s.log), append(cuts[:len(cuts):len(cuts)], s.cuts...)
		}
	}
	for _, cut := range cuts {
		logs = append(logs, cut.log)
	}
	for _, log := range logs {
		own := e.Member.Log
		if own == nil || log.First() == 0 || log.First() >= own.First() {
			continue
		}
		last := min(log.Reach(log.First()-1), own.First()-1)
		logged, err := ReadLogged(log, last)
		if err != nil {
			return err
		}
		older := olderLog{Logged: logged, putsOf: map[uint64]int{}}
		if err := model.EachEntry(log, 0, last, older.countValues); err != nil {
			return err
		}
		older.isFromBirth = log.First() == 1 && len(log.Snapshots) > 0 && !slices.ContainsFunc(log.Snapshots, isOfRestore)
		older.joinsOwn = last == own.First()-1 && own.Reach(last) >= own.Last()
		e.olderLogs = append(e.olderLogs, older)
	}
	return nil
}

func (o olderLog) countValues(e *entries.Entry) {
	paths, _ := model.Paths(e)
	for _, path := range paths {
		for _, w := range path.Writes {
			o.putsOf[w.Value]++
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
		if maker := o.SoleMaker(row); maker != 0 {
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
		covered := model.Span{First: model.Endless}
		for _, rows := range o.made {
			covered = model.Span{First: min(covered.First, rows.Last), Last: max(covered.Last, rows.First)}
		}
		if o.isFromBirth {
			covered.First = 0
		}
		if o.joinsOwn {
			covered.Last = model.Endless
		}
		for _, loss := range o.suspects {
			if revision := loss.Revisions[0].First; revision >= covered.First && revision <= covered.Last {
				c.Add(loss)
			}
		}
	}
}

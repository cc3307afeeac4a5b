package proof

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
)

// overlap is how a source's rows compare with the member's.
type overlap struct {
	// agreed counts its rows that the member's db has too, and lastAgreed is the revision of the last.
	agreed     int
	lastAgreed int64
	// disputed are the keys on which the two differ as damage to either could make them, one for each row.
	// differing are those rows that both have.
	disputed  []string
	differing []rowPair
	// absent are those that only the member's db has.
	absent []pages.Row
	// conflict says where they differ as only another history can, and conflicting has the member's keys there.
	conflict    string
	conflicting []string
	// hasLoggedPut is set if just one entry has one of its puts, and endsInCommon if the member's files have its last.
	hasLoggedPut, endsInCommon bool
	// lastMaker is the last of those entries.
	lastMaker uint64
	// nextMaker is the first entry that alone can have made a row of the member's db beyond the source's revision, or 0.
	nextMaker uint64
	// firstConflict is the lowest revision of a conflict.
	firstConflict int64
	// hasLastRow is set if it has the last row of the member's db.
	hasLastRow bool
	// isOutlived is set if the member's db has a row from before the log at or above its revision.
	isOutlived bool
	// lives has each of its keys as its rows so far leave it, by hash.
	lives packed.Table[lifeSoFar]
}

// rowPair is the member's copy of a row, and a source's.
type rowPair struct{ own, theirs pages.Row }

// lifeSoFar is zero for a key that is deleted.
type lifeSoFar struct{ created, version int64 }

// hasForkedRows reports whether the two dbs are alike up to some revision, and have other writes from there on.
func (o *overlap) hasForkedRows() bool {
	return o.sharesPast() && o.conflict != "" && o.lastAgreed <= o.firstConflict
}

// sharesPast reports whether the two dbs have more rows alike than damage would leave of two other dbs.
func (o *overlap) sharesPast() bool { return o.agreed > len(o.disputed) }

func keysOf(pairs []rowPair) (keys []string) {
	for _, pair := range pairs {
		keys = append(keys, pair.own.Key, pair.theirs.Key)
	}
	return keys
}

func (e *Evidence) compareRows(s *Source) error {
	defer func() { s.lives = packed.Table[lifeSoFar]{} }()
	return pages.NewMerge(e.Own, s.File).Each(func(copies []*pages.Row) error { return e.compareRow(s, copies) })
}

// compareRow holds a source's copies of a row against the member's.
func (e *Evidence) compareRow(s *Source, copies []*pages.Row) error {
	var own, theirs *pages.Row
	for _, row := range copies {
		switch {
		case row.Leaf.File == s.File && (theirs == nil || row.Leaf.IsRooted):
			theirs = row
		case row.Leaf.File == e.Own && (own == nil || row.Leaf.IsNewest):
			own = row
		}
	}
	if own != nil && own.Main >= s.Backend.Revision && own.IsPut() && !e.Logged.Wrote(own) {
		s.isOutlived = true
	}
	if theirs != nil {
		s.noteLife(theirs)
	}
	if theirs != nil && theirs.IsPut() {
		s.endsInCommon = e.Logged.Wrote(theirs) || (own != nil && own.Same(theirs) && !e.hasForeignDB())
		s.lastMaker = max(s.lastMaker, e.Logged.SoleMaker(theirs))
		s.hasLoggedPut = s.lastMaker != 0
	}
	if own != nil && own.Leaf.IsNewest {
		s.hasLastRow = theirs != nil && own.Same(theirs)
	}
	switch {
	case own == nil:
	case own.Main > s.Backend.Revision && theirs == nil && own.Leaf.IsNewest:
		s.nextMaker = cmp.Or(s.nextMaker, e.Logged.SoleMaker(own))
		s.compareLife(own)
	case theirs == nil:
		s.noteAbsent(own)
	case own.Same(theirs):
		s.agreed++
		s.lastAgreed = own.Main
	case own.Leaf.IsRooted || e.Own.Newest() == nil:
		return e.noteDifference(s, own, theirs)
	}
	return nil
}

func (s *Source) noteLife(row *pages.Row) {
	number, _ := s.lives.Add(row.KeyHash)
	*s.lives.At(number) = lifeSoFar{row.Created, row.Version}
}

// compareLife is for a row beyond the source's last. If it says that its key was made by then, the source must have that key live.
func (s *Source) compareLife(own *pages.Row) {
	if s.Tree == nil || !own.IsPut() || own.Created > s.Backend.Revision {
		return
	}
	theirs := cmp.Or(s.lives.Find(own.KeyHash), &lifeSoFar{})
	puts := own.Version - theirs.version
	isSameLife := theirs.created == own.Created && puts > 0 && puts <= own.Main-s.Backend.Revision
	isNamed := func(pair rowPair) bool { return pair.own.Key == own.Key }
	switch {
	case isSameLife, slices.ContainsFunc(s.differing[:min(len(s.differing), mostPatches)], isNamed):
	case theirs.created != own.Created && own.Created >= s.Backend.Compacted():
		s.addConflict(own.Created, own.Key, fmt.Sprintf("at revision %d it has another write than the member's db, which made key %s there", own.Created, text.Word(own.Key)))
	default:
		s.disputed = append(s.disputed, own.Key)
	}
	s.noteLife(own) // so that it is said once
}

func (s *Source) addConflict(revision int64, key, where string) {
	s.firstConflict = min(cmp.Or(s.firstConflict, revision), revision)
	s.conflict = cmp.Or(s.conflict, where)
	s.conflicting = append(s.conflicting, key)
}

// noteAbsent is for a row of the member's db that the source lacks.
func (s *Source) noteAbsent(own *pages.Row) {
	mark := s.Backend.Compacted()
	switch {
	case s.Tree == nil || !own.Leaf.IsNewest:
	case own.Main > mark:
		s.addConflict(own.Main, own.Key, fmt.Sprintf("it lacks revision %d of the member's db, which has key %s", own.Main, text.Word(own.Key)))
	case own.IsPut() && own.Leaf.LiveAt >= mark && !own.Leaf.HasDeadRowBy(own.Main):
		s.disputed, s.absent = append(s.disputed, own.Key), append(s.absent, *own)
	}
}

func (e *Evidence) noteDifference(s *Source, own, theirs *pages.Row) error {
	oursLostSectors, ourErr := own.LostSectorsOf(theirs)
	theirsLostSectors, theirErr := theirs.LostSectorsOf(own)
	isRefutedByItsLog, logErr := s.logTakesSideOf(own, theirs)
	switch {
	case oursLostSectors, theirsLostSectors:
	case !own.MayBeCopyOf(theirs):
		s.addConflict(own.Main, own.Key, fmt.Sprintf("at revision %d it has another write than the member's db, which has key %s", own.Main, text.Word(own.Key)))
	case e.Logged.Wrote(theirs) && !e.Logged.Wrote(own): // the member's is the damaged one
	case isRefutedByItsLog:
	case !own.Leaf.IsNewest && e.Own.Newest() != nil && own.Main <= e.LatestMark: // it may be dead, and is compared again if it is kept
	default:
		s.disputed = append(s.disputed, own.Key)
		s.differing = append(s.differing, rowPair{*own, *theirs})
	}
	return errors.Join(ourErr, theirErr, logErr)
}

// logTakesSideOf reports whether a source's own log has put the member's copy of a row, and not the source's.
func (s *Source) logTakesSideOf(own, theirs *pages.Row) (bool, error) {
	if !s.reachesDB {
		return false, nil
	}
	logged, err := s.logged()
	return err == nil && logged.Wrote(own) && !logged.mayHaveWritten(theirs), err
}

// mostPatches is more rows than rot changes in one file.
const mostPatches = 64

// isRottenWhereItDiffers reports a backup whose hash would match if it had the member's copy of each row on which they differ.
func (s *Source) isRottenWhereItDiffers() (bool, error) {
	if !s.hasWrongHash || len(s.differing) == 0 || len(s.differing) > mostPatches {
		return false, nil
	}
	patches := map[int64][]byte{}
	for _, pair := range s.differing {
		value, err := pair.own.Read()
		if err != nil {
			return false, err
		}
		patches[pair.theirs.Offset] = value
	}
	return s.Backend.DB.TrailerMatchesWith(patches)
}

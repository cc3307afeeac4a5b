package proof

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// rowNotes is what the rows so far leave to be settled at the end.
type rowNotes struct {
	previous pages.Position
	// fromLog are the revisions at which the db has a row on the log's word alone.
	fromLog  model.Spans
	lonePuts pages.LonePuts
	// refutedGaps are those in which the db has a row.
	refutedGaps map[pages.Range]bool
	// staleLeaves are those of the last commit with a row that its compaction must have removed.
	staleLeaves map[*pages.Page]bool
	// unkept are the puts of those leaves that no page omits, and no entry deletes.
	unkept []pages.Row
	// revived are the revisions, in no order, of the rows that the db has though they were removed.
	revived model.Spans
	// firstLeft is the first stored row that no page shows to be compacted away.
	firstLeft *pages.Position
	// bumps are the revisions that the db was raised to.
	bumps []int64
	// takenFrom has the keys that only an unconfirmed source gives, where another choice of source would change them.
	takenFrom map[*Source][]string
	// zeroed are the values that seem to have lost a sector.
	zeroed  []Loss
	readErr error
	// hasLoggedPut is set if some stored row is one that the log puts.
	hasLoggedPut bool
	// loggedInARow counts the last puts of a db with auth on, as far back as the log has each just once.
	loggedInARow int
}

// making is what the log says of a row.
type making int8

const (
	notByEntry making = iota
	// fitsEntry is a row of which the entry leaves some part open, such as the version of a key that is older than the log.
	fitsEntry
	givenByEntry
)

// checkSlot holds the db's row at one position against the stored copies.
func (c *checker) checkSlot(s *slot) {
	s.omittedBy = slices.DeleteFunc(s.omittedBy, c.followsStaleLeaf)
	if len(s.copies) > 0 && len(s.omittedBy) == 0 && c.firstLeft == nil {
		c.firstLeft = new(s.Position)
	}
	if len(s.copies) > 0 && s.Main <= c.mark+1 {
		c.lonePuts.Add(s.copies[0])
	}
	switch {
	case s.row == nil && s.Main > c.mark:
		c.checkAbsent(s)
	case s.row == nil:
		c.noteRival(s)
		c.noteStaleLeaves(s)
	default:
		c.refuteGaps(s)
		l := c.lifeBy(s.row.KeyHash, s.row.Key)
		c.checkSuccession(s.row, &l.stored)
		c.checkCopies(s, l)
		c.noteRow(s, l)
	}
}

// refuteGaps notes that a gap with one row in it may have had others.
func (c *checker) refuteGaps(s *slot) {
	for _, claim := range s.omittedBy {
		if claim.IsGap {
			c.refutedGaps[claim.Range] = true
		}
	}
}

// noteStaleLeaves is for a stored row that the db takes to be compacted away. The db cannot both drop
// a row that the last commit has kept, and take that leaf's word on where it ends. Nor can it
// drop one only for a later row of its key, whose name may be the damaged part.
func (c *checker) noteStaleLeaves(s *slot) {
	for _, row := range s.copies {
		if !row.Leaf.IsNewest || row.Main >= c.mark || row.Leaf.File.Newest().Finished() < c.mark {
			continue
		}
		c.staleLeaves[row.Leaf] = true
		if row.IsPut() && row.Leaf.File == c.Own && len(s.omittedBy) == 0 && !c.Logged.mayDelete(row.Key, row.Lease) {
			c.unkept = append(c.unkept, *row)
		}
	}
}

// checkUnkept requires that the log has gone on with the very key of each such row: in the same life, or in one that it began.
func (c *checker) checkUnkept() {
	for i := range c.unkept {
		row := &c.unkept[i]
		now := c.lifeOf(row.Key).stored
		mayFollow := now.Exists != model.Yes || now.Created == row.Created || now.Created > max(row.Main, c.opening)
		if !mayFollow || !c.Logged.Concerns(row.Key, 0, 0) {
			c.Add(rowLoss(KeyMayBeLost, row))
		}
	}
}

func (c *checker) followsStaleLeaf(claim *pages.Claim) bool { return c.staleLeaves[claim.After] }

// checkAbsent is for a stored row above the mark, which no compaction can have removed.
func (c *checker) checkAbsent(s *slot) {
	isBeyond := s.Main > c.DB.Revision
	for _, row := range s.copies {
		isOwn := row.Leaf.File == c.Own
		isStranger := !isBeyond && !row.Leaf.IsRooted && c.whole.Has(s.Main) && c.buildsOnOwnTree()
		if isStranger || (isBeyond && (c.Past || !isOwn || c.mayComeFromLog(row))) {
			continue
		}
		c.drop(row)
		return
	}
}

// mayComeFromLog reports whether the entries that etcd has yet to apply to the db can make a row.
func (c *checker) mayComeFromLog(row *pages.Row) bool {
	log := c.Member.Log
	if log == nil || row.Main > c.DB.Revision+int64(log.Reach(c.DB.ConsistentIndex)-c.DB.ConsistentIndex) {
		return false
	}
	mayBeRevoked := row.Tombstone && c.Logged.MayChangeBucket(snapdb.LeaseBucket, c.DB.ConsistentIndex, WholeLog)
	// A follower applies an entry before it logs it, and gets it again.
	return mayBeRevoked || c.Logged.mayHaveWritten(row) || !c.Member.SoleVoter()
}

func (c *checker) drop(row *pages.Row) {
	c.Dropped++
	c.Add(rowLoss(RowsDropped, row))
}

// checkSuccession holds that a finished compaction has left no dead row, that above the mark no revision
// is skipped, and that each row of a key there follows from the one before.
func (c *checker) checkSuccession(row *pages.Row, key *model.Key) {
	before := c.previous
	c.previous = row.Position()
	next := max(before.Main, c.mark, 1) + 1
	broken := Loss{Kind: HistoryBroken}
	isLive, finished := key.Exists == model.Yes, min(c.DB.FinishedCompaction, c.DB.ScheduledCompaction)
	switch {
	case (row.Tombstone && row.Main < finished) || (isLive && row.Main <= finished):
		broken.Detail = fmt.Sprintf("shows a row that the compaction to revision %d removed", finished)
		dead := row.Main
		if isLive {
			dead = key.Modified
		}
		c.revived = append(c.revived, revisions(dead, dead)...)
	case row.Main <= c.mark && row.Version > row.Main-row.Created+1: // a revision puts a key only once
		broken.Detail = fmt.Sprintf("cannot be version %d of a key made at revision %d", row.Version, row.Created)
	case row.Main <= c.mark:
	case row.Position() != before.Next() && row.Position() != pages.StartOf(next):
		c.Add(Loss{Kind: RowsLost, Revisions: revisions(min(next, row.Main), max(row.Main-1+min(row.Sub, 1), next)), Offset: row.Offset})
	case row.Tombstone && !isLive:
		broken.Detail = "deletes a key that does not exist"
	case row.Tombstone:
	case isLive && (row.Version != key.Version+1 || row.Created != key.Created), !isLive && row.Version != 1:
		broken.Detail = fmt.Sprintf("is version %d of a key that was at version %d", row.Version, key.Version)
		if c.lacksRows && isLive { // etcd counts the next version from the rows that it finds
			broken.Kind = VersionUnknown
		}
	}
	if broken.Detail != "" {
		loss := rowLoss(broken.Kind, row)
		loss.Detail = fmt.Sprintf("revision %d of key %s %s", row.Main, text.Word(row.Key), broken.Detail)
		c.Add(loss)
	}
}

// checkCopies requires a stored copy or an entry for the db's row, and a reason for each copy that differs.
func (c *checker) checkCopies(s *slot, l *life) {
	row, made := s.row, s.made
	isLogged := made != notByEntry
	if row.IsBump {
		c.bumps = append(c.bumps, row.Main)
	}
	i := slices.IndexFunc(s.copies, row.Same)
	isInLog := made == givenByEntry || c.Logged.Wrote(row)
	switch {
	case i >= 0:
		c.hasLoggedPut = c.hasLoggedPut || isLogged || isInLog
		c.noteOrigin(s)
	case isLogged:
		c.fromLog = c.fromLog.Add(model.Span{First: row.Main, Last: row.Main})
	case !row.IsBump: // the gap before a bump is judged with the holes
		c.Add(rowLoss(RowUnfounded, row))
	}
	for _, other := range s.copies {
		if !other.Same(row) {
			c.checkOtherCopy(s, other, made, l)
		}
	}
	if !row.IsPut() {
		return
	}
	inTwoFiles := slices.ContainsFunc(s.copies, func(other *pages.Row) bool {
		return i >= 0 && other.Same(row) && other.Leaf.File != s.copies[i].Leaf.File
	})
	if i >= 0 {
		l.isConfirmed = made == givenByEntry || inTwoFiles
	}
	c.loggedInARow++
	if !c.DB.AuthEnabled || c.Logged.SoleMaker(row) == 0 {
		c.loggedInARow = 0
	}
	isInLog = isInLog || c.checkOlderLogs(row)
	if len(c.accused) > 0 && !isInLog {
		c.checkAccused(s)
	}
	switch {
	case s.isRefuted:
	case isInLog || inTwoFiles:
		c.Values.Confirmed++
	default:
		c.Values.Alone++
	}
	// A backup may be from after the damage, and have it too.
	if i >= 0 && s.copies[i].HasZeros && !isInLog && !c.hasCopyElsewhere(s) {
		c.zeroed = append(c.zeroed, rowLoss(ValueZeroed, row))
	}
}

// checkZeros names the values whose zeros fill whole sectors, unless they are as few as chance
// makes them among those to which clients have given long runs of zeros.
func (c *checker) checkZeros() error {
	if len(c.zeroed) == 0 {
		return nil
	}
	const runsPerChance = 50 // one in 512 begins a sector
	runs, sector := 0, make([]byte, disk.SectorSize)
	err := c.DB.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if bytes.Contains(item.Value, sector) {
			runs++
		}
		return nil
	})
	if len(c.zeroed)*runsPerChance > runs {
		for _, loss := range c.zeroed {
			c.Add(loss)
		}
	}
	return err
}

// hasCopyElsewhere reports whether the zeros of a row are a client's: a peer has them too, or a copy at another place within its page.
func (c *checker) hasCopyElsewhere(s *slot) bool {
	return slices.ContainsFunc(s.copies, func(other *pages.Row) bool {
		source := c.sourceOf(other)
		isPeers := source != nil && source.isOtherMember && slices.ContainsFunc(s.copies, func(r *pages.Row) bool { return r.Leaf.File == c.Own })
		return other.Same(s.row) && isPeers
	})
}

// logOverrules reports whether the log shows a stored copy to be wrong, and the db's row right. An entry carries only
// a part of a row. The rest follows from the key's row before, or from its having none, and that may be the damaged one.
func (c *checker) logOverrules(s *slot, other *pages.Row, l *life) bool {
	row := s.row
	if c.Logged.Wrote(row) && !c.Logged.Wrote(other) {
		return true
	}
	isCarried := c.Logged.unloggedPart(other, nil, WholeLog) != "" || (row.Tombstone && c.Logged.deleted[row.Key])
	followsFromLogAlone := (c.BeginsEmpty() && c.joins(0)) || (s.Main <= c.mark && l.stored.Modified == 0)
	return s.made == givenByEntry && (isCarried || followsFromLogAlone || l.isConfirmed)
}

// checkOtherCopy is for a stored row that is not the db's.
func (c *checker) checkOtherCopy(s *slot, other *pages.Row, made making, l *life) {
	row := s.row
	var lostSectors, rowLostSectors bool
	i := slices.IndexFunc(s.copies, row.Same)
	isStored := i >= 0
	if isStored {
		same := s.copies[i]
		var otherErr, rowErr error
		lostSectors, otherErr = other.LostSectorsOf(same)
		rowLostSectors, rowErr = same.LostSectorsOf(other)
		c.readErr = cmp.Or(c.readErr, otherErr, rowErr)
	}
	isOwn, source := other.Leaf.File == c.Own, c.sourceOf(other)
	logDecides := c.logOverrules(s, other, l) && other.MayBeCopyOf(row)
	isFree := isOwn && !other.Leaf.IsRooted
	switch {
	case logDecides, lostSectors:
		if other.Leaf.IsNewest && isOwn {
			c.Mended = append(c.Mended, *other)
		}
	case isFree && made != notByEntry && isStored && !other.MayBeCopyOf(row), source != nil && source.hasWrongHash:
	case other.MayBeCopyOf(row) && !rowLostSectors:
		c.Add(Loss{Kind: CopiesDiffer, Revisions: revisions(row.Main, row.Main), Keys: []string{row.Key, other.Key}, Offset: row.Offset})
	default:
		c.drop(other)
		c.Add(rowLoss(RowsDropped, row))
	}
}

func (c *checker) sourceOf(row *pages.Row) *Source {
	for _, s := range c.admitted {
		if s.File == row.Leaf.File {
			return s
		}
	}
	return nil
}

// noteOrigin names a key whose row only an unconfirmed source has, if that source is known to be
// damaged somewhere, or if an earlier one could as well be the backup that the cluster was restored from.
func (c *checker) noteOrigin(s *slot) {
	var origin *Source
	for _, other := range s.copies {
		if !other.Same(s.row) {
			continue
		}
		if origin = c.sourceOf(other); origin == nil || origin.Standing == Confirmed {
			return
		}
	}
	endsEarlier := func(rival *Source) bool {
		return rival.PredatesRestore && rival.Standing != Foreign && rival.Backend.Revision < s.Main
	}
	isRotten := origin.hasWrongHash && !c.Logged.Wrote(s.row)
	if isRotten || (origin.PredatesRestore && slices.ContainsFunc(c.Sources, endsEarlier)) {
		if c.takenFrom == nil {
			c.takenFrom = map[*Source][]string{}
		}
		c.takenFrom[origin] = append(c.takenFrom[origin], s.row.Key)
	}
}

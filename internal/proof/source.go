package proof

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
)

// Standing says how far a source is shown to be of the member's history. IDs alone
// cannot show that, since a cluster made with the same flags has the same ones.
type Standing int

// The standings.
const (
	// Foreign is contradicted by the member's files, and no row is taken from it.
	Foreign Standing = iota
	// Unconfirmed is evidence only on the user's word.
	Unconfirmed
	// Confirmed counts as much as the member's own files.
	Confirmed
)

// Source is a db other than the member's current one. Damage costs it only the pages that are hit.
type Source struct {
	*pages.File
	Name    string
	Backend *datadir.Backend
	// Tree is its last commit if the key bucket of that is intact, or nil.
	Tree     *pages.Root
	Standing Standing
	// Reason says why it is not confirmed.
	Reason string
	// IsSpare is set for one that lies in the member's own data dir.
	IsSpare bool
	// Index is the entry of the member's log that it is the state after, if IsPlaced is set.
	Index    uint64
	IsPlaced bool
	// PredatesRestore is set if it can only be from before the restore that began the log.
	PredatesRestore bool

	// hasWrongHash is set for a backup with damage that no page shows, so that any value may be the one.
	hasWrongHash bool
	// mayBeOrigin is set if all that it lacks to be confirmed is to end at the revision of the restore.
	mayBeOrigin bool
	overlap
	peer
}

// overlap is how a source's rows compare with the member's.
type overlap struct {
	// agreed counts its rows that the member's db has too, and lastAgreed is the revision of the last.
	agreed     int
	lastAgreed int64
	// disputed are the keys on which the two differ as damage to either could make them, one for each row.
	// differing has the keys, in both, of those rows that the source has too.
	disputed, differing []string
	// differingBeforeLog has those of the differing keys whose row no entry has put.
	differingBeforeLog []string
	// conflict says where they differ as only another history can, and conflicting has the member's keys there.
	conflict    string
	conflicting []string
	// hasLoggedPut is set if just one entry has one of its puts, and endsInCommon if the member's files have its last.
	hasLoggedPut, endsInCommon bool
	// lastMaker is the last of those entries.
	lastMaker uint64
	// firstConflict is the lowest revision of a conflict.
	firstConflict int64
	// hasLastRow is set if it has the last row of the member's db.
	hasLastRow bool
	// isOutlived is set if the member's db has a row from before the log at or above its revision.
	isOutlived bool
	// written has the key of each of its puts above its mark, by hash, and created the revision
	// at which the member's db says that each of its own keys was made.
	written map[creation]bool
	created map[creation]string
}

// hasForkedRows reports whether the two dbs are alike up to some revision, and have other writes from there on.
func (o *overlap) hasForkedRows() bool {
	return o.agreed > len(o.disputed) && o.conflict != "" && o.lastAgreed <= o.firstConflict
}

// AllClaims returns the claim of its tree, or those of its pages if it has none.
func (s *Source) AllClaims() iter.Seq[pages.Claim] {
	if s.Tree == nil {
		return s.Claims
	}
	return pages.Only(s.TreeClaim(s.Tree))
}

// IsInLog reports whether its own index is an entry of the member's log.
func (s *Source) IsInLog() bool { return s.IsPlaced && !s.PredatesRestore }

func (e *Evidence) addSources(from []*datadir.Member) (err error) {
	m, current := e.Member, e.Member.Current().Backend
	spares := slices.DeleteFunc(append([]*datadir.Backend{m.Backend}, m.Received...), func(b *datadir.Backend) bool { return b == nil || b == current })
	for _, path := range m.Leftovers {
		if name := filepath.Base(path); strings.HasPrefix(name, "db.tmp") || strings.HasPrefix(name, "tmp") {
			spares = append(spares, e.openLeftover(path)...)
		}
	}
	for _, spare := range spares {
		name := filepath.Base(spare.Path)
		if name == "db" { // which would read as the one that is judged
			name = "snap/db"
		}
		err = errors.Join(err, e.addSource(&Source{Name: name, Backend: spare, IsSpare: true}))
	}
	if e.PredatesRestore {
		err = errors.Join(err, e.addSource(&Source{Name: "the db", Backend: current}))
	}
	for _, other := range from {
		s := &Source{Name: other.Path, Backend: other.Current().Backend}
		err = errors.Join(err, e.compareLogs(s, other), e.addSource(s))
	}
	return err
}

// openLeftover passes over a file that cannot be read, as none is needed.
func (e *Evidence) openLeftover(path string) []*datadir.Backend {
	backend, err := datadir.OpenBackend(path)
	if err != nil {
		return nil
	}
	if backend.DB != nil {
		e.opened = append(e.opened, backend.DB)
	}
	return []*datadir.Backend{backend.WithContext(e.Member.Context())}
}

func (e *Evidence) addSource(s *Source) (err error) {
	if err := e.readSource(s); err != nil {
		return err
	}
	s.written, s.created = map[creation]bool{}, map[creation]string{}
	if err := pages.NewMerge(e.Own, s.File).Each(func(copies []*pages.Row) error { return e.compareRow(s, copies) }); err != nil {
		return err
	}
	s.compareCreations()
	e.place(s)
	s.Standing, s.Reason = e.standingOf(s)
	e.Sources = append(e.Sources, s)
	return nil
}

func (e *Evidence) readSource(s *Source) (err error) {
	db := s.Backend.DB
	// A backup has the free pages of later commits, and a restored db those of the old cluster.
	belongs := func(r *pages.Root) bool { return db == nil || r.DB.Meta.Root == db.Meta.Root || s.Backend.Partial }
	if s.File, err = e.readPages(s.Backend, belongs); err != nil {
		return err
	}
	newest := s.Newest()
	if newest != nil && (db == nil || s.Backend.Partial) {
		s.Backend = newest.Backend
	}
	isIntact := newest != nil && newest.IsMeta && newest.IsIntact() && !newest.Partial
	if isIntact {
		s.KeepOnly(newest)
	}
	history := pages.History{LatestMark: s.Backend.Compacted(), IsCopy: true, MayHaveWritten: e.Logged.mayHaveWritten}
	if newest == nil {
		history.LatestMark = max(e.LatestMark, s.HighestRevision())
	}
	if err := s.Date(history); err != nil || !isIntact || newest.HasDeadRows() {
		return err
	}
	s.Tree = newest
	// etcd leaves the trailer as it was when it runs on a backup.
	if db.HasTrailer && s.log == nil && !s.IsSpare {
		s.hasWrongHash, err = db.TrailerDiffers()
	}
	return err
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
	s.noteCreation(own, theirs)
	if own != nil && own.Main >= s.Backend.Revision && own.IsPut() && !e.Logged.Wrote(own) {
		s.isOutlived = true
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

// creation is a revision and the hash of a key.
type creation struct {
	revision int64
	key      uint64
}

// noteCreation serves a revision that the member's db has compacted away, but still names as a key's first.
func (s *Source) noteCreation(own, theirs *pages.Row) {
	isInHistory := func(revision int64) bool { return revision > s.Backend.Compacted() && revision <= s.Backend.Revision }
	if theirs != nil && theirs.IsPut() && isInHistory(theirs.Main) {
		s.written[creation{theirs.Main, theirs.KeyHash}] = true
	}
	if own != nil && own.IsPut() && own.Leaf.IsNewest && own.Version > 1 && isInHistory(own.Created) {
		s.created[creation{own.Created, own.KeyHash}] = own.Key
	}
}

func (s *Source) compareCreations() {
	for made, key := range s.created {
		if s.Tree != nil && !s.written[made] && !slices.Contains(s.disputed, key) {
			s.addConflict(made.revision, key, fmt.Sprintf("at revision %d it has another write than the member's db, which made key %s there", made.revision, text.Word(key)))
		}
	}
	s.written, s.created = nil, nil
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
	case s.Tree == nil || !own.Leaf.IsNewest || own.Main > s.Backend.Revision:
	case own.Main > mark:
		s.addConflict(own.Main, own.Key, fmt.Sprintf("it lacks revision %d of the member's db, which has key %s", own.Main, text.Word(own.Key)))
	case own.IsPut() && own.Leaf.LiveAt >= mark && !own.Leaf.HasDeadRowBy(own.Main):
		s.disputed = append(s.disputed, own.Key)
	}
}

func (e *Evidence) noteDifference(s *Source, own, theirs *pages.Row) error {
	oursLostSectors, ourErr := own.LostSectorsOf(theirs)
	theirsLostSectors, theirErr := theirs.LostSectorsOf(own)
	switch {
	case oursLostSectors, theirsLostSectors:
	case !own.MayBeCopyOf(theirs):
		s.addConflict(own.Main, own.Key, fmt.Sprintf("at revision %d it has another write than the member's db, which has key %s", own.Main, text.Word(own.Key)))
	case e.Logged.Wrote(theirs) && !e.Logged.Wrote(own): // the member's is the damaged one
	case !own.Leaf.IsNewest && e.Own.Newest() != nil && own.Main <= e.LatestMark: // it may be dead, and is compared again if it is kept
	default:
		s.disputed = append(s.disputed, own.Key)
		s.differing = append(s.differing, own.Key, theirs.Key)
		if !e.Logged.mayHaveWritten(own) {
			s.differingBeforeLog = append(s.differingBeforeLog, own.Key, theirs.Key)
		}
	}
	return errors.Join(ourErr, theirErr)
}

// place finds the entry of the member's log that a source is the state after.
func (e *Evidence) place(s *Source) {
	m := e.Member
	s.Index = s.Backend.ConsistentIndex
	if m.Log == nil {
		return
	}
	isOfThisLog := s.sharesLog || (s.hasLoggedPut && e.OtherHistory(s.Backend) == "" && (s.endsInCommon || s.Index > m.Log.Last()))
	hasWrittenSince := e.Logged.firstPut != 0 && e.Logged.firstPut <= e.Applied() && !e.hasForeignDB()
	isOfThisLog = isOfThisLog || (hasWrittenSince && s.hasLastRow && e.hasLoggedRow && e.OtherHistory(s.Backend) == "")
	if m.Restored() && !s.IsSpare && !isOfThisLog {
		s.Index, s.PredatesRestore = m.RestoredAt(), true
	}
	s.IsPlaced = s.Index != 0 && s.Index <= m.Log.Last()
}

func (e *Evidence) standingOf(s *Source) (Standing, string) {
	if reason := e.whyForeign(s); reason != "" {
		return Foreign, reason
	}
	if reason := e.whyUnconfirmed(s); reason != "" {
		return Unconfirmed, reason
	}
	return Confirmed, ""
}

func (e *Evidence) whyForeign(s *Source) string {
	switch {
	case s.Newest() == nil && s.HighestRevision() == 0:
		return "it has no readable db"
	case s.conflict != "" && (!s.hasWrongHash || len(s.conflicting) >= s.agreed): // or damage explains it
		return s.conflict
	case len(s.disputed) > s.agreed: // damage hits few rows
		return fmt.Sprintf("it differs from the member's db on most keys, such as %s", text.Word(s.disputed[0]))
	case s.PredatesRestore && e.isAheadOfDB(s.Backend):
		return "the log does not confirm it, and it is too far on to be the backup that the cluster was restored from"
	case s.PredatesRestore:
		return ""
	case s.isOfOtherCluster:
		return "it belongs to another cluster"
	case s.agreed == 0 && !s.hasLoggedPut && !s.sharesLog && !s.IsSpare && e.Own.HighestRevision() == 0 && e.isOfOtherMembers(s.Backend.Roster):
		return "it has no member in common with this cluster"
	case s.hasOtherLog:
		return "its log has other committed entries than the member's"
	}
	return e.termConflict(s.Backend)
}

func (e *Evidence) whyUnconfirmed(s *Source) string {
	log := e.Member.Log
	sharesRow := s.agreed > 0 && !e.hasForeignDB()
	isOfOthers := e.isOfOtherMembers(s.Backend.Roster)
	// A source from after the log's first put has to end with a write that the member had.
	isBesideLog := log == nil || s.Index < e.Logged.firstPut || e.Logged.firstPut == 0 || s.Index > log.Reach(e.Logged.firstPut)
	switch {
	case s.hasWrongHash:
		return "its SHA-256 does not match, so any value in it may be wrong"
	case s.Backend.ConsistentIndex == 0 && s.Newest() != nil:
		return "it is at no index of a log, like a backup that `recover` rewound or salvaged"
	case len(s.disputed) > 0:
		return "it disputes some of the member's rows"
	case s.IsSpare, s.sharesLog:
		return ""
	case s.PredatesRestore && (isOfOthers || !sharesRow || !s.isOutlived):
		s.mayBeOrigin = sharesRow && !isOfOthers
		return "nothing shows that the cluster was restored from it"
	case isOfOthers:
		return "it has no member in common with this cluster"
	case s.PredatesRestore, s.endsInCommon, isBesideLog && (sharesRow || s.hasLoggedPut):
		return ""
	}
	return "nothing in the member's files shows that it is of this cluster's history"
}

// disputes returns the keys of the member's db that the source puts in doubt.
func (c *checker) disputes(s *Source) []string {
	isCredible := !s.hasWrongHash && !c.hasForeignDB()
	disputed, conflicting := s.disputed, s.conflicting
	// A copy at no index may be half written, or salvaged. What it lacks shows nothing, but each row that it has counts.
	if s.Backend.ConsistentIndex == 0 {
		disputed, conflicting = nil, nil
	}
	switch {
	case !isCredible:
	case s.PredatesRestore && s.endsInCommon && s.Standing != Foreign:
		return slices.Concat(disputed, s.differing)
	case c.sharesPastBeforeRestore(s):
		return s.differingBeforeLog
	case s.PredatesRestore, c.isOfOtherMembers(s.Backend.Roster):
	case s.Standing != Foreign, c.isForeignByRowsAlone(s):
		return slices.Concat(disputed, s.differing, conflicting)
	}
	return nil
}

// sharesPastBeforeRestore reports a backup of the cluster that this one was restored from. Whether or not it
// is the very one, a row that both have is the same in both, unless the log has put the member's.
func (c *checker) sharesPastBeforeRestore(s *Source) bool {
	return s.PredatesRestore && s.agreed > len(s.disputed) && c.joins(c.Member.RestoredAt())
}

// isForeignByRowsAlone reports a source of this cluster that nothing but its rows sets apart. No row is taken from it.
// But the member's rows may be the wrong ones, so a source is never dismissed just because it disagrees.
func (c *checker) isForeignByRowsAlone(s *Source) bool {
	if s.isOfOtherCluster || s.hasOtherLog || s.IsSpare {
		return false
	}
	// A fork says nothing against an earlier moment, and checkEnd names it for the newest.
	isLeftToEnd := s.hasForkedRows() && (c.Past || c.Newest)
	hasCommonPast := s.conflict == "" || s.hasForkedRows() || s.agreed > len(s.conflicting)
	return s.sharesLog || (hasCommonPast && !isLeftToEnd)
}

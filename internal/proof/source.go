package proof

import (
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync"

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

	// member has the files that it is the db of, or is nil for a spare.
	member *datadir.Member
	// hasWrongHash is set for a backup with damage that no page shows, so that any value may be the one.
	hasWrongHash bool
	// isTheRottenOne is set if the rows on which it differs from the member are all of that damage.
	isTheRottenOne bool
	// mayBeOrigin is set if all that it lacks to be confirmed is to end at the revision of the restore.
	mayBeOrigin bool
	// tie is worked out on first use, as it reads the log.
	tie func() (tie, error)
	overlap
	peer
}

// AllClaims returns the claim of its tree, or those of its pages if it has none.
func (s *Source) AllClaims() iter.Seq[pages.Claim] {
	if s.Tree == nil {
		return s.Claims
	}
	return pages.Only(s.TreeClaim(s.Tree))
}

// showsRevision reports whether the last row of its last commit can be read.
func (s *Source) showsRevision() bool {
	last := s.Newest()
	return s.Tree != nil || (last != nil && last.IsMeta && last.ShowsRevision())
}

// HasOnlySharedLog reports a member of this history that has lost its db.
func (s *Source) HasOnlySharedLog() bool { return s.sharesLog && s.hasNoDB() }

func (s *Source) hasNoDB() bool { return s.Newest() == nil && s.HighestRevision() == 0 }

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
		s := &Source{Name: other.Path, Backend: other.Current().Backend, member: other}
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
	if err := e.compareRows(s); err != nil {
		return err
	}
	if s.isTheRottenOne, err = s.isRottenWhereItDiffers(); err != nil {
		return err
	}
	e.place(s)
	s.Standing, s.Reason = e.standingOf(s)
	s.tie = sync.OnceValues(func() (tie, error) { return e.tieOfSource(s) })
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

// place finds the entry of the member's log that a source is the state after.
func (e *Evidence) place(s *Source) {
	m := e.Member
	s.Index = s.Backend.ConsistentIndex
	if m.Log == nil {
		if !s.IsSpare && e.hasIndexOfOtherLog(s) {
			s.Index, s.PredatesRestore = 0, true
		}
		return
	}
	isOfThisLog := s.sharesLog || (s.hasLoggedPut && e.OtherHistory(s.Backend) == "" && (s.endsInCommon || s.Index > m.Log.Last()))
	hasWrittenSince := e.Logged.firstPut != 0 && e.Logged.firstPut <= e.Applied() && !e.hasForeignDB()
	isOfThisLog = isOfThisLog || (hasWrittenSince && s.hasLastRow && e.hasLoggedRow && e.OtherHistory(s.Backend) == "")
	if !s.IsSpare && ((m.Restored() && !isOfThisLog) || e.hasIndexOfOtherLog(s)) {
		s.Index, s.PredatesRestore = m.RestoredAt(), true
	}
	s.IsPlaced = s.Index != 0 && s.Index <= m.Log.Last()
}

// hasIndexOfOtherLog reports a backup that lacks writes which this log makes before its index. Once the log is purged or lost, only that shows a restore.
func (e *Evidence) hasIndexOfOtherLog(s *Source) bool {
	own := e.Own.Newest()
	if !s.showsRevision() || s.log != nil || own == nil || !s.sharesPast() || s.hasLoggedPut || e.hasForeignDB() {
		return false
	}
	isBehindAtLaterIndex := own.ShowsRevision() && s.Backend.Revision < own.Revision-1 && s.Index >= own.ConsistentIndex
	return isBehindAtLaterIndex || (s.nextMaker != 0 && s.nextMaker < s.Index)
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
	case s.hasNoDB():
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
	case log == nil && s.log != nil && s.member.Restored() && !s.reachesDB:
		return "it was restored from a backup, and has not come to this one since"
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
	disputed, conflicting := c.stillDisputed(s), s.conflicting
	// A copy at no index may be half written, or salvaged. What it lacks shows nothing, but each row that it has counts.
	if s.Backend.ConsistentIndex == 0 {
		disputed, conflicting = nil, nil
	}
	isOfOtherIDs := s.PredatesRestore || c.isOfOtherMembers(s.Backend.Roster)
	switch {
	case c.hasForeignDB(), s.isTheRottenOne:
	case s.hasWrongHash: // its damage may be elsewhere
		return c.differingInCommonPast(s)
	case s.PredatesRestore && s.endsInCommon && s.Standing != Foreign:
		return slices.Concat(disputed, keysOf(s.differing))
	case isOfOtherIDs:
		return c.differingInCommonPast(s)
	case s.Standing != Foreign, c.isForeignByRowsAlone(s):
		return slices.Concat(disputed, keysOf(s.differing), conflicting)
	}
	return nil
}

// stillDisputed leaves out a row that the source lacks, if the db that is judged has dropped it too.
func (c *checker) stillDisputed(s *Source) []string {
	dropped := map[string]int{}
	for _, row := range s.absent {
		if l := c.lifeOf(row.Key); row.Main <= c.mark && l.kept.revision != row.Main {
			dropped[row.Key]++
		}
	}
	return slices.DeleteFunc(slices.Clone(s.disputed), func(key string) bool {
		dropped[key]--
		return dropped[key] >= 0
	})
}

// differingInCommonPast returns the keys of the rows that differ before the two dbs part, unless the log vouches for the member's.
// That needs no IDs: whichever backup a cluster was restored from, each of the old cluster's has the same row at a revision.
func (c *checker) differingInCommonPast(s *Source) []string {
	isBeyondDoubt := func(pair rowPair) bool {
		return !s.sharesPast() || c.Logged.mayHaveWritten(&pair.own) || (s.conflict != "" && pair.own.Main > s.lastAgreed)
	}
	return keysOf(slices.DeleteFunc(slices.Clone(s.differing), isBeyondDoubt))
}

// isForeignByRowsAlone reports a source of this cluster that nothing but its rows sets apart. No row is taken from it.
// But the member's rows may be the wrong ones, so a source is never dismissed just because it disagrees.
func (c *checker) isForeignByRowsAlone(s *Source) bool {
	if s.isOfOtherCluster || s.hasOtherLog || s.IsSpare {
		return false
	}
	// A fork says nothing against an earlier moment, and checkEnd names it for the newest.
	isLeftToEnd := s.hasForkedRows() && (c.Past || c.Newest)
	isOnlyDamaged := s.conflict == "" && (s.agreed > 0 || len(s.disputed) == 1)
	hasCommonPast := isOnlyDamaged || s.hasForkedRows() || s.agreed > len(s.conflicting)
	return s.sharesLog || (hasCommonPast && !isLeftToEnd)
}

// Relative is a source that is confirmed to be of a member's history.
type Relative struct {
	*datadir.Member
	// PredatesRestore is as in [Source].
	PredatesRestore bool
}

// Kin returns those of some sources.
func Kin(m *datadir.Member, from []*datadir.Member) (kin []Relative, err error) {
	if len(from) == 0 {
		return nil, nil
	}
	e, err := Read(m, Options{From: from})
	if err != nil {
		return nil, err
	}
	for _, s := range e.Sources {
		// A peer's log counts whatever has become of its db.
		isConfirmed := s.Standing == Confirmed || (s.sharesLog && !s.hasOtherLog)
		if hasParted := s.forkedAt != 0 || s.hasForkedRows(); s.member != nil && isConfirmed && !hasParted {
			kin = append(kin, Relative{s.member, s.PredatesRestore})
		}
	}
	return kin, e.Close()
}

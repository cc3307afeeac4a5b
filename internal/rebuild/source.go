package rebuild

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// source is a db other than the member's current one. IDs cannot show that it is
// of the same history, since a cluster made with the same flags has the same ones.
type source struct {
	*file
	name    string
	backend *datadir.Backend
	// isSpare is set for one that lies in the member's own data dir.
	isSpare bool
	// unsound says what is wrong with it alone, and conflict where the member's files contradict it.
	unsound, conflict string
	// has is the places of its rows.
	has map[position]bool
	// agreed counts its rows that the member's db or log confirms.
	agreed int
	// disputed are the few keys that it has another value for, if it agrees on all else.
	// That looks like damage to one copy, and the db has no checksum to say which.
	disputed []string
	// isOfOtherMembers is set if it has no member in common with the cluster, and
	// holds rows beyond the last that is confirmed.
	isOfOtherMembers bool
	// index is the entry of the member's log that it is the state after, if placed is set.
	index  uint64
	placed bool
	// beforeRestore is set if it can only be the backup that the cluster was restored from.
	beforeRestore bool

	// fitsDB is set if neither its rows nor its members contradict the member's db.
	fitsDB bool
	// sharesLog is set for a peer whose log has the member's last committed entries.
	sharesLog bool
	// isPeer is set for another member, whose disk has not had the same damage.
	isPeer bool
	// lastLaterWrite is the last write in its log that the member's log lacks, or 0.
	lastLaterWrite uint64
}

// usable reports whether rows may be taken from it. A damaged spare still has good pages.
func (s *source) usable() bool { return s.conflict == "" && (s.unsound == "" || s.isSpare) }

// confirmed reports whether the member's files show it to be of their history.
func (s *source) confirmed() bool { return s.isSpare || (s.agreed > 0 && !s.isOfOtherMembers) }

// isInLog reports whether its own index is an entry of the member's log.
func (s *source) isInLog() bool { return s.placed && !s.beforeRestore }

// addGiven adds a backup or a peer that the user gave.
func (e *evidence) addGiven(other *datadir.Member) error {
	s := &source{name: other.Path, backend: other.Current().Backend, isPeer: other.Log != nil && other.ID() != e.member.ID()}
	if err := e.compareLogs(s, other); err != nil {
		return err
	}
	return e.addSource(s)
}

// addSpare adds another db from the member's own data dir.
func (e *evidence) addSpare(backend *datadir.Backend) error {
	return e.addSource(&source{name: filepath.Base(backend.Path), backend: backend, isSpare: true})
}

func (e *evidence) addSource(s *source) (err error) {
	backend := s.backend
	s.file = &file{}
	e.sources = append(e.sources, s)
	s.unsound, err = e.firstFault(backend)
	if s.unsound == "" && backend.ConsistentIndex == 0 {
		s.unsound = "it is at no index of a log, like a backup that `recover` rewound or salvaged"
	}
	if err != nil || !s.usable() {
		return err
	}
	if s.file, err = e.read(backend); err != nil {
		return err
	}
	if s.unsound == "" {
		s.keepOnlyTree()
	} else {
		s.roots = nil
		s.date(e.latestMark)
	}
	if err := e.compareRows(s); err != nil {
		return err
	}
	if s.unsound != "" || s.conflict != "" || e.member.Log == nil {
		return nil
	}
	return e.place(s)
}

// firstFault returns what is wrong with a db on its own, or "".
func (e *evidence) firstFault(backend *datadir.Backend) (string, error) {
	if backend.DB == nil {
		return "it has no readable db", nil
	}
	findings, err := verify.Backend(e.member, backend)
	for _, f := range findings.Errors() {
		// A copy leaves the freelist behind, and an alarm is a part of the state.
		if f.ID != verify.DBBadFreelist && f.ID != verify.DBAlarm {
			return f.Message, err
		}
	}
	return "", err
}

// keepOnlyTree forgets the free pages of a sound db, which add nothing to it.
func (s *source) keepOnlyTree() {
	s.roots = slices.DeleteFunc(s.roots, func(r *root) bool { return r.DB.Meta.Root != s.backend.DB.Meta.Root })
	s.date(s.backend.Compacted())
	maps.DeleteFunc(s.nodes, func(_ snapdb.PageID, n *node) bool { return !n.rooted })
}

// compareRows finds where a source agrees with the member's db, and where it contradicts it.
func (e *evidence) compareRows(s *source) error {
	theirs, _, err := e.merge(s.file)
	if err != nil {
		return err
	}
	var lastAgreed, lastPut int64
	isOtherHistory := false
	s.has = map[position]bool{}
	for _, their := range theirs {
		s.has[their.position()] = true
		if !their.Tombstone {
			lastPut = their.Main
		}
	}
	for _, own := range e.rows {
		for len(theirs) > 0 && theirs[0].position().before(own.position()) {
			theirs = theirs[1:]
		}
		switch has := len(theirs) > 0 && theirs[0].position() == own.position(); {
		case has && theirs[0].sum == own.sum:
			own.suspect = own.suspect && !s.isPeer
			s.agreed++
			lastAgreed = own.Main
		case has && own.suspect: // the db's copy is the damaged one
		case has && e.logged.wrote(theirs[0]) && !e.logged.wrote(own): // and so the log says here
		case has:
			s.conflict = cmp.Or(s.conflict, fmt.Sprintf("at revision %d it has another write than the member's db, which has key %s", own.Main, text.Word(own.Key)))
			s.disputed = append(s.disputed, own.Key, theirs[0].Key)
			isOtherHistory = isOtherHistory || theirs[0].size != own.size
		case s.unsound == "" && s.mustHave(own):
			s.conflict = cmp.Or(s.conflict, fmt.Sprintf("it lacks revision %d of the member's db, which has key %s", own.Main, text.Word(own.Key)))
			isOtherHistory = true
		}
	}
	// Damage changes no row's size, and hits few rows.
	if isOtherHistory || len(s.disputed) > s.agreed {
		s.disputed = nil
	}
	if e.hasForeignDB() {
		s.agreed, lastAgreed = 0, 0
	}
	s.isOfOtherMembers = lastAgreed < lastPut && shareNoMember(s.backend.Roster, e.roster)
	s.fitsDB = s.conflict == "" && !s.isOfOtherMembers
	return nil
}

// mustHave reports whether a row of the member's db cannot have left a sound source of the same history.
func (s *source) mustHave(own *row) bool {
	mark := s.backend.Compacted()
	outlastedMark := own.inTree && !own.Tombstone && !own.isBump && own.liveAt >= mark
	return own.Main <= s.backend.Revision && (own.Main > mark || outlastedMark)
}

// with returns the member as it would be with another db.
func (e *evidence) with(backend *datadir.Backend) *datadir.Member {
	view := *e.member
	view.Backend, view.Received = backend, nil
	return &view
}

// place finds the entry of the member's log that a sound source is the state after.
func (e *evidence) place(s *source) error {
	log := e.member.Log
	index := s.backend.ConsistentIndex
	conflict := e.termConflict(s.backend)
	findings, counts, err := verify.AgainstLog(e.member, s.backend)
	if err != nil {
		return err
	}
	if faults := findings.Errors(); conflict == "" && len(faults) > 0 {
		conflict = "it does not match this log. " + faults[0].Message
	}
	restoredAt := e.member.RestoredAt()
	matchesLog := conflict == "" && counts.Compared > 0
	switch {
	case restoredAt > 0 && !matchesLog && !s.isSpare && e.isAheadOfDB(s.backend):
		s.conflict = "the log does not confirm it, and it is too far on to be the backup that the cluster was restored from"
	case restoredAt > 0 && !matchesLog && !s.isSpare:
		s.index, s.placed, s.beforeRestore = restoredAt, true, true
	case conflict != "":
		s.conflict = conflict
	default:
		s.index, s.placed = index, index <= log.Last()
		s.agreed += counts.Compared
		s.isOfOtherMembers = s.isOfOtherMembers && !matchesLog
	}
	return nil
}

package proof

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A data dir can mix the files of several histories: a restore keeps the old cluster's
// free pages, and an operator may copy any backup over the db. This file tells them apart.

// belongs reports whether a root can be a commit of this member.
func (e *Evidence) belongs(r *pages.Root) bool {
	log := e.Member.Log
	switch {
	case log == nil: // recover unsets the index of a past moment in a last commit, which makes the one before no newer
		own := e.Member.Current().Backend
		return own.DB == nil || own.ConsistentIndex != 0 || r.ConsistentIndex == 0 || r.Revision != own.Revision
	case r.ConsistentIndex == 0: // as a failed start leaves it, and a defragment behind its older meta page
		return false
	case r.IsMeta: // until etcd has run, the older one is the backup's
		return !e.Member.JustRestored() || r.ConsistentIndex == e.Member.RestoredAt()
	}
	predatesRestore := e.Member.Restored() && r.ConsistentIndex > log.Last()
	return !predatesRestore && e.OtherHistory(r.Backend) == ""
}

// mayBeOldClusters reports whether a root that belongs may yet be a free page of the backup that the db began as.
func (e *Evidence) mayBeOldClusters(r *pages.Root) bool {
	return !r.IsMeta && (e.Member.Log == nil || e.mayMixHistories())
}

// OtherHistory says if the log shows a db to be of another history, or returns "".
func (e *Evidence) OtherHistory(backend *datadir.Backend) string {
	if e.Member.Log == nil {
		return ""
	}
	if backend.ConsistentIndex != e.Member.RestoredAt() && shareNoMember(backend.Roster, e.roster) {
		return "it has no member in common with the log"
	}
	return e.termConflict(backend)
}

// termConflict says if a db's last entry is not the one that the log has at that index.
func (e *Evidence) termConflict(backend *datadir.Backend) string {
	if e.Member.Log == nil {
		return ""
	}
	index := backend.ConsistentIndex
	term, inLog := e.Member.Log.TermOrSnapshot(index)
	// 3.4 leaves the term as it finds it, and so does a restore.
	keepsTerm := backend.Term != 0 && backend.ClusterVersion.After(release.V(4, 0)) && index != e.Member.RestoredAt()
	if !inLog || !keepsTerm || backend.Term == term {
		return ""
	}
	return fmt.Sprintf("its entry %d has term %d, but the log's has term %d", index, backend.Term, term)
}

func shareNoMember(a, b snapdb.Roster) bool {
	known := func(m snapdb.Member) bool { return b.Has(m.ID) || b.Removed[m.ID] }
	wasRemoved := func(m snapdb.Member) bool { return a.Removed[m.ID] }
	return len(a.Members) > 0 && len(b.Members) > 0 && !slices.ContainsFunc(a.List(), known) && !slices.ContainsFunc(b.List(), wasRemoved)
}

// loggedRoster is empty if the log and the snapshots do not show all members. With the
// snapshots gone, a purged log has only those that joined lately.
func loggedRoster(m *datadir.Member) snapdb.Roster {
	if m.Log == nil {
		return m.Current().Backend.Roster
	}
	roster := m.WithBackend(datadir.NewBackend("")).ClusterAt(m.Log.Last()).Roster
	if id := m.ID(); id != 0 && !roster.Has(id) && !roster.Removed[id] {
		return snapdb.NewRoster()
	}
	return roster
}

// isOfOtherMembers reports whether a source lists none of the cluster's members, by any file of this member.
func (e *Evidence) isOfOtherMembers(theirs snapdb.Roster) bool {
	ours := e.roster
	if r := e.Own.Newest(); len(ours.Members) == 0 && r != nil {
		ours = r.Roster
	}
	if id := e.Member.ID(); len(ours.Members) == 0 && id != 0 {
		return len(theirs.Members) > 0 && !theirs.Has(id) && !theirs.Removed[id]
	}
	return shareNoMember(theirs, ours)
}

// hasForeignDB reports whether the member's db is no evidence of the log's history.
func (e *Evidence) hasForeignDB() bool {
	r := e.Own.Newest()
	return e.PredatesRestore || (r != nil && e.OtherHistory(r.Backend) != "")
}

// mayMixHistories reports whether the member's files began as, or may be, a copy of another cluster's.
func (e *Evidence) mayMixHistories() bool {
	return e.Member.Restored() || (e.Member.Log != nil && e.Own.DB != nil && e.Own.DB.HasTrailer)
}

// dbPredatesRestore reports whether the member's db may be the backup that the cluster was
// restored from, copied into place. The log then contradicts it, and has never been applied to it.
func (e *Evidence) dbPredatesRestore(contradictsLog func(*datadir.Backend, *Logged) (bool, error)) (bool, error) {
	r, own := e.Own.Newest(), e.Member.Current().Backend
	if !e.mayMixHistories() {
		return false, nil
	}
	err := pages.NewMerge(e.Own).Each(func(copies []*pages.Row) error {
		isLogged := e.Logged.Wrote(copies[0])
		e.hasLoggedRow = e.hasLoggedRow || isLogged
		e.hasUnloggedRow = e.hasUnloggedRow || (!isLogged && !copies[0].Tombstone)
		return nil
	})
	if err != nil || r == nil || own.DB == nil || !e.Member.Restored() || contradictsLog == nil {
		return false, err
	}
	// A backup that is as it was saved can have a logged write only by chance.
	if e.hasLoggedRow {
		if isAsSaved, err := hasSoundHash(own.DB); !isAsSaved || err != nil {
			return false, err
		}
	}
	switch {
	case e.OtherHistory(r.Backend) != "":
		return true, nil
	case !r.IsIntact(): // A restore with the old flags gives the old IDs. Damage would contradict the log too.
		return false, nil
	case r.ConsistentIndex > e.Member.Log.Last():
		return e.logIsNewerThan(own), nil
	}
	return contradictsLog(own, e.Logged)
}

func hasSoundHash(db *snapdb.DB) (bool, error) {
	if !db.HasTrailer {
		return false, nil
	}
	differs, err := db.TrailerDiffers()
	return !differs, err
}

// logIsNewerThan reports whether the log seems to have writes that the member's db never had. It is
// for a db whose index is beyond the log's end, where no entry can be lined up with its revision.
func (e *Evidence) logIsNewerThan(db *datadir.Backend) bool {
	sharesNoPut := e.mayMixHistories() && e.Logged.firstPut != 0 && !e.hasLoggedRow
	return e.Logged.namesRevisionsAbove(db.Revision) || sharesNoPut
}

// isAheadOfDB reports whether another db is beyond a restored member's in something that only ever grows.
func (e *Evidence) isAheadOfDB(other *datadir.Backend) bool {
	own := e.Own.Newest()
	if own == nil || own.Partial || e.hasForeignDB() {
		return false
	}
	hasLaterRevision := own.ShowsRevision() && other.Revision > max(own.Revision, e.Own.HighestRevision())
	// A db that has lost the restored backup is behind that too.
	return e.hasUnloggedRow && (hasLaterRevision || other.Compacted() > own.Mark())
}

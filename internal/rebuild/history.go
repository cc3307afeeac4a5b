package rebuild

// A data dir can mix the files of several histories: a restore keeps the old cluster's
// free pages, and an operator may copy any backup over the db. This file tells them apart.

import (
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// belongs reports whether a root can be a commit of this member.
func (e *evidence) belongs(r *root) bool {
	log := e.member.Log
	switch {
	case log == nil:
		return true
	case r.ConsistentIndex == 0: // as a failed start leaves it, and a defragment behind its older meta page
		return false
	case r.isMeta:
		return true
	}
	// A restore keeps the free pages of the old cluster.
	predatesRestore := e.member.Restored() && r.ConsistentIndex > log.Last()
	return !predatesRestore && e.otherHistory(r.Backend) == ""
}

// otherHistory says if the log shows a db to be of another history.
func (e *evidence) otherHistory(backend *datadir.Backend) string {
	if e.member.Log == nil {
		return ""
	}
	if backend.ConsistentIndex != e.member.RestoredAt() && shareNoMember(backend.Roster, e.roster) {
		return "it has no member in common with the log"
	}
	return e.termConflict(backend)
}

// termConflict says if a db's last entry is not the one that the log has at that index.
func (e *evidence) termConflict(backend *datadir.Backend) string {
	index := backend.ConsistentIndex
	term, inLog := e.member.Log.TermOrSnapshot(index)
	// 3.4 leaves the term as it finds it, and so does a restore.
	keepsTerm := backend.Term != 0 && backend.ClusterVersion.Minor > 4 && index != e.member.RestoredAt()
	if !inLog || !keepsTerm || backend.Term == term {
		return ""
	}
	return fmt.Sprintf("its entry %d has term %d, but the log's has term %d", index, backend.Term, term)
}

func shareNoMember(a, b snapdb.Roster) bool {
	known := func(m snapdb.Member) bool { return b.Has(m.ID) || b.Removed[m.ID] }
	return len(a.Members) > 0 && len(b.Members) > 0 && !slices.ContainsFunc(a.List(), known)
}

// loggedRoster is empty if the log and the snapshots do not show all members. With the
// snapshots gone, a purged log has only those that joined lately.
func (e *evidence) loggedRoster() snapdb.Roster {
	if e.member.Log == nil {
		return e.member.Current().Backend.Roster
	}
	roster := e.with(datadir.NewBackend("")).ClusterAt(e.member.Log.Last()).Roster
	if id := e.member.ID(); id != 0 && !roster.Has(id) && !roster.Removed[id] {
		return snapdb.NewRoster()
	}
	return roster
}

// hasForeignDB reports whether the member's db is no evidence of the log's history.
func (e *evidence) hasForeignDB() bool {
	r := e.newestRoot()
	return e.predatesRestore || (r != nil && e.otherHistory(r.Backend) != "")
}

// dbPredatesRestore reports whether the member's db may be the backup that the cluster was
// restored from, copied into place. The log then contradicts it, and has never been applied to it.
func (e *evidence) dbPredatesRestore() (bool, error) {
	r, own := e.newestRoot(), e.member.Current().Backend
	if r == nil || own.DB == nil || !e.member.Restored() {
		return false, nil
	}
	// A backup that is as it was saved can have such a write only by chance.
	if slices.ContainsFunc(e.rows, e.logged.wrote) {
		if !own.DB.HasTrailer {
			return false, nil
		}
		if isAsSaved, err := own.DB.TrailerMatches(); !isAsSaved || err != nil {
			return false, err
		}
	}
	if e.otherHistory(r.Backend) != "" {
		return true, nil
	}
	// A restore with the old flags gives the old IDs. Damage would contradict the log too.
	if fault, err := e.firstFault(own); fault != "" || err != nil {
		return false, err
	}
	if r.ConsistentIndex > e.member.Log.Last() {
		return e.logIsNewerThan(own), nil
	}
	differences, _, err := verify.AgainstLog(e.member, own)
	return len(differences.Errors()) > 0, err
}

// isAheadOfDB reports whether another db is beyond the member's in something that only ever grows.
func (e *evidence) isAheadOfDB(other *datadir.Backend) bool {
	own := e.newestRoot()
	if own == nil || own.Partial || e.hasForeignDB() {
		return false
	}
	// A db that has lost the restored backup is behind that too.
	hasRowsFromBeforeLog := slices.ContainsFunc(e.rows, func(r *row) bool { return !r.Tombstone && !e.logged.wrote(r) })
	hasLaterRevision := own.showsRevision() && other.Revision > max(own.Revision, e.highestRevision())
	return hasRowsFromBeforeLog && (hasLaterRevision || other.Compacted() > own.mark())
}

// logIsNewerThan reports whether the log seems to have writes that the member's db never had. It is
// for a db whose index is beyond the log's end, where no entry can be lined up with its revision.
func (e *evidence) logIsNewerThan(db *datadir.Backend) bool {
	// One revision that a txn names may be made up. Two are what clients saw.
	named := e.logged.revisions
	namesLaterRevisions := len(named) > 1 && named[len(named)-2].revision > db.Revision
	sharesNoPut := len(e.logged.puts) > 0 && !slices.ContainsFunc(e.rows, e.logged.wrote)
	return namesLaterRevisions || sharesNoPut
}

// dropOtherHistories forgets the free pages that never were a part of this db. A
// backup taken under load has some from commits after its own, and they stay in a
// db that is restored from it.
func (e *evidence) dropOtherHistories() {
	newest := e.newestRoot()
	if newest == nil || newest.top == nil {
		return
	}
	endsWithTree := e.endsWithTree(newest)
	named := map[*node]bool{}
	for _, r := range e.own.roots {
		if r.isMeta && r.top != nil {
			r.top.once(func(n *node) {
				if !n.newest {
					named[n] = true
				}
			})
		}
	}
	isFree := func(n *node) bool { return !named[n] && !n.newest }
	inTree := e.own.twinsIn(newest.top, isFree)
	isForeign := func(r *row) bool {
		if twin := inTree[r.position()]; twin != nil {
			isOtherWrite := twin.Key != r.Key && twin.Value != r.Value
			return isOtherWrite || twin.size != r.size
		}
		isLogged := e.logged.wrote(r) || (r.Tombstone && e.logged.mayDelete(r.Key, 0))
		return endsWithTree && r.Main > newest.Revision && !isLogged
	}
	before := len(e.own.nodes)
	maps.DeleteFunc(e.own.nodes, func(_ snapdb.PageID, n *node) bool {
		return isFree(n) && slices.ContainsFunc(n.rows, isForeign)
	})
	if len(e.own.nodes) == before {
		return
	}
	e.own.roots = slices.DeleteFunc(e.own.roots, func(r *root) bool { return !r.isMeta && r.ConsistentIndex > newest.ConsistentIndex })
	for _, n := range e.own.nodes {
		n.shape = nil
	}
	e.own.date(e.latestMark)
}

// twinsIn returns a tree's rows at the places where some other pages have one.
func (f *file) twinsIn(top *node, isOther func(*node) bool) map[position]*row {
	twins := map[position]*row{}
	for _, n := range f.nodes {
		for i := 0; i < len(n.rows) && isOther(n); i++ {
			twins[n.rows[i].position()] = nil
		}
	}
	top.once(func(n *node) {
		for _, r := range n.rows {
			if _, isWanted := twins[r.position()]; isWanted {
				twins[r.position()] = r
			}
		}
	})
	return twins
}

// endsWithTree reports whether the db is, or began as, a copy, and nothing is amiss with its last commit.
func (e *evidence) endsWithTree(newest *root) bool {
	isCopy := e.member.Log == nil || e.member.Restored() || e.own.db.HasTrailer
	top := newest.top.shape
	for _, n := range e.own.nodes {
		if n.shape.height > top.height && n.shape.highest.main > newest.Revision {
			return false // the tree's top may be an old page
		}
	}
	return isCopy && e.own.db.Other.Err == nil && newest.isMeta && top.intact
}

package datadir

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Where entries since the snapshot are lost, only the backend's rows can show what those did to the
// members. But a row may as well be stale: 3.4's restore keeps the old cluster's, and some patches
// of 3.5 never store a move. So a row that departs from what is left needs other evidence.

// confirmRows holds the roster, which is the backend's, to the one that the snapshot at an index and the remaining entries give.
func (r *clusterReplay) confirmRows(logged snapdb.Roster, from uint64) {
	const open = "the backend %s, and the entries that could confirm it are lost"
	for _, row := range r.Roster.List() {
		known, isLogged := logged.Members[row.ID]
		switch {
		case !isLogged && !r.isConfirmedMember(row.ID):
			r.Unsettled = fmt.Sprintf(open, "alone lists member "+row.ID.String())
		case !isLogged, slices.Equal(row.PeerURLs, known.PeerURLs):
		case r.hasMissedMove(row, from):
			row.PeerURLs = known.PeerURLs
			r.Roster.Members[row.ID] = row
		case r.rules.State == release.V2Store:
			r.Unsettled = fmt.Sprintf(open, fmt.Sprintf("alone gives member %s the peer URL %s", row.ID, text.List(text.URLs(row.PeerURLs))))
		}
	}
	for _, member := range logged.List() {
		isMissing := !r.Roster.Has(member.ID) && !r.Roster.Removed[member.ID]
		if isMissing && !r.rules.VotersFromBackend {
			r.Unsettled = fmt.Sprintf(open, "lacks member "+member.ID.String())
		}
	}
}

func (r *clusterReplay) isConfirmedMember(id snapdb.ID) bool {
	namesIt := func(e Event) bool { return e.Member.ID == id }
	return r.rules.VotersFromBackend || id == r.member.ID() || r.raftHas(id) || slices.ContainsFunc(r.member.EventsIn(0, r.member.Log.Last()), namesIt)
}

// hasMissedMove reports whether a member had the peer URLs of its row at an earlier time.
func (r *clusterReplay) hasMissedMove(row snapdb.Member, from uint64) bool {
	gaveThem := func(e Event) bool {
		return e.Kind == entries.ConfChange && e.Member.ID == row.ID && slices.Equal(e.Member.PeerURLs, row.PeerURLs)
	}
	hadThem := func(file *SnapFile) bool {
		return file.V2 != nil && file.Index <= from && slices.Equal(file.V2.Roster.Members[row.ID].PeerURLs, row.PeerURLs)
	}
	return slices.ContainsFunc(r.member.EventsIn(0, r.backend.ConsistentIndex), gaveThem) || slices.ContainsFunc(r.member.SnapFiles, hadThem)
}

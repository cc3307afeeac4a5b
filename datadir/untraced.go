package datadir

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Where entries since the snapshot are lost, only the backend's rows can show what those did to the members.
// But a row may as well be stale: 3.4's restore keeps the old cluster's, and some patches of 3.5 store no
// move and no promotion. So whatever etcd does not itself read from the rows needs a second view that agrees.

// confirmRows holds the roster, which is the backend's, to the one that the snapshot and the remaining entries give.
func (r *clusterReplay) confirmRows(logged snapdb.Roster) {
	const open = "%s, and the entries that could confirm it are lost"
	second := logged.ConfState()
	switch stored := r.storedConfState(); {
	case stored != nil:
		second = *stored
	case !logged.Has(r.member.ID()) && len(r.Roster.Members) == 1: // no other view is left, but a member is in its own cluster
		second = snapdb.ConfState{Voters: []snapdb.ID{r.member.ID()}}
	}
	isSame := slices.Equal(second.Voters, r.ConfState.Voters) && slices.Equal(second.Learners, r.ConfState.Learners)
	if !isSame && !r.rules.VotersFromBackend {
		r.Unsettled = fmt.Sprintf(open, "the backend alone gives "+r.ConfState.String())
	}
	if r.rules.State != release.V2Store {
		return
	}
	urls := map[snapdb.ID][]string{}
	for _, e := range r.member.EventsIn(0, r.backend.ConsistentIndex) {
		if e.Kind == entries.ConfChange && e.Change == entries.UpdateMember {
			urls[e.Member.ID] = e.Member.PeerURLs
		}
	}
	for _, member := range logged.List() {
		urls[member.ID] = member.PeerURLs
	}
	for _, row := range r.Roster.List() {
		if known, isKnown := urls[row.ID]; isKnown && !slices.Equal(row.PeerURLs, known) {
			r.Unsettled = fmt.Sprintf(open, fmt.Sprintf("the backend alone gives member %s the peer URL %s", row.ID, text.List(text.URLs(row.PeerURLs))))
		}
	}
}

package datadir

import (
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Valid reports whether etcd accepts the conf change against a roster. One that
// it rejects stays in the log, and changes nothing.
func (e *Event) Valid(roster snapdb.Roster, maxLearners int) bool {
	id := e.Member.ID
	switch {
	case roster.Removed[id]:
		return false
	case e.Change == entries.RemoveMember:
		return roster.Has(id)
	case e.Change == entries.PromoteMember:
		return roster.Members[id].IsLearner
	case e.Change == entries.UpdateMember:
		return roster.Has(id) && !urlTaken(roster, e.Member)
	case e.Change == entries.AddLearner && len(roster.ConfState().Learners) >= maxLearners:
		return false
	default:
		return !roster.Has(id) && !urlTaken(roster, e.Member)
	}
}

func urlTaken(roster snapdb.Roster, by snapdb.Member) bool {
	for _, other := range roster.Members {
		for _, url := range by.PeerURLs {
			if other.ID != by.ID && slices.Contains(other.PeerURLs, url) {
				return true
			}
		}
	}
	return false
}

// ApplyTo makes an accepted conf change, or a member's attributes, in a roster.
// A change to a member that the roster lacks is dropped.
func (e *Event) ApplyTo(roster snapdb.Roster) {
	member, present := roster.Members[e.Member.ID]
	switch e.Change {
	case entries.AddMember, entries.AddLearner:
		member, present = e.Member, true
	case entries.RemoveMember:
		roster.Remove(e.Member.ID)
		return
	case entries.PromoteMember:
		member.IsLearner = false
	case entries.UpdateMember:
		member.PeerURLs = e.Member.PeerURLs
	default:
		member.Name, member.ClientURLs = e.Member.Name, e.Member.ClientURLs
	}
	if present {
		roster.Members[member.ID] = member
	}
}

// ApplyToRaft returns raft's configuration after an accepted conf change.
func (e *Event) ApplyToRaft(conf snapdb.ConfState) snapdb.ConfState {
	switch e.Change {
	case entries.RemoveMember:
		return conf.Without(e.Member.ID)
	case entries.UpdateMember:
		return conf
	default:
		return conf.With(e.Member.ID, e.Change == entries.AddLearner)
	}
}

package datadir

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A .snap file is named by its term and index alone, so one from another cluster, or from an earlier life of
// the same host, can take the place of the member's own. etcd believes it. Its members must follow from the log.

// ErrForeignSnap is wrapped by the Err of a [SnapFile] that is of another history than the log.
var ErrForeignSnap = errors.New("it is of another history")

// disownForeignSnaps leaves each such file with no store, so that nothing is taken from it.
func (m *Member) disownForeignSnaps() {
	for _, file := range m.SnapFiles {
		if file.V2 == nil || m.Log == nil || m.ID() == 0 {
			continue
		}
		if why := m.whyForeign(file); why != "" {
			file.V2, file.Err = nil, fmt.Errorf("%w, as %s", ErrForeignSnap, why)
		}
	}
}

func (m *Member) whyForeign(file *SnapFile) string {
	possible, certain, isKnown := m.membersByLog(file)
	for _, id := range idsOf(file.ConfState) {
		if isKnown && !slices.Contains(possible, id) {
			return fmt.Sprintf("it has member %s, which the log does not", id)
		}
	}
	for _, id := range certain {
		if !file.ConfState.Has(id) && !file.V2.Roster.Removed[id] {
			return fmt.Sprintf("it lacks member %s, which the log has", id)
		}
	}
	// A purged log of 3.4 shows only whose it is.
	rows := m.Current().Backend.Roster
	isInDB := func(id snapdb.ID) bool { return rows.Has(id) || rows.Removed[id] }
	if rows.Has(m.ID()) && len(file.ConfState.Voters) > 0 && !isKnown && !slices.ContainsFunc(idsOf(file.ConfState), isInDB) && !m.AddsMemberAfter(0, m.ID()) {
		return "it has no member in common with the db"
	}
	return ""
}

// membersByLog returns those that a snapshot may have, if that is known, and those that it must have or bar.
// The log's record of it has them from 3.5 on. There may be several, as an offline change writes one more.
func (m *Member) membersByLog(file *SnapFile) (possible, certain []snapdb.ID, isKnown bool) {
	for _, record := range m.Log.Snapshots {
		if conf, err := snapdb.DecodeConfState(record.ConfState); err == nil && record.Index == file.Index && record.Term == file.Term && len(conf.Voters) > 0 {
			possible, certain, isKnown = append(possible, idsOf(conf)...), idsOf(conf), true
		}
	}
	if term, isInLog := m.Log.Term(file.Index); isKnown || !isInLog || term != file.Term {
		return possible, certain, isKnown
	}
	for _, e := range m.EventsIn(0, file.Index) {
		if e.Kind != entries.ConfChange || (e.Change != entries.AddMember && e.Change != entries.AddLearner) {
			continue
		}
		possible = append(possible, e.Member.ID)
		// etcd may have refused the entry, but then leaves no row.
		isAddedAgain := m.AddsMemberAfter(file.Index, e.Member.ID)
		if m.Current().Backend.Roster.Has(e.Member.ID) && !isAddedAgain {
			certain = append(certain, e.Member.ID)
		}
	}
	return possible, certain, m.Log.First() == 1 && m.Log.Reach(0) >= file.Index
}

func idsOf(conf snapdb.ConfState) []snapdb.ID { return slices.Concat(conf.Voters, conf.Learners) }

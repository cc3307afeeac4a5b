package cluster

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
)

func (r *Report) age() string {
	switch {
	case r.Time.IsZero():
		return "has no time"
	case time.Since(r.Time).Abs() < time.Minute:
		return "was saved less than a minute ago"
	}
	return "was saved " + humanize.Time(r.Time)
}

// whyStale says how a member's own files contradict saved reports, or returns "". It cannot
// see peers that have run without this member.
func whyStale(own *View, saved []*View) string {
	m := own.Files
	if m.Log == nil {
		return ""
	}
	for _, v := range saved {
		if v.isSameMember(own) && (byFreshness(v, own) != 0 || value(v.Term) != value(own.Term)) {
			return fmt.Sprintf("the report of %s ends at entry %d in term %d, and its files at entry %d in term %d",
				v.label(), value(v.LastIndex), value(v.Term), value(own.LastIndex), value(own.Term))
		}
		// A member announces itself at each start, to a leader whose term it has stored.
		for _, e := range m.EventsIn(value(v.LastIndex), math.MaxUint64) {
			if e.Kind == entries.ClusterMemberAttrSet && e.Member.ID == v.id() && e.Term > value(v.Term) {
				return fmt.Sprintf("entry %d of %s shows a start of %s in term %d, and its report ends in term %d", e.Index, own.label(), v.label(), e.Term, value(v.Term))
			}
		}
	}
	if lacksQuorum(m, saved) {
		return fmt.Sprintf("%s has committed entry %d, which too few of the reports have", own.label(), m.Committed())
	}
	return ""
}

// lacksQuorum reports that too few voters can have stored the member's last committed entry.
func lacksQuorum(m *datadir.Member, saved []*View) bool {
	now := m.ClusterAt(m.Committed())
	lacking := 0
	for _, id := range now.ConfState.Voters {
		i := slices.IndexFunc(saved, func(v *View) bool { return v.id() == id })
		if i < 0 || id == m.ID() || value(saved[i].LastIndex) >= m.Committed() {
			continue
		}
		// Other voters may have committed it. An offline removal leaves no entry to show that.
		last := value(saved[i].LastIndex)
		votersChanged := slices.ContainsFunc(m.EventsIn(last, math.MaxUint64), func(e datadir.Event) bool { return e.Kind == entries.ConfChange })
		mayHaveLostVoters := len(now.Roster.Removed) > 0 && last >= m.Log.First()
		if !votersChanged && !mayHaveLostVoters {
			lacking++
		}
	}
	voters := len(now.ConfState.Voters)
	return voters-lacking < quorum(voters)
}

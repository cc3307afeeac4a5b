package cluster

import (
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// A member's own verdict is about its own log. One that lags also applies what a leader sends it, on whichever release it
// then runs. The leader skips those entries at its start, as its db has them. It sends them unless its snapshot is past the lag.
//
// Say 3.5 has applied entry 40, an auth status, and a member stopped at 35. All start on 3.4, and only that member dies.

// Misapplied is the last committed entry after a member's snapshot that some patch releases may not apply as its client was told.
type Misapplied struct {
	First  version.Version `json:"first"`
	Last   version.Version `json:"last"`
	Index  uint64          `json:"index"`
	Reason string          `json:"reason"`
}

// addMisapplied looks at the entries after an index.
func (d *Digests) addMisapplied(m *datadir.Member, logged *proof.Logged, after uint64) error {
	after, committed := max(after, m.Current().Index), m.Committed()
	if m.Log == nil || m.Current().Backend.DB == nil || after >= committed {
		return nil
	}
	contested, err := logged.Contested(m, model.RowsOf(m, m.Current().Backend), after)
	events := m.EventsIn(after, committed)
	for _, newest := range release.Known() {
		for patch := newest.Series(); newest.AtLeast(patch); patch.Patch++ {
			next := lastMisapplied(events, contested, committed, patch)
			if last := len(d.Misapplied) - 1; last >= 0 && d.Misapplied[last].leadsTo(next) {
				d.Misapplied[last].Last = patch
			} else if next.Index != 0 {
				d.Misapplied = append(d.Misapplied, next)
			}
		}
	}
	return err
}

func (a Misapplied) leadsTo(next Misapplied) bool {
	return a.Index == next.Index && a.Reason == next.Reason && a.Last.Series() == next.First.Series() && a.Last.Patch+1 == next.First.Patch
}

// lastMisapplied has the index 0 if there is none.
func lastMisapplied(events []datadir.Event, contested []proof.Contested, committed uint64, patch version.Version) Misapplied {
	last := Misapplied{First: patch, Last: patch}
	for _, e := range events {
		switch {
		case e.StoredAsV2(): // every start meets it, so it is in the member's own verdict
		case !e.IsKnownTo(patch):
			last.Index, last.Reason = e.Index, "that release dies on its kind of request, "+string(e.Kind)
		case e.LosesPasswordOn(patch):
			last.Index, last.Reason = e.Index, "that release would give the user an empty password"
		}
	}
	for _, entry := range slices.Backward(contested) {
		if loss, found := entry.LossOn(patch); found && loss.Index <= committed && loss.Index > last.Index {
			last.Index, last.Reason = loss.Index, loss.Detail
			break
		}
	}
	return last
}

// misappliedBy returns an entry that this member would send to one that lags, and that a release may not apply rightly there.
func (v *View) misappliedBy(behind *View, target version.Version) (found Misapplied, ok bool) {
	if v.Live != nil || behind.Live != nil || value(v.SnapshotIndex) > value(behind.LastIndex) {
		return found, false
	}
	target = release.Min(target, release.Newest(target))
	for _, m := range value(v.Digests).Misapplied {
		if target.AtLeast(m.First) && m.Last.AtLeast(target) && m.Index > behind.committed() {
			return m, true
		}
	}
	return found, false
}

// checkIncoming takes each member to start on the target. With none, it looks only at those that last ran another release than a peer.
func (j *judge) checkIncoming(target *version.Target) {
	for _, behind := range j.sound {
		starts, severity := behind.lastRelease(), verify.Warning
		if target != nil {
			starts, severity = target.Version, verify.Error
		}
		var holders []string
		var entry Misapplied
		for _, v := range j.sound {
			if m, ok := v.misappliedBy(behind, starts); ok && (target != nil || v.LastRelease != behind.LastRelease) {
				holders, entry = append(holders, v.label()), m
			}
		}
		if len(holders) > 0 {
			j.lower(Degraded)
			j.add(severity, LagUnsafe, "Have it sent a db instead: run `etcdmend snapshot` on "+strings.Join(holders, " and ")+".",
				"%s lags, and is unsafe on etcd %s once it gets entry %d: %s.", behind.label(), starts, entry.Index, entry.Reason)
		}
	}
}

// SnapshotNeeded returns the entry that a member's snapshot must cover, to keep it from those that lag and start on a release. It may be 0.
func (a *Agreement) SnapshotNeeded(member snapdb.ID, target version.Version) (index uint64) {
	for _, holder := range where(a.judge.sound, func(v *View) bool { return v.id() == member }) {
		for _, behind := range a.judge.sound {
			if m, ok := holder.misappliedBy(behind, target); ok {
				index = max(index, m.Index)
			}
		}
	}
	return index
}

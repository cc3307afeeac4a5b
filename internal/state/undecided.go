package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/wal"
)

// A time stands for the last stamp before it. That is the state at the time only if the files show that
// no client wrote between that stamp and the next, or if the two are only seconds apart.

// Undecided are the writes that may have come before a time or after it, by more than a few seconds. The moment leaves them out.
type Undecided struct {
	// Writes is 0 if the files have none of them.
	Writes  int
	Written clock.Interval
	// unseen says why the files may lack such writes, or is empty.
	unseen string
}

// String is a sentence, or empty for nil.
func (u *Undecided) String() string {
	switch {
	case u == nil:
		return ""
	case u.unseen != "":
		return u.unseen
	}
	return fmt.Sprintf("The files cannot tell whether %s, made %s, came before that time. The result has none of that; `etcdmend history` shows the revisions to choose from.",
		text.Count(u.Writes, "write"), u.Written)
}

func (in *Input) findUndecided(at time.Time, logs []*wal.Log) (*Undecided, error) {
	if in.Moment.Revision == 0 {
		if u, err := undecidedEntries(in.times, in.Moment, logs); u != nil || err != nil {
			return u, err
		}
		return in.undecidedEnd(at), nil
	}
	if u := undecidedRevisions(in.times, in.Moment); u != nil {
		return u, nil
	}
	// A change to a lease or a user makes no revision, so only the log shows it.
	if byIndex, isCovered := in.times.ResolveIndex(at); isCovered && byIndex.Written.Latest.Equal(in.Moment.Written.Latest) {
		return undecidedEntries(in.times, byIndex, logs)
	}
	return in.undecidedRestore(), nil
}

// undecidedEnd is for a repo. A member that hangs looks idle, so its cluster may have written what the repo has yet to get.
func (in *Input) undecidedEnd(at time.Time) *Undecided {
	if in.window == nil {
		return nil
	}
	written := clock.Interval{Earliest: in.times.Of(in.Member.Log.Last()+1, 0).Earliest, Latest: at}
	if !written.IsWide() {
		return nil
	}
	const unseen = "The repo ends here, and too few savers were looking to show that the cluster wrote no more before that time. For its newest state, leave the time out."
	return &Undecided{Written: written, unseen: unseen}
}

// undecidedRestore is for a time between the last stamp of a backup, and the first since it was restored.
func (in *Input) undecidedRestore() *Undecided {
	gap := in.times.Of(0, in.Moment.Revision+1)
	isBeforeFirstEntry := in.Member.Restored() && in.times.Of(in.Member.RestoredAt(), 0).Latest.Equal(gap.Latest)
	if !isBeforeFirstEntry || !gap.IsWide() {
		return nil
	}
	const unseen = "The cluster was restored from a backup at some time %s. What it had written since that backup is not in these files."
	return &Undecided{Written: gap, unseen: fmt.Sprintf(unseen, gap)}
}

// undecidedElsewhere is for a long silence that a source does not have, as after the member was rolled back.
func (in *Input) undecidedElsewhere(at time.Time, strangers []*datadir.Member) (*Undecided, error) {
	silence := in.Moment.UntilNext()
	if !(clock.Interval{Earliest: silence.Earliest, Latest: at}).IsWide() {
		return nil, nil
	}
	source, err := in.firstWith(strangers, func(stamps clock.Stamps) bool { return stamps.HasAnyInside(silence) })
	if source == "" {
		return nil, err
	}
	const unseen = "%s has writes of that time, and is not shown to be of this member's history. If it is the one that you mean, give it alone."
	return &Undecided{Written: silence, unseen: fmt.Sprintf(unseen, source)}, nil
}

// undecidedRevisions is for the clock of the Leases, so the last of them is a renewal that is known to be later.
func undecidedRevisions(times *clock.Clock, moment clock.Moment) *Undecided {
	first, last := moment.Revision+1, int64(moment.Next)-1
	if first > last || !times.Of(0, first).IsWide() {
		return nil
	}
	return &Undecided{Writes: int(last - first + 1), Written: clock.Interval{Earliest: times.Of(0, first).Earliest, Latest: times.Of(0, last).Latest}}
}

// undecidedEntries takes an entry that no log has for a write.
func undecidedEntries(times *clock.Clock, moment clock.Moment, logs []*wal.Log) (*Undecided, error) {
	var u *Undecided
	for seen := moment.Index; seen < moment.Next; {
		i := slices.IndexFunc(logs, func(log *wal.Log) bool { return log.Reach(seen) > seen })
		if i < 0 {
			return orLacking(u, seen+1, times.Of(seen+1, 0)), nil
		}
		last := min(logs[i].Reach(seen), moment.Next)
		for raw, err := range logs[i].Entries(seen+1, last) {
			if err != nil {
				return nil, err
			}
			if !survey.IsClientsWrite(raw) {
				continue
			}
			written := times.Of(raw.Index, 0)
			if u == nil && !written.IsWide() {
				return nil, nil
			} else if u == nil {
				u = &Undecided{Written: written}
			}
			u.Writes, u.Written.Latest = u.Writes+1, written.Latest
		}
		seen = last
	}
	return u, nil
}

// orLacking returns the writes that were found before an entry that no log has, or else the doubt that this leaves.
func orLacking(found *Undecided, index uint64, written clock.Interval) *Undecided {
	if found != nil || !written.IsWide() {
		return found
	}
	const unseen = "The log lacks the entries from %d on, made %s, and any of them may have come before that time. Another member's log may have them."
	return &Undecided{Written: written, unseen: fmt.Sprintf(unseen, index, written)}
}

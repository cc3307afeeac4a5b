package state

import (
	"fmt"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/text"
)

// HoleError is a time that falls in a damaged part of a repo.
type HoleError struct {
	Path string
	// Before is the last moment ahead of the damage.
	Before clock.Moment
}

func (e *HoleError) Error() string {
	return fmt.Sprintf("the part of %s that has that time is damaged. The last moment before it is %s", e.Path, e.Before)
}

// Clock returns the times of the writes in all the files. Unless the period is zero, it
// fails with clock.ErrNoClock or a *clock.OutOfReach if it cannot tell what lies in that period.
func (in *Input) Clock(period clock.Interval) (*clock.Clock, error) {
	if in.times == nil {
		for _, m := range in.All() {
			own, err := survey.Stamps(m, in.Keys)
			if err != nil {
				return nil, err
			}
			in.stamps.Add(own)
		}
		in.times = clock.New(in.stamps)
	}
	if period.IsZero() {
		return in.times, nil
	}
	if err := in.times.Period(period); err != nil {
		return nil, fmt.Errorf("%s: %w", in.Member.Path, err)
	}
	return in.times, nil
}

func (in *Input) resolve(at time.Time) error {
	times, err := in.Clock(clock.Interval{})
	if err != nil {
		return err
	}
	if in.Moment, err = times.Resolve(at); err != nil {
		return fmt.Errorf("%s: %w", in.Member.Path, err)
	}
	if in.window != nil && in.window.LacksWhatFollows(in.Moment.Index) {
		return &HoleError{in.Member.Path, in.Moment}
	}
	if in.Moment.Revision != 0 {
		in.Undecided = undecidedRevisions(times, in.Moment)
		return nil
	}
	in.Undecided, err = undecidedEntries(times, in.Moment, in.All())
	if in.Undecided == nil && in.window != nil {
		// A member that hangs looks idle, so its cluster may have written what the repo has yet to get.
		unseen := clock.Interval{Earliest: times.Of(in.Member.Log.Last()+1, 0).Earliest, Latest: at}
		if unseen.IsWide() {
			in.Undecided = &Undecided{Written: unseen}
		}
	}
	return err
}

// Undecided are the writes that may have come before a time or after it, by more than a few seconds. The moment leaves them out.
type Undecided struct {
	// Writes is 0 if the files have none of them.
	Writes  int
	Written clock.Interval
}

// String is a sentence, or empty for nil.
func (u *Undecided) String() string {
	if u == nil {
		return ""
	}
	if u.Writes == 0 {
		return "The repo ends here, and too few savers were looking to show that the cluster wrote no more before that time. For its newest state, leave the time out."
	}
	return fmt.Sprintf("The files cannot tell whether %s, made %s, came before that time. The result has none of that; `etcdmend history` shows the revisions to choose from.",
		text.Count(u.Writes, "write"), u.Written)
}

// undecidedRevisions is for the clock of the Leases, so the last of them is a renewal that is known to be later.
func undecidedRevisions(times *clock.Clock, moment clock.Moment) *Undecided {
	first, last := moment.Revision+1, int64(moment.Next)-1
	if first > last || !times.Of(0, first).IsWide() {
		return nil
	}
	return &Undecided{int(last - first + 1), clock.Interval{Earliest: times.Of(0, first).Earliest, Latest: times.Of(0, last).Latest}}
}

func undecidedEntries(times *clock.Clock, moment clock.Moment, members []*datadir.Member) (*Undecided, error) {
	var u Undecided
	next := moment.Index + 1
	for _, m := range members {
		if m.Log == nil {
			continue
		}
		for raw, err := range m.Log.Entries(next, moment.Next) {
			if err != nil {
				return nil, err
			}
			if next = raw.Index + 1; !survey.IsClientsWrite(raw) {
				continue
			}
			written := times.Of(raw.Index, 0)
			if u.Writes == 0 && !written.IsWide() {
				return nil, nil
			} else if u.Writes == 0 {
				u.Written = written
			}
			u.Writes, u.Written.Latest = u.Writes+1, written.Latest
		}
	}
	if u.Writes == 0 {
		return nil, nil
	}
	return &u, nil
}

package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/wal"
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

// OtherHistoryError is a time that only a source has, which is not shown to be of the member's history.
type OtherHistoryError struct{ Member, Source string }

func (e *OtherHistoryError) Error() string {
	return fmt.Sprintf("only %s has that time, and nothing shows it to be of the same history as %s", e.Source, e.Member)
}

// Clock returns the times of the writes in all the files. Unless the period is zero, it
// fails with clock.ErrNoClock or a *clock.OutOfReach if it cannot tell what lies in that period.
func (in *Input) Clock(period clock.Interval) (*clock.Clock, error) {
	if in.times == nil {
		var all clock.Stamps
		for _, m := range in.All() {
			stamps, err := in.stampsOf(m)
			if err != nil {
				return nil, err
			}
			all.Add(stamps)
		}
		in.times = clock.New(all)
	}
	if period.IsZero() {
		return in.times, nil
	}
	if err := in.times.Period(period); err != nil {
		return nil, fmt.Errorf("%s: %w", in.Member.Path, err)
	}
	return in.times, nil
}

func (in *Input) stampsOf(m *datadir.Member) (clock.Stamps, error) {
	stamps, err := survey.Stamps(m, in.Keys)
	stamps.Add(in.repoStamps[m])
	return stamps, err
}

// kinship divides the files by history.
type kinship struct {
	// logs are those of the member's history, and strangers the sources that are not shown to be of it.
	logs      []*wal.Log
	strangers []*datadir.Member
}

// setOwnClock makes the clock from the member's history alone, as a stamp dates an index or a revision in no other.
func (in *Input) setOwnClock() (k kinship, err error) {
	sources := in.Sources
	if in.window != nil { // which has the time itself
		sources = nil
	}
	kin, err := proof.Kin(in.Member, sources)
	if err != nil {
		return k, err
	}
	k.strangers = slices.Clone(in.Sources)
	var all clock.Stamps
	for _, relative := range slices.Insert(kin, 0, proof.Relative{Member: in.Member}) {
		stamps, err := in.stampsOf(relative.Member)
		if err != nil {
			return k, err
		}
		if relative.PredatesRestore {
			stamps.ByIndex = nil
		} else if relative.Log != nil {
			k.logs = append(k.logs, relative.Log)
		}
		all.Add(stamps)
		k.strangers = slices.DeleteFunc(k.strangers, func(m *datadir.Member) bool { return m == relative.Member })
	}
	in.times = clock.New(all)
	return k, nil
}

func (in *Input) resolve(at time.Time) error {
	k, err := in.setOwnClock()
	if err != nil {
		return err
	}
	if in.Moment, err = in.times.Resolve(at); err != nil {
		hasTime := func(stamps clock.Stamps) bool {
			return clock.New(stamps).Period(clock.Interval{Earliest: at, Latest: at}) == nil
		}
		if source, readErr := in.firstWith(k.strangers, hasTime); source != "" && readErr == nil {
			return &OtherHistoryError{in.Member.Path, source}
		}
		return fmt.Errorf("%s: %w", in.Member.Path, err)
	}
	if in.window != nil && in.window.LacksWhatFollows(in.Moment.Index) {
		return &HoleError{in.Member.Path, in.Moment}
	}
	if in.Undecided, err = in.findUndecided(at, k.logs); in.Undecided == nil && err == nil {
		in.Undecided, err = in.undecidedElsewhere(at, k.strangers)
	}
	return err
}

// firstWith returns the path of the first of some sources whose stamps meet a condition, or "".
func (in *Input) firstWith(sources []*datadir.Member, meets func(clock.Stamps) bool) (string, error) {
	for _, source := range sources {
		stamps, err := in.stampsOf(source)
		if err != nil {
			return "", err
		}
		if meets(stamps) {
			return source.Path, nil
		}
	}
	return "", nil
}

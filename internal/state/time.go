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

// setOwnClock makes the clock from the member and the sources that are confirmed to be of its history,
// as a stamp dates an index or a revision in no other. It returns the logs of that history.
func (in *Input) setOwnClock() (logs []*wal.Log, err error) {
	all, err := in.stampsOf(in.Member)
	if err != nil {
		return nil, err
	}
	logs = append(logs, in.Member.Log)
	sources := in.Sources
	if in.window != nil { // which has the time itself
		sources = nil
	}
	kin, err := proof.Kin(in.Member, sources)
	if err != nil {
		return nil, err
	}
	for _, source := range kin {
		stamps, err := in.stampsOf(source.Member)
		if err != nil {
			return nil, err
		}
		if source.PredatesRestore {
			stamps.ByIndex = nil
		} else {
			logs = append(logs, source.Log)
		}
		all.Add(stamps)
	}
	in.times = clock.New(all)
	return slices.DeleteFunc(logs, func(log *wal.Log) bool { return log == nil }), nil
}

func (in *Input) resolve(at time.Time) error {
	logs, err := in.setOwnClock()
	if err != nil {
		return err
	}
	if in.Moment, err = in.times.Resolve(at); err != nil {
		if source, readErr := in.sourceWithLaterStamp(at); source != "" && readErr == nil {
			return &OtherHistoryError{in.Member.Path, source}
		}
		return fmt.Errorf("%s: %w", in.Member.Path, err)
	}
	if in.window != nil && in.window.LacksWhatFollows(in.Moment.Index) {
		return &HoleError{in.Member.Path, in.Moment}
	}
	if in.Undecided, err = in.findUndecided(at, logs); in.Undecided == nil && err == nil {
		in.Undecided, err = in.undecidedElsewhere(at)
	}
	return err
}

// sourceWithLaterStamp returns a source that dates a time more closely than the member's own clock, or "".
func (in *Input) sourceWithLaterStamp(at time.Time) (string, error) {
	for _, source := range in.Sources {
		stamps, err := in.stampsOf(source)
		if err != nil {
			return "", err
		}
		if theirs, err := clock.New(stamps).Resolve(at); err == nil && theirs.Written.Latest.After(in.Moment.Written.Latest) {
			return source.Path, nil
		}
	}
	return "", nil
}

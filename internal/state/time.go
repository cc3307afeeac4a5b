package state

import (
	"fmt"
	"time"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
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
	return nil
}

package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
)

// inputs are all that a command reads: PATH, each --from, and the encryption keys.
type inputs struct {
	member  *datadir.Member
	sources []*datadir.Member
	keys    *object.Keys
	// moment is zero for the latest.
	moment clock.Moment
	// times is made on first use.
	times *clock.Clock
}

// withInputs keeps them open while run runs. It says which moment a time stands for.
func (a *app) withInputs(c *cli.Context, path string, options datadir.Options, names momentNames, run func(*inputs) error) error {
	moment, at, err := names.parse(c)
	if err != nil {
		return err
	}
	in := &inputs{moment: moment}
	if in.keys, err = keysOfFlag(c); err != nil {
		return err
	}
	return withPath(c, path, options, func(m *datadir.Member) error {
		return withSources(c, datadir.Options{Live: options.Live}, func(sources []*datadir.Member) error {
			in.member, in.sources = m, sources
			if !at.IsZero() {
				if err := a.resolve(in, at); err != nil {
					return err
				}
			}
			return run(in)
		})
	})
}

func (a *app) resolve(in *inputs, at time.Time) error {
	times, err := in.clock()
	if err != nil {
		return err
	}
	if in.moment, err = times.Resolve(at); err != nil {
		return in.timeProblem(err)
	}
	a.notef("the last moment that is surely before %s is %s", clock.Format(at), in.moment)
	return nil
}

func (in *inputs) all() []*datadir.Member { return append([]*datadir.Member{in.member}, in.sources...) }

func (in *inputs) clock() (*clock.Clock, error) {
	if in.times != nil {
		return in.times, nil
	}
	var stamps clock.Stamps
	for _, m := range in.all() {
		own, err := survey.Stamps(m, in.keys)
		if err != nil {
			return nil, err
		}
		stamps.Add(own)
	}
	in.times = clock.New(stamps)
	return in.times, nil
}

// clockFor returns the clock, if that can tell what lies in a period.
func (in *inputs) clockFor(period clock.Interval) (*clock.Clock, error) {
	times, err := in.clock()
	if err != nil || period.IsZero() {
		return times, err
	}
	if err := times.Period(period); err != nil {
		return nil, in.timeProblem(err)
	}
	return times, nil
}

func (in *inputs) timeProblem(err error) error {
	advice := "Name a revision or an index instead; `etcdmend history` lists them"
	if out, ok := errors.AsType[*clock.OutOfReach](err); ok && out.Wanted.After(out.Span.Latest) {
		advice = "For the latest state, leave the time out"
	} else if ok {
		advice = "An earlier backup or a repo, given with --from, may reach further back"
	}
	return problem(fmt.Sprintf("%s: %v. %s", in.member.Path, err, advice))
}

package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/text"
)

// inputs are all that a command reads: PATH, each --from, and the encryption keys.
type inputs struct {
	member  *datadir.Member
	sources []*datadir.Member
	keys    *object.Keys
	// moment is zero for the latest.
	moment clock.Moment
	// window is set if the member is a part of a repo.
	window *repo.Window
	// stamps are those of the repos. times has the Leases' too, and is made on first use.
	stamps clock.Stamps
	times  *clock.Clock
	opened []*datadir.Member
}

// withInputs keeps them open while run runs. It says which moment a time stands for.
func (a *app) withInputs(c *cli.Context, path string, options datadir.Options, names momentNames, run func(*inputs) error) error {
	moment, at, err := names.parse(c)
	if err != nil {
		return err
	}
	in := &inputs{moment: moment}
	defer in.close()
	if in.keys, err = keysOfFlag(c); err != nil {
		return err
	}
	want := repo.Want{Revision: moment.Revision, Index: moment.Index, Time: at, ToTheEnd: names.readsHistory}
	if c.IsSet("since") {
		want.IsLoose = true
		if want.Time, err = timeOf(c, "since"); err != nil {
			return err
		}
	}
	if repo.Is(path) {
		var w *repo.Window
		if w, err = a.openWindow(c, path, want); err == nil {
			in.member, in.window = in.keepWindow(w), w
		}
	} else if in.member, err = a.open(c, path, options); err == nil {
		in.keep(in.member)
	}
	if err == nil {
		err = a.openSources(c, in, datadir.Options{Live: options.Live}, want)
	}
	if err == nil && !at.IsZero() {
		err = a.resolve(in, at)
	}
	if err != nil {
		return err
	}
	return run(in)
}

func (a *app) openSources(c *cli.Context, in *inputs, options datadir.Options, want repo.Want) error {
	paths, _ := pathsOf(c.StringSlice("from"))
	for _, path := range paths {
		if !repo.Is(path) {
			m, err := a.open(c, path, options)
			if isOneOfAFolder := !slices.Contains(c.StringSlice("from"), path); err != nil && isOneOfAFolder {
				a.notef("left out: %s", text.Line(err.Error()))
				continue
			} else if err != nil {
				return err
			}
			in.sources = append(in.sources, in.keep(m))
			continue
		}
		w, standsIn, err := a.openRepoBeside(c, path, in.member, want)
		if err != nil {
			return err
		}
		if m := in.keepWindow(w); standsIn {
			in.member, in.window = m, w
		} else {
			in.sources = append(in.sources, m)
		}
	}
	return nil
}

func (in *inputs) keep(m *datadir.Member) *datadir.Member {
	in.opened = append(in.opened, m)
	return m
}

func (in *inputs) keepWindow(w *repo.Window) *datadir.Member {
	in.stamps.Add(w.Stamps)
	return in.keep(w.Member)
}

func (in *inputs) close() {
	for _, m := range in.opened {
		_ = m.Close() // read-only
	}
}

func (a *app) resolve(in *inputs, at time.Time) error {
	times, err := in.clock()
	if err != nil {
		return err
	}
	if in.moment, err = times.Resolve(at); err != nil {
		return in.timeProblem(err)
	}
	if in.window != nil && in.window.LacksWhatFollows(in.moment.Index) {
		return problem(fmt.Sprintf("the part of %s that has that time is damaged. The last moment before it is %s; to take that one, name its index", in.member.Path, in.moment))
	}
	a.notef("the last moment that is surely before %s is %s", clock.Format(at), in.moment)
	return nil
}

func (in *inputs) all() []*datadir.Member { return append([]*datadir.Member{in.member}, in.sources...) }

func (in *inputs) clock() (*clock.Clock, error) {
	if in.times != nil {
		return in.times, nil
	}
	for _, m := range in.all() {
		own, err := survey.Stamps(m, in.keys)
		if err != nil {
			return nil, err
		}
		in.stamps.Add(own)
	}
	in.times = clock.New(in.stamps)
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

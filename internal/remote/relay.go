package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// participant is one member's run, as this end sees it.
type participant struct {
	*link
	walDir string
	latest event
	plans  []*job.Plan
}

// relay keeps the runs of a party in step.
type relay struct {
	request job.Request
	party   []*participant
	// begun is set once any run may have changed what etcd reads.
	begun bool
}

// Run makes a change on the members that request.Dirs name, of which some are on other hosts.
// It changes none unless it has locked, compared and planned for all.
func (d Dialer) Run(ctx context.Context, request job.Request, j dispatch.Job) ([]*job.Plan, error) {
	var addresses []Address
	for _, name := range request.Dirs {
		address, err := Parse(name)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
	}
	walDirs, err := WALDirsFor(len(addresses), request.WALDirs)
	if err != nil {
		return nil, err
	}
	r := &relay{request: request}
	// One at a time, since ssh may ask for a password.
	for i, address := range addresses {
		l, err := d.dial(ctx, address, request.Hook)
		if err != nil {
			return nil, fmt.Errorf("nothing was changed: %w", err)
		}
		defer l.close()
		l.supplier.Store(&supplier{ctx: ctx, job: j})
		r.party = append(r.party, &participant{link: l, walDir: walDirs[i]})
	}
	r.start(j)
	err = r.run()
	if made := r.party[0].latest.Repair; made != nil && j.Repair != nil {
		j.Repair.Verdict, j.Repair.Notes = made.Verdict, made.Notes
	}
	return r.plans(), err
}

// WALDirsFor returns a WAL folder for each of some members. One folder stands for the same on every host.
func WALDirsFor(members int, given []string) ([]string, error) {
	switch len(given) {
	case members:
		return given, nil
	case 0, 1:
		return slices.Repeat([]string{strings.Join(given, "")}, members), nil
	}
	return nil, fmt.Errorf("give one WAL folder for all hosts, or one for each data dir in the same order: there are %d for %d", len(given), members)
}

func (r *relay) start(j dispatch.Job) {
	common := task{JournalDir: []byte(r.request.JournalDir), Job: j.Portable(), AllStopped: r.request.AllStopped, DryRun: r.request.DryRun, AsIfStopped: r.request.AsIfStopped}
	for _, report := range r.request.Reports {
		common.Reports = append(common.Reports, savedReport{report.File, report})
	}
	for _, p := range r.party {
		common.WALDir = []byte(p.walDir)
		p.start(common)
	}
}

func (r *relay) run() error {
	var ownErr error
	for r.receive() {
		answer := order{Answer: callOff}
		switch point := r.party[0].latest.Point; {
		case slices.ContainsFunc(r.party, func(p *participant) bool { return p.latest.Last || p.latest.Point != point }):
		case point != "":
			answer = order{Answer: goOn, Shares: r.shares()}
			r.begun = r.begun || point == change.Ready
		default:
			if ownErr = r.confirm(); ownErr == nil {
				answer.Answer = goOn
			}
		}
		for _, p := range r.party {
			if !p.latest.Last {
				p.send(answer)
			}
		}
	}
	if ownErr != nil {
		return ownErr
	}
	return r.outcome()
}

// receive takes the next event of each run, and reports whether any waits for an answer.
func (r *relay) receive() (anyWaits bool) {
	for _, p := range r.party {
		if p.latest.Last {
			continue
		}
		p.latest = p.receive()
		anyWaits = anyWaits || !p.latest.Last
		for i, received := range p.latest.Plans {
			if i == len(p.plans) {
				p.plans = append(p.plans, new(job.Plan))
			}
			*p.plans[i] = received.shown(p.Name, p.walDir)
		}
	}
	return anyWaits
}

func (r *relay) shares() (shares []json.RawMessage) {
	for _, p := range r.party {
		shares = append(shares, p.latest.Share)
	}
	return shares
}

func (r *relay) plans() (plans []*job.Plan) {
	for _, p := range r.party {
		plans = append(plans, p.plans...)
	}
	return plans
}

func (r *relay) confirm() error {
	if r.request.Confirm == nil {
		return nil
	}
	ok, err := r.request.Confirm(slices.DeleteFunc(r.plans(), func(p *job.Plan) bool { return p.Applied }))
	if err == nil && !ok {
		err = refusal.New(refusal.NotConfirmed, "not confirmed, so nothing was changed")
	}
	return err
}

// outcome returns the first failure that was not caused by another.
func (r *relay) outcome() error {
	failed := slices.DeleteFunc(slices.Clone(r.party), func(p *participant) bool { return p.latest.Failure == nil })
	if len(failed) == 0 {
		return nil
	}
	first := failed[max(0, slices.IndexFunc(failed, func(p *participant) bool { return !errors.Is(p.latest.Failure, change.ErrCalledOff) }))]
	cause := first.blame(first.latest.Failure)
	switch {
	case !r.begun && first.latest.Failure.Code != "":
		return cause
	case !r.begun:
		return fmt.Errorf("nothing was changed: %w", cause)
	}
	errs := []error{&job.Interrupted{Path: "the cluster", Err: cause}}
	for _, p := range r.party {
		errs = append(errs, fmt.Errorf("%s: %s", p.Name, p.state()))
	}
	return errors.Join(errs...)
}

func (l *link) blame(f *failure) error {
	if !l.IsRemote() {
		return f
	}
	return fmt.Errorf("on %s: %w", l.Host, f)
}

func (p *participant) state() string {
	f := p.latest.Failure
	isPending := func(plan *job.Plan) bool { return !plan.Empty() && !plan.Applied }
	switch {
	case f != nil && f.Kind == connectionLost:
		return "not known, as the connection was lost"
	case !slices.ContainsFunc(p.plans, isPending) && slices.ContainsFunc(p.plans, func(plan *job.Plan) bool { return plan.Applied }):
		return "changed"
	case f != nil && f.Interrupted:
		return "changed in part"
	}
	return "not changed"
}

// Package restart stops etcd on every member's host around a change, and then starts it again.
//
// Each step ends on all hosts before the next begins. What a host has stopped is in its
// journal from before the first step until the last, so a second run or an undo can end it.
package restart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdmend/etcdmend/internal/change/supervisor"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// Request says what to stop, and for which change.
type Request struct {
	Members []site.Member
	// Command names the change in the journals.
	Command string
	IsUndo  bool
	// WithClients stops Kubernetes' API servers and controllers first, and restarts the kubelets afterwards.
	WithClients bool
	// Target is the release or the image that etcd is to start as, or is empty for the same.
	Target string
	// Wait bounds each wait for a service.
	Wait time.Duration
	// DryRun shows the plan, and stops nothing.
	DryRun bool
	// Confirm is shown what will be done on each host, and may refuse it.
	Confirm func([]Plan) error
	// Say is told of each step.
	Say func(string)
}

// Plan is what is done on one member's host.
type Plan struct {
	Member string   `json:"member"`
	Stops  []string `json:"stops"`
	// Rewrites are the changes to etcd's manifest.
	Rewrites []string `json:"rewrites,omitempty"`
	// IsResumed is set if an earlier run has stopped them.
	IsResumed bool `json:"resumed,omitempty"`
}

// Restart is a request whose hosts have been asked what they run.
type Restart struct {
	Request
	sites []*site.Site
}

// New surveys the hosts. It changes nothing.
func New(ctx context.Context, request Request) (*Restart, error) {
	r := &Restart{Request: request}
	// One at a time, since ssh may ask for a password.
	for _, m := range r.Members {
		reply, err := m.Call(ctx, site.Call{Op: site.Survey, Target: r.Target})
		if err != nil {
			return nil, fmt.Errorf("nothing was changed: %w", err)
		}
		r.sites = append(r.sites, reply.Site)
	}
	return r, nil
}

// IsPending reports whether an earlier run has stopped something, and has not ended.
func (r *Restart) IsPending() bool {
	return slices.ContainsFunc(r.sites, func(s *site.Site) bool { return s.Stop != nil })
}

// StopsAPIServer reports whether some host runs one.
func (r *Restart) StopsAPIServer() bool {
	return slices.ContainsFunc(r.sites, func(s *site.Site) bool {
		return slices.ContainsFunc(r.stopOf(s).Services, supervisor.Service.IsAPIServer)
	})
}

// RequireSupervised refuses hosts on which etcd could not be stopped, or would not start as the target.
func (r *Restart) RequireSupervised() error {
	for i, s := range r.sites {
		name := r.Members[i].Name
		if s.Unsupervised != "" {
			return refusal.New(refusal.Unsupervised, "nothing was changed, as the etcd of %s cannot be restarted: %s", name, s.Unsupervised)
		}
		target, err := release.ParseTarget(r.Target)
		isUnit := s.Services[len(s.Services)-1].Kind == supervisor.Unit
		if err == nil && isUnit && s.Settings.Release.Series() != target.Series() {
			return refusal.New(refusal.OtherRelease, "nothing was changed, as the unit of %s would start etcd %s. Install etcd %s there first, without starting it",
				name, cmp.Or(s.Settings.Release.String(), "of an unknown release"), target)
		}
	}
	return nil
}

// stopOf keeps what an earlier run has recorded, as only that saw what was on.
func (r *Restart) stopOf(s *site.Site) *site.Stop {
	stop := site.Stop{Command: r.Command, IsUndo: r.IsUndo, LastEntry: s.LastEntry}
	if s.Stop != nil {
		stop = *s.Stop
	}
	stop.Time, stop.RestartsKubelet = time.Now().UTC().Truncate(time.Second), stop.RestartsKubelet || r.WithClients
	stop.Services = slices.Clone(stop.Services)
	for _, service := range s.Services {
		isSame := func(other supervisor.Service) bool { return other.Kind == service.Kind && other.Name == service.Name }
		if (service.IsEtcd() || r.WithClients) && !slices.ContainsFunc(stop.Services, isSame) {
			stop.Services = append(stop.Services, service)
		}
	}
	return &stop
}

func (r *Restart) confirm() error {
	var plans []Plan
	for i, s := range r.sites {
		plan := Plan{Member: r.Members[i].Name, Rewrites: s.Rewrites, IsResumed: s.Stop != nil}
		for _, service := range r.stopOf(s).Services {
			plan.Stops = append(plan.Stops, service.String())
		}
		plans = append(plans, plan)
	}
	return r.Confirm(plans)
}

// Around makes a change while etcd is stopped. If the change is refused, it puts back what was running.
func (r *Restart) Around(ctx context.Context, change func() error) error {
	isPendingUndo := r.IsUndo && r.IsPending()
	if isPendingUndo && r.hasNothingToUndo() {
		return r.onlyPutBack(ctx)
	}
	if err := r.RequireSupervised(); err != nil {
		return err
	}
	if err := r.confirm(); err != nil {
		return err
	}
	if r.DryRun {
		return change()
	}
	err := r.stop(ctx)
	if err == nil {
		err = change()
	}
	ctx = context.WithoutCancel(ctx)
	// After an earlier run, the files may be half changed, unless etcd has run on them.
	mayBeHalfChanged := errors.As(err, new(*job.Interrupted)) || (r.IsPending() && refusal.CodeOf(err) != refusal.MovedOn)
	switch {
	case err != nil && mayBeHalfChanged:
		return errors.Join(err, errStaysStopped)
	case err != nil:
		return errors.Join(err, r.putBack(ctx))
	case isPendingUndo:
		return r.putBack(ctx, site.Revert)
	}
	return r.start(ctx)
}

var errStaysStopped = errors.New("etcd stays stopped. Run the same command again to go on, or undo to start it as it was")

// hasNothingToUndo reports an interrupted command that has left no change, or an interrupted undo that has made its own.
func (r *Restart) hasNothingToUndo() bool {
	return !slices.ContainsFunc(r.sites, func(s *site.Site) bool {
		return s.Stop != nil && (s.LastEntry == s.Stop.LastEntry) == s.Stop.IsUndo && s.LastEntry != ""
	})
}

func (r *Restart) onlyPutBack(ctx context.Context) error {
	if err := r.confirm(); err != nil || r.DryRun {
		return err
	}
	r.Say("the interrupted command has left no change in the data dirs")
	return r.putBack(ctx, site.Revert)
}

// Finish starts what an earlier run has stopped, once its change is made.
func (r *Restart) Finish(ctx context.Context) error {
	if err := r.confirm(); err != nil || r.DryRun {
		return err
	}
	return r.start(ctx)
}

func (r *Restart) stop(ctx context.Context) error {
	if r.WithClients {
		r.Say("stopping any API servers and controllers")
	}
	_, err := r.onAll(ctx, func(i int) site.Call { return site.Call{Op: site.StopClients, Stop: r.stopOf(r.sites[i])} })
	if err != nil {
		return err
	}
	r.Say("stopping etcd")
	return r.callAll(ctx, site.StopEtcd)
}

func (r *Restart) putBack(ctx context.Context, first ...site.Op) error {
	r.Say("starting again what was running")
	if err := r.callAll(ctx, append(first, site.PutBack)...); err != nil {
		return &job.Interrupted{Path: "the hosts", Err: err}
	}
	return nil
}

// start leaves the memos unless the whole cluster serves.
func (r *Restart) start(ctx context.Context) error {
	checks, err := r.onAll(ctx, func(int) site.Call { return site.Call{Op: site.Prepare, Target: r.Target} })
	if err != nil {
		return errors.Join(err, errStaysStopped)
	}
	var obstacles []string
	for i, check := range checks {
		if check.Obstacle != "" {
			obstacles = append(obstacles, "\n  "+text.Line(r.Members[i].Name)+": "+check.Obstacle)
		}
	}
	if len(obstacles) < len(checks) {
		r.Say("starting etcd")
	}
	_, err = r.onAll(ctx, func(i int) site.Call {
		if checks[i].Obstacle != "" {
			return site.Call{}
		}
		return site.Call{Op: site.StartEtcd}
	})
	if err == nil && len(obstacles) > 0 {
		reason := "the change is made, but etcd stays stopped where it does not pass the check:" + strings.Join(obstacles, "")
		return &refusal.Error{Code: refusal.NotStarted, Lines: true, Reason: reason + "\nPut that right, and run the same command again."}
	}
	if err == nil {
		err = r.callAll(ctx, site.Await)
	}
	if err == nil {
		r.Say("etcd serves")
		err = r.callAll(ctx, site.StartClients)
	}
	if err != nil {
		return errors.Join(err, refusal.New(refusal.NotStarted, "the change is made. Run the same command again to finish the start"))
	}
	return nil
}

func (r *Restart) callAll(ctx context.Context, ops ...site.Op) error {
	for _, op := range ops {
		if _, err := r.onAll(ctx, func(int) site.Call { return site.Call{Op: op} }); err != nil {
			return err
		}
	}
	return nil
}

// onAll passes over a member whose call has no Op.
func (r *Restart) onAll(ctx context.Context, callOf func(member int) site.Call) ([]site.Reply, error) {
	replies, errs := make([]site.Reply, len(r.Members)), make([]error, len(r.Members))
	var hosts sync.WaitGroup
	for i, m := range r.Members {
		if call := callOf(i); call.Op != "" {
			call.Limit = r.Wait
			hosts.Go(func() { replies[i], errs[i] = m.Call(ctx, call) })
		}
	}
	hosts.Wait()
	return replies, errors.Join(errs...)
}

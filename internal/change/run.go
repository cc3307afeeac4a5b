// Package change and those below it are the only code that changes a data dir.
// Every change is a plan: guarded, shown, journalled, applied under etcd's own locks
// so that a crash at any point is safe, read back, and undoable.
//
// A change goes through these states, each made durable before the next:
//
//	preparing  new files are staged beside their targets, old ones copied to the journal
//	applying   the steps run in order, each atomic and safe to repeat
//	done       the result was read back
//	undoing    the steps are taken back, last first
//
// The planner orders the steps so that etcd can serve after any prefix of them.
// Undoing passes through the same prefixes.
//
// Members on other hosts each have a run of their own, and a [Party] keeps the runs in step.
package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Planner makes one plan for each member, or refuses for all.
type Planner func(*Group) ([]*job.Plan, error)

// Each turns a function that plans for one member into a Planner.
func Each(plan func(*datadir.Member) (*job.Plan, error)) Planner {
	return func(group *Group) ([]*job.Plan, error) {
		var plans []*job.Plan
		for _, m := range group.Members {
			p, err := plan(m)
			if p != nil {
				plans = append(plans, p)
			}
			if err != nil && len(group.Members) > 1 {
				err = fmt.Errorf("%s: %w", m.Path, err)
			}
			if err != nil {
				return plans, err
			}
		}
		return plans, nil
	}
}

// Denied reports whether err is for want of write access.
func Denied(err error) bool { return durable.Denied(err) }

// run is one request, with its data dirs open.
type run struct {
	job.Request
	ctx  context.Context
	dirs []*memberDir
	// besideEtcd is set for a run that changes only the journal, and so takes none of etcd's locks.
	besideEtcd bool
	// mayBeEmpty is set for a run that may make or take back a replacement, and replaces for one that makes it.
	mayBeEmpty, replaces bool
	// everyone and intents also have the members of the rest of the party.
	everyone []standing
	intents  []intent
}

// Run locks the data dirs, finishes any change that was interrupted, and then
// makes the planner's. It writes to none of them unless it has a plan for all.
// It returns the plans that it showed, also with an error.
func Run(ctx context.Context, request job.Request, planner Planner) (plans []*job.Plan, err error) {
	r := &run{Request: request, ctx: timeline.Remember(ctx)}
	defer func() { err = r.end(plans, err) }()
	if err := r.open(); err != nil {
		return nil, err
	}
	plans, resumed, err := r.resume()
	if err != nil || (resumed && r.DryRun) {
		return plans, err
	}
	for _, d := range r.dirs {
		if err := RequireUnderstood(d.Member); err != nil {
			return plans, err
		}
		if !r.DryRun {
			d.Member = d.WithContext(draft.Beside(r.ctx, d.path(DB)))
		}
	}
	group, err := r.group()
	if err != nil {
		return plans, err
	}
	fresh, err := planner(group)
	defer func() {
		for _, plan := range fresh {
			if removeErr := plan.Scratch.Remove(); removeErr != nil {
				err = errors.Join(err, removeErr)
			}
		}
	}()
	if err != nil {
		return plans, err
	}
	for i, plan := range fresh {
		plan.Journal = r.dirs[i].journal.dir
		if err := r.dirs[i].preflight(plan); err != nil {
			return plans, err
		}
		if !plan.Empty() {
			r.dirs[i].planDrop(plan)
		}
	}
	if err := r.guard(group, fresh); err != nil {
		return plans, err
	}
	if len(plans) == 0 || !allEmpty(fresh) {
		plans = append(plans, fresh...)
	}
	return plans, r.apply(fresh)
}

// end closes the data dirs, and returns the run's error.
func (r *run) end(plans []*job.Plan, err error) error {
	if err != nil && r.ctx.Err() != nil { // a cancelled read may have passed for a fault of the files
		err = r.ctx.Err()
	}
	if i := slices.IndexFunc(plans, func(p *job.Plan) bool { return p.Applied }); i >= 0 && refusal.CodeOf(err) != "" {
		err = fmt.Errorf("the %s was made on %s. After that: %w", plans[i].Command, plans[i].Member.Path, err)
	}
	if closeErr := r.close(); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return err
}

func (r *run) apply(plans []*job.Plan) error {
	if ok, err := r.confirmed(plans); !ok {
		return err
	}
	rounds := []job.Round{0}
	if slices.ContainsFunc(r.intents, func(i intent) bool { return i.Elects }) {
		rounds = []job.Round{job.Vote, job.Append, job.Commit}
	}
	for _, round := range rounds {
		err := r.applyRound(plans, round)
		if _, isMarked := errors.AsType[*job.Interrupted](err); err != nil && round > job.Vote && !isMarked {
			return r.dirs[0].interrupted(err)
		}
		if err != nil {
			return err
		}
	}
	for _, d := range r.dirs {
		d.dropExpired()
	}
	return nil
}

func (r *run) applyRound(plans []*job.Plan, round job.Round) error {
	changes, err := r.prepareAll(plans, round)
	if err != nil {
		return err
	}
	r.ignoreCancel()
	if r.replaces {
		if err := r.beginAll(changes); err != nil {
			return err
		}
	}
	isLast := round == 0 || round == job.Commit
	for i, d := range r.dirs {
		if changes[i] == nil {
			continue
		}
		var readBack func(*datadir.Member) error
		if isLast {
			readBack = plans[i].ReadBack
		}
		if err := d.finish(changes[i], readBack); err != nil {
			return err
		}
		plans[i].Applied = isLast
		plans[i].Irreversible = plans[i].Irreversible || changes[i].whyIrreversible() != ""
	}
	return nil
}

// prepareAll stages everywhere first: a full disk should stop the run before any member changes.
func (r *run) prepareAll(plans []*job.Plan, round job.Round) (changes []*Change, err error) {
	var unchanged []snapdb.ID
	for _, other := range r.intents {
		if other.Empty {
			unchanged = append(unchanged, other.MemberID)
		}
	}
	changes = make([]*Change, len(r.dirs))
	for i := 0; i < len(r.dirs) && err == nil; i++ {
		if !plans[i].Empty() {
			changes[i], err = r.dirs[i].prepare(plans[i], round, unchanged)
		}
	}
	if err = cmp.Or(err, r.ctx.Err()); err != nil && round <= job.Vote {
		err = durable.NotWritten("nothing was changed, as the change could not be prepared", err)
	}
	if err == nil {
		err = r.await(Ready)
		if !errors.Is(err, ErrCalledOff) {
			// With the party out of reach, others may have gone on. The entry lets an undo account for this member.
			return changes, err
		}
	}
	for i, c := range changes {
		if c != nil {
			_ = r.dirs[i].forget(c) // the next run clears what is left
		}
	}
	return changes, err
}

// ignoreCancel comes before the first step. Stopping later would leave a change half made.
func (r *run) ignoreCancel() {
	r.ctx = context.WithoutCancel(r.ctx)
	for _, d := range r.dirs {
		d.Member = d.WithContext(r.ctx)
	}
}

// confirmed reports whether there is something to do, and the caller wants it done.
func (r *run) confirmed(plans []*job.Plan) (bool, error) {
	hasWork, err := r.anyRun(!allEmpty(plans))
	if err := cmp.Or(err, r.ctx.Err()); err != nil || r.DryRun || !hasWork {
		return false, err
	}
	if r.Confirm == nil {
		return true, nil
	}
	ok, err := r.Confirm(plans)
	if err := cmp.Or(err, r.ctx.Err()); err != nil {
		return false, err
	}
	if !ok {
		return false, refusal.New(refusal.NotConfirmed, "not confirmed, so nothing was changed")
	}
	return true, nil
}

// anyRun reports whether a condition holds for any run of the party.
func (r *run) anyRun(holds bool) (bool, error) {
	all, err := Share(r.ctx, asking, []bool{holds})
	return slices.Contains(all, true), err
}

func allEmpty(plans []*job.Plan) bool {
	return !slices.ContainsFunc(plans, func(p *job.Plan) bool { return !p.Empty() })
}

func (r *run) open() error {
	if len(r.Dirs) == 0 {
		return errors.New("no data dir was given")
	}
	if r.AsIfStopped && !r.DryRun {
		return errors.New("only a dry run can take members as stopped")
	}
	if n := len(r.WALDirs); n != 0 && n != len(r.Dirs) {
		return fmt.Errorf("give one WAL folder for each data dir, in the same order: there are %d for %d", n, len(r.Dirs))
	}
	for i, path := range r.Dirs {
		var walDir string
		if len(r.WALDirs) > 0 {
			walDir = r.WALDirs[i]
		}
		if err := r.requireDistinct(path); err != nil {
			return err
		}
		d, err := r.openMemberDir(path, walDir)
		if err != nil {
			return err
		}
		r.dirs = append(r.dirs, d)
	}
	if err := r.shareStandings(); err != nil {
		return err
	}
	if r.replaces || (r.mayBeEmpty && lastReplacement(r.everyone) != nil) {
		return nil // the members may be of the old cluster, the new one, or none
	}
	return requireOneCluster(r.everyone)
}

// requireDistinct keeps our own lock from passing for a running etcd.
func (r *run) requireDistinct(path string) error {
	layout, err := datadir.LocateDir(path, "")
	if err != nil {
		return nil //nolint:nilerr // openMemberDir reports it
	}
	for _, d := range r.dirs {
		if disk.SameFile(d.SnapDir, layout.SnapDir) || disk.SameFile(d.Root, layout.Root) || filepath.Clean(d.Root) == filepath.Clean(layout.Root) {
			return fmt.Errorf("%s and %s are the same data dir", d.Path, path)
		}
	}
	return nil
}

func (r *run) close() error {
	var errs []error
	for _, d := range r.dirs {
		errs = append(errs, d.close())
	}
	return errors.Join(errs...)
}

package change

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// errDeclined means that the plan was shown, and not confirmed.
var errDeclined = &Refusal{Reason: "not confirmed, so nothing was changed"}

// Request names the data dirs to change, and how.
type Request struct {
	Dirs []string
	// WALDirs is empty, or has the --wal-dir of each of Dirs.
	WALDirs []string
	// JournalDir is where the journal is kept, if not in DIR/etcdmend.
	JournalDir string
	// AllStopped is the user's word that the members not given are stopped, and
	// get the same change before any starts.
	AllStopped bool
	// Peers are the members on other hosts that the user has given reports of.
	Peers []snapdb.ID
	// Vet, if set, may refuse the plans before they are shown.
	Vet func([]*Plan) error
	// DryRun takes no lock and writes nothing.
	DryRun bool
	// Confirm is shown plans of which at least one is not empty. If it is nil
	// they are applied unasked. It is not called in a dry run.
	Confirm func([]*Plan) (bool, error)
	Hook    Hook
}

// Planner makes one plan for each member, or refuses for all.
type Planner func([]*datadir.Member) ([]*Plan, error)

// Each turns a function that plans for one member into a Planner.
func Each(plan func(*datadir.Member) (*Plan, error)) Planner {
	return func(members []*datadir.Member) ([]*Plan, error) {
		var plans []*Plan
		for _, m := range members {
			p, err := plan(m)
			if p != nil {
				plans = append(plans, p)
			}
			if err != nil && len(members) > 1 {
				err = fmt.Errorf("%s: %w", m.Path, err)
			}
			if err != nil {
				return plans, err
			}
		}
		return plans, nil
	}
}

// Run locks the data dirs, finishes any change that was interrupted, and then
// makes the planner's. It writes to none of them unless it has a plan for all.
// It returns the plans that it showed, also with an error.
func Run(request Request, planner Planner) (plans []*Plan, err error) {
	sites, err := openSites(&request)
	defer func() { err = errors.Join(err, closeSites(sites)) }()
	if err != nil {
		return nil, err
	}
	for _, s := range sites {
		plan, err := s.planResume()
		if err != nil {
			return nil, err
		}
		if plan != nil {
			plans = append(plans, plan)
		}
	}
	if len(plans) > 0 {
		if err := request.runStandIns(plans); err != nil || request.DryRun {
			return plans, err
		}
	}
	fresh, err := planner(membersOf(sites))
	defer func() {
		for _, plan := range fresh {
			err = errors.Join(err, plan.Scratch.Remove())
		}
	}()
	if err != nil {
		return plans, err
	}
	for i, plan := range fresh {
		plan.Journal = sites[i].journal.dir
		if err := sites[i].preflight(plan); err != nil {
			return plans, err
		}
	}
	if err := request.requireEveryMember(fresh); err != nil {
		return plans, err
	}
	if len(plans) > 0 && allEmpty(fresh) {
		return plans, nil
	}
	return append(plans, fresh...), request.apply(sites, fresh)
}

func (r *Request) apply(sites []*site, plans []*Plan) error {
	if ok, err := r.confirmed(plans); !ok {
		return err
	}
	// Stage everywhere first: a full disk should stop the run before any member changes.
	changes := make([]*Change, len(sites))
	for i, s := range sites {
		var err error
		if plans[i].Empty() {
			continue
		}
		if changes[i], err = s.prepare(plans[i]); err != nil {
			for j, c := range changes[:i] {
				if c != nil {
					_ = sites[j].forget(c) // the next run clears what is left
				}
			}
			return notWritten("nothing was changed, as the change could not be prepared", err)
		}
	}
	for i, s := range sites {
		if changes[i] == nil {
			continue
		}
		if err := s.finish(changes[i], plans[i].ReadBack); err != nil {
			return err
		}
		plans[i].Applied = true
	}
	return nil
}

// runStandIns applies plans that work from the journal.
func (r *Request) runStandIns(plans []*Plan) error {
	if ok, err := r.confirmed(plans); !ok {
		return err
	}
	for _, plan := range plans {
		if plan.announce != nil {
			if err := plan.announce(); err != nil {
				return &Interrupted{plan.Member.Path, err}
			}
		}
	}
	for _, plan := range plans {
		if plan.apply != nil {
			if err := plan.apply(); err != nil {
				return err
			}
			plan.Applied = true
		}
	}
	return nil
}

func (r *Request) confirmed(plans []*Plan) (bool, error) {
	if r.DryRun || allEmpty(plans) {
		return false, nil
	}
	if r.Confirm == nil {
		return true, nil
	}
	ok, err := r.Confirm(plans)
	if !ok && err == nil {
		err = errDeclined
	}
	return ok && err == nil, err
}

func allEmpty(plans []*Plan) bool {
	return !slices.ContainsFunc(plans, func(p *Plan) bool { return !p.Empty() })
}

func openSites(request *Request) (sites []*site, err error) {
	if n := len(request.WALDirs); n != 0 && n != len(request.Dirs) {
		return nil, fmt.Errorf("give --wal-dir once for each data dir, in the same order: there are %d for %d", n, len(request.Dirs))
	}
	for i, dir := range request.Dirs {
		var walDir string
		if len(request.WALDirs) > 0 {
			walDir = request.WALDirs[i]
		}
		if err := requireDistinct(sites, dir); err != nil {
			return sites, err
		}
		s, err := openSite(dir, walDir, request)
		if err != nil {
			return sites, err
		}
		sites = append(sites, s)
		for _, other := range sites[:i] {
			switch {
			case s.Log == nil || other.Log == nil:
			case other.ClusterID() != s.ClusterID():
				return sites, Refuse("%s and %s belong to different clusters, %s and %s", other.Path, dir, other.ClusterID(), s.ClusterID())
			case other.ID() == s.ID():
				return sites, Refuse("%s and %s are the same member, %s", other.Path, dir, s.ID())
			}
		}
	}
	return sites, nil
}

// requireDistinct keeps our own lock from passing for a running etcd.
func requireDistinct(sites []*site, dir string) error {
	layout, err := datadir.Locate(dir, "")
	if err != nil {
		return nil //nolint:nilerr // openSite reports it
	}
	this, err := os.Stat(layout.SnapDir)
	for _, s := range sites {
		if other, otherErr := os.Stat(s.SnapDir); err == nil && otherErr == nil && os.SameFile(this, other) {
			return fmt.Errorf("%s and %s are the same data dir", s.Path, dir)
		}
	}
	return nil
}

func closeSites(sites []*site) error {
	var errs []error
	for _, s := range sites {
		errs = append(errs, s.close())
	}
	return errors.Join(errs...)
}

func membersOf(sites []*site) []*datadir.Member {
	members := make([]*datadir.Member, len(sites))
	for i, s := range sites {
		members[i] = s.Member
	}
	return members
}

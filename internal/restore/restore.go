// Package restore makes members anew: all of them as one new cluster with an earlier or a recovered
// state, or one of them in a cluster that runs.
//
// The source is read once, here, and judged as for a backup. The result is a single db that is the
// same for every member, and package newdir puts it in each data dir as one change.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// Options say what to restore.
type Options struct {
	// Input has the sources and the moment. Without a source, that is the members' own files.
	Input                      state.Options
	AcceptUnproved, AcceptLoss bool
	// Target, if set, is the release that the result is for.
	Target *version.Target
	// PeerURLs is nil, or has one for each member. Without names the voters that are left out.
	PeerURLs []edit.Move
	Without  []string
	// Output is the backup to write for a distribution that restores etcd itself. It has a default.
	Output string
	// Show is told what the restore comes to, before anything is stopped or changed where that can be done.
	Show func(*Summary)
}

type restore struct {
	*members
	Options
	// source is nil until it is read.
	source *source
	// leftOut are former members that the new cluster lacks.
	leftOut []snapdb.Member
}

// Run makes the members one new cluster. It returns the plans that it showed, also with an error.
func Run(ctx context.Context, m Members, options Options) (_ []*job.Plan, err error) {
	if n := len(options.PeerURLs); n != 0 && n != len(m.Hosts) {
		return nil, fmt.Errorf("give peer URLs for each member, in the same order: there are %d for %d", n, len(m.Hosts))
	}
	r := &restore{members: &members{Members: m}, Options: options}
	defer func() { err = errors.Join(err, r.source.close()) }()
	err = r.run(ctx)
	return r.plans, err
}

func (r *restore) run(ctx context.Context) error {
	if err := r.survey(ctx); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if i := slices.IndexFunc(r.sites, func(s *site.Site) bool { return s.Distribution != "" }); i >= 0 {
		return r.handOver(ctx, r.sites[i])
	}
	if r.Output != "" {
		return errors.New("an output file is only for a distribution that restores etcd itself; `etcdmend recover` writes a backup")
	}
	// Until etcd may have run on the new files, the source is read again, as it may be another by now.
	if r.awaitsStart() && (r.hasStarted() || r.isEtcdOn()) {
		r.reportMade()
		return r.Restart.Finish(ctx)
	}
	if err := r.checkEarly(ctx); err != nil {
		return err
	}
	return r.whileStopped(ctx, func() error {
		if isDone, err := r.endEarlierRun(ctx); isDone {
			return err
		}
		return r.install(ctx)
	})
}

// checkEarly refuses what it can before anything is stopped.
func (r *restore) checkEarly(ctx context.Context) error {
	if err := r.requireStopped(); err != nil || r.isUnfinished() {
		return err
	}
	if r.Restart != nil {
		if err := r.Restart.RequireSupervised(); err != nil {
			return err
		}
	}
	if err := r.requireReplaceable(len(r.sites) > 1); err != nil {
		return err
	}
	// The newest state of running members is known only once they have stopped.
	isStillMoving := r.readsOwnFiles() && r.Input.At == state.Moment{} && r.Restart != nil
	if len(r.formerMembers()) > 0 {
		if _, err := r.roster(); err != nil {
			return err
		}
	}
	if isStillMoving || r.isMadeFromOwnFiles() {
		return nil
	}
	return r.prepare(ctx)
}

// isMadeFromOwnFiles reports a second run, for which the source is gone with the first.
func (r *restore) isMadeFromOwnFiles() bool {
	return r.readsOwnFiles() && r.isAsMade()
}

func (r *restore) prepare(ctx context.Context) error {
	err := r.readAndShow(ctx)
	if err != nil && refusal.CodeOf(err) == "" && len(r.plans) == 0 {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return err
}

func (r *restore) readAndShow(ctx context.Context) error {
	if err := r.readSource(ctx); err != nil {
		return err
	}
	if _, err := r.roster(); err != nil {
		return err
	}
	if err := r.requireRelease(); err != nil {
		return err
	}
	return r.summarize(ctx)
}

// series is the one that the new files are for.
func (r *restore) series() version.Version {
	if r.Target == nil {
		return r.source.series
	}
	return release.Min(r.source.series, r.Target.Series())
}

func (r *restore) requireRelease() error {
	for i, s := range r.sites {
		if r.Target == nil && s.Settings != nil && !s.Settings.Release.IsZero() && r.series().After(s.Settings.Release) {
			return refusal.New(refusal.OtherRelease, "nothing was changed, as the source is of etcd %s, and %s runs %s, which would not start on it",
				r.series().Short(), r.Hosts[i].Name, s.Settings.Release)
		}
	}
	return nil
}

// newRevision is above any that a client can have seen.
func (r *restore) newRevision() int64 {
	highest := r.source.highest
	for _, s := range r.sites {
		highest = max(highest, s.Files.HighestRevision)
	}
	return newdir.RevisionAfter(highest)
}

func (r *restore) install(ctx context.Context) error {
	if r.source == nil && !r.isMadeFromOwnFiles() {
		if err := cmp.Or(r.requireReplaceable(len(r.sites) > 1), ctx.Err()); err != nil {
			return err
		}
		if err := r.prepare(ctx); err != nil {
			return err
		}
	}
	if r.source == nil || (r.isAsMade() && r.made().Origin == r.source.origin) {
		r.reportMade()
		return nil
	}
	order, err := r.order(ctx)
	if err != nil {
		return err
	}
	return r.change(dispatch.Job{Install: order})
}

func (r *restore) order(ctx context.Context) (*newdir.Order, error) {
	roster, err := r.roster()
	if err != nil {
		return nil, err
	}
	// Term 1 has no leader, and each member takes one entry to add.
	order := &newdir.Order{Command: r.Command, Origin: r.source.origin, ClusterID: newID(), Index: uint64(len(roster)), Term: 1, IsFounding: true}
	for i, m := range roster {
		member := snapdb.Member{ID: newID(), Name: m.Name, PeerURLs: slices.Sorted(slices.Values(m.PeerURLs))}
		order.Members, order.Seats = append(order.Members, member), append(order.Seats, r.seat(i, member.ID))
		if old := r.sites[i].Files.Self(); old.ID != 0 && !sharesURL(old, m) {
			r.Say(fmt.Sprintf("%s moves from %s to %s", text.Line(r.Hosts[i].Name), text.List(text.URLs(old.PeerURLs)), text.List(text.URLs(m.PeerURLs))))
		}
		if m.IsLearner {
			r.Say(text.Line(r.Hosts[i].Name) + " was a learner, and becomes a voter")
		}
	}
	rows, rowsErr := newdir.RestoredRows(r.source.db, r.series(), r.newRevision())
	members, membersErr := order.MemberRows(r.source.db, r.series())
	if err := errors.Join(rowsErr, membersErr); err != nil {
		return nil, err
	}
	if order.DB, err = newdir.Seal(ctx, r.source.scratch, append(rows, members...)); err != nil {
		return nil, err
	}
	return order, r.requireStart(ctx, order.DB.Path)
}

// requireStart holds the new db to the release that each member is known to run next.
func (r *restore) requireStart(ctx context.Context, path string) error {
	sealed, err := datadir.OpenContext(ctx, path, datadir.Options{})
	if err != nil {
		return err
	}
	defer sealed.Close()
	for _, s := range r.sites {
		next := release.Newest(r.series())
		switch {
		case r.Target != nil:
			next = r.Target.Version
		case s.Settings != nil && release.RequireKnown(s.Settings.Release) == nil:
			next = s.Settings.Release
		}
		if err := downgrade.RequireStart(sealed, next); err != nil {
			return err
		}
	}
	return nil
}

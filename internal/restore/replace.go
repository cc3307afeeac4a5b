package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// ReplaceOptions say which member to replace.
type ReplaceOptions struct {
	// Name is the dead member's name or ID.
	Name string
	// Peers are running members. The first gives its db, and makes the changes.
	Peers []*live.Peer
	// PeerURLs, if set, are the new member's.
	PeerURLs []string
}

type replacement struct {
	*members
	ReplaceOptions
	view *cluster.View
	// dead is nil if the cluster has removed it already.
	dead *snapdb.Member
	next snapdb.Member
}

// Replace swaps a dead member of a running cluster for a new one, in the only data dir given.
//
// A member that an interrupted run has added is removed again, unless the data dir is its own. An ID
// whose files are gone may have voted, and a second vote in one term could make two leaders.
func Replace(ctx context.Context, m Members, options ReplaceOptions) ([]*job.Plan, error) {
	r := &replacement{members: &members{Members: m}, ReplaceOptions: options}
	err := r.run(ctx)
	return r.plans, err
}

func (r *replacement) run(ctx context.Context) error {
	if err := r.survey(ctx); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if own := r.sites[0].Distribution; own != "" {
		return refusal.New(refusal.OwnRestore, "nothing was changed, as %s keeps its own record of the members. Remove the node from it, move etcd's data dir aside, and let the node join anew", own)
	}
	if r.awaitsStart() {
		r.reportMade()
		return cmp.Or(r.Restart.Finish(ctx), r.intend(ctx, nil))
	}
	if err := r.requireStopped(); err != nil {
		return err
	}
	if !r.isUnfinished() {
		if err := r.look(ctx); err != nil {
			return err
		}
	}
	return r.whileStopped(ctx, func() error {
		if isDone, err := r.endEarlierRun(ctx); isDone {
			return cmp.Or(err, r.dropIntent(ctx, err))
		}
		if err := r.look(ctx); err != nil {
			return err
		}
		if r.isMade() {
			r.reportMade()
			return r.dropIntent(ctx, nil)
		}
		return r.swap(ctx)
	})
}

func (r *replacement) intend(ctx context.Context, intent *site.Intent) error {
	if r.Request.DryRun {
		return nil
	}
	_, err := r.Hosts[0].Call(ctx, site.Call{Op: site.Intend, Intent: intent})
	return err
}

// dropIntent keeps it after a failure.
func (r *replacement) dropIntent(ctx context.Context, failure error) error {
	if failure != nil {
		return nil
	}
	return r.intend(ctx, nil)
}

// isMade reports a data dir whose new member the cluster has, and that has yet to run.
func (r *replacement) isMade() bool {
	return r.isAsMade() && r.dead != nil && r.dead.ID == r.made().MemberID
}

// look finds the dead member and the new one's address, and refuses unless the swap is safe.
func (r *replacement) look(ctx context.Context) (err error) {
	if err := r.requireReplaceable(true); err != nil {
		return err
	}
	if r.view, err = r.Peers[0].View(ctx); err != nil {
		return err
	}
	if err := r.identify(); err != nil {
		return err
	}
	if r.view.Accuses(*r.view.MemberID) {
		return refusal.New(refusal.PeerDamaged, "nothing was changed, as the alarm CORRUPT may be about %s, whose db would be copied. Give the URL of another member first. "+
			"If the alarm names none, find a sound one with `etcdmend cluster`, and run `etcdctl alarm disarm`", r.view.Source)
	}
	if r.Peers[0].HasV2Keys(ctx) {
		return refusal.New(refusal.UnknownFormat, "nothing was changed, as the cluster has keys of the v2 API, which only its leader can send. "+
			"Use `etcdctl member remove` and `etcdctl member add`, and start the member empty with --initial-cluster-state=existing")
	}
	if settings := r.sites[0].Settings; settings != nil && !settings.Release.IsZero() && r.view.ClusterVersion.After(settings.Release) {
		return refusal.New(refusal.OtherRelease, "nothing was changed, as the cluster is at %s, which etcd %s of %s cannot join", r.view.ClusterVersion.Short(), settings.Release, r.Hosts[0].Name)
	}
	if err := r.requireQuorum(ctx); err != nil {
		return err
	}
	if err := r.requireAlike(ctx); err != nil {
		return err
	}
	return r.requireBehind(ctx)
}

// requireAlike compares the endpoints. The old files count for nothing here, as the user has found them bad.
func (r *replacement) requireAlike(ctx context.Context) error {
	if len(r.Peers) == 1 {
		return nil
	}
	var views []*cluster.View
	for _, peer := range r.Peers {
		view, err := peer.View(ctx)
		if err != nil {
			return err
		}
		views = append(views, view)
	}
	judgement, err := cluster.Watch(ctx, func(context.Context) []*cluster.View { return views }, cluster.Question{})
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(judgement.Findings, func(f verify.Finding) bool { return f.ID == cluster.KeysDiverge }); i >= 0 {
		return refusal.New(refusal.Diverged, "nothing was changed. %s Find the right one with `etcdmend cluster` and a third member's files, and leave the other out", judgement.Findings[i].Message)
	}
	return nil
}

func (r *replacement) identify() error {
	s, members := r.sites[0], r.view.Members
	if len(members) == 0 {
		return refusal.New(refusal.NoQuorum, "nothing was changed, as %s is a learner; give the URL of a voter", r.view.Source)
	}
	// What the cluster no longer knows of the member, its host may.
	known := s.Files.Self()
	isCalledSo := known.Name == r.Name || known.ID.String() == r.Name || (r.made() != nil && known.Name == "")
	if s.Files.ClusterID != *r.view.ClusterID || !isCalledSo {
		known = snapdb.Member{}
	}
	if s.Intent != nil && s.Intent.Name == r.Name {
		known = snapdb.Member{Name: r.Name, PeerURLs: s.Intent.PeerURLs}
	}
	i := slices.IndexFunc(members, func(m snapdb.Member) bool { return m.Name == r.Name || m.ID.String() == r.Name })
	if i < 0 { // one that has never run has no name
		i = slices.IndexFunc(members, func(m snapdb.Member) bool { return m.Name == "" && sharesURL(m, known) })
	}
	r.dead, r.next = nil, known
	if i >= 0 {
		r.dead, r.next = &members[i], members[i]
	} else if len(known.PeerURLs) == 0 {
		return refusal.New(refusal.NotAMember, "%s is not a member; the members are %s", text.Word(r.Name), asInitialCluster(members))
	}
	if s.Settings != nil && len(s.Settings.PeerURLs) > 0 {
		r.next.PeerURLs = s.Settings.PeerURLs
	}
	if r.PeerURLs != nil {
		r.next.PeerURLs = r.PeerURLs
	}
	for _, other := range r.others() {
		if other.ID == s.Files.MemberID || sharesURL(other, r.next) {
			return refusal.New(refusal.MembersMismatch, "nothing was changed, as %s has the files or the address of %s, not of %s", r.Hosts[0].Name, text.Word(cmp.Or(other.Name, other.ID.String())), text.Word(r.Name))
		}
	}
	isOfOtherCluster := s.Files.ClusterID != 0 && s.Files.ClusterID != *r.view.ClusterID
	if isOfOtherCluster && !isSameMemberAs(r.next)(s.Files.Self()) {
		return refusal.New(refusal.MembersMismatch, "nothing was changed, as %s has the files of another cluster, %s", r.Hosts[0].Name, s.Files.ClusterID)
	}
	return nil
}

func (r *replacement) others() []snapdb.Member {
	return slices.DeleteFunc(slices.Clone(r.view.Members), func(m snapdb.Member) bool { return r.dead != nil && m.ID == r.dead.ID })
}

// seenAlive returns the members that answer, and those that one of them is connected to.
func (r *replacement) seenAlive(ctx context.Context) (map[snapdb.ID]bool, error) {
	alive := map[snapdb.ID]bool{}
	for _, peer := range r.Peers {
		view, err := peer.View(ctx)
		if err != nil {
			return nil, err
		}
		if *view.ClusterID != *r.view.ClusterID {
			return nil, refusal.New(refusal.MembersMismatch, "nothing was changed, as %s and %s belong to different clusters", r.view.Source, view.Source)
		}
		if r.dead != nil && *view.MemberID == r.dead.ID {
			return nil, refusal.New(refusal.MembersMismatch, "nothing was changed, as %s is the member to replace; give the URL of another", view.Source)
		}
		connected, _ := peer.Connected(ctx)
		for _, id := range append(connected, *view.MemberID) {
			alive[id] = true
		}
	}
	return alive, nil
}

// noticeTime is how long the peers may take to see that a member has stopped.
const noticeTime = 10 * time.Second

// requireDead refuses a member that runs on other files than those given. It returns the members that are alive.
func (r *replacement) requireDead(ctx context.Context) (map[snapdb.ID]bool, error) {
	for start := time.Now(); ; time.Sleep(noticeTime / 50) {
		alive, err := r.seenAlive(ctx)
		if isHere := r.sites[0].Locked != ""; err != nil || r.dead == nil || !alive[r.dead.ID] || isHere {
			return alive, err
		}
		if mayHaveJustStopped := r.sites[0].Files.MemberID == r.dead.ID; !mayHaveJustStopped || time.Since(start) > noticeTime {
			return nil, refusal.New(refusal.MembersMismatch, "nothing was changed, as %s is running elsewhere. Stop it first", text.Word(r.Name))
		}
	}
}

// requireQuorum does not count on the new member.
func (r *replacement) requireQuorum(ctx context.Context) error {
	alive, err := r.requireDead(ctx)
	if err != nil {
		return err
	}
	voters, running := 0, 0
	for _, m := range r.others() {
		if !m.IsLearner {
			voters++
		}
		if !m.IsLearner && alive[m.ID] {
			running++
		}
	}
	if !r.next.IsLearner {
		voters++
	}
	if running <= voters/2 {
		return refusal.New(refusal.NoQuorum, "nothing was changed, as the swap needs %d of the %d voters, and only %d of the others are seen to run. "+
			"If more do, give their URLs too. If not, `etcdmend restore` makes a new cluster from those that are left", voters/2+1, voters, running)
	}
	return r.Peers[0].CatchUp(ctx)
}

// requireBehind refuses to replace files that have more than the cluster, as when the others have started again on empty disks.
func (r *replacement) requireBehind(ctx context.Context) error {
	view, err := r.Peers[0].View(ctx)
	if own := r.sites[0].Files.Revision; err == nil && own > *view.Revision {
		return refusal.New(refusal.Diverged, "nothing was changed, as %s is at revision %d, and the cluster only at %d. "+
			"If the cluster has lost its data, `etcdmend restore` takes it from this member. If not, move the data dir aside", r.Hosts[0].Name, own, *view.Revision)
	}
	return err
}

func (r *replacement) swap(ctx context.Context) error {
	plan := r.plan()
	r.plans = append(r.plans, plan)
	if r.Request.DryRun {
		return nil
	}
	if ok, err := r.Request.Confirm(r.plans[len(r.plans)-1:]); !ok {
		return cmp.Or(err, refusal.New(refusal.NotConfirmed, "not confirmed, so nothing was changed"))
	}
	if err := r.intend(ctx, &site.Intent{Name: r.Name, PeerURLs: r.next.PeerURLs}); err != nil {
		return err
	}
	err := r.changeCluster(ctx)
	if err == nil {
		err = r.install(ctx)
	}
	if err != nil && !errors.As(err, new(*job.Interrupted)) {
		return &job.Interrupted{Path: "the cluster", Err: err}
	}
	plan.Applied = err == nil
	return cmp.Or(err, r.dropIntent(ctx, err))
}

// plan is what the user agrees to. The files are known only once the cluster has the new member.
func (r *replacement) plan() *job.Plan {
	plan := &job.Plan{Member: &datadir.Member{Layout: &datadir.Layout{Path: r.Request.Dirs[0]}}, Command: r.Command, JournalOnly: true}
	if r.dead != nil {
		plan.Notes = append(plan.Notes, fmt.Sprintf("Remove member %s from the running cluster. No undo brings it back.", r.dead.ID))
	}
	plan.Notes = append(plan.Notes,
		fmt.Sprintf("Add a new member at %s.", text.List(text.URLs(r.next.PeerURLs))),
		fmt.Sprintf("Write its data dir from a snapshot of %s. Any old files go to the journal.", r.view.Source))
	return plan
}

func (r *replacement) changeCluster(ctx context.Context) (err error) {
	if r.dead != nil {
		if err := r.beforeWrite("remove member"); err != nil {
			return err
		}
		if err := r.Peers[0].Remove(ctx, r.dead.ID); err != nil {
			return err
		}
	}
	if err := r.beforeWrite("add member"); err != nil {
		return err
	}
	if r.next.ID, err = r.Peers[0].Add(ctx, r.next.PeerURLs, r.next.IsLearner); err != nil {
		return fmt.Errorf("%w. The old member is removed for good. Older releases add one only while all the others run, so remove any other dead one with `etcdctl member remove`", err)
	}
	return nil
}

func (r *replacement) beforeWrite(op string) error {
	if r.Request.Hook == nil {
		return nil
	}
	return r.Request.Hook(op, r.view.Source)
}

func (r *replacement) install(ctx context.Context) (err error) {
	order, db, err := snapshotOf(ctx, r.Peers[0])
	defer func() { err = errors.Join(err, db.Remove()) }()
	if err != nil {
		return err
	}
	if !order.Roster().Has(r.next.ID) {
		return fmt.Errorf("the new member, %s, has been removed again", r.next.ID)
	}
	order.Command, order.Seats = r.Command, []newdir.Seat{r.seat(0, r.next.ID)}
	r.Request.Confirm = nil // the user has agreed, and the cluster has changed
	return r.change(dispatch.Job{Install: order})
}

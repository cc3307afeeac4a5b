package downgrade

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// planner finds the lowest snapshot after which a set of releases start.
//
// A snapshot hides the entries below it, but those above the db's consistent index
// must then be applied offline, which is possible only for committed ones. So the
// planner begins at the consistent index, simulates each start, and moves the
// snapshot up only as far as an obstacle requires. With the db at 40, the commit at
// 50 and a fatal entry at 45, the snapshot goes at 45. A fatal entry at 55 is refused.
type planner struct {
	*checker
	// releases must all start afterwards. The first is the one asked for.
	releases []release.Version
	// lowerTo is the series that no stored version may exceed, or zero to keep them.
	lowerTo release.Version
	dropV2  bool
	// keepsV2 lets v2 keys stay in a snapshot, though later releases refuse them.
	keepsV2 bool
	// covers is an entry that the snapshot must hide from the members that lag, or 0.
	covers uint64
}

func planDowngrade(m *datadir.Member, target version.Target, options Options, covers uint64) (*job.Plan, error) {
	plan := &job.Plan{Member: m, Command: "downgrade --target " + target.String(), Clusterwide: true}
	p := &planner{
		checker: newChecker(m, CheckOptions{Launch: options.Launch}), releases: []release.Version{target.Version},
		lowerTo: target.Series(), dropV2: options.DropV2, covers: covers,
	}
	if err := p.requireSound(); err != nil {
		return nil, err
	}
	findings, err := p.exam.Damage(target.Version)
	if err != nil {
		return nil, err
	}
	if err := requireFaithfulReplay(findings); err != nil {
		return nil, err
	}
	findings = append(findings, p.simulate(target.Version)...)
	if err := cmp.Or(requireFitRelease(findings), requireFitHost(slices.Concat(findings, diskFaults(m, target.Version)))); err != nil {
		return nil, err
	}
	for _, f := range findings.Errors() {
		if f.ID == MembersLearners && f.Remedy != "" {
			plan.Afterwards = append(plan.Afterwards, f.Message+" "+f.Remedy)
		}
	}
	storesNewerVersion := findings.Has(VersionSnapshot, VersionBackend, VersionStorage)
	if len(p.obstacles(findings)) == 0 && !storesNewerVersion && !p.dropsKeys() && covers == 0 {
		plan.Notes = []string{fmt.Sprintf("No rewrite is needed for etcd %s to start.", target)}
		if target.Series().After(m.LastRelease()) {
			plan.Notes = append(plan.Notes, "That is an upgrade: etcd raises the versions itself.")
		}
		return plan, nil
	}
	plan.Notes = []string{"Stop whatever restarts etcd first. One start of the newer release raises the version again."}
	if covers != 0 {
		plan.Notes = append(plan.Notes, fmt.Sprintf("A member that lags will get the db in place of entry %d, which is unsafe on etcd %s.", covers, target))
	}
	return plan, p.fill(plan)
}

func planSnapshot(m *datadir.Member, dropV2 bool) (*job.Plan, error) {
	plan := &job.Plan{Member: m, Command: "snapshot"}
	p := &planner{checker: newChecker(m, CheckOptions{}), releases: []release.Version{m.LastRelease()}, dropV2: dropV2, keepsV2: true}
	if err := p.requireSound(); err != nil {
		return nil, err
	}
	for _, newest := range release.Known() {
		for _, patches := range release.PatchRanges(newest) {
			if newest.AtLeast(m.LastRelease()) {
				p.releases = append(p.releases, patches.First)
			}
		}
	}
	if p.snapshotIsCurrent() {
		plan.Notes = []string{"The snapshot is already at the consistent index, and the db's members are right."}
		return plan, nil
	}
	return plan, p.fill(plan)
}

func (p *planner) snapshotIsCurrent() bool {
	m, start := p.member, p.member.Current()
	applied := start.Backend.ConsistentIndex
	snap := m.RecordedSnap()
	atApplied := applied == 0 || (snap != nil && snap.Index == applied)
	if !atApplied || start.Swapped || p.dropsKeys() {
		return false
	}
	if len(m.ClusterAt(applied).Differences(start.Backend.Roster)) > 0 {
		return false
	}
	return !slices.ContainsFunc(p.releases, func(version release.Version) bool { return len(p.obstacles(p.simulate(version))) > 0 })
}

func (p *planner) dropsKeys() bool {
	if !p.dropV2 {
		return false
	}
	snap := p.member.RecordedSnap()
	inSnapshot := snap != nil && snap.V2 != nil && (len(snap.V2.UserKeys()) > 0 || snap.V2.HasCustomContent(false))
	return inSnapshot || p.v2KeysInTheWay(release.V(6, 0))
}

// requireSound refuses damaged files: a snapshot would make the damage final.
func (p *planner) requireSound() error {
	m := p.member
	damage, err := p.damage()
	if err != nil {
		return err
	}
	if m.Form == datadir.Directory && m.Log == nil {
		return refusal.New(refusal.NoWAL, "%s has no WAL", m.Path)
	}
	if digest := slices.DeleteFunc(slices.Clone(damage), verify.ConcernsReplay).Digest(m); digest != "" {
		return refusal.New(refusal.Damaged, "nothing was changed, as %s", digest)
	}
	// A snapshot takes its members from the replay. So it mends a row only if that has them otherwise.
	wrong, db := p.exam.WrongMembers(m.LastRelease()), m.Current().Backend
	if len(wrong) > 0 && len(m.ClusterAt(db.ConsistentIndex).Differences(db.Roster)) == 0 {
		return refusal.New(refusal.Damaged, "nothing was changed, as %s", wrong.Digest(m))
	}
	return requireFaithfulReplay(damage)
}

// requireFaithfulReplay refuses if an unapplied entry may not run as its client was told. No rewrite clears that.
func requireFaithfulReplay(findings verify.Findings) error {
	faults := findings.Errors()
	if i := slices.IndexFunc(faults, verify.ConcernsReplay); i >= 0 {
		return refusal.New(refusal.NeedsEtcd, "nothing was changed. %s %s", faults[i].Message, faults[i].Remedy)
	}
	return nil
}

// RequireStart refuses a backup on which a release would not run as it should, once that is restored. It does not look for damage.
func RequireStart(backup *datadir.Member, target version.Version) error {
	if faults := newChecker(backup, CheckOptions{}).simulate(target).Errors(); len(faults) > 0 {
		return refusal.New(refusal.OtherRelease, "nothing was changed. %s %s", faults[0].Message, faults[0].Remedy)
	}
	return nil
}

// requireFitRelease refuses a target that mishandles the data, whatever is rewritten.
func requireFitRelease(findings verify.Findings) error {
	for _, f := range findings.Errors() {
		if (f.ID == PatchBug || f.ID == EntryNotUTF8) && f.Remedy != "" {
			return refusal.New(refusal.OtherRelease, "nothing was changed. %s %s", f.Message, f.Remedy)
		}
	}
	return nil
}

// requireFitHost refuses files that etcd could not use where they lie, whatever is rewritten.
func requireFitHost(findings verify.Findings) error {
	for _, f := range findings.Errors() {
		if f.ID == verify.DirWrongOwner || f.ID == DirMode || f.ID == DiskFull {
			return refusal.New(refusal.UnfitHost, "nothing was changed, as etcd would still fail on %s. %s First: %s", f.File, f.Message, f.Remedy)
		}
	}
	return nil
}

// obstacles returns the errors that a snapshot is meant to clear.
func (p *planner) obstacles(findings verify.Findings) verify.Findings {
	return slices.DeleteFunc(findings.Errors(), func(f verify.Finding) bool {
		switch f.ID {
		case MembersLearners, EntryNotUTF8, PatchBug: // one with a remedy of its own needs no snapshot
			return f.Remedy != ""
		case V2Keys:
			return p.keepsV2
		case VersionFlag, EntryTooLarge: // these need a target
			return p.lowerTo.IsZero()
		}
		return false
	})
}

// fill moves the snapshot up from the consistent index until nothing after it
// is in the way.
func (p *planner) fill(plan *job.Plan) error {
	m := p.member
	index := m.Current().Backend.ConsistentIndex
	certain := min(m.Certain(), m.Log.Last())
	if index == 0 { // there is no state to take a snapshot of
		index = certain
	}
	index = max(index, p.covers)
	for {
		snapshot, err := p.snapshotAt(index)
		if err != nil {
			return err
		}
		obstacle, found := p.firstObstacle(snapshot)
		switch {
		case !found:
			return p.finish(plan, snapshot)
		case obstacle.ID == V2Keys:
			return refusal.New(refusal.V2Keys, "%s", obstacle.Message)
		case obstacle.Index > certain:
			return refusal.New(refusal.NeedsEtcd, "entry %d is in the way, and is not known to be committed (the commit is %d), so it cannot be applied offline. %s %s",
				obstacle.Index, certain, obstacle.Message, clusterrows.LetEtcdApply(m))
		case obstacle.Index > index:
			index = obstacle.Index
		case index < certain:
			index = certain
		default:
			return refusal.New(refusal.NeedsEtcd, "no snapshot up to the commit at %d would help. %s %s", certain, obstacle.Message, clusterrows.LetEtcdApply(m))
		}
	}
}

func (p *planner) snapshotAt(index uint64) (*forcesnap.Snapshot, error) {
	s, err := forcesnap.New(p.member, index)
	if err != nil {
		return nil, err
	}
	if p.dropV2 {
		s.DropV2()
	}
	if p.lowerTo.IsZero() {
		return s, nil
	}
	s.Store.Version = release.Min(s.Store.Version, p.lowerTo)
	s.OmitNewerRows = clusterrows.Lower(&s.Rows, p.lowerTo)
	// etcd reads every segment, so a snapshot does not hide a record that is too large.
	if p.simulate(p.releases[0]).Has(EntryTooLarge) {
		s.DropSegments = len(p.member.Segments)
	}
	return s, nil
}

// firstObstacle starts each release on the files as the snapshot would leave them.
func (p *planner) firstObstacle(s *forcesnap.Snapshot) (verify.Finding, bool) {
	rows := s.Rows
	rows.Roster = s.Store.Roster
	after := origin{index: s.Index, last: p.member.Log.Last(), store: s.Store, confState: s.ConfState, backend: &rows, firstSegment: s.DropSegments}
	for _, version := range p.releases {
		if obstacles := p.obstacles(simulateStart(p.member, after, version, p.options)); len(obstacles) > 0 {
			return obstacles[0], true
		}
	}
	return verify.Finding{}, false
}

func (p *planner) finish(plan *job.Plan, s *forcesnap.Snapshot) error {
	version := p.releases[0]
	if learners := len(s.ConfState.Learners); learners > 1 {
		plan.Notes = append(plan.Notes, fmt.Sprintf("etcd 3.6 and later need --max-learners=%d to start on this.", learners))
	}
	if keys := len(s.Store.UserKeys()); keys > 0 {
		plan.Notes = append(plan.Notes, "The snapshot keeps the keys of the v2 API. Before etcd 3.6 or later, they must be dropped.")
	}
	holds, hadWrongMembers := s.Holds(version), len(p.exam.WrongMembers(p.member.LastRelease())) > 0
	plan.ReadBack = func(m *datadir.Member) error {
		if err := holds(m); err != nil {
			return err
		}
		if left := p.obstacles(newChecker(m, p.options).simulate(version)); len(left) > 0 {
			return fmt.Errorf("etcd %s would still not start: %s", version, left[0].Message)
		}
		if hadWrongMembers {
			return requireRightMembers(m)
		}
		return nil
	}
	return s.AddTo(plan)
}

func requireRightMembers(m *datadir.Member) error {
	exam := verify.NewExam(m)
	_, err := exam.Damage(m.LastRelease())
	if wrong := exam.WrongMembers(m.LastRelease()); len(wrong) > 0 {
		return errors.New(wrong[0].Message)
	}
	return err
}

package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
)

// Agreement is members that were compared before a change, and have not diverged.
type Agreement struct {
	judge *judge
}

// Agree compares the members that are to be changed with each other, and with the
// reports of their peers. It refuses if a peer was running or is damaged, or if any
// have diverged. A report of one of the members is passed over, so that one list of
// reports serves on every host, but it must still be true.
//
// locked are reports of members that get the change in the same moment, on other hosts.
func Agree(ctx context.Context, members []*datadir.Member, peers []*Report, locked ...*Report) (*Agreement, error) {
	var views []*View
	for _, m := range members {
		v, err := ViewOf(ctx, m)
		if err != nil {
			return nil, err
		}
		views = append(views, v)
	}
	for _, report := range locked {
		views = append(views, &View{Source: report.Path, Report: report, locked: true})
	}
	atHand := slices.Clone(views)
	var saved []*View
	for _, report := range peers {
		if err := report.validate(); err != nil {
			return nil, err
		}
		peer := &View{Source: cmp.Or(report.File, report.Path), Report: report}
		saved = append(saved, peer)
		switch {
		case peer.MemberID == nil:
			return nil, fmt.Errorf("%s is a report of %s, which has no WAL to say which member it is", peer.Source, peer.Path)
		case slices.ContainsFunc(atHand, peer.isSameMember):
		case peer.Running:
			return nil, refusal.New(refusal.PeerRunning, "%s was running when its report was made; stop it, and make the report again", peer.label())
		case !peer.sound():
			return nil, refusal.New(refusal.PeerDamaged, "%s is damaged (%s); repair it, or remove it from the cluster", peer.label(), peer.damage()[0].ID)
		default:
			views = append(views, peer)
		}
	}
	j := newJudge(ctx, views)
	if err := j.compareAll(ctx); err != nil {
		return nil, err
	}
	if j.verdict == Diverged {
		first := j.findings.Errors()[0]
		return nil, refusal.New(refusal.Diverged, "nothing was changed, as the members have diverged. %s %s", first.Message, first.Remedy)
	}
	for _, v := range atHand[:len(members)] {
		if why := whyStale(v, saved); why != "" {
			return nil, refusal.New(refusal.PeerStale, "nothing was changed, as the cluster has run since the reports were saved: %s. Stop every member, and save them again", why)
		}
	}
	return &Agreement{j}, nil
}

// Reports returns one report for each member that was compared.
func (a *Agreement) Reports() (reports []*Report) {
	for _, v := range a.judge.own {
		reports = append(reports, v.Report)
	}
	return reports
}

// RequireSound refuses if any of the members is damaged.
func (a *Agreement) RequireSound() error {
	for _, v := range a.judge.all {
		switch {
		case v.MemberID == nil:
			return refusal.New(refusal.NoWAL, "%s has no WAL", v.label())
		case !v.sound():
			return refusal.New(refusal.Damaged, "%s is damaged (%s); repair it, or leave it out", v.label(), v.damage()[0].ID)
		}
	}
	return nil
}

// RequireSafeCommit refuses if the members, once started, may drop entries that one of them has committed.
func (a *Agreement) RequireSafeCommit() error {
	a.judge.checkCommitIsSafe()
	if i := slices.IndexFunc(a.judge.findings, func(f verify.Finding) bool { return f.ID == CommitAtRisk }); i >= 0 {
		risk := a.judge.findings[i]
		return refusal.New(refusal.CommitAtRisk, "nothing was changed. %s %s If no release will start, give all the members to `etcdmend restore --target`.", risk.Message, risk.Remedy)
	}
	return nil
}

// RequireFaithfulReplay refuses if a member's unapplied entries may not run as they were answered. To apply them would make that final.
func (a *Agreement) RequireFaithfulReplay() error {
	if v, f := a.firstReplayFinding(); v != nil {
		return refusal.New(refusal.NeedsEtcd, "nothing was changed. On %s: %s %s", v.label(), f.Message, f.Remedy)
	}
	return nil
}

// ReplayDoubt says what [Agreement.RequireFaithfulReplay] would refuse for, or returns "".
func (a *Agreement) ReplayDoubt() string {
	if v, f := a.firstReplayFinding(); v != nil {
		return fmt.Sprintf("On %s: %s", v.label(), f.Message)
	}
	return ""
}

func (a *Agreement) firstReplayFinding() (*View, verify.Finding) {
	for _, v := range a.judge.own {
		if i := slices.IndexFunc(v.Damage, verify.ConcernsReplay); i >= 0 {
			return v, v.Damage[i]
		}
	}
	return nil, verify.Finding{}
}

// Ages says, in sentences, how old each saved report is.
func (a *Agreement) Ages() (notes []string) {
	for _, v := range where(a.judge.own, (*View).isSaved) {
		notes = append(notes, fmt.Sprintf("The report of %s %s. That member must not have run since.", v.label(), v.age()))
	}
	return notes
}

// Uncompared says, in sentences, what could not be compared.
func (a *Agreement) Uncompared() (notes []string) {
	for _, f := range a.judge.findings {
		if f.ID == NotCompared {
			notes = append(notes, f.Message)
		}
	}
	return notes
}

// RequireOfPeers refuses if obstacle gives a reason for any peer's report.
func (a *Agreement) RequireOfPeers(obstacle func(*Report) string) error {
	for _, v := range where(a.judge.own, (*View).isSaved) {
		if why := obstacle(v.Report); why != "" {
			return refusal.New(refusal.PeerBlocked, "nothing was changed, as the same cannot be done on %s: %s", v.label(), why)
		}
	}
	return nil
}

package restore

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
)

// attempt is the state that one member gives, with the others as its evidence.
type attempt struct {
	member   *datadir.Member
	evidence []*datadir.Member
	// recovered is nil if there is no state, and db is nil if it is refused.
	recovered *repair.Recovered
	db        *job.Scratch
	refused   error
}

func (a *attempt) rank() []int64 {
	if a.recovered == nil {
		return nil
	}
	byProof := slices.Index([]repair.Proof{repair.Lossy, repair.Unproved, repair.Proved}, a.recovered.Proof)
	return []int64{int64(byProof), a.recovered.Revision}
}

// judge takes the best state that any member gives, whatever the user accepts, as the freshest may be the most damaged.
func (r *restore) judge(ctx context.Context) error {
	s := r.source
	all := s.All()
	candidates := all
	if s.isChosenBackup {
		candidates = all[:1]
	}
	if err := cmp.Or(requireOneCluster(candidates), change.RequireUnderstood(s.Member)); err != nil {
		return err
	}
	if dir := r.sites[0].Dir; !r.Request.DryRun && !slices.ContainsFunc(r.Hosts, func(host site.Member) bool { return host.IsFar }) {
		ctx = draft.Beside(ctx, filepath.Join(dir, "member", "snap", "db"))
	}
	doubt, err := s.Doubt()
	if err != nil {
		return err
	}
	var best *attempt
	for i, m := range candidates {
		isOnlyEvidence := (m.Form != datadir.Directory && m.Log == nil) || m.IsFromRepo() || s.Member.IsFromRepo()
		if i > 0 && isOnlyEvidence {
			continue
		}
		a := &attempt{member: m, evidence: slices.Delete(slices.Clone(all), i, i+1)}
		a.recovered, a.db, a.refused = repair.RecoverDB(ctx, m, repair.RecoverOptions{
			From: a.evidence, ToRevision: s.Moment.Revision, ToIndex: s.Moment.Index, Doubt: doubt,
			AcceptUnproved: r.AcceptUnproved, AcceptLoss: r.AcceptLoss,
		})
		if a.refused != nil && refusal.CodeOf(a.refused) == "" {
			return errors.Join(a.refused, a.db.Remove())
		}
		loser := a.db
		if best == nil || slices.Compare(a.rank(), best.rank()) > 0 {
			best, loser, s.scratch = a, s.scratch, a.db
		}
		if err := loser.Remove(); err != nil {
			return err
		}
		if best.refused == nil && best.recovered.Proof == repair.Proved {
			break
		}
	}
	if best.recovered == nil {
		return best.refused
	}
	if err := r.requireNoneIgnored(best); err != nil {
		return err
	}
	if best.refused != nil {
		r.Show(&Summary{Source: best.member.Path, Recovered: best.recovered})
	}
	s.Member, s.Sources, s.recovered = best.member, best.evidence, best.recovered
	return best.refused
}

func requireOneCluster(all []*datadir.Member) error {
	first := all[0]
	for _, m := range all[1:] {
		if m.ClusterID() != 0 && !m.IsFromRepo() && !first.IsFromRepo() && m.ClusterID() != first.ClusterID() {
			return unclear(first, m, "belong to different clusters")
		}
	}
	return nil
}

// requireNoneIgnored refuses a state that leaves out the data of another source, as that choice is the user's.
// Members that start again on empty disks form a cluster with the old IDs, and its log may look the freshest.
func (r *restore) requireNoneIgnored(a *attempt) error {
	for _, m := range a.evidence {
		isMember := (m.Form == datadir.Directory || m.Log != nil) && !m.IsFromRepo() && !r.source.isChosenBackup
		isAhead := isMember && r.Input.At == state.Moment{} && m.Current().Backend.Revision > a.recovered.Revision
		isRival := isMember || slices.Contains(r.Input.From, m.Path) || slices.Contains(r.source.undated, m.Path)
		isForeign := isRival && slices.Contains(a.recovered.Foreign, m.Path)
		if isAhead || isForeign {
			return unclear(a.member, m, "do not have one history")
		}
	}
	return nil
}

func unclear(a, b *datadir.Member, why string) error {
	return refusal.New(refusal.SourceUnclear, "nothing was changed, as %s and %s %s. They are at revisions %d and %d",
		a.Path, b.Path, why, a.Current().Backend.Revision, b.Current().Backend.Revision)
}

// pointToEarlierFiles says where to find what an earlier restore has replaced.
func (r *restore) pointToEarlierFiles() {
	var flags []string
	for i, s := range r.sites {
		if s.Replacement != nil && s.Replacement.OldFiles != "" {
			flags = append(flags, "--from "+text.Shell(r.onHost(i, s.Replacement)))
		}
	}
	if len(flags) > 0 {
		r.Say("for the files from before the last restore, give " + text.Line(strings.Join(flags, " ")))
	}
}

func (r *restore) onHost(i int, replacement *site.Replacement) string {
	if host, _, _ := strings.Cut(r.Hosts[i].Name, ":"); r.Hosts[i].IsFar {
		return host + ":" + replacement.OldFiles
	}
	return replacement.OldFiles
}

package restore

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
)

// compareGivenUp holds the source against the later backups, and against the members that are no source.
// Their files are about to leave the data dirs, and may have the only right copy of a row.
func (r *restore) compareGivenUp(ctx context.Context, options state.Options, laterBackups []string) error {
	// Files that must be fetched are taken one member at a time, to need little room.
	here, far := slices.Clone(laterBackups), [][]string{}
	for i, s := range r.sites {
		isSource := slices.ContainsFunc(r.Input.From, func(name string) bool { return r.memberNamed(name) == i })
		hasNeverRun := s.Replacement != nil && s.Replacement.Stage == change.Replaced
		options.WALDirs[r.pathOf(i)] = s.WALDir
		switch {
		case len(r.Input.From) == 0, isSource, s.Files.IsEmpty, hasNeverRun:
		case r.Hosts[i].IsFar:
			far = append(far, []string{r.pathOf(i)})
		default:
			here = append(here, r.pathOf(i))
		}
	}
	verdict := &r.source.recovered.Verdict
	for _, paths := range append(far, here) {
		options.From = paths
		if err := r.source.compareWith(ctx, options); err != nil {
			verdict.Doubt(fmt.Sprintf("The result could not be compared with %s: %v.", text.List(paths), err))
		}
	}
	slices.Sort(verdict.DoubtfulKeys)
	verdict.DoubtfulKeys = slices.Compact(verdict.DoubtfulKeys)
	if err := ctx.Err(); err != nil || verdict.Proof == repair.Proved || r.AcceptUnproved || r.AcceptLoss {
		return err
	}
	r.Show(&Summary{Source: r.source.Member.Path, Recovered: r.source.recovered})
	return refusal.New(refusal.Unproved, "nothing was changed, as the result cannot be proved whole")
}

// compareWith takes the source's own db, which has its log beside it. It takes the result too if that may have rows from elsewhere.
func (s *source) compareWith(ctx context.Context, options state.Options) error {
	if len(options.From) == 0 {
		return nil
	}
	givenUp, err := state.OpenSources(ctx, "", options)
	if err != nil {
		return err
	}
	defer givenUp.Close()
	for _, m := range givenUp.Sources {
		if apply.UsedV2(m) {
			s.recovered.Notes = append(s.recovered.Notes, fmt.Sprintf("%s has used the v2 API, whose keys a restore leaves out.", m.Path))
		}
	}
	if s.Member.Current().Backend.DB != nil {
		hasOtherRows := slices.ContainsFunc(s.Sources, func(m *datadir.Member) bool { return !m.IsFromRepo() })
		if err := s.addDisputes(proof.Hearing{Member: s.Member, GivenUp: givenUp.Sources}); err != nil || !hasOtherRows {
			return err
		}
	}
	result, err := datadir.OpenContext(ctx, s.scratch.Path, datadir.Options{})
	if err != nil {
		return err
	}
	defer result.Close()
	hearing := proof.Hearing{Member: result, GivenUp: givenUp.Sources, KeysOnly: !s.recovered.IsAtIndex}
	if s.recovered.Replayed > 0 {
		hearing.Replayed = 1 // from any entry on
	}
	return s.addDisputes(hearing)
}

func (s *source) addDisputes(hearing proof.Hearing) error {
	disputes, err := timeline.Disputes(hearing)
	for _, sentence := range disputes.Sentences() {
		if !slices.Contains(s.recovered.Losses, sentence) {
			s.recovered.Doubt(sentence)
		}
	}
	for _, key := range disputes.DoubtfulKeys {
		s.recovered.DoubtfulKeys = append(s.recovered.DoubtfulKeys, text.UTF8(key))
	}
	return err
}

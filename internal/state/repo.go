package state

import (
	"cmp"
	"context"
	"errors"

	"github.com/etcdmend/etcdmend/internal/repo"
)

// laterEntries is enough to show whether the cluster went on writing without a member.
const laterEntries = 1000

func (o Options) want() repo.Want {
	want := repo.Want{Span: o.Span, Revision: o.At.Revision, Index: o.At.Index, Time: o.At.Time, ToTheEnd: o.ReadsHistory}
	if !o.Since.IsZero() {
		want.Time, want.IsLoose = o.Since, true
	}
	return want
}

func (in *Input) fetch(ctx context.Context, location string, want repo.Want) (*repo.Window, error) {
	r, err := repo.At(location, in.options.Repo)
	if err != nil {
		return nil, err
	}
	in.repos = append(in.repos, r)
	w, err := r.Open(ctx, want)
	if err == nil && in.options.Note != nil {
		for _, note := range w.Notes {
			in.options.Note(note)
		}
	}
	return w, err
}

func (in *Input) keepWindow(ctx context.Context, w *repo.Window) error {
	in.repoStamps[w.Member] = w.Stamps
	in.opened = append(in.opened, w.Member)
	if !in.options.IsForProof {
		return nil
	}
	others, err := w.Others(ctx, !in.provesNewest())
	in.opened, in.Sources = append(in.opened, others...), append(in.Sources, others...)
	return err
}

// addRepo opens a repo among the sources, in the span that the member's log confirms. If that span
// has the moment, then the repo stands in for the member, whose own files may not reach it. Those become a source.
func (in *Input) addRepo(ctx context.Context, location string) error {
	want := in.options.want()
	confirmed, hasMoment, err := in.confirmedSpan(ctx, location, want)
	if err != nil {
		return err
	}
	standsIn := hasMoment && !want.IsLoose
	want.Span, want.IsLoose = cmp.Or(confirmed, want.Span), true
	var w *repo.Window
	if standsIn || want.ToTheEnd {
		w, err = in.fetch(ctx, location, want)
	} else {
		w, err = in.fetchAsPeer(ctx, location, want.Span)
	}
	switch {
	case err != nil:
		return err
	case standsIn:
		in.Sources = append(in.Sources, in.Member)
		in.Member, in.window = w.Member, w
	default:
		in.Sources = append(in.Sources, w.Member)
	}
	if err := in.keepWindow(ctx, w); err != nil || w.IsNewest || !in.provesNewest() {
		return err
	}
	return in.addNewest(ctx, location)
}

func (in *Input) provesNewest() bool { return in.options.IsForProof && in.options.At == Moment{} }

// addNewest makes a source of a repo's newest moment, wherever that is. Like any later backup, it shows the judge what the member has missed.
func (in *Input) addNewest(ctx context.Context, location string) error {
	w, err := in.fetch(ctx, location, repo.Want{Span: in.options.Span})
	if err == nil {
		in.opened, in.Sources = append(in.opened, w.Member), append(in.Sources, w.Member)
	}
	return err
}

func (in *Input) confirmedSpan(ctx context.Context, location string, want repo.Want) (span int, hasMoment bool, err error) {
	if in.Member == nil {
		return 0, false, nil
	}
	r, err := repo.At(location, in.options.Repo)
	if err != nil {
		return 0, false, err
	}
	return r.SpanOf(ctx, in.Member, want)
}

// fetchAsPeer takes a span to where the member's log ends. A rebuild holds a source against that log, so the two must overlap.
func (in *Input) fetchAsPeer(ctx context.Context, location string, span int) (*repo.Window, error) {
	want := repo.Want{Span: span, IsLoose: true, EndIfLastBase: in.provesNewest()}
	if m := in.Member; m != nil && m.Log != nil {
		want.Index = min(m.Log.State.Commit, m.Log.Last())
		want.LogUpTo = m.Log.Last() + laterEntries
	}
	w, err := in.fetch(ctx, location, want)
	if err != nil {
		return nil, err
	}
	return w, replay(w, want.Index, true)
}

// replay is [repo.Window.Replay], but stops no earlier than the base, and closes the window if it fails.
func replay(w *repo.Window, index uint64, keepLog bool) error {
	if index != 0 {
		index = max(index, w.Member.Backend.ConsistentIndex)
	}
	if err := w.Replay(index, keepLog); err != nil {
		return errors.Join(err, w.Member.Close())
	}
	return nil
}

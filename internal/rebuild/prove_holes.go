package rebuild

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

func (p *prover) fillsHoles() error {
	d := p.defects
	holes := slices.Clone(d.holes)
	for _, hole := range holes {
		if hole.Last == timeline.Endless { // the result skips the entries that it could not place
			p.reached = 0
		}
		p.unread += min(hole.Last, p.result.Revision+1) - hole.First + 1
	}
	for _, loss := range d.losses {
		p.raise(FillsHoles, Lossy, "%s", loss)
	}
	if !p.partial {
		p.addLateLosses(d.lateLosses)
		if slices.ContainsFunc(d.lateLosses, func(l lateLoss) bool { return l.isEnd }) {
			holes = holes.Add(timeline.Span{First: p.result.Revision + 1, Last: timeline.Endless})
		}
	}
	if len(holes) > 0 {
		p.raise(FillsHoles, Lossy, "Lost: %s. Keys may be missing, may have old values, or may be back though they were deleted.", describeHoles(holes))
	}
	if len(d.open) > 0 {
		p.raise(FillsHoles, Unproved, "A txn may have made more writes than were found, as no page is left that shows where it ends: %s.", describeOpen(d.open))
	}
	for _, caveat := range d.caveats {
		p.raise(FillsHoles, Unproved, "%s", caveat)
	}
	for _, key := range d.miscounted {
		if d.isLossy() {
			p.doubt(key, false)
		}
	}
	for _, key := range d.unsure {
		p.doubtValue(key)
	}
	for _, doubt := range d.doubts {
		p.doubt(doubt.Key, doubt.Reason == timeline.Lost)
		switch doubt.Reason {
		case timeline.MayBeGone:
			p.raise(FillsHoles, Unproved, "Some keys come from old pages or an old backup, and the log does not go back far enough to show that they were not deleted since.")
		case timeline.Unplaced:
			p.raise(FillsHoles, Lossy, "Some keys have their value from the log, which does not show whether the write ran, or its revision and version.")
		case timeline.Lost:
			p.breaks(FillsHoles, Lossy)
		}
	}
	return p.checkOwnTrailer()
}

func (v *verdictBuilder) doubtValue(key string) {
	v.raise(FillsHoles, Unproved, "A value may be damaged: its copies differ, or a page of it is all zeros.")
	v.doubt(key, false)
}

func (v *verdictBuilder) addLateLosses(losses []lateLoss) {
	const shown = 3
	for i, loss := range losses {
		if i < shown || i == len(losses)-1 {
			v.raise(FillsHoles, Lossy, "%s", loss.text)
		} else if i == shown {
			v.raise(FillsHoles, Lossy, "The same goes for %s.", text.Count(len(losses)-shown-1, "more entry"))
		}
		for _, key := range loss.keys {
			v.doubt(key, false)
		}
	}
}

func describeHoles(holes timeline.Spans) string {
	parts := make([]string, len(holes))
	for i, hole := range holes {
		parts[i] = text.Span("revision", hole.First, hole.Last)
		if hole.Last == timeline.Endless {
			parts[i] = fmt.Sprintf("any revisions from %d on", hole.First)
		}
	}
	return strings.Join(parts, ", ")
}

// describeOpen is brief, as a db that has lost its branches has one for each leaf.
func describeOpen(open timeline.Spans) string {
	const shown = 10
	if len(open) <= shown {
		return describeHoles(open)
	}
	return fmt.Sprintf("%s, and %d more places up to revision %d", describeHoles(open[:shown]), len(open)-shown, open[len(open)-1].Last)
}

func (p *prover) checkOwnTrailer() error {
	own := p.member.Current().Backend.DB
	if own == nil || !own.HasTrailer {
		return nil
	}
	weight := Lossy
	if p.member.Log != nil {
		if !own.IsUnwrittenBackup() {
			return nil
		}
		weight = Unproved // a start of etcd may have broken the hash
	}
	matches, err := own.TrailerMatches()
	if !matches && err == nil {
		p.raise(FillsHoles, weight, "The backup's SHA-256 does not match, and does not say where the damage is, so any value in it may be wrong.")
	}
	return err
}

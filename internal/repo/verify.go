package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
)

// Report is the result of verifying a repo.
type Report struct {
	Verdict  verify.Verdict  `json:"verdict"`
	Findings verify.Findings `json:"findings"`
	// Files counts those that were read, and Restored the spans that were restored on trial.
	Files    int `json:"files"`
	Restored int `json:"restored"`
}

// Verify reads every file, which needs no identity. With deep it also restores the newest moment of each span.
func (r *Repo) Verify(ctx context.Context, deep bool) (report *Report, err error) {
	err = r.whileTidied(ctx, everyBase, func(_ holdings, spans []*span) (isSound bool, err error) {
		report, err = r.verify(ctx, spans, deep)
		return err == nil && report.Verdict == verify.OK, err
	})
	return report, err
}

func (r *Repo) verify(ctx context.Context, spans []*span, deep bool) (*Report, error) {
	report := &Report{Verdict: verify.OK}
	if _, err := r.read(ctx, markerName, "", nil); err != nil {
		piece, ok := errors.AsType[*pieceError](err)
		if !ok {
			return nil, err
		}
		report.add(r, piece, "")
	}
	for _, s := range spans {
		check := &spanCheck{Repo: r, span: s, report: report, namedBases: map[string]bool{s.end.Base: true}}
		if err := check.run(ctx); err != nil {
			return nil, err
		}
		if deep && s.isRestorable() {
			if err := check.restore(ctx); err != nil {
				return nil, err
			}
		}
	}
	if !slices.ContainsFunc(spans, (*span).isRestorable) {
		report.Findings = append(report.Findings, verify.Finding{
			ID: Empty, Severity: verify.Error, Message: "The repo has no base, so nothing can be restored.", Remedy: "Run `etcdmend repo save`.",
		})
	}
	if report.Findings = report.Findings.Sorted(); len(report.Findings.Errors()) > 0 {
		report.Verdict = verify.Damaged
	}
	return report, nil
}

func (report *Report) add(r *Repo, piece *pieceError, cost string) {
	f := verify.Finding{
		ID: PieceDamaged, Severity: verify.Error, File: r.Location + "/" + piece.name,
		Message: fmt.Sprintf("%s. %s", piece, cmp.Or(cost, "That costs no moment.")),
		Remedy:  "Put the file back from a copy, if you have one. Otherwise run your `etcdmend repo save` once with --base-every 1s, for a new base; a prune drops the damage once it is old.",
	}
	if piece.name == markerName {
		f.Remedy = "Run `etcdmend repo init` as you first did, and restart the savers."
	}
	if piece.isMissing {
		f.ID = PieceMissing
	}
	report.Findings = append(report.Findings, f)
}

// spanCheck walks a span's bases and chunks in order of index.
type spanCheck struct {
	*Repo
	*span
	report *Report
	// sound has the bases and chunks that passed, and faults the rest, each with the first entry that it bears on.
	sound      []extent
	faults     []fault
	namedBases map[string]bool
}

// extent is what a chunk covers, or with no First a base.
type extent struct {
	First, Index uint64
	Seen         time.Time
}

type fault struct {
	*pieceError
	index uint64
}

func (c *spanCheck) run(ctx context.Context) error {
	if c.ID == "" {
		for _, piece := range c.broken {
			c.report.add(c.Repo, piece, "That costs the whole span.")
		}
		return nil
	}
	for _, name := range []string{"span", "floor", "head"} {
		if _, err := c.check(ctx, c.name(name), math.MaxUint64, name == "span"); err != nil {
			return err
		}
	}
	if err := c.checkKeptAndNotes(ctx); err != nil {
		return err
	}
	if !c.pruned {
		if err := c.checkBasesAndChunks(ctx); err != nil {
			return err
		}
	}
	losses := c.losses()
	for _, f := range c.faults {
		var cost string
		if i := slices.IndexFunc(losses, func(l loss) bool { return l.first <= f.index && f.index <= l.last }); i >= 0 {
			cost = fmt.Sprintf("That costs the moments %s: %s of span %d.", losses[i].when, text.Span("entry", losses[i].first, losses[i].last), c.number)
		}
		c.report.add(c.Repo, f.pieceError, cost)
	}
	return nil
}

// check returns nil for a file that did not pass.
func (c *spanCheck) check(ctx context.Context, name string, index uint64, isNeeded bool) (*header, error) {
	h, err := c.read(ctx, name, c.ID, nil)
	piece, hasFailed := errors.AsType[*pieceError](err)
	if !hasFailed {
		c.report.Files++
		return &h, err
	}
	if isNeeded || !piece.isMissing {
		c.faults = append(c.faults, fault{piece, index})
	}
	return nil, nil
}

func (c *spanCheck) checkBasesAndChunks(ctx context.Context) error {
	bases := slices.Clone(c.baseIndexes)
	if hasLostItsStart := c.start.Name == ""; hasLostItsStart && len(bases) > 0 {
		c.start.Index = bases[0]
	}
	if err := c.checkChunks(ctx); err != nil {
		return err
	}
	// A base is missed if a later file names it. Only the index is taken from that name, which could be any path.
	for name := range c.namedBases {
		if index, ok := parseIndex(path.Base(name)); ok {
			bases = append(bases, index)
		}
	}
	slices.Sort(bases)
	for _, index := range slices.Compact(bases) {
		if index < c.start.Index {
			continue
		}
		h, err := c.check(ctx, c.baseName(index), index, true)
		if err != nil {
			return err
		}
		if h != nil {
			c.sound = append(c.sound, extent{Index: h.Index, Seen: h.Seen})
		}
	}
	return nil
}

func (c *spanCheck) checkChunks(ctx context.Context) error {
	next, isAfterDamage := c.start.Index+1, false
	missUpTo := func(last uint64) {
		if next <= last && !isAfterDamage {
			c.faults = append(c.faults, fault{missing(c.chunkName(next)), next})
		}
	}
	for chunk := range c.chain(ctx, c.span, c.start.Index, onlyChecked) {
		missUpTo(max(chunk.First, 1) - 1)
		piece, isDamaged := errors.AsType[*pieceError](chunk.err)
		switch isAfterDamage = isDamaged; {
		case isDamaged:
			c.faults = append(c.faults, fault{piece, max(chunk.First, c.start.Index+1)})
		case chunk.err != nil:
			return chunk.err
		default:
			c.report.Files++
			// A week has too many chunks to keep all of each header.
			c.sound = append(c.sound, extent{chunk.First, chunk.Index, chunk.Seen})
			c.namedBases[chunk.Base] = true
			next = max(next, chunk.Index+1)
		}
	}
	missUpTo(c.end.Index)
	return nil
}

func (c *spanCheck) checkKeptAndNotes(ctx context.Context) error {
	costs := map[string]string{}
	for _, moment := range c.kept {
		costs[c.baseName(moment.Index)] = fmt.Sprintf("That costs the moment of %s.", clock.Format(moment.Time))
	}
	for _, name := range c.noteFiles {
		costs[c.name(timesFolder, name)] = "That costs no moment, but some times are known less well."
	}
	for _, name := range slices.Sorted(maps.Keys(costs)) {
		_, err := c.read(ctx, name, c.ID, nil)
		if piece, ok := errors.AsType[*pieceError](err); ok {
			c.report.add(c.Repo, piece, costs[name])
		} else if err != nil {
			return err
		} else {
			c.report.Files++
		}
	}
	return nil
}

// loss is a run of entries after which the state cannot be restored.
type loss struct {
	first, last uint64
	when        clock.Interval
}

// losses follows the sound files: a base makes its index reachable, and a chunk goes on from one that is.
func (c *spanCheck) losses() (losses []loss) {
	begins := func(h extent) uint64 {
		if h.First == 0 {
			return 2 * h.Index
		}
		return 2*h.First - 1
	}
	slices.SortStableFunc(c.sound, func(a, b extent) int { return cmp.Compare(begins(a), begins(b)) })
	next, seen, isReachable := c.start.Index, c.start.Seen, false
	var logged extent // the furthest chunk so far, which may hold the entries after a base
	for _, h := range c.sound {
		isBase := h.First == 0
		if !isBase && h.Index > logged.Index {
			logged = h
		}
		if isBase && h.Index > next {
			losses = append(losses, loss{next, h.Index - 1, clock.Interval{Earliest: seen, Latest: h.Seen}})
		}
		if isBase && logged.Index > h.Index {
			h = logged
		}
		if isBase || (isReachable && h.First <= next) {
			next, seen, isReachable = max(next, h.Index+1), h.Seen, true
		}
	}
	if next <= c.end.Index {
		losses = append(losses, loss{next, c.end.Index, clock.Interval{Earliest: seen, Latest: c.end.Seen}})
	}
	return losses
}

func (c *spanCheck) restore(ctx context.Context) error {
	_, err := c.restoreOnTrial(ctx, c.span, true)
	if err != nil && !isOfTheData(err) {
		return err
	}
	if err == nil {
		c.report.Restored++
		return nil
	}
	remedy := "Run your `etcdmend repo save` once with --base-every 1s, for a new base."
	if refusal.CodeOf(err) == refusal.Diverged {
		remedy = "A member's db may be damaged. Compare the members with `etcdmend cluster`, and look up any key with `etcdmend history`. A prune drops the older base in time."
	}
	c.report.Findings = append(c.report.Findings, verify.Finding{
		ID: TrialFailed, Severity: verify.Error, Message: fmt.Sprintf("The newest moment of span %d could not be restored: %v", c.number, err), Remedy: remedy,
	})
	return nil
}

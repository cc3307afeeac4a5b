package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	// thinnestMark keeps one entry among millions visible, in percent.
	thinnestMark = 0.8
	// mostMarks bounds a lane, for a log that is mostly elections or damage.
	mostMarks = 200
)

// logPicture is lanes over one axis of entries, from First to Last.
type logPicture struct {
	First, Last uint64
	Lanes       []lane
}

func drawLog(log *wal.Log, r *Report) *logPicture {
	p := &logPicture{First: log.First(), Last: log.Last()}
	if p.First == 0 { // a snapshot, and no entries
		p.First = p.Last
	}
	p.addTerms(log.Terms())
	p.addReach("Snapshot", r.Summary.SnapshotIndex)
	p.addReach("Consistent index", r.Summary.ConsistentIndex)
	p.addReach("Commit", r.Summary.CommitIndex)
	for _, verdict := range r.Releases {
		p.addBlockers(verdict.Target.Short(), r.Findings)
	}
	p.addDamage(log.Faults)
	return p
}

// mark covers the entries first to last, or the end of the axis that is nearest to them.
func (p *logPicture) mark(first, last uint64, colour ink, title string) bar {
	edge := func(index float64) float64 { return percent(index-float64(p.First), float64(p.Last-p.First)+1) }
	start := min(edge(float64(first)), 100-thinnestMark)
	return bar{start, max(edge(float64(last)+1)-start, thinnestMark), colour, title}
}

func (p *logPicture) addTerms(terms []wal.TermRange) {
	if len(terms) == 0 {
		return
	}
	row := lane{Label: "Leaders", Note: text.Span("term", terms[0].Term, terms[len(terms)-1].Term)}
	if older := len(terms) - mostMarks; older > 0 {
		row.Bars = []bar{p.mark(terms[0].First, terms[older-1].Last, inkFaint, text.Count(older, "older term"))}
		terms = terms[older:]
	}
	for i, term := range terms {
		title := fmt.Sprintf("term %d: %s", term.Term, text.Span("entry", term.First, term.Last))
		row.Bars = append(row.Bars, p.mark(term.First, term.Last, []ink{inkOther, inkFaint}[i%2], title))
	}
	p.Lanes = append(p.Lanes, row)
}

// addReach shows how much of the log lies at or below an index.
func (p *logPicture) addReach(label string, index *uint64) {
	row := lane{Label: label}
	switch {
	case index == nil:
		row.Note = "not seen"
	case *index == 0:
		row.Note = "none in use"
	case *index < p.First:
		row.Note = fmt.Sprintf("%d, before the log", *index)
	case *index > p.Last:
		row.Note = fmt.Sprintf("%d, past the log", *index)
		row.Bars = []bar{p.mark(p.First, p.Last, inkWarn, row.Note)}
	default:
		row.Note = fmt.Sprintf("up to %d", *index)
		row.Bars = []bar{p.mark(p.First, *index, inkStrong, row.Note)}
	}
	p.Lanes = append(p.Lanes, row)
}

func (p *logPicture) addBlockers(minor string, findings []Finding) {
	row := lane{Label: "Blockers for " + minor}
	var indexes []string
	for _, f := range findings {
		blocks := f.Severity == verify.Error && slices.Contains(f.Releases, minor)
		// Damage has a lane of its own, whichever release it stops.
		if blocks && f.Index != 0 && !isDamage(f, findings) {
			row.Bars = append(row.Bars, p.mark(f.Index, f.Index, inkBad, fmt.Sprintf("%s at %d", f.ID, f.Index)))
			indexes = append(indexes, strconv.FormatUint(f.Index, 10))
		}
	}
	if len(indexes) > 0 {
		row.Note = "at " + strings.Join(slices.Compact(indexes), ", ")
		p.Lanes = append(p.Lanes, row)
	}
}

func isDamage(f Finding, findings []Finding) bool {
	return slices.ContainsFunc(findings, func(other Finding) bool { return other.Releases == nil && other.ID == f.ID })
}

func (p *logPicture) addDamage(faults []wal.Fault) {
	row := lane{Label: "Damage", Note: "none in the log"}
	for _, fault := range faults[:min(len(faults), mostMarks)] {
		colour := inkBad
		if fault.IsTorn() { // what any power cut leaves
			colour = inkWarn
		}
		title := fmt.Sprintf("%s after entry %d", fault.Kind, fault.Before)
		row.Bars = append(row.Bars, p.mark(fault.Before+1, max(fault.After, fault.Before+2)-1, colour, title))
	}
	if len(faults) == 1 {
		row.Note = fmt.Sprintf("after %d", faults[0].Before)
	} else if len(faults) > 1 {
		row.Note = text.Count(len(faults), "place")
	}
	p.Lanes = append(p.Lanes, row)
}

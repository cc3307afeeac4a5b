package rebuild

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/verify"
)

// trial is one rebuilt db while the rules of the proof are checked on it.
type trial struct {
	*evidence
	*objections
	result *datadir.Backend
	// drawsOn are the sources that the result has rows of, and unaccounted is what none of them gave.
	drawsOn     []*source
	unaccounted *account
	// partial is set where the result need not reach the newest state.
	partial    bool
	resultKeys map[string]resultKey
}

func (e *evidence) judge(c *candidate, partial bool) (verdict Verdict, err error) {
	err = e.readDB(c, func(result *datadir.Backend) (err error) {
		verdict, err = e.prove(result, c.sources, &c.account, partial)
		return err
	})
	verdict.Notes = append(c.notes, verdict.Notes...)
	return verdict, err
}

// prove holds a result against the evidence. It does not know how the result was made.
func (e *evidence) prove(result *datadir.Backend, drawsOn []*source, unaccounted *account, partial bool) (Verdict, error) {
	t := &trial{
		evidence: e, result: result, drawsOn: drawsOn, unaccounted: unaccounted, partial: partial,
		objections: &objections{Verdict: Verdict{Proof: Proved, reached: result.ConsistentIndex}, keys: map[string]bool{}},
	}
	// The known holes come first, as the other rules would only report them again.
	for _, rule := range []func() error{t.fillsHoles, t.keepsRows, t.keepsRevision, t.matchesLog, t.sourcesAgree} {
		if err := e.member.Context().Err(); err != nil {
			return Verdict{}, err
		}
		if err := rule(); err != nil {
			return Verdict{}, err
		}
	}
	return t.conclude(func(key string) bool { return t.resultKeys[key].live }), nil
}

// raisedBy is the least by which a revision is raised on purpose. Guides use a billion.
const raisedBy = 100_000

func (t *trial) keepsRevision() error {
	if t.partial {
		return nil
	}
	shown := t.highestRevision()
	for _, r := range t.own.roots {
		if r.ConsistentIndex <= t.applied() {
			shown = max(shown, r.finished())
		}
	}
	if shown > t.result.Revision {
		t.raise(KeepsRevision, Lossy, "The db had reached revision %d, but the result ends at %d.", shown, t.result.Revision)
		return nil
	}
	// One such revision may be made up. Two close together are what clients saw.
	named := t.logged.revisions
	for i := 1; i < len(named); i++ {
		isRaised := named[i-1] > t.result.Revision+raisedBy && named[i]-named[i-1] < raisedBy
		if isRaised && t.dropped == 0 && len(t.rows) == 0 {
			t.raise(KeepsRevision, Lossy, "The log names revision %d, but the result ends at %d. The revision was raised with no entry, and later txns depend on by how much.",
				named[i], t.result.Revision)
			break
		}
	}
	return nil
}

func (t *trial) matchesLog() error {
	alone := &datadir.Member{Layout: &datadir.Layout{Path: t.result.Path, Form: datadir.Directory}}
	findings, err := verify.Backend(alone.WithContext(t.member.Context()), t.result)
	if err != nil {
		return err
	}
	// With known holes the comparison would only find them again, and slowly.
	if t.member.Log != nil && !t.unaccounted.isLossy() {
		differences, _, err := verify.AgainstLog(t.with(t.result), t.result)
		if err != nil {
			return err
		}
		findings = append(findings, differences...)
	}
	if findings.Has(verify.DBWriteUnlogged) && t.result.Revision > t.highestRevision() {
		t.raise(MatchesLog, Lossy, "The db has writes that the log does not account for, so those after revision %d may have been applied twice.", t.highestRevision())
		for key, got := range t.resultKeys {
			if got.modified > t.highestRevision() {
				t.doubt(key, false)
			}
		}
	}
	if findings.Errors().Has(verify.DBLacksBackup) {
		t.raise(MatchesLog, Lossy, "Lost with the backup that the cluster was restored from: any revisions from 2 on.")
	} else if findings.Has(verify.DBLacksBackup) {
		t.raise(MatchesLog, Unproved, "The result has nothing of the backup that the cluster was restored from. Unless that was empty, any revisions from 2 on are lost.")
	}
	// An alarm is a part of the state. Rows that the log lacks are the db's own, and are kept.
	faults := slices.DeleteFunc(findings.Errors(), func(f verify.Finding) bool { return f.ID == verify.DBAlarm || f.ID == verify.DBWriteUnlogged })
	switch {
	case t.unaccounted.otherHistory != "":
		t.raise(MatchesLog, Lossy, "The db and the log are of different histories: %s.", t.unaccounted.otherHistory)
	case len(faults) == 0:
		return nil
	case t.unaccounted.isLossy():
		t.breaks(MatchesLog, Lossy)
		return nil
	default:
		t.raise(MatchesLog, Lossy, "The result fails a check, %s. %s", faults[0].ID, faults[0].Message)
	}
	t.doubtLoggedKeys()
	return nil
}

// doubtLoggedKeys names the keys that are not as the log's last write of each would leave them.
func (t *trial) doubtLoggedKeys() {
	for key, got := range t.resultKeys {
		if got.live && t.logged.lastPut[key] == 0 && t.logged.mayDelete(key, got.lease) {
			t.doubt(key, false)
		}
	}
	for key, value := range t.logged.lastPut {
		if got := t.resultKeys[key]; got.live != (value != 0) || (got.live && got.value != value) {
			t.doubt(key, false)
		}
	}
}

func (t *trial) fillsHoles() error {
	a := t.unaccounted
	holes := slices.Clone(a.holes)
	for _, hole := range holes {
		if hole.Last == timeline.Endless { // the result skips the entries that it could not place
			t.reached = 0
		}
		t.unread += min(hole.Last, t.result.Revision+1) - hole.First + 1
	}
	for _, loss := range a.losses {
		t.raise(FillsHoles, Lossy, "%s", loss)
	}
	if !t.partial {
		t.addLateLosses(a.lateLosses)
		if slices.ContainsFunc(a.lateLosses, func(l lateLoss) bool { return l.isEnd }) {
			holes = holes.Add(timeline.Span{First: t.result.Revision + 1, Last: timeline.Endless})
		}
	}
	if len(holes) > 0 {
		t.raise(FillsHoles, Lossy, "Lost: %s. Keys may be missing, may have old values, or may be back though they were deleted.", describeHoles(holes))
	}
	for _, caveat := range a.caveats {
		t.raise(FillsHoles, Unproved, "%s", caveat)
	}
	for _, key := range a.unsure {
		t.raise(FillsHoles, Unproved, "A value may be damaged: its copies differ, or a page of it is all zeros.")
		t.doubt(key, false)
	}
	for _, doubt := range a.doubts {
		t.doubt(doubt.Key, doubt.Reason == timeline.Lost)
		switch doubt.Reason {
		case timeline.MayBeGone:
			t.raise(FillsHoles, Unproved, "Some keys come from old pages or an old backup, and the log does not go back far enough to show that they were not deleted since.")
		case timeline.Unplaced:
			t.raise(FillsHoles, Lossy, "Some keys have their value from the log, which does not show whether the write ran, or its revision and version.")
		case timeline.Lost:
			t.breaks(FillsHoles, Lossy)
		}
	}
	return t.checkOwnTrailer()
}

func (o *objections) addLateLosses(losses []lateLoss) {
	const shown = 3
	for i, loss := range losses {
		if i < shown || i == len(losses)-1 {
			o.raise(FillsHoles, Lossy, "%s", loss.text)
		} else if i == shown {
			o.raise(FillsHoles, Lossy, "The same goes for %s.", text.Count(len(losses)-shown-1, "more entry"))
		}
		for _, key := range loss.keys {
			o.doubt(key, false)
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

func (t *trial) checkOwnTrailer() error {
	own := t.member.Current().Backend.DB
	if own == nil || !own.HasTrailer || t.member.Log != nil {
		return nil
	}
	matches, err := own.TrailerMatches()
	if !matches && err == nil {
		t.raise(FillsHoles, Lossy, "The backup's SHA-256 does not match, and does not say where the damage is, so any value in it may be wrong.")
	}
	return err
}

func (t *trial) sourcesAgree() error {
	for _, s := range t.sources {
		for _, key := range s.disputed {
			t.raise(SourcesAgree, Unproved, "%s agrees with the db on all but a few values, so these may be damaged. The db's are kept.", s.name)
			t.doubt(key, false)
		}
	}
	for _, s := range t.drawsOn {
		switch {
		case !s.usable():
			t.raise(SourcesAgree, Lossy, "%s cannot be trusted: %s", s.name, s.unsound+s.conflict)
		case s.confirmed():
		case s.beforeRestore:
			t.raise(SourcesAgree, Unproved, "The cluster was restored from a backup, and nothing shows that it was %s, or that the revision was not raised.", s.name)
		default:
			t.raise(SourcesAgree, Unproved, "Nothing in the member's files shows that %s is of this cluster's history.", s.name)
		}
	}
	return nil
}

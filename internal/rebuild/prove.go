package rebuild

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/verify"
)

// prover checks the rules of the proof on one rebuilt db.
type prover struct {
	*evidence
	*verdictBuilder
	result *datadir.Backend
	// drawsOn are the sources that the result has rows of, and defects are what none of them gave.
	drawsOn []*source
	defects *defects
	// partial is set where the result need not reach the newest state.
	partial    bool
	resultKeys map[string]resultKey
	againstLog func() (verify.Findings, error)
}

func (e *evidence) judge(c *candidate, partial bool) (verdict Verdict, err error) {
	err = e.readDB(c, func(result *datadir.Backend) (err error) {
		verdict, err = e.prove(result, c.sources, &c.defects, partial)
		return err
	})
	verdict.Notes = append(c.notes, verdict.Notes...)
	c.verdict = &verdict
	return verdict, err
}

// prove holds a result against the evidence. It does not know how the result was made.
func (e *evidence) prove(result *datadir.Backend, drawsOn []*source, defects *defects, partial bool) (Verdict, error) {
	p := &prover{
		evidence: e, result: result, drawsOn: drawsOn, defects: defects, partial: partial,
		verdictBuilder: &verdictBuilder{Verdict: Verdict{Proof: Proved, reached: result.ConsistentIndex}, keys: map[string]bool{}},
	}
	// The longest check needs none of the others, so it runs beside them.
	p.againstLog = sync.OnceValues(p.compareWithLog)
	var ahead sync.WaitGroup
	defer ahead.Wait()
	ahead.Go(func() { _, _ = p.againstLog() })
	// The known holes come first, as the other rules would only report them again.
	for _, rule := range []func() error{p.fillsHoles, p.keepsRows, p.keepsRevision, p.matchesLog, p.sourcesAgree} {
		if err := e.member.Context().Err(); err != nil {
			return Verdict{}, err
		}
		if err := rule(); err != nil {
			return Verdict{}, err
		}
	}
	return p.conclude(func(key string) bool { return p.resultKeys[key].live }), nil
}

// raisedBy is the least by which a revision is raised on purpose. Guides use a billion.
const raisedBy = 100_000

func (p *prover) keepsRevision() error {
	if p.partial {
		return nil
	}
	shown := p.highestRevision()
	for _, r := range p.own.roots {
		if r.ConsistentIndex <= p.applied() {
			shown = max(shown, r.finished())
		}
	}
	if shown > p.result.Revision {
		p.raise(KeepsRevision, Lossy, "The db had reached revision %d, but the result ends at %d.", shown, p.result.Revision)
		return nil
	}
	if p.dropped == 0 {
		p.checkNamedRevisions()
	}
	return nil
}

// checkNamedRevisions looks in the log for a raise of the revision, which only the db had.
func (p *prover) checkNamedRevisions() {
	isUnmet := func(named namedRevision) bool {
		dbShowsOutcome := len(p.rows) > 0 && named.index <= p.applied()
		return !dbShowsOutcome && named.index <= p.result.ConsistentIndex && named.revision > p.result.Revision
	}
	isRaised := func(named namedRevision) bool { return isUnmet(named) && named.revision > p.result.Revision+raisedBy }
	// One such revision may be made up. Two close together are what clients saw.
	named := p.logged.revisions
	for i := 1; i < len(named); i++ {
		if isRaised(named[i-1]) && named[i].revision-named[i-1].revision < raisedBy {
			p.raise(KeepsRevision, Lossy, "The log names revision %d, but the result ends at %d. The revision was raised with no entry, and later txns depend on by how much.",
				named[i].revision, p.result.Revision)
			return
		}
	}
	if i := slices.IndexFunc(p.logged.compactions, isUnmet); i >= 0 && p.Proof != Lossy {
		p.raise(KeepsRevision, Unproved, "An entry asks to compact to revision %d, but the result ends at %d. That was a mistake, or the revision was raised with no entry.",
			p.logged.compactions[i].revision, p.result.Revision)
	}
}

func (p *prover) compareWithLog() (verify.Findings, error) {
	// With known holes the comparison would only find them again, and slowly.
	if p.member.Log == nil || p.defects.isLossy() {
		return nil, nil
	}
	differences, _, err := verify.AgainstLog(p.with(p.result), p.result)
	return differences, err
}

func (p *prover) matchesLog() error {
	if p.member.LogPredatesRestore() {
		p.raise(MatchesLog, Lossy, "The db was restored from a backup, and the log is from before that. Its writes may have been applied twice.")
		p.doubtLoggedKeys()
	}
	p.checkResultAheadOfLog()
	alone := &datadir.Member{Layout: &datadir.Layout{Path: p.result.Path, Form: datadir.Directory}}
	findings, err := verify.Backend(alone.WithContext(p.member.Context()), p.result)
	if err != nil {
		return err
	}
	differences, err := p.againstLog()
	if err != nil {
		return err
	}
	findings = append(findings, differences...)
	p.FitsLog = len(findings) == 0
	if findings.Has(verify.DBWriteUnlogged) && p.result.Revision > p.highestRevision() {
		p.raise(MatchesLog, Lossy, "The db has writes that the log does not account for, so those after revision %d may have been applied twice.", p.highestRevision())
		for key, got := range p.resultKeys {
			if got.modified > p.highestRevision() {
				p.doubt(key, false)
			}
		}
	}
	if findings.Errors().Has(verify.DBLacksBackup) {
		p.raise(MatchesLog, Lossy, "Lost with the backup that the cluster was restored from: any revisions from 2 on.")
	} else if findings.Has(verify.DBLacksBackup) {
		p.raise(MatchesLog, Unproved, "The result has nothing of the backup that the cluster was restored from. Unless that was empty, any revisions from 2 on are lost.")
	}
	// An alarm is a part of the state. Rows that the log lacks are the db's own, and are kept.
	faults := slices.DeleteFunc(findings.Errors(), func(f verify.Finding) bool { return f.ID == verify.DBAlarm || f.ID == verify.DBWriteUnlogged })
	switch {
	case p.defects.otherHistory != "":
		p.raise(MatchesLog, Lossy, "The db and the log are of different histories: %s.", p.defects.otherHistory)
	case len(faults) == 0:
		return nil
	case p.defects.isLossy():
		p.breaks(MatchesLog, Lossy)
		return nil
	default:
		p.raise(MatchesLog, Lossy, "The result fails a check, %s. %s", faults[0].ID, faults[0].Message)
		p.doubtLoggedRevisions()
	}
	p.doubtLoggedKeys()
	return nil
}

// checkResultAheadOfLog is for a result that cannot be compared with the log. Either the log has
// lost its end, or the index is one of another cluster.
func (p *prover) checkResultAheadOfLog() {
	if log := p.member.Log; log == nil || p.result.ConsistentIndex <= log.Last() {
		return
	}
	switch {
	case p.predatesRestore:
		p.raise(MatchesLog, Lossy, "The db is from before the restore that began the log, and lacks the log's writes.")
	case p.result.ConsistentIndex > p.applied():
		return // a leader sent it
	case p.member.Restored(), p.own.db.HasTrailer, p.logIsNewerThan(p.result):
		p.raise(MatchesLog, Unproved, "The db is ahead of the log, and may be of another cluster. It would then lack the log's writes.")
	default:
		return
	}
	p.doubtLoggedKeys()
}

// doubtLoggedRevisions is for a result that parts from the log for no known reason. Each write that it
// lacks moves the later ones to other revisions, so a key is in doubt even if it has the right value.
func (p *prover) doubtLoggedRevisions() {
	for key := range p.logged.lastPut {
		if p.resultKeys[key].live {
			p.doubt(key, false)
		}
	}
}

// doubtLoggedKeys names the keys that are not as the log's last write of each would leave them.
func (p *prover) doubtLoggedKeys() {
	for key, got := range p.resultKeys {
		if got.live && p.logged.lastPut[key] == 0 && p.logged.mayDelete(key, got.lease) {
			p.doubt(key, false)
		}
	}
	for key, value := range p.logged.lastPut {
		if got := p.resultKeys[key]; got.live != (value != 0) || (got.live && got.value != value) {
			p.doubt(key, false)
		}
	}
}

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

func (p *prover) sourcesAgree() error {
	for _, s := range p.sources {
		for _, key := range s.disputed {
			p.raise(SourcesAgree, Unproved, "%s agrees with the db on all but a few values, so these may be damaged. The db's are kept.", s.name)
			p.doubt(key, false)
		}
	}
	for _, s := range p.drawsOn {
		switch {
		case !s.usable():
			p.raise(SourcesAgree, Lossy, "%s cannot be trusted: %s", s.name, s.unsound+s.conflict)
		case s.confirmed():
		case s.beforeRestore:
			p.raise(SourcesAgree, Unproved, "The cluster was restored from a backup, and nothing shows that it was %s, or that the revision was not raised.", s.name)
		default:
			p.raise(SourcesAgree, Unproved, "Nothing in the member's files shows that %s is of this cluster's history.", s.name)
		}
	}
	return p.reachesSources()
}

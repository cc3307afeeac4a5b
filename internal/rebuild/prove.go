package rebuild

import (
	"slices"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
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

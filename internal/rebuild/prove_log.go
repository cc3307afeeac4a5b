package rebuild

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/verify"
)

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

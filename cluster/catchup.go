package cluster

import "github.com/etcdmend/etcdmend/internal/proof"

// An entry that one member lacks can overwrite a row in which the two differed. The rows then end
// up alike, but the writes before that entry were decided apart. So where a lag has such an entry,
// or a compaction, the judge runs the lag on the member that is behind. That takes the files of both.

func (j *judge) compareCatchUp(p pair) (outcome, error) {
	behind, ahead := p.a, p.b
	if value(behind.tables()).Latest > value(ahead.tables()).Latest {
		behind, ahead = ahead, behind
	}
	// The tables say so where they cannot be compared.
	if behind.tables() == nil || ahead.tables() == nil || !ahead.tables().bridges(behind.tables()) || j.verdict == Diverged {
		return outcome{}, nil
	}
	var overwritten string
	var isCompactedPast bool
	if !behind.hasWholeLog() || !ahead.hasWholeLog() { // which have shown each row
		overwritten, isCompactedPast = overwrittenInLag(behind, ahead), value(ahead.CompactRevision) > value(behind.Revision)
	}
	if overwritten == "" && !isCompactedPast {
		if skips, err := skipsRead(behind, ahead); !skips || err != nil {
			return outcome{}, err
		}
	}
	var unknown outcome // the comparison of the keys says so for a compaction
	if overwritten != "" {
		unknown = outcome{unknown: "one lags behind a change to " + overwritten + ", which may hide that they differed", remedy: letItRun}
	}
	if behind.Files == nil || ahead.Files == nil || !behind.sound() || !ahead.sound() || ahead.tables().Since > behind.tables().Earliest {
		return unknown, nil
	}
	switch result, err := proof.CatchUpWith(behind.Files, ahead.Files); {
	case err != nil:
		return outcome{}, err
	case result.Difference != "":
		return outcome{difference: "as the one that lags applies the other's entries, " + result.Difference}, nil
	case result.IsOpen, result.IsPasswordInDoubt:
		return unknown, nil
	}
	return outcome{}, nil
}

func skipsRead(behind, ahead *View) (bool, error) {
	if behind.Files == nil || ahead.Files == nil {
		return false, nil
	}
	return proof.SkipsRead(behind.Files, ahead.Files.Log, value(ahead.ConsistentIndex))
}

func (v *View) hasWholeLog() bool { return v.Restored != nil && !*v.Restored }

// overwrittenInLag names what can decide a write, and is changed by an entry that only one member has. It returns "" if there is none.
func overwrittenInLag(behind, ahead *View) string {
	from, to := behind.tables(), ahead.tables()
	isChanged := func(name rowName) bool { return to.Changes[name.hash()] > from.Latest }
	// 3.4 does not show how many of its last entries its rows have.
	countsApart := value(behind.Digests.Auth).At != value(ahead.Digests.Auth).At
	switch {
	case isChanged(authRevisionRow), countsApart && !(pair{behind, ahead}).isSettled(authRevisionRow):
		return "auth"
	case isChanged(anyAlarmRow):
		return "an alarm"
	case isChanged(olderLeaseRow), to.mayHaveRefusedLease(from):
		return "a lease"
	}
	return ""
}

// mayHaveRefusedLease reports one that is not as its last entry would leave it, where a member that lags lacks that entry.
func (t *Tables) mayHaveRefusedLease(behind *Tables) bool {
	for _, leases := range []Table{t.Leases, behind.Leases} {
		for key := range leases {
			last := t.Changes[key]
			_, isStored := t.Leases[key]
			if t.Removals != nil && behind.Latest < last && last <= t.Earliest && isStored == (t.Removals[key] == last) {
				return true
			}
		}
	}
	return false
}

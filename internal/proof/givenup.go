package proof

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
)

// A restore gives up what came after its state: the later backups, and the members that it overwrites.
// That they are ahead, or have forked, is no fault. But each still has a copy of the rows that it shares with that state.

// Disputes returns what some files that are given up have against a member's own db, which must open. keysOnly is as in [Goal].
func Disputes(m *datadir.Member, givenUp []*datadir.Member, keysOnly bool) (disputes Verdict, err error) {
	own := m.Current().Backend
	e, err := Read(m, Options{From: givenUp})
	if err != nil {
		return disputes, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	whole, err := e.Check(Claim{DB: own, Goal: Goal{Past: true, KeysOnly: keysOnly}, Witness: Witness{Tree: own.DB.Meta.Root}})
	for _, loss := range whole.Losses {
		isFromOne := slices.ContainsFunc(givenUp, func(other *datadir.Member) bool { return other.Path == loss.File })
		if isFromOne && slices.Contains([]Kind{SourceDisputes, CopiesDiffer, StateCopiesDiffer, StateDiffers}, loss.Kind) {
			disputes.Add(loss)
		}
	}
	disputes.nameKeys(func(string) bool { return true })
	return disputes, err
}

package proof

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
)

// A restore gives up what came after its state: the later backups, and the members that it overwrites.
// That they are ahead, or have forked, is no fault. But each still has a copy of the rows that it
// shares with that state, and a member's log may have led to it.

// contradictions are the kinds of loss that speak against a db's rows, and not of what is unknown about them or came later.
var contradictions = []Kind{
	SourceDisputes, CopiesDiffer, StateCopiesDiffer, StateDiffers, RowDiffers, RowsDropped, WriteMissing, WriteUnfounded, KeyMissing, KeyBack, FlaggedCorrupt,
}

// Hearing asks what some files that are given up have against a member's own db, which must open.
type Hearing struct {
	Member  *datadir.Member
	GivenUp []*datadir.Member
	// KeysOnly is for a db that is not the state at its index.
	KeysOnly bool
	// Replayed is as in [Witness].
	Replayed uint64
	// Check is [Evidence.Check], after a search for a witness.
	Check func(*Evidence, Claim) (Verdict, error)
}

// Disputes returns the contradictions that the member's files do not show by themselves.
func (h Hearing) Disputes() (disputes Verdict, err error) {
	e, err := Read(h.Member, Options{From: h.GivenUp})
	if err != nil {
		return disputes, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	found, err := h.hearLogs(e)
	if err != nil {
		return disputes, err
	}
	goal := Goal{Past: true, KeysOnly: h.KeysOnly}
	together, err := h.contradictionsIn(e, goal)
	if found = append(found, together...); len(found) == 0 || err != nil {
		return disputes, err
	}
	e.Sources, e.olderLogs = nil, nil
	alone, err := h.contradictionsIn(e, goal)
	for _, loss := range found {
		isTheirs := slices.ContainsFunc(h.GivenUp, func(other *datadir.Member) bool { return other.Path == loss.File })
		if isTheirs || !slices.ContainsFunc(alone, func(own Loss) bool { return own.Kind == loss.Kind }) {
			disputes.Add(loss)
		}
	}
	disputes.nameKeys(func(string) bool { return true })
	return disputes, err
}

// hearLogs judges the db in the place of each member's whose log leads to it. A whole log says all, so its own db is then left out.
func (h Hearing) hearLogs(e *Evidence) (found []Loss, err error) {
	db := h.Member.Current().Backend
	for _, s := range slices.Clone(e.Sources) {
		if h.KeysOnly || !s.reachesDB || !s.hasLogOfDB() {
			continue
		}
		inPlace, err := Read(s.member.WithBackend(db), Options{})
		if err != nil {
			return nil, err
		}
		// The rows of 3.4 can be from any entry before its next write, and that log may end sooner.
		mayLackEntries := model.RowsRunAhead(h.Member, db) && s.Backend.Revision <= db.Revision
		losses, err := h.contradictionsIn(inPlace, Goal{KeysOnly: mayLackEntries})
		if err := errors.Join(err, inPlace.Close()); err != nil {
			return nil, err
		}
		found = append(found, losses...)
		if !mayLackEntries && inPlace.BeginsEmpty() && inPlace.LogJoins(0, db.ConsistentIndex) {
			e.Sources = slices.DeleteFunc(e.Sources, func(other *Source) bool { return other == s })
		}
	}
	return found, nil
}

func (h Hearing) contradictionsIn(e *Evidence, goal Goal) ([]Loss, error) {
	db := h.Member.Current().Backend
	verdict, err := h.Check(e, Claim{DB: db, Goal: goal, Witness: Witness{Tree: db.DB.Meta.Root, Replayed: h.Replayed}})
	return slices.DeleteFunc(verdict.Losses, func(l Loss) bool { return !slices.Contains(contradictions, l.Kind) }), err
}

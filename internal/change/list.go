package change

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
)

// Listed is a change in a journal.
type Listed struct {
	*Change
	// Obstacle says why the change cannot be undone next, or is empty.
	Obstacle string
}

// List returns a member's changes, oldest first. It only reads.
func List(m *datadir.Member, journalFolder string) ([]Listed, error) {
	j, err := openJournal(journalDir(m, journalFolder), m.ID())
	if err == nil {
		err = j.requireFound(m, journalFolder)
	}
	if err != nil {
		return nil, err
	}
	listed := make([]Listed, len(j.changes))
	for i, c := range j.changes {
		listed[i].Change = c
		switch {
		case c != j.last() && slices.Contains(j.lastRounds(), c):
			listed[i].Obstacle = j.last().movedOn(m)
		case c != j.last():
			listed[i].Obstacle = "a later change must be undone first"
		case c.State == overtaken:
			listed[i].Obstacle = "etcd ran while it was unfinished"
		case c.State != preparing:
			listed[i].Obstacle = cmp.Or(c.movedOn(m), c.whyIrreversible())
		}
	}
	return listed, nil
}

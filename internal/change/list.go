package change

import (
	"cmp"
	"io/fs"
	"os"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
)

// Listed is a change in a journal.
type Listed struct {
	*Change
	// Obstacle says why the change cannot be undone next, or is empty.
	Obstacle string
	// Expired is set if etcd has run since, so that it can never be undone.
	Expired bool
	// Stage is how far the last change has come, if that is a replacement.
	Stage Stage
}

// List returns a member's changes, oldest first. It only reads.
func List(m *datadir.Member, journalFolder string) ([]Listed, error) {
	j, err := openJournal(m, journalFolder)
	if err == nil {
		err = j.requireFound(m, journalFolder)
	}
	if err != nil {
		return nil, err
	}
	return j.list(m), nil
}

// ListAny is List for a data dir that may have no WAL, or nothing at all.
func ListAny(m *datadir.Member, journalFolder string) ([]Listed, error) {
	j, err := openJournal(m, journalFolder)
	if err != nil {
		return nil, err
	}
	return j.list(m), nil
}

func (j *journal) list(m *datadir.Member) []Listed {
	listed := make([]Listed, len(j.changes))
	expired := j.expired(m)
	for i, c := range j.changes {
		listed[i] = Listed{Change: c, Expired: i < len(expired)}
		if c == j.last() {
			listed[i].Stage = c.stageOn(m)
		}
		switch {
		case c != j.last() && slices.Contains(j.lastRounds(), c):
			listed[i].Obstacle = j.last().movedOn(m)
		case c != j.last() && listed[i].Expired:
			listed[i].Obstacle = "etcd has run since"
		case c != j.last():
			listed[i].Obstacle = "a later change must be undone first"
		case c.State == overtaken:
			listed[i].Obstacle = "etcd ran while it was unfinished"
		case c.State != preparing:
			listed[i].Obstacle = cmp.Or(c.movedOn(m), c.whyIrreversible())
		}
	}
	return listed
}

// HasStagedFiles reports whether a data dir has new files that a change has yet to put in place.
func HasStagedFiles(dir string) bool {
	staged, _ := fs.Glob(os.DirFS(dir), durable.Staged("member/*/*")) // the pattern is valid
	return len(staged) > 0
}

package proof

import (
	"errors"

	"github.com/etcdmend/etcdmend/datadir"
)

// beyondAnyRevision is more than etcd writes in a thousand years. A client may still compare with it.
const beyondAnyRevision = 1 << 52

// HighestRevision returns one that no client of a member has seen the like of, as far as any of its files shows.
func HighestRevision(m *datadir.Member) (highest int64, err error) {
	db := m.Current().Backend
	highest = db.Revision
	isDamaged := db.DB == nil || db.Partial || db.RevisionHidden || db.LostMeta()
	isBehindSnapshot := db.ConsistentIndex < m.Current().Index
	if isDamaged || isBehindSnapshot {
		e, readErr := Read(m, Options{})
		if readErr != nil {
			return 0, readErr
		}
		defer func() { err = errors.Join(err, e.Close()) }()
		highest = max(highest, e.Own.HighestRevision())
		for _, named := range e.Logged.highest {
			if named < beyondAnyRevision {
				highest = max(highest, named)
			}
		}
	}
	if m.Log != nil { // each entry makes at most one
		highest += int64(m.Log.Last() - min(db.ConsistentIndex, m.Log.Last()))
	}
	return highest, nil
}

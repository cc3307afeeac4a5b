package rebuild

// Users and roles change in place, so a copy of one is right only for its own time.

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// mendAccounts returns the users or the roles of a root that has lost some. Any other root with the
// same auth revision has them exactly, since each change raises it. Failing that, the readable
// ones are joined by old copies of the lost ones, which serve an operator better than none.
func (a *assembly) mendAccounts(c *candidate, r *pages.Root, bucket snapdb.Bucket, readable []pages.SmallRow) (rows []pages.SmallRow, whole bool, err error) {
	others := a.roots()
	slices.SortStableFunc(others, func(x, y *pages.Root) int { return cmp.Compare(y.AuthRevision, x.AuthRevision) })
	var ofRoots []pages.SmallRow
	for _, other := range others {
		theirs, whole, err := pages.ReadBucket(other.DB, bucket)
		if err != nil || (whole && other.AuthRevision == r.AuthRevision) {
			return theirs, whole, err
		}
		ofRoots = append(ofRoots, theirs...)
	}
	var damage []*snapdb.PageError
	scan := snapdb.Scan{Bucket: bucket, Damaged: func(e *snapdb.PageError) { damage = append(damage, e) }}
	if err := r.DB.Scan(scan, func(*snapdb.Item) error { return nil }); err != nil {
		return nil, false, err
	}
	taken := map[string]bool{}
	for _, row := range readable {
		taken[row.Key] = true
	}
	rows = readable
	for _, row := range slices.Concat(ofRoots, a.Own.LooseAccounts) {
		wasThere := func(e *snapdb.PageError) bool {
			return row.Key >= string(e.Low) && (e.High == nil || row.Key < string(e.High))
		}
		if row.Bucket == bucket && !taken[row.Key] && !a.isRemoved(row.RowName) && slices.ContainsFunc(damage, wasThere) {
			taken[row.Key] = true
			rows = append(rows, row)
		}
	}
	if old := len(rows) - len(readable); old > 0 {
		c.lose("Taken from old copies: %s of the bucket %s. They may have old passwords or rights, or be back after their deletion", text.Count(old, "row"), text.Word(bucket))
	}
	if r.AuthEnabled && !taken["root"] {
		c.lose("Auth is on, and root is lost from the bucket %s. After the restore, `etcdmend auth disable` lets you in again", text.Word(bucket))
	}
	slices.SortFunc(rows, func(x, y pages.SmallRow) int { return cmp.Compare(x.Key, y.Key) })
	return rows, false, nil
}

func (e *search) isRemoved(name pages.RowName) bool {
	return slices.ContainsFunc(e.Logged.ChangesOf(name), func(change model.Change) bool {
		return change.Request.GetAuthUserDelete() != nil || change.Request.GetAuthRoleDelete() != nil
	})
}

// withSourcesAccounts takes each row from a source unless an entry between the two names it. A stale page may be older than the log.
func (a *assembly) withSourcesAccounts(r *pages.Root, bucket snapdb.Bucket, rows []pages.SmallRow) ([]pages.SmallRow, error) {
	for _, s := range a.sources {
		after, upTo := min(s.Index, r.ConsistentIndex), max(s.Index, r.ConsistentIndex)
		isUnchanged := func(row pages.SmallRow) bool { return !a.Logged.MayChange(row.RowName, after, upTo) }
		if !s.IsInLog() || s.Backend.DB == nil || !a.LogJoins(after, upTo) {
			continue
		}
		theirs, whole, err := pages.ReadBucket(s.Backend.DB, bucket)
		if err != nil || whole {
			theirs = slices.DeleteFunc(theirs, func(row pages.SmallRow) bool { return !isUnchanged(row) })
			return append(slices.DeleteFunc(rows, isUnchanged), theirs...), err
		}
	}
	return rows, nil
}

// freshAccounts returns the users or the roles of a root with the log's changes made again, as a stale page lacks some.
func (a *assembly) freshAccounts(r *pages.Root, bucket snapdb.Bucket, rows []pages.SmallRow) ([]pages.SmallRow, error) {
	log := a.Member.Log
	if log == nil {
		return rows, nil
	}
	stored := model.RowsOf(a.Member, r.Backend)
	ledger, err := a.Logged.Changes.Follow(a.Member, stored, log.UnbrokenFrom(r.ConsistentIndex), stored)
	if err != nil {
		return nil, err
	}
	mended, err := ledger.MendAccounts(r.Backend, bucket)
	rows = slices.DeleteFunc(rows, func(row pages.SmallRow) bool {
		_, isMended := mended[row.Key]
		return isMended
	})
	for name, value := range mended {
		if value != nil {
			rows = append(rows, pages.SmallRow{RowName: pages.RowName{Bucket: bucket, Key: name}, Value: value})
		}
	}
	if len(mended) > 0 && err == nil {
		rows, err = a.withSourcesAccounts(r, bucket, rows)
	}
	slices.SortFunc(rows, func(x, y pages.SmallRow) int { return cmp.Compare(x.Key, y.Key) })
	return rows, err
}

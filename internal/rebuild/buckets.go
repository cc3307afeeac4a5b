package rebuild

import (
	"bytes"
	"slices"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// smallRow is a row of a bucket other than the key bucket.
type smallRow struct {
	rowName
	value []byte
}

// readBucket returns the sound rows of a root's bucket, and whether those are all.
func readBucket(r *root, bucket snapdb.Bucket) (rows []smallRow, whole bool, err error) {
	buckets, err := r.DB.Buckets()
	if err != nil {
		return nil, false, err
	}
	whole = slices.Contains(buckets, bucket)
	err = r.DB.Scan(snapdb.Scan{Bucket: bucket, Damaged: func(*snapdb.PageError) { whole = false }}, func(item *snapdb.Item) error {
		if bucket.Known() && snapdb.CheckRow(bucket, item) != nil {
			whole = false
		} else {
			rows = append(rows, smallRow{rowName{bucket, string(item.Key)}, bytes.Clone(item.Value)})
		}
		return nil
	})
	return rows, whole, err
}

// readSmallPage returns the rows of a loose page of a bucket, or none if one of them is unsound.
func readSmallPage(page *snapdb.Page, bucket snapdb.Bucket) (rows []smallRow, sound bool) {
	for i := range page.Items {
		item := &page.Items[i]
		if !page.Regular || snapdb.CheckRow(bucket, item) != nil {
			return nil, false
		}
		rows = append(rows, smallRow{rowName{bucket, string(item.Key)}, bytes.Clone(item.Value)})
	}
	return rows, true
}

// roots returns every root there is, those of the member's db first.
func (a *assembly) roots() []*root {
	roots := slices.Clone(a.own.roots)
	for _, s := range a.sources {
		if !s.beforeRestore {
			roots = append(roots, s.roots...)
		}
	}
	return roots
}

// smallRows returns all but the key bucket as of a checkpoint. Versions and members
// are set later, from the log and the snapshots.
func (a *assembly) smallRows(c *candidate, at checkpoint, keys []*timeline.Row) ([]smallRow, error) {
	rows, err := a.leases(c, at, keys)
	if err != nil {
		return nil, err
	}
	if r := at.root; r == nil {
		c.lose("No list of the db's buckets is left, so any users, roles and alarms are lost.")
	} else {
		if r.ConsistentIndex < at.index && !a.keptAuthAndAlarms(r.ConsistentIndex, at.index) {
			c.lose("Users, roles and alarms are as at index %d, and may have changed by index %d.", r.ConsistentIndex, at.index)
		}
		stored, err := a.storedRows(c, r)
		if err != nil {
			return nil, err
		}
		rows = append(rows, stored...)
	}
	index := smallRow{rowName{snapdb.MetaBucket, snapdb.ConsistentIndexKey}, snapdb.EncodeUint(at.index)}
	return slices.Concat(rows, markRows(a.mark), []smallRow{index}), nil
}

// keptAuthAndAlarms reports whether the log shows that no entry with after < index <= upTo changed either.
func (a *assembly) keptAuthAndAlarms(after, upTo uint64) bool {
	isBetween := func(index uint64) bool { return after < index && index <= upTo }
	return a.member.Log.Reach(after) >= upTo && !slices.ContainsFunc(a.logged.authOrAlarmChanges, isBetween)
}

func (a *assembly) storedRows(c *candidate, r *root) (all []smallRow, err error) {
	buckets, err := r.DB.Buckets()
	if err != nil {
		return nil, err
	}
	// A bucket of another name is kept, unless it is one of etcd's with its name damaged.
	if slices.ContainsFunc(snapdb.EtcdBuckets(), func(b snapdb.Bucket) bool { return !slices.Contains(buckets, b) }) {
		buckets = snapdb.EtcdBuckets()
	}
	if !r.Partial {
		c.members = r.Backend
	}
	for _, bucket := range buckets {
		if bucket == snapdb.KeyBucket || bucket == snapdb.LeaseBucket {
			continue
		}
		rows, whole, err := readBucket(r, bucket)
		if isAuth := bucket == snapdb.AuthUsersBucket || bucket == snapdb.AuthRolesBucket; isAuth && !whole && err == nil {
			rows, whole, err = a.mendAccounts(c, r, bucket, rows)
		}
		if err != nil {
			return nil, err
		}
		followsFromLog := a.member.Log != nil && slices.Contains([]snapdb.Bucket{snapdb.MembersBucket, snapdb.MembersRemovedBucket, snapdb.ClusterBucket}, bucket)
		if !whole && !followsFromLog {
			c.lose("Rows of the bucket %s are lost.", text.Word(bucket))
		}
		all = append(all, slices.DeleteFunc(rows, isMark)...)
	}
	return all, nil
}

func isMark(r smallRow) bool {
	return r.bucket == snapdb.MetaBucket && (r.key == snapdb.ScheduledCompactKey || r.key == snapdb.FinishedCompactKey)
}

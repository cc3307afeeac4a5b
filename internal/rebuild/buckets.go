package rebuild

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// roots returns every root there is, those of the member's db first.
func (a *assembly) roots() []*pages.Root {
	roots := slices.Clone(a.Own.Roots)
	for _, s := range a.sources {
		if !s.PredatesRestore {
			roots = append(roots, s.Roots...)
		}
	}
	return roots
}

// smallRows returns all but the key bucket as of a checkpoint. Versions and members
// are set later, from the log and the snapshots.
func (a *assembly) smallRows(c *candidate, at checkpoint, keys []*timeline.Row) ([]pages.SmallRow, error) {
	rows, err := a.leases(c, at, keys)
	if err != nil {
		return nil, err
	}
	if r := at.root; r == nil {
		c.lose("No list of the db's buckets is left, so any users, roles and alarms are lost")
	} else {
		if r.ConsistentIndex < at.index && !a.keptAuthAndAlarms(r.ConsistentIndex, at.index) {
			c.lose("Users, roles and alarms are as at index %d, and may have changed by index %d", r.ConsistentIndex, at.index)
		}
		stored, err := a.storedRows(c, r, at.index)
		if err != nil {
			return nil, err
		}
		rows = append(rows, stored...)
	}
	index := pages.SmallRow{RowName: pages.RowName{Bucket: snapdb.MetaBucket, Key: snapdb.ConsistentIndexKey}, Value: snapdb.EncodeUint(at.index)}
	return slices.Concat(rows, markRows(a.mark), []pages.SmallRow{index}), nil
}

// keptAuthAndAlarms reports whether the log shows that no entry with after < index <= upTo changed either.
func (a *assembly) keptAuthAndAlarms(after, upTo uint64) bool {
	isChanged := a.Logged.MayChangeBucket(snapdb.AuthBucket, after, upTo) || a.Logged.MayChangeBucket(snapdb.AlarmBucket, after, upTo)
	return a.Member.Log.Reach(after) >= upTo && !isChanged
}

func (a *assembly) storedRows(c *candidate, r *pages.Root, index uint64) (all []pages.SmallRow, err error) {
	buckets, err := r.DB.Buckets()
	if err != nil {
		return nil, err
	}
	// A bucket of another name is kept, unless it is one of etcd's with its name damaged.
	if slices.ContainsFunc(snapdb.EtcdBuckets(), func(b snapdb.Bucket) bool { return !slices.Contains(buckets, b) }) {
		buckets = snapdb.EtcdBuckets()
	}
	if isBackups := a.Member.Restored() && r.ConsistentIndex == a.Member.RestoredAt(); !r.Partial && !isBackups {
		c.members = r.Backend
	}
	for _, bucket := range buckets {
		if bucket == snapdb.KeyBucket || bucket == snapdb.LeaseBucket {
			continue
		}
		rows, whole, err := pages.ReadBucket(r.DB, bucket)
		if isAuth := bucket == snapdb.AuthUsersBucket || bucket == snapdb.AuthRolesBucket; isAuth && !whole && err == nil {
			rows, whole, err = a.mendAccounts(c, r, bucket, rows)
		} else if isAuth && err == nil {
			rows, err = a.freshAccounts(atIndex(r, max(index, r.ConsistentIndex)), bucket, rows)
		}
		if err != nil {
			return nil, err
		}
		followsFromLog := a.Member.Log != nil && slices.Contains([]snapdb.Bucket{snapdb.MembersBucket, snapdb.MembersRemovedBucket, snapdb.ClusterBucket}, bucket)
		if !whole && !followsFromLog {
			c.lose("Rows of the bucket %s are lost", text.Word(bucket))
		}
		all = append(all, slices.DeleteFunc(rows, isMark)...)
	}
	return all, nil
}

func isMark(r pages.SmallRow) bool {
	return r.Bucket == snapdb.MetaBucket && (r.Key == snapdb.ScheduledCompactKey || r.Key == snapdb.FinishedCompactKey)
}

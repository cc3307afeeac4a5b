package newdir

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// Margin is what etcd's guide adds to the revision on a restore: a week of 1,500
// writes a second, for those that no file shows.
const Margin = 1_000_000_000

// revisionEpoch is when the floor under a new revision was 0.
var revisionEpoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// RevisionAfter returns the revision for a restored cluster, given the highest that any file shows.
// Lost disks show none, so it is also at least a count of microseconds, which no etcd keeps up with.
func RevisionAfter(highest int64) int64 {
	return max(highest+Margin, time.Since(revisionEpoch).Microseconds())
}

// BumpRows raise a db's revision and mark that as compacted, as etcdutl's restore can. Every
// watcher then has to list again, and cannot take a new revision for one that it has seen.
func BumpRows(revision int64) []job.Row {
	key := snapdb.Revision{Main: revision}.Key()
	return []job.Row{
		{Bucket: snapdb.KeyBucket, Key: string(key), After: []byte{}},
		{Bucket: snapdb.MetaBucket, Key: snapdb.ScheduledCompactKey, After: key},
	}
}

// RestoredRows take from a db what would hinder a new cluster of a series: its alarms, a downgrade, and any newer version.
// They also raise its revision.
func RestoredRows(db *datadir.Backend, series version.Version, revision int64) ([]job.Row, error) {
	want := *db.State
	omitNewerRows := clusterrows.Lower(&want, series)
	rows, err := clusterrows.Changes(db.DB, db.State, &want, omitNewerRows)
	if err != nil {
		return nil, err
	}
	cleared, err := removals(db.DB, snapdb.AlarmBucket)
	return append(append(rows, cleared...), BumpRows(revision)...), err
}

func removals(db *snapdb.DB, bucket snapdb.Bucket) (rows []job.Row, err error) {
	err = db.Scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
		rows = append(rows, job.Row{Bucket: bucket, Key: string(item.Key)})
		return nil
	})
	return rows, err
}

// MemberRows give a db of a series the order's members, and its snapshot's place in the log.
func (o Order) MemberRows(db *datadir.Backend, series version.Version) ([]job.Row, error) {
	rows, err := removals(db.DB, snapdb.MembersBucket)
	barred, barredErr := removals(db.DB, snapdb.MembersRemovedBucket)
	rows = append(rows, barred...)
	set := func(bucket snapdb.Bucket, key string, value []byte) {
		rows = append(rows, job.Row{Bucket: bucket, Key: key, After: value})
	}
	for _, m := range o.Members {
		set(snapdb.MembersBucket, m.ID.String(), m.Encode())
	}
	for _, id := range o.Removed {
		set(snapdb.MembersRemovedBucket, id.String(), []byte("removed"))
	}
	set(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(o.Index))
	// 3.4 keeps neither row, and later releases take their presence for 3.5.
	if series.AtLeast(release.V(5, 0)) {
		set(snapdb.MetaBucket, snapdb.TermKey, snapdb.EncodeUint(o.Term))
		set(snapdb.MetaBucket, snapdb.ConfStateKey, o.Roster().ConfState().Encode())
	}
	return rows, errors.Join(err, barredErr)
}

// Seal makes the last changes to a scratch db that has been judged, and describes it for an order.
func Seal(ctx context.Context, db *job.Scratch, rows []job.Row) (DB, error) {
	if err := db.Edit(rows); err != nil {
		return DB{}, err
	}
	sealed, err := datadir.OpenBackend(db.Path)
	if err != nil {
		return DB{}, err
	}
	if sealed.DB == nil {
		return DB{}, refusal.New(refusal.ReadBackFailed, "nothing was changed, as the new db cannot be read: %v", sealed.Err)
	}
	// bbolt grows a file ahead of need.
	size := min(sealed.DB.Size, sealed.DB.Allocated())
	if err := errors.Join(sealed.DB.Close(), os.Truncate(db.Path, size)); err != nil {
		return DB{}, err
	}
	sum, err := change.Checksum(ctx, db.Path)
	return DB{Path: db.Path, Checksum: sum, Size: size, Revision: sealed.Revision, TxID: sealed.DB.Meta.TxID}, err
}

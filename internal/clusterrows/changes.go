package clusterrows

import (
	"bytes"
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// Changes returns the rows that give a backend the versions, members and
// consistent index of want.
func Changes(db *snapdb.DB, old, want *snapdb.State, omitNewerRows bool) ([]job.Row, error) {
	rows := changes{db: db}
	version := func(v version.Version) []byte {
		if v.IsZero() {
			return nil
		}
		return []byte(v.String())
	}
	rows.set(snapdb.ClusterBucket, snapdb.ClusterVersionKey, version(want.ClusterVersion))
	rows.set(snapdb.MetaBucket, snapdb.StorageVersionKey, version(want.StorageVersion))
	if want.ConsistentIndex != old.ConsistentIndex {
		rows.set(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(want.ConsistentIndex))
	}
	if omitNewerRows {
		rows.set(snapdb.MetaBucket, snapdb.TermKey, nil)
		rows.set(snapdb.MetaBucket, snapdb.ConfStateKey, nil)
		rows.set(snapdb.ClusterBucket, snapdb.DowngradeKey, nil)
	} else {
		if want.Term != old.Term {
			rows.set(snapdb.MetaBucket, snapdb.TermKey, snapdb.EncodeUint(want.Term))
		}
		if want.ConfState != nil && (old.ConfState == nil || !old.ConfState.Equal(*want.ConfState)) {
			rows.set(snapdb.MetaBucket, snapdb.ConfStateKey, want.ConfState.Encode())
		}
		if want.Downgrade != old.Downgrade {
			rows.set(snapdb.ClusterBucket, snapdb.DowngradeKey, want.Downgrade.Encode())
		}
	}
	for _, member := range old.Roster.List() {
		if !want.Roster.Has(member.ID) {
			rows.set(snapdb.MembersBucket, member.ID.String(), nil)
		}
	}
	for _, member := range want.Roster.List() {
		if !slices.Equal(member.Encode(), old.Roster.Members[member.ID].Encode()) {
			rows.set(snapdb.MembersBucket, member.ID.String(), member.Encode())
		}
		if old.Roster.Removed[member.ID] {
			rows.set(snapdb.MembersRemovedBucket, member.ID.String(), nil)
		}
	}
	for _, id := range want.Roster.RemovedIDs() {
		if !old.Roster.Removed[id] {
			rows.set(snapdb.MembersRemovedBucket, id.String(), []byte("removed"))
		}
	}
	return rows.list, rows.err
}

// changes leaves out those that change nothing.
type changes struct {
	db   *snapdb.DB
	list []job.Row
	err  error
}

// set asks for a row to have a value, or with nil to be absent.
func (c *changes) set(bucket snapdb.Bucket, key string, value []byte) {
	before, err := c.db.Get(bucket, []byte(key))
	c.err = errors.Join(c.err, err)
	if isSame := bytes.Equal(before, value) && (before == nil) == (value == nil); !isSame {
		c.list = append(c.list, job.Row{Bucket: bucket, Key: key, Before: before, After: value})
	}
}

// Lower makes a backend's versions fit a series, and reports whether that
// series predates meta/term, meta/confState and the downgrade flag.
func Lower(rows *snapdb.State, series version.Version) (omitNewerRows bool) {
	rows.ClusterVersion = release.Min(rows.ClusterVersion, series)
	rows.StorageVersion = release.Min(rows.StorageVersion, series)
	if release.RulesFor(series).Storage != release.StorageNotNewer {
		rows.StorageVersion = version.Version{}
	}
	// A flag left on would bar any release but its own target, and the next upgrade.
	rows.Downgrade = snapdb.Downgrade{}
	return series == release.V(4, 0)
}

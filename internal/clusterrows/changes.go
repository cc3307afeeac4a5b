package clusterrows

import (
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
	rows := Edits{DB: db}
	version := func(v version.Version) []byte {
		if v.IsZero() {
			return nil
		}
		return []byte(v.String())
	}
	rows.Set(snapdb.ClusterBucket, snapdb.ClusterVersionKey, version(want.ClusterVersion))
	rows.Set(snapdb.MetaBucket, snapdb.StorageVersionKey, version(want.StorageVersion))
	if want.ConsistentIndex != old.ConsistentIndex {
		rows.Set(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(want.ConsistentIndex))
	}
	if omitNewerRows {
		rows.Set(snapdb.MetaBucket, snapdb.TermKey, nil)
		rows.Set(snapdb.MetaBucket, snapdb.ConfStateKey, nil)
		rows.Set(snapdb.ClusterBucket, snapdb.DowngradeKey, nil)
	} else {
		if want.Term != old.Term {
			rows.Set(snapdb.MetaBucket, snapdb.TermKey, snapdb.EncodeUint(want.Term))
		}
		if want.ConfState != nil && (old.ConfState == nil || !old.ConfState.Equal(*want.ConfState)) {
			rows.Set(snapdb.MetaBucket, snapdb.ConfStateKey, want.ConfState.Encode())
		}
		if want.Downgrade != old.Downgrade {
			rows.Set(snapdb.ClusterBucket, snapdb.DowngradeKey, want.Downgrade.Encode())
		}
	}
	for _, member := range old.Roster.List() {
		if !want.Roster.Has(member.ID) {
			rows.Set(snapdb.MembersBucket, member.ID.String(), nil)
		}
	}
	for _, member := range want.Roster.List() {
		if !slices.Equal(member.Encode(), old.Roster.Members[member.ID].Encode()) {
			rows.Set(snapdb.MembersBucket, member.ID.String(), member.Encode())
		}
		if old.Roster.Removed[member.ID] {
			rows.Set(snapdb.MembersRemovedBucket, member.ID.String(), nil)
		}
	}
	for _, id := range want.Roster.RemovedIDs() {
		if !old.Roster.Removed[id] {
			rows.Set(snapdb.MembersRemovedBucket, id.String(), []byte("removed"))
		}
	}
	return rows.List, rows.Err
}

// Edits collects the changes to one db's rows, and leaves out those that change nothing.
type Edits struct {
	DB   *snapdb.DB
	List []job.Row
	Err  error
}

// Set asks for a row to have a value, or with nil to be absent.
func (c *Edits) Set(bucket snapdb.Bucket, key string, value []byte) {
	before, err := c.DB.Get(bucket, []byte(key))
	c.Err = errors.Join(c.Err, err)
	if !snapdb.SameValue(before, value) {
		c.List = append(c.List, job.Row{Bucket: bucket, Key: key, Before: before, After: value})
	}
}

// Lower makes a backend's versions fit a series, and reports whether that
// series predates meta/term, meta/confState and the downgrade flag.
func Lower(rows *snapdb.State, series version.Version) (omitNewerRows bool) {
	rows.ClusterVersion = release.Min(rows.ClusterVersion, series)
	rows.StorageVersion = release.Min(rows.StorageVersion, series)
	if release.RulesFor(series).Storage != release.StorageNotNewer || !release.IsStorageVersion(rows.StorageVersion) {
		rows.StorageVersion = version.Version{}
	}
	// A flag left on would bar any release but its own target, and the next upgrade.
	rows.Downgrade = snapdb.Downgrade{}
	return series == release.V(4, 0)
}

package proof

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// difference is a small row on which the db and a copy differ.
type difference struct {
	pages.RowName
	inDB, inOther bool
}

func (d difference) describe(other string) string {
	what := "the row " + text.Word(d.Key)
	switch d.Bucket {
	case snapdb.LeaseBucket:
		what = fmt.Sprintf("lease %x", binary.BigEndian.Uint64([]byte(d.Key)))
	case snapdb.AuthUsersBucket:
		what = "user " + text.Word(d.Key)
	case snapdb.AuthRolesBucket:
		what = "role " + text.Word(d.Key)
	case snapdb.AlarmBucket:
		what = "an alarm"
	default:
	}
	switch {
	case !d.inDB:
		return fmt.Sprintf("The db lacks %s, which %s has, and no entry removes", what, other)
	case !d.inOther:
		return fmt.Sprintf("The db has %s, which %s lacks, and no entry adds", what, other)
	}
	return fmt.Sprintf("In the db, %s is not as in %s, and no entry changes it", what, other)
}

// differingRows compares the readable rows of a bucket in the db and in a copy.
func (c *checker) differingRows(other *datadir.Backend, bucket snapdb.Bucket, isExcused func(pages.RowName) bool) (found []difference, err error) {
	ours, _, ourErr := pages.ReadBucket(c.DB.DB, bucket)
	theirs, _, theirErr := pages.ReadBucket(other.DB, bucket)
	if err := errors.Join(ourErr, theirErr); err != nil {
		return nil, err
	}
	mayBePeers := other.Path != c.Member.Current().Backend.Path && len(other.Roster.Members)+len(other.Roster.Removed) > 1
	meanings := func(rows []pages.SmallRow) map[string]string {
		byKey := map[string]string{}
		for _, row := range rows {
			if meaning, isSet := meaningOf(row, mayBePeers); isSet {
				byKey[row.Key] = meaning
			}
		}
		return byKey
	}
	inDB, inOther := meanings(ours), meanings(theirs)
	keys := slices.Concat(slices.Collect(maps.Keys(inDB)), slices.Collect(maps.Keys(inOther)))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		d := difference{RowName: pages.RowName{Bucket: bucket, Key: key}}
		var our, their string
		our, d.inDB = inDB[key]
		their, d.inOther = inOther[key]
		if (our != their || d.inDB != d.inOther) && !isExcused(d.RowName) {
			found = append(found, d)
		}
	}
	return found, nil
}

// meaningOf returns what clients can tell of a row, and whether that differs from its absence.
// Between members, it leaves out what each works out for itself.
func meaningOf(row pages.SmallRow, betweenMembers bool) (meaning string, isSet bool) {
	switch row.Bucket {
	case snapdb.LeaseBucket: // a checkpoint changes only the time that is left
		ttl := row.Lease().TTL
		if betweenMembers {
			ttl = max(ttl, model.MaxMinimumTTL)
		}
		return strconv.FormatInt(ttl, 10), true
	case snapdb.AuthBucket:
		isDefault := bytes.Equal(row.Value, []byte{0}) || bytes.Equal(row.Value, snapdb.EncodeUint(1))
		return string(row.Value), !isDefault
	case snapdb.AuthUsersBucket:
		if betweenMembers { // 3.4 salts a password on each member
			user, _ := snapdb.DecodeUser(&snapdb.Item{Key: []byte(row.Key), Value: row.Value})
			return fmt.Sprintf("%q %t", user.Roles, user.NoPassword), true
		}
	default:
	}
	return string(row.Value), true
}

// StoredLeases returns every lease that some file of this history has a row of, however old.
func (e *Evidence) StoredLeases() map[int64]pages.SmallRow {
	if e.leases != nil {
		return e.leases
	}
	rows := slices.Concat(e.Own.LeaseLeaves...)
	roots := slices.Clone(e.Own.Roots)
	for _, s := range e.Sources {
		if s.Standing == Confirmed {
			roots = append(roots, s.Roots...)
		}
	}
	for _, r := range slices.Backward(roots) {
		stored, _, _ := pages.ReadBucket(r.DB, snapdb.LeaseBucket) // what cannot be read is not known
		rows = append(rows, stored...)
	}
	e.leases = map[int64]pages.SmallRow{}
	for _, row := range rows {
		e.leases[row.Lease().ID] = row
	}
	return e.leases
}

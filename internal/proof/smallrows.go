package proof

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// difference is a small row on which the db and a copy differ.
type difference struct {
	pages.RowName
	inDB, inOther bool
	// mayDifferByMember is set for a row that differs only in what each member may have worked out for itself: the hash that 3.4 makes of a password, or a short TTL.
	mayDifferByMember bool
	// isDamagedHash is set for a user whose two hashes are alike in part, which no change of password gives.
	isDamagedHash bool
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

// excuse reports whether a part of a row may rightly differ between two copies.
type excuse func(rowPart) bool

// differingRows compares the readable rows of a bucket in the db and in a copy.
func (c *checker) differingRows(other commit, bucket snapdb.Bucket, isExcused excuse) (found []difference, err error) {
	ours, _, ourErr := pages.ReadBucket(c.DB.DB, bucket)
	theirs, _, theirErr := pages.ReadBucket(other.DB, bucket)
	if err := errors.Join(ourErr, theirErr); err != nil {
		return nil, err
	}
	// A page of users may now be one of roles, whose rows decode as both.
	theirs = slices.DeleteFunc(theirs, func(row pages.SmallRow) bool { return other.isOld && row.IsOfOtherBucket() })
	isAppliedApart := c.mayBeAppliedApart(other)
	meanings := func(rows []pages.SmallRow) map[string]string {
		byKey := map[string]string{}
		for _, row := range rows {
			if meaning, isSet := meaningOf(row); isSet {
				byKey[row.Key] = meaning
			}
		}
		return byKey
	}
	inDB, inOther := meanings(ours), meanings(theirs)
	ourTTLs, theirTTLs := ttlsOf(ours), ttlsOf(theirs)
	keys := slices.Concat(slices.Collect(maps.Keys(inDB)), slices.Collect(maps.Keys(inOther)))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		d := difference{RowName: pages.RowName{Bucket: bucket, Key: key}}
		var our, their string
		our, d.inDB = inDB[key]
		their, d.inOther = inOther[key]
		if our == their && d.inDB == d.inOther {
			continue
		}
		fields := model.DifferingFields(bucket, key, valueIf(d.inDB, our), valueIf(d.inOther, their))
		fields = slices.DeleteFunc(fields, func(field model.Field) bool {
			field.MayBeRemade = other.isOwn
			return isExcused(rowPart{d.RowName, field})
		})
		if bucket == snapdb.AuthUsersBucket {
			var isMadeApart bool
			isMadeApart, d.isDamagedHash = compareHashes(our, their)
			d.mayDifferByMember = isMadeApart && isAppliedApart && len(fields) == 1 && fields[0].IsPassword()
		}
		isEachOnesOwn := d.mayDifferByMember && !c.Member.WithBackend(c.DB).LastRelease().AtLeast(release.V(5, 0))
		if bucket == snapdb.LeaseBucket && isAppliedApart && d.inDB && d.inOther {
			d.mayDifferByMember, isEachOnesOwn = ourTTLs.MayBeRaised(theirTTLs, key)
		}
		// Not even a change of the password gives such a hash.
		isContradicted := d.isDamagedHash && !other.isOwn
		if isContradicted || (len(fields) > 0 && !isEachOnesOwn) {
			found = append(found, d)
		}
	}
	return found, nil
}

// mayBeAppliedApart reports whether the same entry may have been applied to the db and to a copy by two members, or to one of them by a replay.
func (c *checker) mayBeAppliedApart(other commit) bool {
	isOfRepo := func(s *Source) bool { return s.Backend.Path == other.Path && s.member != nil && s.member.IsFromRepo() }
	hadPeers := len(other.Roster.Members)+len(other.Roster.Removed) > 1
	if other.Path == c.Member.Current().Backend.Path {
		return c.Replayed != 0 && c.Replayed <= other.ConsistentIndex && !c.buildsOnOwnTree()
	}
	return hadPeers || c.Replayed != 0 || slices.ContainsFunc(c.Sources, isOfRepo)
}

func ttlsOf(rows []pages.SmallRow) (ttls model.TTLs[string]) {
	for _, row := range rows {
		if row.Bucket == snapdb.LeaseBucket {
			ttls.Add(row.Key, row.Lease().TTL)
		}
	}
	return ttls
}

func valueIf(isStored bool, value string) []byte {
	if !isStored {
		return nil
	}
	return []byte(value)
}

// meaningOf returns what clients can tell of a row, and whether that differs from its absence.
func meaningOf(row pages.SmallRow) (meaning string, isSet bool) {
	switch row.Bucket {
	case snapdb.LeaseBucket: // a checkpoint changes only the time that is left
		return strconv.FormatInt(row.Lease().TTL, 10), true
	case snapdb.AuthBucket:
		isDefault := bytes.Equal(row.Value, []byte{0}) || bytes.Equal(row.Value, snapdb.EncodeUint(1))
		return string(row.Value), !isDefault
	default:
	}
	return string(row.Value), true
}

// compareHashes says whether the hashes of two users were made apart, and whether one's hash is the other's with damage.
func compareHashes(ours, theirs string) (isMadeApart, isDamaged bool) {
	var a, b authpb.User
	if proto.Unmarshal([]byte(ours), &a) != nil || proto.Unmarshal([]byte(theirs), &b) != nil || len(a.GetPassword()) == 0 || len(b.GetPassword()) == 0 {
		return false, false
	}
	isDamaged = model.IsDamagedCopy(string(a.GetPassword()), []string{string(b.GetPassword())})
	return !bytes.Equal(a.GetPassword(), b.GetPassword()) && !isDamaged, isDamaged
}

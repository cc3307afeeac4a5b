package inspect

import (
	"encoding/json"
	"errors"

	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Rows calls visit with each sound row of a small bucket as a JSON object, which
// is valid only during the call. The key bucket is for [Store.Records].
func (s *Store) Rows(bucket snapdb.Bucket, visit func(object []byte) error) error {
	var row listing.JSON
	return s.scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
		row.Buf = row.Buf[:0]
		row.Open('{')
		if err := describe(&row, bucket, item); err != nil {
			s.Skipped.row(bucket, item, err)
			return nil
		}
		row.Close('}')
		return visit(row.Buf)
	})
}

func describe(row *listing.JSON, bucket snapdb.Bucket, item *snapdb.Item) error {
	switch bucket {
	case snapdb.MetaBucket, snapdb.ClusterBucket, snapdb.AuthBucket:
		return describeSetting(row, bucket, item)
	case snapdb.MembersBucket:
		return describeMember(row, item)
	case snapdb.MembersRemovedBucket:
		id, err := snapdb.ParseID(string(item.Key))
		row.Key("id").Hex(uint64(id))
		return err
	case snapdb.LeaseBucket:
		lease, err := snapdb.DecodeLease(item)
		row.Key("id").Int(lease.ID)
		row.Key("id_hex").Hex(uint64(lease.ID)) // as etcdctl takes it
		row.Key("ttl").Int(lease.TTL)
		row.Key("remaining_ttl").Int(lease.RemainingTTL)
		return err
	case snapdb.AlarmBucket:
		alarm, err := snapdb.DecodeAlarm(item)
		row.Key("member_id").Hex(uint64(alarm.Member))
		row.Key("type").String(alarm.Type)
		return err
	case snapdb.AuthUsersBucket:
		user, err := snapdb.DecodeUser(item)
		row.Bytes("name", []byte(user.Name))
		row.Key("roles").Strings(user.Roles)
		row.Key("no_password").Bool(user.NoPassword)
		return err
	case snapdb.AuthRolesBucket:
		return describeRole(row, item)
	default:
		describeUnknown(row, item)
		return nil
	}
}

// describeUnknown never shows the value: damage to a bucket's name is enough to
// put password hashes here.
func describeUnknown(row *listing.JSON, item *snapdb.Item) {
	row.Bytes("key", item.Key)
	row.Size("value", len(item.Value))
}

func describeSetting(row *listing.JSON, bucket snapdb.Bucket, item *snapdb.Item) error {
	var state snapdb.State
	if err := state.Set(bucket, item); errors.Is(err, snapdb.ErrUnknownKey) {
		describeUnknown(row, item)
		return nil
	} else if err != nil {
		return err
	}
	row.Bytes("key", item.Key)
	switch row.Key("value"); string(item.Key) {
	case snapdb.ConsistentIndexKey:
		row.Uint(state.ConsistentIndex)
	case snapdb.TermKey:
		row.Uint(state.Term)
	case snapdb.ScheduledCompactKey, snapdb.FinishedCompactKey:
		row.Int(state.Compacted())
	case snapdb.AuthEnabledKey:
		row.Bool(state.AuthEnabled)
	case snapdb.AuthRevisionKey:
		row.Uint(state.AuthRevision)
	case snapdb.ConfStateKey:
		row.Open('{')
		describeIDs(row.Key("voters"), state.ConfState.Voters)
		describeIDs(row.Key("learners"), state.ConfState.Learners)
		row.Close('}')
	case snapdb.DowngradeKey:
		encoded, err := json.Marshal(state.Downgrade)
		row.Raw(encoded)
		return err
	default: // a version
		row.String(string(item.Value))
	}
	return nil
}

func describeIDs(row *listing.JSON, ids []snapdb.ID) {
	row.Open('[')
	for _, id := range ids {
		row.Hex(uint64(id))
	}
	row.Close(']')
}

func describeMember(row *listing.JSON, item *snapdb.Item) error {
	member, err := snapdb.DecodeMember(item.Value)
	row.Key("id").Hex(uint64(member.ID))
	row.Key("name").String(member.Name)
	row.Key("peer_urls").Strings(text.URLs(member.PeerURLs))
	row.Key("client_urls").Strings(text.URLs(member.ClientURLs))
	row.Key("is_learner").Bool(member.IsLearner)
	return err
}

func describeRole(row *listing.JSON, item *snapdb.Item) error {
	role, err := snapdb.DecodeRole(item)
	row.Bytes("name", []byte(role.Name))
	row.Key("permissions").Open('[')
	for _, p := range role.Permissions {
		row.Open('{')
		row.Key("type").String(p.Type)
		row.Bytes("key", p.Key)
		row.Bytes("range_end", p.RangeEnd)
		row.Close('}')
	}
	row.Close(']')
	return err
}

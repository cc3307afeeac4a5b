package inspect

import (
	"errors"

	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Rows calls visit with each sound row of a small bucket as a JSON object. The key
// bucket is for [Store.Records].
func (s *Store) Rows(bucket snapdb.Bucket, visit func(object []byte) error) error {
	return s.scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
		row, err := describe(bucket, item)
		if err != nil {
			s.Skipped.row(bucket, item, err)
			return nil
		}
		object, err := listing.Marshal(row)
		if err != nil {
			return err
		}
		return visit(object)
	})
}

type (
	// plainRow has the value of a known setting, and only the size of any other: damage
	// to a bucket's name is enough to put password hashes in an unknown bucket.
	plainRow struct {
		jsonKey
		Value     any  `json:"value,omitempty"`
		ValueSize *int `json:"value_size,omitempty"`
	}
	confState struct {
		Voters   []snapdb.ID `json:"voters"`
		Learners []snapdb.ID `json:"learners"`
	}
	memberRow struct {
		ID         snapdb.ID        `json:"id"`
		Name       listing.String   `json:"name"`
		PeerURLs   []listing.String `json:"peer_urls"`
		ClientURLs []listing.String `json:"client_urls"`
		IsLearner  bool             `json:"is_learner"`
	}
	leaseRow struct {
		ID           int64     `json:"id"`
		IDHex        snapdb.ID `json:"id_hex"` // as etcdctl takes it
		TTL          int64     `json:"ttl"`
		RemainingTTL int64     `json:"remaining_ttl"`
	}
	userRow struct {
		jsonName
		Roles      []listing.String `json:"roles"`
		NoPassword bool             `json:"no_password"`
	}
	roleRow struct {
		jsonName
		Permissions []permission `json:"permissions"`
	}
	permission struct {
		Type string `json:"type"`
		jsonKey
		End       *listing.String `json:"range_end,omitempty"`
		EndBase64 []byte          `json:"range_end_base64,omitempty"`
	}
)

// listOf is never nil, so that an empty list prints as [].
func listOf(items []string) []listing.String {
	list := make([]listing.String, len(items))
	for i, item := range items {
		list[i] = listing.String(item)
	}
	return list
}

func describe(bucket snapdb.Bucket, item *snapdb.Item) (any, error) {
	switch bucket {
	case snapdb.MetaBucket, snapdb.ClusterBucket, snapdb.AuthBucket:
		var state snapdb.State
		err := state.Set(bucket, item)
		if err == nil {
			return plainRow{jsonKey: keyAsJSON(item.Key), Value: settingOf(&state, item)}, nil
		}
		if !errors.Is(err, snapdb.ErrUnknownKey) {
			return nil, err
		}
	case snapdb.MembersBucket:
		m, err := snapdb.DecodeMember(item.Value)
		return memberRow{m.ID, listing.String(m.Name), listOf(text.URLs(m.PeerURLs)), listOf(text.URLs(m.ClientURLs)), m.IsLearner}, err
	case snapdb.MembersRemovedBucket:
		id, err := snapdb.ParseID(string(item.Key))
		return map[string]snapdb.ID{"id": id}, err
	case snapdb.LeaseBucket:
		lease, err := snapdb.DecodeLease(item)
		return leaseRow{lease.ID, snapdb.ID(lease.ID), lease.TTL, lease.RemainingTTL}, err
	case snapdb.AlarmBucket:
		return snapdb.DecodeAlarm(item)
	case snapdb.AuthUsersBucket:
		user, err := snapdb.DecodeUser(item)
		return userRow{nameAsJSON(user.Name), listOf(user.Roles), user.NoPassword}, err
	case snapdb.AuthRolesBucket:
		role, err := snapdb.DecodeRole(item)
		row := roleRow{nameAsJSON(role.Name), []permission{}}
		for _, p := range role.Permissions {
			row.Permissions = append(row.Permissions, permission{p.Type, keyAsJSON(p.Key), listing.Text(p.RangeEnd), listing.Binary(p.RangeEnd)})
		}
		return row, err
	}
	return plainRow{jsonKey: keyAsJSON(item.Key), ValueSize: new(len(item.Value))}, nil
}

// settingOf returns the field of state that item has set.
func settingOf(state *snapdb.State, item *snapdb.Item) any {
	switch string(item.Key) {
	case snapdb.ConsistentIndexKey:
		return state.ConsistentIndex
	case snapdb.TermKey:
		return state.Term
	case snapdb.ScheduledCompactKey, snapdb.FinishedCompactKey:
		return state.Compacted()
	case snapdb.AuthEnabledKey:
		return state.AuthEnabled
	case snapdb.AuthRevisionKey:
		return state.AuthRevision
	case snapdb.ConfStateKey:
		return confState{append([]snapdb.ID{}, state.ConfState.Voters...), append([]snapdb.ID{}, state.ConfState.Learners...)}
	case snapdb.DowngradeKey:
		return state.Downgrade
	}
	return listing.String(item.Value) // a version
}

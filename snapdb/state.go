package snapdb

import (
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/version"
)

// Keys of the meta, cluster and auth buckets.
const (
	ConsistentIndexKey  = "consistent_index"
	TermKey             = "term"
	ConfStateKey        = "confState"
	StorageVersionKey   = "storageVersion"
	ScheduledCompactKey = "scheduledCompactRev"
	FinishedCompactKey  = "finishedCompactRev"

	ClusterVersionKey = "clusterVersion"
	DowngradeKey      = "downgrade"

	AuthEnabledKey  = "authEnabled"
	AuthRevisionKey = "authRevision"
)

// ErrUnknownKey is a row of meta, cluster or auth that no known release writes.
var ErrUnknownKey = errors.New("no known etcd release writes this key")

// State is everything in a backend but its keys, leases, users and roles.
type State struct {
	// ConsistentIndex is the last log entry whose effect is in the file.
	ConsistentIndex uint64
	// Term is that entry's term. 3.4 stores none.
	Term           uint64
	ConfState      *ConfState
	StorageVersion version.Version
	ClusterVersion version.Version
	Downgrade      Downgrade
	Roster         Roster
	Alarms         []Alarm
	AuthEnabled    bool
	AuthRevision   uint64

	// Revision is the store's revision, as etcd would report it.
	Revision int64
	// ScheduledCompaction is above FinishedCompaction while one is under way.
	ScheduledCompaction, FinishedCompaction int64

	// Partial is set when damage hid some rows of the small buckets.
	Partial bool
	// RevisionHidden is set when damage hid the newest keys, so that the true
	// revision may be higher.
	RevisionHidden bool
}

// Compacted returns the lowest revision that can be read, or 0 if all can. etcd
// resumes an interrupted compaction at start.
func (s *State) Compacted() int64 { return max(s.ScheduledCompaction, s.FinishedCompaction) }

// ReadState reads the small buckets and the last revision. It passes over
// damage; [DB.Survey] finds that.
func (db *DB) ReadState() (*State, error) {
	state := &State{Roster: NewRoster(), Revision: 1}
	damaged := func(*PageError) { state.Partial = true }
	for _, bucket := range []Bucket{MetaBucket, ClusterBucket, MembersBucket, MembersRemovedBucket, AlarmBucket, AuthBucket} {
		err := db.Scan(Scan{Bucket: bucket, Damaged: damaged}, func(item *Item) error {
			if err := state.Set(bucket, item); err != nil && !errors.Is(err, ErrUnknownKey) {
				state.Partial = true
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	hidden := func(*PageError) { state.RevisionHidden = true }
	err := db.Scan(Scan{Bucket: KeyBucket, Backward: true, Damaged: hidden}, func(item *Item) error {
		if revision, err := ParseRevision(item.Key); err == nil {
			state.Revision = revision.Main
			return ErrStop
		}
		state.RevisionHidden = true
		return nil
	})
	state.Revision = max(state.Revision, state.Compacted())
	return state, err
}

// Set decodes one row into the state. It ignores the buckets that State leaves out.
func (s *State) Set(bucket Bucket, item *Item) (err error) {
	switch bucket {
	case MetaBucket, ClusterBucket, AuthBucket:
		return s.setScalar(bucket, string(item.Key), item.Value)
	case MembersBucket:
		var member Member
		if member, err = DecodeMember(item.Value); err != nil {
			return err
		}
		s.Roster.Members[member.ID] = member
		if member.ID.String() != string(item.Key) {
			return fmt.Errorf("member %s is stored under key %.40q", member.ID, item.Key)
		}
	case MembersRemovedBucket:
		var id ID
		if id, err = ParseID(string(item.Key)); err == nil {
			s.Roster.Removed[id] = true
		}
	case AlarmBucket:
		var alarm Alarm
		if alarm, err = DecodeAlarm(item); err == nil {
			s.Alarms = append(s.Alarms, alarm)
		}
	default:
	}
	return err
}

func (s *State) setScalar(bucket Bucket, key string, value []byte) (err error) {
	type row struct {
		bucket Bucket
		key    string
	}
	var revision Revision
	switch (row{bucket, key}) {
	case row{MetaBucket, ConsistentIndexKey}:
		s.ConsistentIndex, err = decodeUint(value)
	case row{MetaBucket, TermKey}:
		s.Term, err = decodeUint(value)
	case row{MetaBucket, ConfStateKey}:
		var conf ConfState
		if conf, err = decodeStoredConfState(value); err == nil {
			s.ConfState = &conf
		}
	case row{MetaBucket, StorageVersionKey}:
		s.StorageVersion, err = version.Parse(string(value))
	case row{MetaBucket, ScheduledCompactKey}:
		revision, err = ParseRevision(value)
		s.ScheduledCompaction = revision.Main
	case row{MetaBucket, FinishedCompactKey}:
		revision, err = ParseRevision(value)
		s.FinishedCompaction = revision.Main
	case row{ClusterBucket, ClusterVersionKey}:
		s.ClusterVersion, err = version.Parse(string(value))
	case row{ClusterBucket, DowngradeKey}:
		s.Downgrade, err = decodeDowngrade(value)
	case row{AuthBucket, AuthEnabledKey}:
		s.AuthEnabled, err = decodeBool(value)
	case row{AuthBucket, AuthRevisionKey}:
		s.AuthRevision, err = decodeUint(value)
	default:
		return ErrUnknownKey
	}
	return err
}

// CheckRow returns why a row of any bucket but the key bucket does not decode, or nil.
func CheckRow(bucket Bucket, item *Item) (err error) {
	switch bucket {
	case LeaseBucket:
		_, err = DecodeLease(item)
	case AuthUsersBucket:
		_, err = DecodeUser(item)
	case AuthRolesBucket:
		_, err = DecodeRole(item)
	default:
		err = (&State{Roster: NewRoster()}).Set(bucket, item)
	}
	return err
}

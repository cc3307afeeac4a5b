package snapdb

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/version"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdmend/etcdmend/internal/release"
)

var (
	voter   = Member{ID: 0xa1, Name: "one", PeerURLs: []string{"http://one:2380"}, ClientURLs: []string{"http://one:2379"}}
	learner = Member{ID: 1<<64 - 2, PeerURLs: []string{"http://two:2380"}, IsLearner: true}

	testRoster = Roster{Members: map[ID]Member{voter.ID: voter, learner.ID: learner}, Removed: map[ID]bool{0xdead: true}}

	upstreamVoter = &membership.Member{
		ID:             0xa1,
		RaftAttributes: membership.RaftAttributes{PeerURLs: voter.PeerURLs},
		Attributes:     membership.Attributes{Name: voter.Name, ClientURLs: voter.ClientURLs},
	}
	upstreamLearner = &membership.Member{ID: 1<<64 - 2, RaftAttributes: membership.RaftAttributes{PeerURLs: learner.PeerURLs, IsLearner: true}}
)

// writtenByEtcd opens a backend that upstream's code has filled.
func writtenByEtcd(t *testing.T, fill func(backend.Backend)) *DB {
	path := filepath.Join(t.TempDir(), "db")
	config := backend.DefaultBackendConfig(zap.NewNop())
	config.Path, config.MmapSize, config.UnsafeNoFsync = path, 1<<20, true
	store := backend.New(config)
	fill(store)
	must(t, store.Close())
	db, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func inTx(store backend.Backend, write func(backend.BatchTx)) {
	tx := store.BatchTx()
	tx.LockOutsideApply()
	defer tx.Unlock()
	write(tx)
}

func decodeAll[T any](t *testing.T, db *DB, bucket Bucket, decode func(*Item) (T, error)) (all []T) {
	must(t, db.Scan(Scan{Bucket: bucket}, func(item *Item) error {
		row, err := decode(item)
		all = append(all, row)
		return err
	}))
	return all
}

func decodeRow(bucket Bucket, key, value string) (err error) {
	item := &Item{Key: []byte(key), Value: []byte(value)}
	switch bucket {
	case KeyBucket:
		err = new(KeyValue).Decode(item)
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

func TestStateAsEtcdWritesIt(t *testing.T) {
	log := zap.NewNop()
	db := writtenByEtcd(t, func(store backend.Backend) {
		members := schema.NewMembershipBackend(log, store)
		members.MustCreateBackendBuckets()
		members.MustSaveMemberToBackend(upstreamVoter)
		members.MustSaveMemberToBackend(upstreamLearner)
		members.MustDeleteMemberFromBackend(0xdead)
		members.MustSaveClusterVersionToBackend(semver.New("3.6.0"))
		members.MustSaveDowngradeToBackend(&version.DowngradeInfo{Enabled: true, TargetVersion: "3.5.0"})

		alarms := schema.NewAlarmBackend(log, store)
		alarms.CreateAlarmBucket()
		alarms.MustPutAlarm(&etcdserverpb.AlarmMember{MemberID: 0xa1, Alarm: etcdserverpb.AlarmType_NOSPACE})

		auth := schema.NewAuthBackend(log, store)
		auth.CreateAuthBuckets()
		authTx := auth.BatchTx()
		authTx.Lock()
		authTx.UnsafeSaveAuthEnabled(true)
		authTx.UnsafeSaveAuthRevision(6)
		authTx.Unlock()

		inTx(store, func(tx backend.BatchTx) {
			schema.UnsafeCreateMetaBucket(tx)
			schema.UnsafeUpdateConsistentIndexForce(tx, 42, 3)
			schema.UnsafeSetStorageVersion(tx, semver.New("3.7.0"))
			schema.MustUnsafeSaveConfStateToBackend(log, tx, &raftpb.ConfState{Voters: []uint64{0xa1}, Learners: []uint64{1<<64 - 2}, AutoLeave: new(false)})
			mvcc.UnsafeSetScheduledCompact(tx, 9)
			mvcc.UnsafeSetFinishedCompact(tx, 7)
		})
	})
	state, err := db.ReadState()
	must(t, err)
	equal(t, "state", state, &State{
		ConsistentIndex: 42, Term: 3, ConfState: new(testRoster.ConfState()),
		StorageVersion: release.V(7, 0), ClusterVersion: release.V(6, 0), Downgrade: Downgrade{true, release.V(5, 0)},
		Roster: testRoster, Alarms: []Alarm{{0xa1, "NOSPACE"}}, AuthEnabled: true, AuthRevision: 6,
		Revision: 9, ScheduledCompaction: 9, FinishedCompaction: 7,
	})

	_, stored := survey(t, db)
	equal(t, "encoded voter", string(voter.Encode()), stored[MembersBucket]["a1"])
	equal(t, "encoded learner", string(learner.Encode()), stored[MembersBucket]["fffffffffffffffe"])
	equal(t, "encoded downgrade", string(state.Downgrade.Encode()), stored[ClusterBucket][DowngradeKey])
	equal(t, "encoded conf state", string(state.ConfState.Encode()), stored[MetaBucket][ConfStateKey])
	equal(t, "encoded index", string(EncodeUint(42)), stored[MetaBucket][ConsistentIndexKey])
}

func TestLeasesUsersAndRolesAsEtcdWritesThem(t *testing.T) {
	db := writtenByEtcd(t, func(store backend.Backend) {
		inTx(store, func(tx backend.BatchTx) {
			schema.UnsafeCreateLeaseBucket(tx)
			schema.MustUnsafePutLease(tx, &leasepb.Lease{ID: 5, TTL: 60, RemainingTTL: 20})
			schema.MustUnsafePutLease(tx, &leasepb.Lease{ID: -5, TTL: 1})
		})
		auth := schema.NewAuthBackend(zap.NewNop(), store)
		auth.CreateAuthBuckets()
		tx := auth.BatchTx()
		tx.Lock()
		defer tx.Unlock()
		tx.UnsafePutUser(&authpb.User{Name: []byte("ann"), Password: []byte("hash"), Roles: []string{"a", "b"}, Options: &authpb.UserAddOptions{}})
		tx.UnsafePutUser(&authpb.User{Name: []byte("bot"), Options: &authpb.UserAddOptions{NoPassword: true}})
		tx.UnsafePutRole(&authpb.Role{Name: []byte("a"), KeyPermission: []*authpb.Permission{
			{Key: []byte("k")}, {PermType: authpb.Permission_READWRITE, Key: []byte("x"), RangeEnd: []byte("y")},
		}})
	})
	equal(t, "leases", decodeAll(t, db, LeaseBucket, DecodeLease), []Lease{{5, 60, 20}, {-5, 1, 0}})
	equal(t, "users", decodeAll(t, db, AuthUsersBucket, DecodeUser), []User{{"ann", []string{"a", "b"}, false}, {"bot", nil, true}})
	equal(t, "roles", decodeAll(t, db, AuthRolesBucket, DecodeRole), []Role{
		{"a", []Permission{{"READ", []byte("k"), nil}, {"READWRITE", []byte("x"), []byte("y")}}},
	})
}

func TestKeysAsEtcdWritesThem(t *testing.T) {
	db := writtenByEtcd(t, func(store backend.Backend) {
		keys := mvcc.NewStore(zap.NewNop(), store, &lease.FakeLessor{}, mvcc.StoreConfig{})
		keys.Put([]byte("a"), []byte("1"), lease.NoLease)
		keys.Put([]byte("a"), []byte("2"), 77)
		keys.Put([]byte("b"), nil, lease.NoLease)
		keys.DeleteRange([]byte("a"), []byte("c"))
		must(t, keys.Close())
	})
	want := []KeyValue{
		{Revision: Revision{Main: 2}, Key: []byte("a"), Value: []byte("1"), CreateRevision: 2, ModRevision: 2, Version: 1},
		{Revision: Revision{Main: 3}, Key: []byte("a"), Value: []byte("2"), CreateRevision: 2, ModRevision: 3, Version: 2, Lease: 77},
		{Revision: Revision{Main: 4}, Key: []byte("b"), CreateRevision: 4, ModRevision: 4, Version: 1},
		{Revision: Revision{Main: 5, Tombstone: true}, Key: []byte("a")},
		{Revision: Revision{Main: 5, Sub: 1, Tombstone: true}, Key: []byte("b")},
	}
	must(t, db.Scan(Scan{Bucket: KeyBucket}, func(item *Item) error {
		var kv KeyValue
		must(t, kv.Decode(item))
		equal(t, "row", kv, want[0])
		equal(t, "encoded revision", kv.Revision.Key(), item.Key)
		equal(t, "is a bump", kv.IsBump(), false)
		want = want[1:]
		return nil
	}))
	equal(t, "rows not found", want, nil)
	state, err := db.ReadState()
	must(t, err)
	equal(t, "revision", state.Revision, 5)
}

func TestBadRowsAreErrors(t *testing.T) {
	revision := string(Revision{Main: 1}.Key())
	tests := []struct {
		bucket     Bucket
		key, value string
	}{
		{KeyBucket, "short", ""},
		{KeyBucket, revision + "x", ""},
		{KeyBucket, "\x80" + revision[1:], ""},
		{KeyBucket, revision, "\x0a\x05a"},
		{KeyBucket, revision, "\x38\x01"},
		{LeaseBucket, string(EncodeUint(2)), "\x08\x01"},
		{LeaseBucket, "x", "\x08\x01"},
		{AuthUsersBucket, "b", "\x0a\x01a"},
		{AuthRolesBucket, "b", "\x0a\x01a"},
		{AuthRolesBucket, "a", "\xff"},
		{MetaBucket, ConsistentIndexKey, "1234"},
		{MetaBucket, ConfStateKey, "{"},
		{MetaBucket, StorageVersionKey, "3.6"},
		{MetaBucket, FinishedCompactKey, "5"},
		{ClusterBucket, DowngradeKey, `{"enabled":true,"target-version":""}`},
		{AuthBucket, AuthEnabledKey, "\x02"},
		{MembersBucket, "2", `{"id":1}`},
		{MembersBucket, "1", `[]`},
		{MembersRemovedBucket, "xyz", "removed"},
		{AlarmBucket, "\xff", ""},
	}
	for _, test := range tests {
		if err := decodeRow(test.bucket, test.key, test.value); err == nil || errors.Is(err, ErrUnknownKey) {
			t.Errorf("%q: got %v", test, err)
		}
	}
}

func TestOnlyBadRowsMakeStatePartial(t *testing.T) {
	for key, want := range map[string]bool{"ofALaterRelease": false, TermKey: true} {
		state, err := openImage(t, image(t, rows{MetaBucket: {key: "x"}}, false)).ReadState()
		must(t, err)
		equal(t, key, state.Partial, want)
	}
}

func TestConfStateChangesLeaveTheOriginal(t *testing.T) {
	conf := ConfState{Voters: []ID{1, 3}, Learners: []ID{2}}
	equal(t, "promoted", conf.With(2, false).String(), "voters 1, 2, 3")
	equal(t, "added", conf.With(10, true).String(), "voters 1, 3 and learners 2, a")
	equal(t, "removed", conf.Without(1).String(), "voters 3 and learners 2")
	equal(t, "original", conf.String(), "voters 1, 3 and learners 2")
}

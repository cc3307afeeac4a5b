package snapdb

import (
	"bytes"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"
)

// etcd dies on a row that it cannot decode. So a row with a flipped bit may pass only if it is just what etcd would write for some message.
func TestFlippedRowPassesOnlyAsEtcdWouldWriteIt(t *testing.T) {
	checker := func(bucket Bucket, key []byte) func([]byte) error {
		return func(value []byte) error { return CheckRow(bucket, &Item{Key: key, Value: value}) }
	}
	permission := &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte("a"), RangeEnd: []byte("b")}
	for name, row := range map[string]struct {
		message proto.Message
		check   func([]byte) error
	}{
		"user":  {&authpb.User{Name: []byte("u"), Options: &authpb.UserAddOptions{NoPassword: true}}, checker(AuthUsersBucket, []byte("u"))},
		"role":  {&authpb.Role{Name: []byte("r"), KeyPermission: []*authpb.Permission{permission, permission}}, checker(AuthRolesBucket, []byte("r"))},
		"lease": {&leasepb.Lease{ID: 7, TTL: 300, RemainingTTL: 20}, checker(LeaseBucket, EncodeUint(7))},
		"alarm": {&etcdserverpb.AlarmMember{MemberID: 1 << 60, Alarm: etcdserverpb.AlarmType_NOSPACE}, func(key []byte) error { return CheckRow(AlarmBucket, &Item{Key: key}) }},
		"key": {&mvccpb.KeyValue{Key: []byte("k"), CreateRevision: 2, ModRevision: 300, Version: 3, Value: []byte("v"), Lease: 7}, func(value []byte) error {
			return new(KeyValue).Decode(&Item{Key: Revision{Main: 300}.Key(), Value: value})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			sound, err := proto.Marshal(row.message)
			if err != nil || row.check(sound) != nil {
				t.Fatalf("the sound row fails: %v, %v", err, row.check(sound))
			}
			for bit := range 8 * len(sound) {
				flipped := bytes.Clone(sound)
				flipped[bit/8] ^= 1 << (bit % 8)
				decoded := row.message.ProtoReflect().New().Interface()
				err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(flipped, decoded)
				if isWritten := err == nil && proto.Size(decoded) == len(flipped); !isWritten && row.check(flipped) == nil {
					t.Errorf("% x passes, with bit %d of byte %d flipped", flipped, bit%8, bit/8)
				}
			}
		})
	}
}

package snapdb

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/wire"
	"github.com/etcdmend/etcdmend/version"
)

// Lease is a row of the lease bucket. Times are in seconds.
type Lease struct {
	ID, TTL, RemainingTTL int64
}

// DecodeLease reads a row of the lease bucket.
func DecodeLease(item *Item) (Lease, error) {
	var lease Lease
	var form rowForm
	f := wire.Over(item.Value)
	for f.Next() {
		form.note(&f)
		switch f.Number {
		case 1:
			lease.ID = f.AsInt()
		case 2:
			lease.TTL = f.AsInt()
		case 3:
			lease.RemainingTTL = f.AsInt()
		default:
			return lease, wire.ErrMalformed
		}
	}
	if f.Err() == nil && (len(item.Key) != 8 || int64(be.Uint64(item.Key)) != lease.ID) {
		return lease, fmt.Errorf("lease %x is stored under key %.16x", lease.ID, item.Key)
	}
	if f.Err() == nil && lease.TTL < 1 { // etcd raises a short one to its minimum
		return lease, fmt.Errorf("%w: lease %x has no TTL", ErrImpossible, lease.ID)
	}
	return lease, cmp.Or(f.Err(), form.err())
}

// Alarm is a row of the alarm bucket.
type Alarm struct {
	Member ID     `json:"member_id"`
	Type   string `json:"type"` // NOSPACE or CORRUPT
}

// MayAccuse reports whether the alarm may say that a member's db is corrupt. An ID of 0, here or in the alarm, stands for any member.
func (a Alarm) MayAccuse(member ID) bool {
	return a.Type == etcdserverpb.AlarmType_CORRUPT.String() && (a.Member == member || a.Member == 0 || member == 0)
}

// Key returns that of the alarm's row.
func (a Alarm) Key() string {
	alarm := &etcdserverpb.AlarmMember{MemberID: uint64(a.Member), Alarm: etcdserverpb.AlarmType(etcdserverpb.AlarmType_value[a.Type])}
	key, _ := proto.Marshal(alarm) // two numbers always encode
	return string(key)
}

// DecodeAlarm reads a row of the alarm bucket, which is all key.
func DecodeAlarm(item *Item) (Alarm, error) {
	var alarm etcdserverpb.AlarmMember
	err := proto.Unmarshal(item.Key, &alarm)
	if err == nil && len(alarm.ProtoReflect().GetUnknown()) > 0 { // before 3.7, etcd dies on a known field of another type
		err = wire.ErrMalformed
	} else if err == nil && proto.Size(&alarm) != len(item.Key) {
		err = fmt.Errorf("%w: an alarm has a field that is empty or doubled", ErrImpossible)
	}
	return Alarm{Member: ID(alarm.GetMemberID()), Type: alarm.GetAlarm().String()}, err
}

// User is a row of the authUsers bucket, without its password hash.
type User struct {
	Name       string
	Roles      []string
	NoPassword bool
}

// DecodeUser reads a row of the authUsers bucket. Unlike etcd 3.7, it accepts
// role names that are not UTF-8.
func DecodeUser(item *Item) (User, error) {
	const rolesField = 3
	var user User
	form := rowForm{repeated: rolesField, mayBeEmpty: true}
	f := wire.Over(item.Value)
	for f.Next() {
		form.note(&f)
		switch f.Number {
		case 1:
			user.Name = string(f.AsBytes())
		case 2:
			f.AsBytes()
		case rolesField:
			user.Roles = append(user.Roles, string(f.AsBytes()))
		case 4:
			var err error
			if user.NoPassword, err = decodeUserOptions(f.AsBytes()); err != nil {
				return user, fmt.Errorf("user %.40q: %w", user.Name, err)
			}
		default:
			return user, wire.ErrMalformed
		}
	}
	if f.Err() == nil && user.Name != string(item.Key) {
		return user, fmt.Errorf("user %.40q is stored under key %.40q", user.Name, item.Key)
	}
	return user, cmp.Or(f.Err(), form.err())
}

func decodeUserOptions(encoded []byte) (noPassword bool, err error) {
	f := wire.Over(encoded)
	for f.Next() {
		isNoPassword := f.Number == 1 && f.AsUint() == 1 && !noPassword
		if !isNoPassword && f.Err() == nil {
			err = fmt.Errorf("%w: it has an option that is unknown or empty", ErrImpossible)
		}
		noPassword = isNoPassword
	}
	return noPassword, cmp.Or(f.Err(), err)
}

// Role is a row of the authRoles bucket.
type Role struct {
	Name        string
	Permissions []Permission
}

// Permission is a role's access to a key, or to the range [Key, RangeEnd).
type Permission struct {
	Type          string // READ, WRITE or READWRITE
	Key, RangeEnd []byte
}

// DecodeRole reads a row of the authRoles bucket.
func DecodeRole(item *Item) (Role, error) {
	var stored authpb.Role
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(item.Value, &stored); err != nil {
		return Role{}, err
	}
	role := Role{Name: string(stored.GetName())}
	for _, p := range stored.GetKeyPermission() {
		role.Permissions = append(role.Permissions, Permission{p.GetPermType().String(), p.GetKey(), p.GetRangeEnd()})
	}
	if role.Name != string(item.Key) {
		return role, fmt.Errorf("role %.40q is stored under key %.40q", role.Name, item.Key)
	}
	if proto.Size(&stored) != len(item.Value) {
		return role, fmt.Errorf("%w: role %.40q has a field that is unknown, empty or doubled", ErrImpossible, role.Name)
	}
	return role, nil
}

// Downgrade is the flag that `etcdctl downgrade enable` sets.
type Downgrade struct {
	Enabled bool            `json:"enabled"`
	Target  version.Version `json:"target_version"`
}

type storedDowngrade struct {
	Target  string `json:"target-version"`
	Enabled bool   `json:"enabled"`
}

func decodeDowngrade(value []byte) (Downgrade, error) {
	var stored storedDowngrade
	switch err := json.Unmarshal(value, &stored); {
	case err == nil && !stored.Enabled && stored.Target != "":
		return Downgrade{}, fmt.Errorf("%w: the downgrade flag is off, yet has a target", ErrImpossible)
	case err != nil || !stored.Enabled:
		return Downgrade{}, err
	}
	target, err := release.ParseVersion(stored.Target)
	return Downgrade{Enabled: true, Target: target}, err
}

// Encode returns the value for cluster/downgrade.
func (d Downgrade) Encode() []byte {
	if !d.Enabled {
		return mustJSON(storedDowngrade{})
	}
	return mustJSON(storedDowngrade{Target: d.Target.String(), Enabled: true})
}

func decodeUint(value []byte) (uint64, error) {
	if len(value) != 8 {
		return 0, fmt.Errorf("it has %d bytes, not 8", len(value))
	}
	return be.Uint64(value), nil
}

// EncodeUint returns a value for meta/consistent_index or meta/term.
func EncodeUint(n uint64) []byte { return be.AppendUint64(nil, n) }

func decodeBool(value []byte) (bool, error) {
	if len(value) != 1 || value[0] > 1 {
		return false, errors.New("it is neither 0 nor 1")
	}
	return value[0] == 1, nil
}

// ErrMalformed marks a row that is not the protobuf message that its bucket holds.
var ErrMalformed = wire.ErrMalformed

// ErrImpossible marks a row that etcd can read, but cannot have written.
var ErrImpossible = errors.New("etcd writes no such row")

// rowForm holds a row to what every release writes: each field once, in order, and none that is zero or longer than it need be.
// etcd reads any other without a word, so a flipped tag can turn a value into the key.
type rowForm struct {
	// repeated is a field that may come again.
	repeated   protowire.Number
	mayBeEmpty bool

	last, odd protowire.Number
}

func (r *rowForm) note(f *wire.Fields) {
	isInOrder := f.Number > r.last || (f.Number == r.last && f.Number == r.repeated)
	isEmpty, isPadded := f.Uint == 0 && len(f.Bytes) == 0, f.Uint != 0 && f.EndsInZero
	if !isInOrder || isPadded || (isEmpty && !r.mayBeEmpty) {
		r.odd = f.Number
	}
	r.last = f.Number
}

func (r *rowForm) err() error {
	if r.odd == 0 {
		return nil
	}
	return fmt.Errorf("%w: field %d is doubled, empty, padded or out of order", ErrImpossible, r.odd)
}

package model

import (
	"bytes"
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// MendAccounts returns the users or the roles of a backend, by name, with what the log has
// set in place of what the backend has. The ledger must have passed the backend's consistent
// index. Only those that differ are returned, and one that should not be there is nil.
func (l *Ledger) MendAccounts(backend *datadir.Backend, bucket snapdb.Bucket) (map[string][]byte, error) {
	s, err := readStored(backend)
	if err != nil || !s.allAuth {
		return nil, err
	}
	mended := map[string][]byte{}
	for f, b := range l.beliefs {
		if f.bucket() == bucket && b.known && !l.allows(f, s.facts[f]) {
			s.facts[f] = b.value
			mended[f.subject] = nil
		}
	}
	if bucket == snapdb.AuthUsersBucket {
		users, err := l.rehash(s)
		if err != nil {
			return nil, err
		}
		for _, name := range users {
			mended[name] = nil
		}
	}
	for name := range mended {
		switch {
		case bucket == snapdb.AuthUsersBucket && s.facts[userOf(name)] != "":
			mended[name], err = encodeUser(s.user(name))
		case bucket == snapdb.AuthRolesBucket && s.facts[roleOf(name)] != "":
			mended[name], err = proto.Marshal(s.role(name))
		}
		if err != nil {
			return nil, err
		}
	}
	return mended, nil
}

// encodeUser writes the roles as bytes. Before 3.7 their names need not be UTF-8, and damage makes such names too.
func encodeUser(user *authpb.User) ([]byte, error) {
	const rolesField = 3
	encoded, err := proto.Marshal(&authpb.User{Name: user.GetName(), Password: user.GetPassword()})
	if err != nil {
		return nil, err
	}
	for _, role := range user.GetRoles() {
		encoded = protowire.AppendString(protowire.AppendTag(encoded, rolesField, protowire.BytesType), role)
	}
	return proto.MarshalOptions{}.MarshalAppend(encoded, &authpb.User{Options: user.GetOptions()})
}

func (s *stored) user(name string) *authpb.User {
	user := &authpb.User{
		Name: []byte(name), Password: []byte(s.facts[fact{aspect: password, subject: name}]),
		Options: &authpb.UserAddOptions{NoPassword: s.facts[fact{aspect: noPassword, subject: name}] != ""},
	}
	for f, value := range s.facts {
		if f.aspect == membership && f.subject == name && value != "" {
			user.Roles = append(user.Roles, f.object)
		}
	}
	slices.Sort(user.Roles) // etcd searches them
	return user
}

func (s *stored) role(name string) *authpb.Role {
	role := &authpb.Role{Name: []byte(name)}
	for f, value := range s.facts {
		if f.aspect == permission && f.subject == name && value != "" {
			access := authpb.Permission_Type(authpb.Permission_Type_value[value])
			role.KeyPermission = append(role.KeyPermission, &authpb.Permission{PermType: access, Key: []byte(f.object), RangeEnd: []byte(f.rangeEnd)})
		}
	}
	slices.SortFunc(role.KeyPermission, func(a, b *authpb.Permission) int {
		return cmp.Or(bytes.Compare(a.GetKey(), b.GetKey()), bytes.Compare(a.GetRangeEnd(), b.GetRangeEnd()))
	})
	return role
}

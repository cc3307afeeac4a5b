package model

import (
	"maps"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Field is a part of a user or a role that one entry sets as a whole, such as one permission.
// The zero value stands for any part.
type Field struct {
	fact fact
	// isOfOneCopy is set if the other copy lacks the whole row.
	isOfOneCopy bool
	// MayBeRemade is set if one copy may be damaged, so that the other may have the row made anew from the entry that added it.
	MayBeRemade bool
}

// DifferingFields returns the parts in which two copies of a small row differ. A copy is nil if the row is absent.
// A row that has no parts, or differs in none of them, gives the zero Field.
func DifferingFields(bucket snapdb.Bucket, key string, a, b []byte) (fields []Field) {
	inA, inB := factsOf(bucket, key, a), factsOf(bucket, key, b)
	both := maps.Clone(inA)
	maps.Copy(both, inB)
	for f := range both {
		if inA[f] != inB[f] {
			fields = append(fields, Field{fact: f, isOfOneCopy: a == nil || b == nil})
		}
	}
	if len(fields) == 0 {
		return []Field{{}}
	}
	return fields
}

func factsOf(bucket snapdb.Bucket, key string, value []byte) map[fact]string {
	s, item := &stored{facts: map[fact]string{}}, &snapdb.Item{Key: []byte(key), Value: value}
	switch { // a row that does not decode has no facts
	case value == nil:
	case bucket == snapdb.AuthUsersBucket:
		_ = s.addUser(item)
	case bucket == snapdb.AuthRolesBucket:
		_ = s.addRole(item)
	case bucket == snapdb.AuthBucket && key == snapdb.AuthEnabledKey:
		s.facts[authEnabled] = string(value)
	}
	return s.facts
}

// IsPassword reports whether the field is a user's password hash.
func (f Field) IsPassword() bool { return f.fact.aspect == password }

// MayBeChangedBy is for a request that names the field's row, or is nil as it cannot be decoded.
func (f Field) MayBeChangedBy(r *etcdserverpb.InternalRaftRequest) bool {
	switch {
	case r == nil, f.fact == fact{}:
		return true
	case f.fact == authEnabled:
		return r.GetAuthEnable() != nil || r.GetAuthDisable() != nil
	case f.MayBeRemade:
	case r.GetAuthUserAdd() != nil, r.GetAuthRoleAdd() != nil: // etcd refuses to add what exists, and adds it with no rights
		if !f.isOfOneCopy || f.fact.aspect == permission || f.fact.aspect == membership {
			return false
		}
	}
	c := newEdits()
	c.addEdit(r)
	return c.names(f.fact)
}

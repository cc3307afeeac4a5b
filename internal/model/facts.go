package model

import (
	"fmt"
	"strconv"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// aspect is a kind of thing that leases and auth store. It is also the format of
// a fact's name, given its subject and object.
type aspect string

const (
	leaseRow   aspect = "lease %[1]s"
	leaseTTL   aspect = "the TTL of lease %[1]s"
	userRow    aspect = "user %[1]s"
	password   aspect = "the password of user %[1]s"
	noPassword aspect = "the option no-password for user %[1]s"
	membership aspect = "role %[2]s for user %[1]s"
	roleRow    aspect = "role %[1]s"
	permission aspect = "the permission of role %[1]s on %[2]s"
	authRow    aspect = "the row %[1]s"
)

// fact is one stored thing, such as that a user has a role. Its value is a
// string, which may be secret, and is "" when the thing is not stored.
type fact struct {
	aspect          aspect
	subject, object string
	// rangeEnd makes a range of a permission's object.
	rangeEnd string
}

const (
	// isSet is the value of a fact that has no other.
	isSet = "set"
	// listedTwice is a range that a role has twice, so that either type may be the
	// logged one. etcd does that when two of its ranges start at the same key.
	listedTwice = "listed twice"
)

var (
	authEnabled  = fact{aspect: authRow, subject: snapdb.AuthEnabledKey}
	authRevision = fact{aspect: authRow, subject: snapdb.AuthRevisionKey}
)

func leaseOf(id int64) fact   { return fact{aspect: leaseRow, subject: strconv.FormatInt(id, 16)} }
func ttlOf(id int64) fact     { return fact{aspect: leaseTTL, subject: strconv.FormatInt(id, 16)} }
func userOf(name string) fact { return fact{aspect: userRow, subject: name} }
func roleOf(name string) fact { return fact{aspect: roleRow, subject: name} }

func membershipOf(user, role string) fact {
	return fact{aspect: membership, subject: user, object: role}
}

func permissionOf(role string, key, end []byte) fact {
	return fact{aspect: permission, subject: role, object: string(key), rangeEnd: string(end)}
}

func (f fact) String() string {
	object := text.Word(f.object)
	if f.rangeEnd != "" {
		object += " up to " + text.Word(f.rangeEnd)
	}
	return fmt.Sprintf(string(f.aspect), text.Word(f.subject), object)
}

func (f fact) isOfLease() bool { return f.aspect == leaseRow || f.aspect == leaseTTL }

func (f fact) bucket() snapdb.Bucket {
	switch f.aspect {
	case leaseRow, leaseTTL:
		return snapdb.LeaseBucket
	case roleRow, permission:
		return snapdb.AuthRolesBucket
	case authRow:
		return snapdb.AuthBucket
	default:
		return snapdb.AuthUsersBucket
	}
}

// owners returns the users and roles whose deletion removes the fact.
func (f fact) owners() []fact {
	switch f.aspect {
	case password, noPassword:
		return []fact{userOf(f.subject)}
	case membership:
		return []fact{userOf(f.subject), roleOf(f.object)}
	case permission:
		return []fact{roleOf(f.subject)}
	default:
		return nil
	}
}

// belief is what is known of a fact's value, and the entry that set it.
type belief struct {
	value string
	known bool
	index uint64
	// among, unless it is nil, has each value that an unknown fact can have.
	among []string
}

func (b belief) isAbsent() bool { return b.known && b.value == "" }

// choices is nil if any value is possible.
func (b belief) choices() []string {
	if b.known {
		return []string{b.value}
	}
	return b.among
}

func (l *Ledger) get(f fact) belief {
	if b, ok := l.beliefs[f]; ok {
		return b
	}
	if f.isOfLease() {
		return belief{known: l.allLeases}
	}
	return belief{known: l.allAuth}
}

func (l *Ledger) has(f fact) Answer {
	if b := l.get(f); b.known {
		return AnswerOf(b.value != "")
	}
	return Maybe
}

// set gives a fact a value, if the entry took effect.
func (l *Ledger) set(effective Answer, f fact, value string) {
	switch b := l.get(f); {
	case effective == Yes && !l.inDoubt:
		l.believe(f, belief{value: value, known: true, index: l.index})
	case effective == No, b.known && b.value == value:
	case b.choices() == nil:
		l.believe(f, belief{})
	default:
		l.believe(f, belief{among: append(b.choices(), value)})
	}
}

func (l *Ledger) forget(effective Answer, f fact) {
	if effective != No {
		l.believe(f, belief{})
	}
}

func (l *Ledger) believe(f fact, b belief) {
	l.beliefs[f] = b
	for _, owner := range f.owners() {
		switch {
		case b.isAbsent():
			delete(l.dependents[owner], f)
		case l.dependents[owner] == nil:
			l.dependents[owner] = map[fact]bool{f: true}
		default:
			l.dependents[owner][f] = true
		}
	}
}

package model

import (
	"bytes"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
)

// Permits is the part of Admits that auth decides.
func (l *Ledger) Permits(r *etcdserverpb.InternalRaftRequest) Answer {
	header := r.GetHeader()
	unchecked := l.authUnchecked(header)
	if unchecked == Yes {
		return Yes
	}
	s := sender{l, header}
	switch {
	case r.GetLeaseRevoke() != nil:
		return s.mayUseLease()
	case r.GetAuthEnable() != nil || changesAuth(r):
		return l.mayAdminister(header)
	}
	permitted := Yes
	EachRight(r, func(right Right) { permitted = min(permitted, s.passes(right)) })
	return max(unchecked, permitted)
}

// authUnchecked says whether etcd would let anybody send a request. 3.4 and most
// of 3.5 skip the checks while an alarm is in force.
func (l *Ledger) authUnchecked(header *etcdserverpb.RequestHeader) Answer {
	off := l.has(authEnabled).Not()
	if off == Maybe && l.anonymousAdmitted && header.GetUsername() == "" {
		return Yes
	}
	return max(off, min(l.alarmed(), Maybe))
}

// mayAdminister says whether a sender may change auth. For that, etcd does not
// look at the auth revision.
func (l *Ledger) mayAdminister(header *etcdserverpb.RequestHeader) Answer {
	return max(l.authUnchecked(header), l.isAdmin(header.GetUsername()))
}

func (l *Ledger) isAdmin(user string) Answer {
	switch user {
	case "":
		return No
	case root: // cannot lose the role while auth is on
		return Yes
	}
	return l.has(membershipOf(user, root))
}

// sender is the author of a request, with auth on.
type sender struct {
	*Ledger
	header *etcdserverpb.RequestHeader
}

// isCurrent says whether auth is unchanged since the sender logged in. If not, even
// root is denied. Releases count changes differently, so only an upper bound is kept.
func (s sender) isCurrent() Answer {
	bound := s.authRevisionBound
	if s.index < s.storedAt {
		bound = min(bound, s.storedAuthRevision)
	} else if s.index == s.storedAt && s.storedAuthRevision != 0 {
		bound = s.storedAuthRevision
	}
	if s.copiedAuthRevision != 0 {
		bound = min(bound, s.copiedAuthRevision)
	}
	return OnlyIf(s.header.GetAuthRevision() >= bound)
}

// passes is at least Maybe for a check that some releases skip.
func (s sender) passes(right Right) Answer {
	switch {
	case right.Lease != 0:
		return s.mayUseLease()
	case right.Unless != 0:
		return max(Maybe, s.may(right.Access, right.Keys))
	}
	return s.may(right.Access, right.Keys)
}

// mayUseLease takes the right to write each of a lease's keys, which the ledger does not follow.
func (s sender) mayUseLease() Answer {
	if s.ownsLeases && s.has(userOf(s.header.GetUsername())) == Yes && s.isCurrent() == Yes {
		return Yes
	}
	return max(Maybe, s.may(authpb.Permission_WRITE, entries.KeyRange{Key: []byte{0}, End: []byte{0}}))
}

// may says whether the sender can read, or write, all of a range.
func (s sender) may(access authpb.Permission_Type, keys entries.KeyRange) Answer {
	return min(s.holds(access, keys), s.isCurrent())
}

// holds is may for a sender that has just logged in.
func (s sender) holds(access authpb.Permission_Type, keys entries.KeyRange) Answer {
	user := s.header.GetUsername()
	if user == "" {
		return No
	}
	granted := s.isAdmin(user)
	if !s.allAuth {
		granted = max(granted, Maybe)
	}
	for f := range s.dependents[userOf(user)] {
		if f.aspect == membership && granted != Yes {
			granted = max(granted, min(s.has(f), s.roleGrants(f.object, access, keys)))
		}
	}
	return granted
}

func (l *Ledger) roleGrants(role string, access authpb.Permission_Type, keys entries.KeyRange) Answer {
	granted := No
	for f := range l.dependents[roleOf(role)] {
		if f.aspect == permission {
			permitted := entries.KeyRange{Key: []byte(f.object), End: []byte(f.rangeEnd)}
			granted = max(granted, min(covers(permitted, keys), l.includes(f, access)))
		}
	}
	return granted
}

// includes says whether a permission's type includes reading, or writing.
func (l *Ledger) includes(f fact, access authpb.Permission_Type) Answer {
	switch b := l.get(f); {
	case b.value == access.String(), b.value == authpb.Permission_READWRITE.String():
		return Yes
	case !b.known, b.value == listedTwice, l.regranted[f]:
		return Maybe
	}
	return No
}

// covers is Maybe for a permission on part of a range, since others may have the rest.
func covers(permitted, keys entries.KeyRange) Answer {
	isOpen := func(r entries.KeyRange) bool { return bytes.Equal(r.End, []byte{0}) }
	switch {
	case len(keys.End) == 0:
		return AnswerOf(permitted.Contains(keys.Key))
	case !keys.Contains(keys.Key): // etcd's interval tree has no one answer for an empty range
		return Maybe
	case !permitted.Contains(keys.Key):
		return No
	}
	endsWithin := !isOpen(keys) && bytes.Compare(keys.End, permitted.End) <= 0
	return OnlyIf(isOpen(permitted) || endsWithin)
}

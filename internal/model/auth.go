package model

import (
	"bytes"
	"encoding/base64"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// root is the name of both the user and the role that may do anything.
const root = "root"

// changesAuth reports whether a request can change a user, a role or the auth revision.
func changesAuth(r *etcdserverpb.InternalRaftRequest) bool {
	return r.GetAuthDisable() != nil || r.GetAuthUserAdd() != nil || r.GetAuthUserDelete() != nil ||
		r.GetAuthUserChangePassword() != nil || r.GetAuthUserGrantRole() != nil || r.GetAuthUserRevokeRole() != nil ||
		r.GetAuthRoleAdd() != nil || r.GetAuthRoleDelete() != nil ||
		r.GetAuthRoleGrantPermission() != nil || r.GetAuthRoleRevokePermission() != nil
}

// applyAuth follows a change of auth. Any other request it ignores.
func (l *Ledger) applyAuth(r *etcdserverpb.InternalRaftRequest) {
	off, permitted := l.has(authEnabled).Not(), l.mayAdminister(r.GetHeader())
	l.editAuth(r, permitted, off)
	for _, supposed := range l.pasts {
		supposed.index, supposed.inDoubt = l.index, l.inDoubt
		supposed.editAuth(r, permitted, off)
	}
}

// editAuth is told whether the sender may change auth, and whether auth is off.
func (l *Ledger) editAuth(r *etcdserverpb.InternalRaftRequest, permitted, off Answer) {
	// unlessRoot is for what etcd will not do to root while auth is on.
	unlessRoot := func(isRoot bool) Answer { return min(permitted, max(off, AnswerOf(!isRoot))) }
	changed := No
	switch {
	case r.GetAuthEnable() != nil:
		l.set(min(permitted, l.has(membershipOf(root, root))), authEnabled, isSet)
		l.anonymousAdmitted = false
	case r.GetAuthDisable() != nil:
		changed = min(permitted, off.Not())
		l.set(permitted, authEnabled, "")
	case r.GetAuthUserAdd() != nil:
		changed = l.addUser(permitted, r.GetAuthUserAdd())
	case r.GetAuthUserChangePassword() != nil:
		change := r.GetAuthUserChangePassword()
		changed = l.setPassword(min(permitted, l.has(userOf(change.GetName()))), change.GetName(), change.GetPassword(), change.GetHashedPassword())
	case r.GetAuthUserDelete() != nil:
		name := r.GetAuthUserDelete().GetName()
		changed = l.remove(unlessRoot(name == root), userOf(name))
	case r.GetAuthUserGrantRole() != nil:
		user, role := r.GetAuthUserGrantRole().GetUser(), r.GetAuthUserGrantRole().GetRole()
		roleExists := max(AnswerOf(role == root), l.has(roleOf(role)))
		changed = l.add(min(permitted, l.has(userOf(user)), roleExists), membershipOf(user, role))
	case r.GetAuthUserRevokeRole() != nil:
		user, role := r.GetAuthUserRevokeRole().GetName(), r.GetAuthUserRevokeRole().GetRole()
		changed = l.remove(unlessRoot(user == root && role == root), membershipOf(user, role))
	case r.GetAuthRoleAdd() != nil:
		name := r.GetAuthRoleAdd().GetName()
		changed = l.add(min(permitted, AnswerOf(name != "")), roleOf(name))
	case r.GetAuthRoleDelete() != nil:
		name := r.GetAuthRoleDelete().GetRole()
		changed = l.remove(unlessRoot(name == root), roleOf(name))
	case r.GetAuthRoleGrantPermission() != nil:
		name, p := r.GetAuthRoleGrantPermission().GetName(), r.GetAuthRoleGrantPermission().GetPerm()
		changed = min(permitted, l.has(roleOf(name)), IsGrantable(p))
		l.grantPermission(changed, name, p)
	case r.GetAuthRoleRevokePermission() != nil:
		revoke := r.GetAuthRoleRevokePermission()
		changed = l.remove(permitted, permissionOf(revoke.GetRole(), revoke.GetKey(), revoke.GetRangeEnd()))
	}
	if changed != No {
		l.authRevisionBound++
	}
	if changed != No && l.copiedAuthRevision != 0 && l.index > l.copiedAt {
		l.copiedAuthRevision++
	}
	if revision, err := strconv.ParseUint(l.get(authRevision).value, 10, 64); err == nil {
		l.set(changed, authRevision, strconv.FormatUint(revision+1, 10))
	} else {
		l.forget(changed, authRevision)
	}
}

// add stores a fact that has no value, and reports whether that was a change.
func (l *Ledger) add(permitted Answer, f fact) (changed Answer) {
	changed = min(permitted, l.has(f).Not())
	l.set(permitted, f, isSet)
	return changed
}

// remove drops a fact and any that depend on it, and reports whether that was a change.
func (l *Ledger) remove(permitted Answer, f fact) (changed Answer) {
	changed = min(permitted, l.has(f))
	l.set(permitted, f, "")
	// They are gone even if their owner was not there. Only the role root can be granted without a row.
	clears := permitted
	if f == roleOf(root) {
		clears = changed
	}
	for dependent := range l.dependents[f] {
		l.set(clears, dependent, "")
	}
	return changed
}

func (l *Ledger) grantPermission(effective Answer, role string, p *authpb.Permission) {
	f, access := permissionOf(role, p.GetKey(), p.GetRangeEnd()), p.GetPermType().String()
	if l.has(f) != No && l.get(f).value != access {
		l.regranted[f] = true
	}
	l.set(effective, f, access)
}

func (l *Ledger) addUser(permitted Answer, r *etcdserverpb.AuthUserAddRequest) Answer {
	name := r.GetName()
	if _, err := base64.StdEncoding.DecodeString(r.GetHashedPassword()); err != nil {
		permitted = min(permitted, Maybe)
	}
	added := l.add(min(permitted, AnswerOf(name != "")), userOf(name))
	option := ""
	if r.GetOptions().GetNoPassword() {
		option = isSet
	}
	l.set(added, fact{aspect: noPassword, subject: name}, option)
	l.setPassword(added, name, r.GetPassword(), r.GetHashedPassword())
	return added
}

func (l *Ledger) setPassword(effective Answer, user, plain, encodedHash string) (changed Answer) {
	hash, err := base64.StdEncoding.DecodeString(encodedHash)
	f := fact{aspect: password, subject: user}
	if encodedHash == "" {
		l.notePlainPassword(effective, f, plain)
	} else if effective != No {
		delete(l.passwords, f)
	}
	if err != nil || len(hash) == 0 {
		// 3.4 logs the password, which each member salts, and its auth revision counts otherwise.
		l.forget(effective, f)
		l.forget(effective, authRevision)
		return effective
	}
	l.hashes[user] = append(l.hashes[user], string(hash))
	// Releases differ on a new password for a user that should have none.
	changed = min(effective, max(Maybe, l.has(fact{aspect: noPassword, subject: user}).Not()))
	l.set(changed, f, string(hash))
	return changed
}

// IsGrantable is No for no permission, and Maybe for a range that only older releases take.
func IsGrantable(p *authpb.Permission) Answer {
	key, end := p.GetKey(), p.GetRangeEnd()
	valid := len(key) > 0 && (len(end) == 0 || bytes.Compare(key, end) < 0 || bytes.Equal(end, []byte{0}))
	return min(AnswerOf(p != nil), OnlyIf(valid))
}

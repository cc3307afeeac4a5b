package verify

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/wire"
	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	userRow    aspect = "user %[1]s"
	password   aspect = "the password of user %[1]s"
	noPassword aspect = "the option no-password for user %[1]s"
	membership aspect = "role %[2]s for user %[1]s"
	roleRow    aspect = "role %[1]s"
	permission aspect = "the permission of role %[1]s on %[2]s"
	authRow    aspect = "the row %[1]s"
)

var (
	authEnabled  = fact{authRow, snapdb.AuthEnabledKey, ""}
	authRevision = fact{authRow, snapdb.AuthRevisionKey, ""}
)

const (
	root = "root"
	// listedTwice is a range that a role has twice, so that either type may be the
	// logged one. etcd does that when two of its ranges start at the same key.
	listedTwice = "listed twice"
)

func membershipOf(user, role string) fact { return fact{membership, user, text.Word(role)} }

func permissionOf(role string, key, end []byte) fact {
	keys := text.Word(key)
	if len(end) > 0 {
		keys += " up to " + text.Word(end)
	}
	return fact{permission, role, keys}
}

func (stored facts) addAuthState(state *snapdb.State) {
	if state.AuthEnabled {
		stored[authEnabled] = isSet
	}
	// etcd takes a missing revision for its first.
	stored[authRevision] = strconv.FormatUint(max(state.AuthRevision, 1), 10)
}

func (stored facts) addUser(item *snapdb.Item) error {
	user, err := snapdb.DecodeUser(item)
	if err != nil {
		return errUnsoundRow
	}
	stored[fact{userRow, user.Name, ""}], stored[fact{password, user.Name, ""}] = isSet, storedHash(item)
	if user.NoPassword {
		stored[fact{noPassword, user.Name, ""}] = isSet
	}
	for _, role := range user.Roles {
		stored[membershipOf(user.Name, role)] = isSet
	}
	return nil
}

// storedHash reads the field that package snapdb does not hand out.
func storedHash(user *snapdb.Item) (hash string) {
	const passwordField = 2
	for f := wire.Over(user.Value); f.Next(); {
		if f.Number == passwordField {
			hash = string(f.Bytes)
		}
	}
	return hash
}

func (stored facts) addRole(item *snapdb.Item) error {
	role, err := snapdb.DecodeRole(item)
	if err != nil {
		return errUnsoundRow
	}
	stored[fact{roleRow, role.Name, ""}] = isSet
	for _, p := range role.Permissions {
		if f := permissionOf(role.Name, p.Key, p.RangeEnd); stored[f] == "" {
			stored[f] = p.Type
		} else {
			stored[f] = listedTwice
		}
	}
	return nil
}

// applyAuth follows a change of auth. Any other request it ignores.
func (l *ledger) applyAuth(r *etcdserverpb.InternalRaftRequest) {
	sender, off := r.GetHeader().GetUsername(), l.has(authEnabled).not()
	permitted := max(off, surely(sender == root), min(surely(sender != ""), l.has(membershipOf(sender, root))))
	// unlessRoot is for what etcd will not do to root while auth is on.
	unlessRoot := func(isRoot bool) certainty { return min(permitted, max(off, surely(!isRoot))) }
	changed := no
	switch {
	case r.GetAuthEnable() != nil:
		l.set(min(permitted, l.has(membershipOf(root, root))), authEnabled, isSet)
	case r.GetAuthDisable() != nil:
		changed = min(permitted, off.not())
		l.set(permitted, authEnabled, "")
	case r.GetAuthUserAdd() != nil:
		changed = l.addUser(permitted, r.GetAuthUserAdd())
	case r.GetAuthUserChangePassword() != nil:
		change := r.GetAuthUserChangePassword()
		changed = l.setPassword(min(permitted, l.has(fact{userRow, change.GetName(), ""})), change.GetName(), change.GetHashedPassword())
	case r.GetAuthUserDelete() != nil:
		name := r.GetAuthUserDelete().GetName()
		changed = l.remove(unlessRoot(name == root), fact{userRow, name, ""}, func(f fact) bool {
			return f.subject == name && (f.aspect == password || f.aspect == noPassword || f.aspect == membership)
		})
	case r.GetAuthUserGrantRole() != nil:
		user, role := r.GetAuthUserGrantRole().GetUser(), r.GetAuthUserGrantRole().GetRole()
		roleExists := max(surely(role == root), l.has(fact{roleRow, role, ""}))
		changed = l.add(min(permitted, l.has(fact{userRow, user, ""}), roleExists), membershipOf(user, role))
	case r.GetAuthUserRevokeRole() != nil:
		user, role := r.GetAuthUserRevokeRole().GetName(), r.GetAuthUserRevokeRole().GetRole()
		changed = l.remove(unlessRoot(user == root && role == root), membershipOf(user, role), nil)
	case r.GetAuthRoleAdd() != nil:
		name := r.GetAuthRoleAdd().GetName()
		changed = l.add(min(permitted, surely(name != "")), fact{roleRow, name, ""})
	case r.GetAuthRoleDelete() != nil:
		name := r.GetAuthRoleDelete().GetRole()
		changed = l.remove(unlessRoot(name == root), fact{roleRow, name, ""}, func(f fact) bool {
			return f.aspect == permission && f.subject == name || f == membershipOf(f.subject, name)
		})
	case r.GetAuthRoleGrantPermission() != nil:
		name, p := r.GetAuthRoleGrantPermission().GetName(), r.GetAuthRoleGrantPermission().GetPerm()
		changed = min(permitted, l.has(fact{roleRow, name, ""}), accepted(p))
		l.set(changed, permissionOf(name, p.GetKey(), p.GetRangeEnd()), p.GetPermType().String())
	case r.GetAuthRoleRevokePermission() != nil:
		revoke := r.GetAuthRoleRevokePermission()
		changed = l.remove(permitted, permissionOf(revoke.GetRole(), revoke.GetKey(), revoke.GetRangeEnd()), nil)
	}
	if revision, err := strconv.ParseUint(l.get(authRevision).value, 10, 64); err == nil {
		l.set(changed, authRevision, strconv.FormatUint(revision+1, 10))
	}
}

// add stores a fact that has no value, and reports whether that was a change.
func (l *ledger) add(permitted certainty, f fact) (changed certainty) {
	changed = min(permitted, l.has(f).not())
	l.set(permitted, f, isSet)
	return changed
}

// remove drops a fact and any that depend on it, and reports whether that was a change.
func (l *ledger) remove(permitted certainty, f fact, depends func(fact) bool) (changed certainty) {
	changed = min(permitted, l.has(f))
	if l.set(permitted, f, ""); depends != nil {
		l.unset(changed, depends)
	}
	return changed
}

func (l *ledger) addUser(permitted certainty, r *etcdserverpb.AuthUserAddRequest) certainty {
	name := r.GetName()
	if _, err := base64.StdEncoding.DecodeString(r.GetHashedPassword()); err != nil {
		permitted = min(permitted, maybe)
	}
	added := l.add(min(permitted, surely(name != "")), fact{userRow, name, ""})
	option := ""
	if r.GetOptions().GetNoPassword() {
		option = isSet
	}
	l.set(added, fact{noPassword, name, ""}, option)
	l.setPassword(added, name, r.GetHashedPassword())
	return added
}

func (l *ledger) setPassword(effective certainty, user, encodedHash string) (changed certainty) {
	hash, err := base64.StdEncoding.DecodeString(encodedHash)
	f := fact{password, user, ""}
	if err != nil || len(hash) == 0 {
		// 3.4 logs the password, which each member salts, and its auth revision counts otherwise.
		l.forget(effective, f)
		l.forget(effective, authRevision)
		return effective
	}
	l.hashes[user] = append(l.hashes[user], string(hash))
	// Releases differ on a new password for a user that should have none.
	changed = min(effective, max(maybe, l.has(fact{noPassword, user, ""}).not()))
	l.set(changed, f, string(hash))
	return changed
}

// accepted is maybe for a range that only older releases take.
func accepted(p *authpb.Permission) certainty {
	key, end := p.GetKey(), p.GetRangeEnd()
	valid := len(key) > 0 && (len(end) == 0 || bytes.Compare(key, end) < 0 || bytes.Equal(end, []byte{0}))
	return min(surely(p != nil), max(maybe, surely(valid)))
}

// isDamagedCopy reports whether a bcrypt hash is none of the logged ones, yet has
// the salt or the digest of one. Hashes that were made apart share neither.
func isDamagedCopy(stored string, logged []string) bool {
	const digestStart = 29
	return !slices.Contains(logged, stored) && slices.ContainsFunc(logged, func(hash string) bool {
		return min(len(hash), len(stored)) > digestStart &&
			(hash[:digestStart] == stored[:digestStart] || hash[digestStart:] == stored[digestStart:])
	})
}

package cluster

import (
	"encoding/base64"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

// loggedPasswords has the hashes that entries give each user. An entry of 3.4 gives "".
type loggedPasswords map[string][]string

func (l loggedPasswords) note(request *etcdserverpb.InternalRaftRequest) {
	if add := request.GetAuthUserAdd(); add != nil {
		l[add.GetName()] = append(l[add.GetName()], add.GetHashedPassword())
	}
	if change := request.GetAuthUserChangePassword(); change != nil {
		l[change.GetName()] = append(l[change.GetName()], change.GetHashedPassword())
	}
}

func (l loggedPasswords) saltedBy(user string, stored []byte) SaltedBy {
	switch {
	case len(stored) > 0 && slices.Contains(l[user], base64.StdEncoding.EncodeToString(stored)):
		return SaltedByProposer
	case slices.Contains(l[user], ""):
		return SaltedByMember
	}
	return ""
}

// readLog lists the changes that the entries after an index make, as far as the log has them.
func (t *Tables) readLog(m *datadir.Member, after uint64) (loggedPasswords, error) {
	passwords, leases := loggedPasswords{}, leaseUses{isLogged: map[int64]bool{}, lastPut: map[int64]uint64{}}
	first := m.Log.UnbrokenFrom(t.Latest)
	t.Since = max(first, after)
	err := model.EachEntry(m.Log, first, t.Latest, func(e *entries.Entry) {
		if e.Kind == entries.Put || e.Kind == entries.Txn || e.Kind == entries.DeleteRange { // the bulk of a log
			if e.Index > t.Since {
				leases.notePuts(e)
			}
			return
		}
		if e.Kind == entries.Unknown || e.InvalidUTF8 { // it could be about any row
			t.Since = max(t.Since, e.Index)
		}
		passwords.note(e.Request())
		if decided := leases.noteChange(e); decided > t.Changes[olderLeaseRow.hash()] {
			t.Changes[olderLeaseRow.hash()] = decided
		}
		if e.Index > t.Since {
			t.addChange(e)
		}
	})
	return passwords, err
}

// leaseUses follows the leases from before the log, of which no entry shows whether they were there.
type leaseUses struct {
	isLogged map[int64]bool
	lastPut  map[int64]uint64
}

func (u leaseUses) notePuts(e *entries.Entry) {
	for _, w := range model.OpaqueWrites(e) {
		if w.Lease != 0 && !u.isLogged[w.Lease] {
			u.lastPut[w.Lease] = e.Index
		}
	}
}

// noteChange returns the last entry whose outcome hung on such a lease, if this one grants or revokes it, or else 0.
func (u leaseUses) noteChange(e *entries.Entry) uint64 {
	r := e.Request()
	id := r.GetLeaseGrant().GetID() + r.GetLeaseRevoke().GetID()
	mayBeTaken := r.GetLeaseGrant() != nil && !u.isLogged[id] && !model.ServerMayHaveChosenID(r)
	u.isLogged[id] = true
	if mayBeTaken {
		return e.Index
	}
	return u.lastPut[id]
}

func (t *Tables) addChange(e *entries.Entry) {
	r := e.Request()
	name := rowChangedBy(r)
	if name == "" {
		return
	}
	t.Changes[name.hash()] = e.Index
	if strings.HasPrefix(string(e.Kind), "auth_") {
		t.Changes[authRevisionRow.hash()] = e.Index
	}
	if r.GetAlarm() != nil {
		t.Changes[anyAlarmRow.hash()] = e.Index
	}
	if r.GetLeaseRevoke() != nil || r.GetAuthUserDelete() != nil || r.GetAuthRoleDelete() != nil {
		t.Removals[name.hash()] = e.Index
	}
}

// rowChangedBy returns the row that a request changes if etcd accepts it, or "".
func rowChangedBy(r *etcdserverpb.InternalRaftRequest) rowName {
	switch {
	case r.GetCompaction() != nil:
		return markRow
	case r.GetLeaseGrant() != nil:
		return leaseRow(r.GetLeaseGrant().GetID())
	case r.GetLeaseRevoke() != nil:
		return leaseRow(r.GetLeaseRevoke().GetID())
	case r.GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET:
		return alarmRow(snapdb.Alarm{Member: snapdb.ID(r.GetAlarm().GetMemberID()), Type: r.GetAlarm().GetAlarm().String()})
	case r.GetAuthEnable() != nil, r.GetAuthDisable() != nil:
		return authSwitchRow
	case r.GetAuthUserAdd() != nil:
		return userRow(r.GetAuthUserAdd().GetName())
	case r.GetAuthUserDelete() != nil:
		return userRow(r.GetAuthUserDelete().GetName())
	case r.GetAuthUserChangePassword() != nil:
		return passwordRow(r.GetAuthUserChangePassword().GetName())
	case r.GetAuthUserGrantRole() != nil:
		return grantRow(r.GetAuthUserGrantRole().GetUser(), r.GetAuthUserGrantRole().GetRole())
	case r.GetAuthUserRevokeRole() != nil:
		return grantRow(r.GetAuthUserRevokeRole().GetName(), r.GetAuthUserRevokeRole().GetRole())
	case r.GetAuthRoleAdd() != nil:
		return roleRow(r.GetAuthRoleAdd().GetName())
	case r.GetAuthRoleDelete() != nil:
		return roleRow(r.GetAuthRoleDelete().GetRole())
	case r.GetAuthRoleGrantPermission() != nil:
		grant := r.GetAuthRoleGrantPermission()
		return permissionRow(grant.GetName(), grant.GetPerm().GetKey(), grant.GetPerm().GetRangeEnd())
	case r.GetAuthRoleRevokePermission() != nil:
		revoke := r.GetAuthRoleRevokePermission()
		return permissionRow(revoke.GetRole(), revoke.GetKey(), revoke.GetRangeEnd())
	}
	return ""
}

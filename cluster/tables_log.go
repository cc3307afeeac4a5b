package cluster

import (
	"encoding/base64"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
)

// rowHistory is what the log adds to the digests of the rows.
type rowHistory struct {
	// hashes has those that entries give each user. An entry of 3.4 gives "".
	hashes map[string][]string
	// granted has the last grant of each lease, and revoked the leases among the Removals.
	granted map[int64]uint64
	revoked map[int64]bool
}

func (h *rowHistory) note(index uint64, request *etcdserverpb.InternalRaftRequest) {
	if add := request.GetAuthUserAdd(); add != nil {
		h.hashes[add.GetName()] = append(h.hashes[add.GetName()], add.GetHashedPassword())
	}
	if change := request.GetAuthUserChangePassword(); change != nil {
		h.hashes[change.GetName()] = append(h.hashes[change.GetName()], change.GetHashedPassword())
	}
	if grant := request.GetLeaseGrant(); grant != nil {
		h.granted[grant.GetID()] = index
	}
}

func (h *rowHistory) saltedBy(user string, stored []byte) SaltedBy {
	switch logged := h.hashes[user]; {
	case len(stored) > 0 && slices.Contains(logged, base64.StdEncoding.EncodeToString(stored)):
		return SaltedByProposer
	case slices.Contains(logged, ""):
		return SaltedByMember
	}
	return ""
}

// readLog lists the changes that the entries after an index make, as far as the log has them.
func (t *Tables) readLog(m *datadir.Member, after uint64) (*rowHistory, error) {
	history := &rowHistory{hashes: map[string][]string{}, granted: map[int64]uint64{}, revoked: map[int64]bool{}}
	first := m.Log.UnbrokenFrom(t.Latest)
	t.Since = max(first, after)
	var e entries.Entry
	for raw, err := range m.Log.Entries(first+1, t.Latest) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		if e.Kind == entries.Put || e.Kind == entries.Txn || e.Kind == entries.DeleteRange { // the bulk of a log
			continue
		}
		if e.Kind == entries.Unknown || e.InvalidUTF8 { // it could be about any row
			t.Since = max(t.Since, e.Index)
		}
		history.note(e.Index, e.Request())
		if e.Index > t.Since {
			t.addChange(&e, history)
		}
	}
	return history, nil
}

func (t *Tables) addChange(e *entries.Entry, history *rowHistory) {
	r := e.Request()
	name := rowChangedBy(r)
	if name == "" {
		return
	}
	t.Changes[name.hash()] = e.Index
	if strings.HasPrefix(string(e.Kind), "auth_") {
		t.Changes[authRevisionRow.hash()] = e.Index
		t.AuthChanges = append(t.AuthChanges, e.Index)
	}
	if revoke := r.GetLeaseRevoke(); revoke != nil {
		history.revoked[revoke.GetID()] = true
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

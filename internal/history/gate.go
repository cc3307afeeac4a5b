package history

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/align"
	"github.com/etcdmend/etcdmend/snapdb"
)

// authChanges are the requests that can raise the auth revision.
var authChanges = []entries.Kind{
	"auth_disable", "auth_user_add", "auth_user_delete", "auth_user_change_password", "auth_user_grant_role", "auth_user_revoke_role",
	"auth_role_add", "auth_role_delete", "auth_role_grant_permission", "auth_role_revoke_permission",
}

// gate is what can make etcd refuse a write that is not yet applied.
type gate struct {
	// alarm and auth are set if they may be on, and authRevision is at least the true one.
	alarm, auth  bool
	authRevision uint64
	leases       map[int64]answer
	// otherLeases is whether a lease that is not in leases exists.
	otherLeases answer
}

func newGate(state *snapdb.State) *gate {
	return &gate{alarm: len(state.Alarms) > 0, auth: state.AuthEnabled, authRevision: max(state.AuthRevision, 1), leases: map[int64]answer{}}
}

func (g *gate) loadLease(item *snapdb.Item) error {
	lease, err := snapdb.DecodeLease(item)
	g.leases[lease.ID] = yes
	return err
}

func (g *gate) forget() {
	clear(g.leases)
	g.otherLeases = maybe
}

func (g *gate) hasLease(id int64) answer {
	if known, ok := g.leases[id]; ok {
		return known
	}
	return g.otherLeases
}

// doubt says why a request may be refused whichever path it takes.
func (g *gate) doubt(request *etcdserverpb.InternalRaftRequest) Doubt {
	header := request.GetHeader()
	// Even root is denied if auth changed after it logged in.
	currentRoot := header.GetUsername() == "root" && header.GetAuthRevision() >= g.authRevision
	switch {
	case (g.auth || header.GetUsername() != "") && !currentRoot:
		return MayBeDenied
	case g.alarm || align.ReadsRevision(request.GetTxn()):
		return MayBeRejected
	}
	return Certain
}

// admits says whether the leases and keys that a path needs are there.
func (g *gate) admits(path *align.Path, k *keys) answer {
	result := yes
	for _, w := range path.Writes {
		if w.Put.GetLease() != 0 {
			result = min(result, g.hasLease(w.Put.GetLease()))
		}
		if w.Put.GetIgnoreValue() || w.Put.GetIgnoreLease() {
			result = min(result, k.state(w.Put.GetKey()).exists)
		}
	}
	return result
}

// pass moves to after a request.
func (g *gate) pass(kind entries.Kind, request *etcdserverpb.InternalRaftRequest) {
	ran := max(maybe, answerOf(g.doubt(request) == Certain))
	switch {
	case kind == entries.LeaseGrant: // needs no permission
		id := request.GetLeaseGrant().GetID()
		g.leases[id] = max(g.hasLease(id), maybe, answerOf(!g.alarm))
	case kind == entries.LeaseRevoke:
		id := request.GetLeaseRevoke().GetID()
		g.leases[id] = min(g.hasLease(id), yes-ran)
	case request.GetAlarm().GetAction() == etcdserverpb.AlarmRequest_ACTIVATE:
		g.alarm = true
	case request.GetAuthEnable() != nil:
		g.auth = true
	case slices.Contains(authChanges, kind):
		g.authRevision++
		g.auth = g.auth && (request.GetAuthDisable() == nil || ran != yes)
	}
}

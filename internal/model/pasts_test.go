package model

import (
	"encoding/base64"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type edit = *pb.InternalRaftRequest

func addUser(hash string) edit {
	return &pb.InternalRaftRequest{AuthUserAdd: &pb.AuthUserAddRequest{Name: "u", HashedPassword: base64.StdEncoding.EncodeToString([]byte(hash))}}
}

func changePassword(hash string) edit {
	return &pb.InternalRaftRequest{AuthUserChangePassword: &pb.AuthUserChangePasswordRequest{Name: "u", HashedPassword: base64.StdEncoding.EncodeToString([]byte(hash))}}
}

func editsOfRole(name string) []edit {
	permit := func(access authpb.Permission_Type) edit {
		return &pb.InternalRaftRequest{AuthRoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: &authpb.Permission{PermType: access, Key: []byte("k")}}}
	}
	return []edit{
		{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: name}},
		permit(authpb.Permission_READ),
		permit(authpb.Permission_WRITE),
		{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "u", Role: name}},
		{AuthUserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: "u", Role: name}},
		{AuthRoleRevokePermission: &pb.AuthRoleRevokePermissionRequest{Role: name, Key: []byte("k")}},
		{AuthRoleDelete: &pb.AuthRoleDeleteRequest{Role: name}},
	}
}

// accountsAfter runs a log from a cluster's birth, where the ledger is exact.
func accountsAfter(t *testing.T, log []edit) map[fact]string {
	l := &Ledger{ctx: t.Context(), hashes: map[string][]string{}}
	l.Forget()
	l.openAtBirth()
	for i, r := range log {
		l.Pass(uint64(i+1), r)
	}
	facts := map[fact]string{}
	for f, b := range l.beliefs {
		if b.value != "" && f.aspect != authRow {
			facts[f] = b.value
		}
	}
	return facts
}

// passesAudit holds accounts to a log of which the start is purged.
func passesAudit(t *testing.T, facts map[fact]string, log []edit) bool {
	s, between := &stored{facts: facts, allAuth: true}, newEdits()
	for _, r := range log {
		between.add(r)
	}
	l := &Ledger{ctx: t.Context(), hashes: map[string][]string{}}
	l.Forget()
	l.openAuth(s, between)
	l.openPasts(s, between)
	l.openAlarms(nil, nil)
	for i, r := range log {
		l.Pass(uint64(i+1), r)
	}
	mismatches, err := l.audit(s)
	if err != nil {
		t.Fatal(err)
	}
	return len(mismatches) == 0
}

func TestAuditPassesJustTheAccountsThatSomePastLeadsTo(t *testing.T) {
	edits := slices.Concat(editsOfRole("r"), editsOfRole("s"), []edit{addUser("A"), changePassword("B"), {AuthUserDelete: &pb.AuthUserDeleteRequest{Name: "u"}}})
	// Each state that the edits can make is here, with a shortest log that makes it.
	origins, states := [][]edit{nil}, []map[fact]string{{}}
	for i := 0; i < len(origins); i++ {
		for _, r := range append([]edit{changePassword("old")}, edits...) {
			log := slices.Concat(origins[i], []edit{r})
			if state := accountsAfter(t, log); !slices.ContainsFunc(states, func(other map[fact]string) bool { return maps.Equal(other, state) }) {
				origins, states = append(origins, log), append(states, state)
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		log := make([]edit, 1+random.IntN(7))
		for i := range log {
			log[i] = edits[random.IntN(len(edits))]
		}
		var ends []map[fact]string
		for _, origin := range origins {
			ends = append(ends, accountsAfter(t, slices.Concat(origin, log)))
		}
		for _, state := range states {
			isReached := slices.ContainsFunc(ends, func(end map[fact]string) bool { return maps.Equal(end, state) })
			if passes := passesAudit(t, state, log); passes != isReached {
				t.Fatalf("passes: %t, some past leads to it: %t\n%v\nafter %v", passes, isReached, state, log)
			}
		}
	}
}

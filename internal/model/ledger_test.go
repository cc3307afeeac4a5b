package model_test

import (
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
)

// ledgerAfter returns the ledger of a new cluster that has applied some requests.
func ledgerAfter(t *testing.T, log []*pb.InternalRaftRequest) *model.Ledger {
	t.Helper()
	m := waltest.Open(t, 1, waltest.From(1, log...))
	ledger, err := model.OpenLedger(m, m.Current().Backend, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, r := range log {
		ledger.Pass(uint64(i+1), r)
	}
	return ledger
}

func alarmRequest(action pb.AlarmRequest_AlarmAction, kind pb.AlarmType) *pb.InternalRaftRequest {
	return &pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: action, Alarm: kind, MemberID: 1}}
}

func nestedPut(key string) *pb.InternalRaftRequest {
	put := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}}
	inner := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: []*pb.RequestOp{put}}}}
	return &pb.InternalRaftRequest{Txn: &pb.TxnRequest{Success: []*pb.RequestOp{inner}}}
}

func TestAdmits(t *testing.T) {
	type log = []*pb.InternalRaftRequest
	own := &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte("a"), RangeEnd: []byte("c")}
	auth := log{
		{AuthUserAdd: &pb.AuthUserAddRequest{Name: "root"}},
		{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}},
		{AuthUserAdd: &pb.AuthUserAddRequest{Name: "alice"}},
		{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: "own"}},
		{AuthRoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: "own", Perm: own}},
		{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "alice", Role: "own"}},
		{AuthEnable: &pb.AuthEnableRequest{}},
	}
	const current = 7
	by := func(user string, revision uint64, r *pb.InternalRaftRequest) *pb.InternalRaftRequest {
		r.Header = &pb.RequestHeader{ID: 1, Username: user, AuthRevision: revision}
		return r
	}
	put := func(key string) *pb.InternalRaftRequest { return waltest.Put(key, "value") }
	noSpace := log{alarmRequest(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE)}
	corrupt := log{alarmRequest(pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT)}
	spaceCleared := log{alarmRequest(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE)}
	roleDeleted := log{by("root", current, &pb.InternalRaftRequest{AuthRoleDelete: &pb.AuthRoleDeleteRequest{Role: "own"}})}
	for name, test := range map[string]struct {
		log     log
		request *pb.InternalRaftRequest
		want    model.Answer
	}{
		"a permitted key":               {auth, by("alice", current, put("b")), model.Yes},
		"a permitted range":             {auth, by("alice", current, waltest.Delete("b", "c")), model.Yes},
		"another key":                   {auth, by("alice", current, put("c")), model.No},
		"another key, nested":           {auth, by("alice", current, nestedPut("c")), model.Maybe},
		"another key, under an alarm":   {slices.Concat(auth, noSpace), by("alice", current, waltest.Delete("c", "")), model.Maybe},
		"a key of a deleted role":       {slices.Concat(auth, roleDeleted), by("alice", current+1, put("b")), model.No},
		"no user":                       {auth, put("b"), model.No},
		"root with an old token":        {auth, by("root", current-1, put("c")), model.Maybe},
		"a put with no space":           {noSpace, put("a"), model.No},
		"a nested put with no space":    {noSpace, nestedPut("a"), model.Maybe},
		"a delete with no space":        {noSpace, waltest.Delete("a", ""), model.Yes},
		"a put once there is space":     {slices.Concat(noSpace, spaceCleared), put("a"), model.Yes},
		"a delete when corrupt":         {corrupt, waltest.Delete("a", ""), model.No},
		"one of two alarms was cleared": {slices.Concat(corrupt, noSpace, spaceCleared), put("a"), model.Maybe},
	} {
		t.Run(name, func(t *testing.T) {
			if got := ledgerAfter(t, test.log).Admits(test.request); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

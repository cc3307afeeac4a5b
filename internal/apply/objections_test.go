package apply

import (
	"math/rand/v2"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/release"
)

// requests makes random ones, on so few keys, leases and users that they meet.
type requests struct{ *rand.Rand }

func pick[T any](r requests, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r requests) key() []byte {
	return []byte(pick(r, "both", "both", "both", "read", "write", "none"))
}
func (r requests) lease() int64 { return pick[int64](r, 0, 0, 0, 1, 2, -3) }
func (r requests) rarely() bool { return r.IntN(5) == 0 }

func (r requests) put() *pb.PutRequest {
	return &pb.PutRequest{Key: r.key(), Lease: r.lease(), PrevKv: r.rarely()}
}

func (r requests) deleteRange() *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: r.key(), RangeEnd: pick(r, nil, nil, []byte{0}), PrevKv: r.rarely()}
}

func (r requests) txn(depth int) *pb.TxnRequest {
	txn := &pb.TxnRequest{Success: r.ops(depth), Failure: r.ops(depth)}
	if r.rarely() {
		txn.Compare = []*pb.Compare{{Key: r.key(), Result: pb.Compare_GREATER}}
	}
	return txn
}

func (r requests) ops(depth int) (ops []*pb.RequestOp) {
	for range r.IntN(3) {
		op := &pb.RequestOp{}
		switch r.IntN(min(4, 3+depth)) {
		case 0:
			op.Request = &pb.RequestOp_RequestPut{RequestPut: r.put()}
		case 1:
			op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r.deleteRange()}
		case 2:
			op.Request = &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: r.key(), Revision: pick[int64](r, 0, 0, 1, 1<<40)}}
		case 3:
			op.Request = &pb.RequestOp_RequestTxn{RequestTxn: r.txn(depth - 1)}
		}
		ops = append(ops, op)
	}
	return ops
}

func (r requests) next(authRevision uint64) *pb.InternalRaftRequest {
	request := &pb.InternalRaftRequest{Header: &pb.RequestHeader{
		Username:     pick(r, "root", "bob", "bob", "bob", ""),
		AuthRevision: pick(r, authRevision, authRevision, authRevision, authRevision-1),
	}}
	switch r.IntN(10) {
	case 0:
		request.Put = r.put()
	case 1:
		request.DeleteRange = r.deleteRange()
	case 2:
		request.LeaseGrant = &pb.LeaseGrantRequest{ID: r.lease(), TTL: 60}
	case 3:
		request.LeaseRevoke = &pb.LeaseRevokeRequest{ID: r.lease()}
	case 4:
		request.Alarm = &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pick(r, noSpace, corrupt)}
		if r.rarely() {
			request.Alarm.Action = pb.AlarmRequest_ACTIVATE
		}
	default:
		request.Txn = r.txn(2)
	}
	return request
}

func openWithUsers(t *testing.T) *Applier {
	a, err := Open(filepath.Join(t.TempDir(), "db"), release.V(7, 0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := a.Close(); err != nil {
			t.Error(err)
		}
	})
	var setup []*pb.InternalRaftRequest
	for _, name := range []string{"root", "bob"} {
		setup = append(setup,
			&pb.InternalRaftRequest{AuthUserAdd: &pb.AuthUserAddRequest{Name: name}},
			&pb.InternalRaftRequest{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: name}},
			&pb.InternalRaftRequest{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: name, Role: name}})
	}
	for key, kind := range map[string]authpb.Permission_Type{"both": authpb.Permission_READWRITE, "read": authpb.Permission_READ, "write": authpb.Permission_WRITE} {
		grant := &pb.AuthRoleGrantPermissionRequest{Name: "bob", Perm: &authpb.Permission{Key: []byte(key), PermType: kind}}
		setup = append(setup, &pb.InternalRaftRequest{AuthRoleGrantPermission: grant})
	}
	for _, request := range append(setup, &pb.InternalRaftRequest{AuthEnable: &pb.AuthEnableRequest{}}) {
		a.run(a.applier, request)
		if a.result.Err != nil {
			t.Fatal(a.result.Err)
		}
	}
	return a
}

// The objections and the effect are a model of etcd's checks. For the linked
// release, etcd's own applier can say whether the model is right.
func TestModelPredictsTheLinkedApplier(t *testing.T) {
	a, r := openWithUsers(t), requests{rand.New(rand.NewPCG(1, 1))}
	var written, stopped int
	for range 20_000 {
		request := r.next(a.auth.Revision())
		allowed := a.objectionsTo(request).allow(process{enforces: a.alarms.strictest()})
		writes, before := a.effectOf(request) == newRevision, a.Revision()

		a.run(a.applier, request)
		if wrote := a.Revision() > before; wrote != (allowed && writes) {
			t.Fatalf("allowed: %t, writes: %t, but etcd wrote: %t, with %v, on %v", allowed, writes, wrote, a.result.Err, request)
		}
		switch {
		case writes && allowed:
			written++
		case writes:
			stopped++
			a.runUnchecked(request)
			if a.Revision() != before+1 {
				t.Fatalf("without checks it still fails, with %v: %v", a.result.Err, request)
			}
		}
	}
	if min(written, stopped) < 1000 {
		t.Fatalf("only %d writes ran and %d were stopped", written, stopped)
	}
}

package timeline_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// clients sends random requests, with what it has learned from the answers.
type clients struct {
	*history
	random *rand.Rand
	keys   int
	// seen has each key's mod revisions, with 0 for when it was absent.
	seen    map[string][]int64
	leaseOf map[string]int64
	// Leases above revoked and up to granted are live.
	granted, revoked int64
}

func newClients(h *history, random *rand.Rand, keys int) *clients {
	return &clients{history: h, random: random, keys: keys, seen: map[string][]int64{}, leaseOf: map[string]int64{}}
}

func (c *clients) chance(percent int) bool { return c.random.IntN(100) < percent }

func (c *clients) key() string { return fmt.Sprintf("/key/%04d", c.random.IntN(c.keys)) }

func (c *clients) uniqueValue() []byte { return fmt.Appendf(nil, "value %06d", len(c.entries)) }

// modRevision is the key's, or some versions stale.
func (c *clients) modRevision(key string, stale int) int64 {
	if seen := c.seen[key]; stale < len(seen) {
		return seen[len(seen)-1-stale]
	}
	return 0
}

func (c *clients) txn(txn *pb.TxnRequest) {
	did := c.apply(&pb.InternalRaftRequest{Txn: txn})
	for _, op := range did.writes {
		c.note(op, did)
	}
}

func (c *clients) note(op *pb.RequestOp, did truth) {
	if put := op.GetRequestPut(); put != nil {
		key := string(put.GetKey())
		c.seen[key], c.leaseOf[key] = append(c.seen[key], did.revision), put.GetLease()
	} else {
		c.noteDeleted(string(op.GetRequestDeleteRange().GetKey()))
	}
}

func (c *clients) noteDeleted(key string) {
	c.seen[key] = append(c.seen[key], 0)
	delete(c.leaseOf, key)
}

func (c *clients) blind(op *pb.RequestOp) {
	c.note(op, c.apply(&pb.InternalRaftRequest{Put: op.GetRequestPut(), DeleteRange: op.GetRequestDeleteRange()}))
}

func (c *clients) grant() {
	c.granted++
	c.apply(&pb.InternalRaftRequest{LeaseGrant: &pb.LeaseGrantRequest{ID: c.granted, TTL: 3600}})
}

func (c *clients) revokeOldest() {
	c.revoked++
	c.apply(&pb.InternalRaftRequest{LeaseRevoke: &pb.LeaseRevokeRequest{ID: c.revoked}})
	for key, lease := range c.leaseOf {
		if lease == c.revoked {
			c.noteDeleted(key)
		}
	}
}

func put(request *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: request}}
}

func remove(key, end string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
}

func get(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key)}}}
}

func modIs(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// likeKubernetes sends one request as an API server would: nearly always a txn
// on one key's mod revision, which a sixth of the time is stale.
func (c *clients) likeKubernetes() {
	key, stale := c.key(), 0
	if c.chance(17) {
		stale = 1 + c.random.IntN(2)
	}
	write := put(&pb.PutRequest{Key: []byte(key), Value: c.uniqueValue()})
	switch roll := c.random.IntN(100); {
	case roll < 2:
		c.grant()
		return
	case roll < 4 && c.granted-c.revoked > 1:
		c.revokeOldest()
		return
	case roll < 7:
		c.blind(write)
		return
	case roll < 17 && c.granted > 0:
		key = fmt.Sprint("/events/", len(c.entries))
		write = put(&pb.PutRequest{Key: []byte(key), Value: c.uniqueValue(), Lease: c.granted})
	case roll < 27 && c.modRevision(key, stale) != 0:
		write = remove(key, "")
	}
	c.txn(&pb.TxnRequest{Compare: []*pb.Compare{modIs(key, c.modRevision(key, stale))}, Success: []*pb.RequestOp{write}, Failure: []*pb.RequestOp{get(key)}})
}

// bumpAmid raises the revision with no entry, somewhere among requests.
func (c *clients) bumpAmid(request func()) {
	before := c.random.IntN(logLength + 1)
	repeat(before, request)
	if c.chance(50) {
		c.bump(1+c.random.Int64N(1000), true)
	} else {
		c.bump(1_000_000_000, false)
	}
	repeat(logLength-before, request)
}

// anyRequest sends one request of any shape, with values that repeat.
func (c *clients) anyRequest() {
	switch roll := c.random.IntN(100); {
	case roll < 4:
		c.grant()
	case roll < 8 && c.revoked <= c.granted:
		c.revokeOldest()
	case roll < 50:
		c.blind(c.anyWrite(c.key()))
	default:
		c.txn(c.anyTxn(2, nil))
	}
}

func (c *clients) commonValue() []byte { return []byte{byte('a' + c.random.IntN(3))} }

func (c *clients) anyWrite(key string) *pb.RequestOp {
	request := &pb.PutRequest{Key: []byte(key), Value: c.commonValue()}
	switch roll := c.random.IntN(100); {
	case roll < 15:
		return remove(key, "")
	case roll < 21:
		return remove(key, c.key())
	case roll < 36:
		request.Lease = c.revoked + c.random.Int64N(3)
	case roll < 39:
		request.Value, request.IgnoreValue = nil, true
	case roll < 42:
		request.IgnoreLease = true
	case roll < 60:
		request.Value = c.uniqueValue()
	}
	return put(request)
}

// anyTxn writes no key twice, which etcd would refuse before the log.
func (c *clients) anyTxn(depth int, taken []*pb.RequestOp) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	for range c.random.IntN(3) {
		txn.Compare = append(txn.Compare, c.anyCompare())
	}
	for _, branch := range []*[]*pb.RequestOp{&txn.Success, &txn.Failure} {
		taken := slices.Clone(taken)
		for range c.random.IntN(3) {
			op := c.anyWrite(c.key())
			if !slices.ContainsFunc(taken, func(other *pb.RequestOp) bool { return touches(op, other) || touches(other, op) }) {
				*branch, taken = append(*branch, op), append(taken, op)
			}
		}
		if depth > 0 && c.chance(20) {
			*branch = append(*branch, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: c.anyTxn(depth-1, taken)}})
		}
	}
	return txn
}

// touches reports whether op writes the key that other puts.
func touches(op, other *pb.RequestOp) bool {
	key, del := string(other.GetRequestPut().GetKey()), op.GetRequestDeleteRange()
	return key != "" && (key == string(op.GetRequestPut().GetKey()) || key == string(del.GetKey()) ||
		string(del.GetKey()) < key && key < string(del.GetRangeEnd()))
}

func (c *clients) anyCompare() *pb.Compare {
	key := c.key()
	compare := modIs(key, c.modRevision(key, c.random.IntN(2)))
	switch c.random.IntN(8) {
	case 0:
		compare.Target, compare.TargetUnion = pb.Compare_VALUE, &pb.Compare_Value{Value: c.commonValue()}
	case 1:
		compare.Target, compare.TargetUnion = pb.Compare_VERSION, &pb.Compare_Version{Version: c.random.Int64N(3)}
	case 2:
		compare.Target, compare.TargetUnion = pb.Compare_CREATE, &pb.Compare_CreateRevision{CreateRevision: c.modRevision(key, 1)}
	case 3:
		compare.Target, compare.TargetUnion = pb.Compare_LEASE, &pb.Compare_Lease{Lease: c.granted}
	case 4:
		compare.RangeEnd = []byte(c.key())
	}
	if c.chance(40) {
		compare.Result = pb.Compare_CompareResult(c.random.IntN(4))
	}
	return compare
}

// enableAuth lets the user "half" write half of the keys, and returns the headers
// of those who then send requests: it, root, root with an old token, and nobody.
func (c *clients) enableAuth() []*pb.RequestHeader {
	half := &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte("/key/"), RangeEnd: fmt.Appendf(nil, "/key/%04d", c.keys/2)}
	changes := []*pb.InternalRaftRequest{
		{AuthUserAdd: &pb.AuthUserAddRequest{Name: "root"}},
		{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}},
		{AuthUserAdd: &pb.AuthUserAddRequest{Name: "half"}},
		{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: "half"}},
		{AuthRoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: "half", Perm: half}},
		{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "half", Role: "half"}},
	}
	for _, change := range append(changes, &pb.InternalRaftRequest{AuthEnable: &pb.AuthEnableRequest{}}) {
		c.apply(change)
	}
	revision := uint64(1 + len(changes))
	root := &pb.RequestHeader{ID: 1, Username: "root", AuthRevision: revision}
	return []*pb.RequestHeader{root, root, root, {ID: 1, Username: "half", AuthRevision: revision}, {ID: 1, Username: "root", AuthRevision: 1}, {ID: 1}}
}

func (c *clients) alarm(action pb.AlarmRequest_AlarmAction) {
	c.apply(&pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: action, MemberID: 1, Alarm: pb.AlarmType_NOSPACE}})
}

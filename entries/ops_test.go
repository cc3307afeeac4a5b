package entries

import (
	"bytes"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"pgregory.net/rapid"
)

func opsOf(e *Entry) (ops []Op) {
	e.Ops(func(op Op) { ops = append(ops, op) })
	return ops
}

func opsOfRequest(r *pb.InternalRaftRequest) []Op {
	return opsOfMessages(r.GetRange(), r.GetPut(), r.GetDeleteRange(), r.GetTxn())
}

func opsOfMessages(get *pb.RangeRequest, put *pb.PutRequest, del *pb.DeleteRangeRequest, txn *pb.TxnRequest) (ops []Op) {
	switch {
	case get != nil:
		return []Op{{GetOp, KeyRange{get.GetKey(), get.GetRangeEnd()}}}
	case put != nil:
		return []Op{{PutOp, KeyRange{Key: put.GetKey()}}}
	case del != nil:
		return []Op{{DeleteOp, KeyRange{del.GetKey(), del.GetRangeEnd()}}}
	}
	for _, compare := range txn.GetCompare() {
		ops = append(ops, Op{CompareOp, KeyRange{compare.GetKey(), compare.GetRangeEnd()}})
	}
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		ops = append(ops, opsOfMessages(op.GetRequestRange(), op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())...)
	}
	return ops
}

func TestContains(t *testing.T) {
	keys := []string{"a", "b", "b\x00", "c", "d"}
	for end, want := range map[string][]string{"": {"b"}, "d": {"b", "b\x00", "c"}, "\x00": keys[1:], "b": nil, "a": nil} {
		r := KeyRange{[]byte("b"), []byte(end)}
		got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !r.Contains([]byte(key)) })
		equal(t, "keys from b to "+end, got, want)
	}
}

var edgeBytes = []byte{0, 1, 0xfe, 0xff}

func shortKey() *rapid.Generator[[]byte] { return rapid.SliceOfN(rapid.SampledFrom(edgeBytes), 0, 2) }

func everyShortKey() [][]byte {
	keys := [][]byte{{}}
	for _, a := range edgeBytes {
		keys = append(keys, []byte{a})
		for _, b := range edgeBytes {
			keys = append(keys, []byte{a, b})
		}
	}
	return keys
}

func TestPrefixRangeHoldsExactlyThePrefix(t *testing.T) {
	for _, prefix := range everyShortKey() {
		for _, key := range everyShortKey() {
			if got := PrefixRange(prefix).Contains(key); got != bytes.HasPrefix(key, prefix) {
				t.Errorf("prefix %x, key %x: got %v", prefix, key, got)
			}
		}
	}
}

func TestOverlapsMeansACommonKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := KeyRange{shortKey().Draw(t, "key"), shortKey().Draw(t, "end")}
		s := KeyRange{shortKey().Draw(t, "key"), shortKey().Draw(t, "end")}
		common := slices.ContainsFunc(everyShortKey(), func(key []byte) bool { return r.Contains(key) && s.Contains(key) })
		equal(t, "overlaps", r.Overlaps(s), common)
	})
}

package entries

import (
	"bytes"

	"github.com/etcdmend/etcdmend/internal/wire"
)

// OpType is what a request does to a key or range.
type OpType string

// The operations on keys.
const (
	PutOp     OpType = "put"
	DeleteOp  OpType = "delete"
	GetOp     OpType = "get"
	CompareOp OpType = "compare"
)

// Op is one operation on a key or a range. Its bytes alias the entry.
type Op struct {
	Type OpType
	KeyRange
}

// KeyRange is a key, or the range [Key, End), as etcd's API gives one. An End
// of one zero byte means every key from Key on.
type KeyRange struct {
	Key, End []byte
}

// PrefixRange returns the range of all keys that start with prefix.
func PrefixRange(prefix []byte) KeyRange {
	end := []byte{0}
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] < 0xff {
			end = append(bytes.Clone(prefix[:i]), prefix[i]+1)
			break
		}
	}
	return KeyRange{Key: prefix, End: end}
}

// Contains reports whether key lies in the range.
func (r KeyRange) Contains(key []byte) bool {
	if len(r.End) == 0 {
		return bytes.Equal(r.Key, key)
	}
	openEnded := len(r.End) == 1 && r.End[0] == 0
	return bytes.Compare(r.Key, key) <= 0 && (openEnded || bytes.Compare(key, r.End) < 0)
}

// Overlaps reports whether some key lies in both ranges.
func (r KeyRange) Overlaps(s KeyRange) bool {
	inBoth := func(key []byte) bool { return r.Contains(key) && s.Contains(key) }
	return inBoth(r.Key) || inBoth(s.Key)
}

// Ops calls visit for each operation on keys in the request. For a txn that is
// its compares and both branches, at any depth: the log does not say which ran.
func (e *Entry) Ops(visit func(Op)) {
	switch e.Kind {
	case Put:
		visit(Op{PutOp, KeyRange{Key: fieldBytes(e.body, 1)}})
	case DeleteRange:
		visit(Op{DeleteOp, rangeOf(e.body)})
	case "range":
		visit(Op{GetOp, rangeOf(e.body)})
	case Txn:
		txnOps(e.body, visit)
	default:
	}
}

func rangeOf(request []byte) KeyRange {
	return KeyRange{fieldBytes(request, 1), fieldBytes(request, 2)}
}

func txnOps(txn []byte, visit func(Op)) {
	for part := wire.Over(txn); part.Next(); {
		if part.Number == 1 {
			visit(Op{CompareOp, KeyRange{fieldBytes(part.Bytes, 3), fieldBytes(part.Bytes, 64)}})
			continue
		}
		for op := wire.Over(part.Bytes); part.Number <= 3 && op.Next(); {
			switch op.Number {
			case 1:
				visit(Op{GetOp, rangeOf(op.Bytes)})
			case 2:
				visit(Op{PutOp, KeyRange{Key: fieldBytes(op.Bytes, 1)}})
			case 3:
				visit(Op{DeleteOp, rangeOf(op.Bytes)})
			case 4:
				txnOps(op.Bytes, visit)
			}
		}
	}
}

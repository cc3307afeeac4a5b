package align

import (
	"cmp"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Operand is the number that a compare is against. Only one of these is set.
func Operand(c *etcdserverpb.Compare) int64 {
	return cmp.Or(c.GetModRevision(), c.GetCreateRevision(), c.GetVersion(), c.GetLease())
}

// allows reports whether what is known of the keys leaves the path open.
func (s *store) allows(path *Path, know func(string) fact) bool {
	for _, condition := range path.Conditions {
		allHold, oneFails := true, false
		for _, c := range condition.Compares {
			holds, sure := s.evaluate(c, know(string(c.GetKey())))
			allHold, oneFails = allHold && sure && holds, oneFails || sure && !holds
		}
		if condition.Hold && oneFails || !condition.Hold && allHold {
			return false
		}
	}
	return true
}

func (s *store) evaluate(c *etcdserverpb.Compare, f fact) (holds, sure bool) {
	target, result := c.GetTarget(), c.GetResult()
	var order int
	switch {
	case len(c.GetRangeEnd()) > 0 || f.presence != present && f.presence != absent:
		return false, false
	case f.presence == absent && target == etcdserverpb.Compare_VALUE:
		return false, true
	case f.presence == absent:
		order = cmp.Compare(0, Operand(c))
	case target == etcdserverpb.Compare_MOD && f.modified != 0:
		order = cmp.Compare(f.modified, Operand(c))
	case f.record == nil && Operand(c) == 0 && target != etcdserverpb.Compare_VALUE && target != etcdserverpb.Compare_LEASE:
		order = 1
	case f.record == nil:
		return false, false
	case target == etcdserverpb.Compare_VALUE: // a hash has no order
		same := f.record.value == s.hash(c.GetValue())
		return same == (result == etcdserverpb.Compare_EQUAL) && (same || result == etcdserverpb.Compare_NOT_EQUAL),
			same || result == etcdserverpb.Compare_EQUAL || result == etcdserverpb.Compare_NOT_EQUAL
	case target == etcdserverpb.Compare_CREATE:
		order = cmp.Compare(f.record.created, Operand(c))
	case target == etcdserverpb.Compare_VERSION:
		order = cmp.Compare(int64(f.record.version), Operand(c))
	default:
		order = cmp.Compare(f.record.lease, Operand(c))
	}
	return Satisfies(result, order), true
}

// Satisfies reports whether a compare holds, given how the stored side orders
// against the compare's own.
func Satisfies(result etcdserverpb.Compare_CompareResult, order int) bool {
	switch result {
	case etcdserverpb.Compare_EQUAL:
		return order == 0
	case etcdserverpb.Compare_NOT_EQUAL:
		return order != 0
	case etcdserverpb.Compare_GREATER:
		return order > 0
	default:
		return order < 0
	}
}

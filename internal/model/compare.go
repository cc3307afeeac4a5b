package model

import (
	"bytes"
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
)

// Takes says whether a request's compares would lead it down a path.
func (k *Keys) Takes(path *Path) Answer { return path.Taken(k.holds) }

// Taken says whether a request takes the path, given whether each compare holds.
func (p *Path) Taken(holds func(*etcdserverpb.Compare) Answer) Answer {
	result := Yes
	for _, condition := range p.Conditions {
		allHold := Yes
		for _, c := range condition.Compares {
			allHold = min(allHold, holds(c))
		}
		if condition.Hold {
			result = min(result, allHold)
		} else {
			result = min(result, allHold.Not())
		}
	}
	return result
}

// holds follows etcd: every key of the range must pass, and an empty range
// counts as one key that does not exist.
func (k *Keys) holds(c *etcdserverpb.Compare) Answer {
	found, all := k.InRange(entries.KeyRange{Key: c.GetKey(), End: c.GetRangeEnd()})
	if all && len(found) == 0 {
		return (&Key{Exists: No}).Passes(c)
	}
	result := OnlyIf(all)
	for _, key := range found {
		result = min(result, key.Passes(c))
	}
	return result
}

// Passes says whether a compare holds for this one key.
func (key *Key) Passes(c *etcdserverpb.Compare) Answer {
	satisfies := func(order int) Answer { return AnswerOf(isResult(c.GetResult(), order)) }
	target, operand := c.GetTarget(), Operand(c)
	var stored int64
	switch {
	case key.Exists == Maybe:
		return Maybe
	case key.Exists == No: // its numbers are zero, and it has no value
		return min(AnswerOf(target != etcdserverpb.Compare_VALUE), satisfies(cmp.Compare(0, operand)))
	case target == etcdserverpb.Compare_LEASE:
		return satisfies(cmp.Compare(key.Lease, operand))
	case target == etcdserverpb.Compare_VALUE:
		switch {
		case key.Value == Hash(c.GetValue()):
			return satisfies(0)
		case key.Value != 0 && satisfies(-1) == satisfies(1): // a hash has no order
			return satisfies(1)
		}
		return Maybe
	case target == etcdserverpb.Compare_CREATE:
		stored = key.Created
	case target == etcdserverpb.Compare_VERSION:
		stored = key.Version
	default:
		stored = key.Modified
	}
	if stored == 0 && operand > 0 {
		return Maybe
	}
	return satisfies(cmp.Compare(max(stored, 1), operand))
}

// Operand is the number that a compare is against. Only one of these is set.
func Operand(c *etcdserverpb.Compare) int64 {
	return cmp.Or(c.GetModRevision(), c.GetCreateRevision(), c.GetVersion(), c.GetLease())
}

// isResult reports whether a compare holds, given how the stored side orders
// against the compare's own.
func isResult(result etcdserverpb.Compare_CompareResult, order int) bool {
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

// ModifiedAt calls visit for each key whose mod revision the path requires. For
// a key that must be absent that is 0.
func (p *Path) ModifiedAt(visit func(key []byte, revision int64)) {
	for _, condition := range p.Conditions {
		for _, c := range condition.Compares {
			if condition.Hold && NamesModRevision(c) {
				visit(c.GetKey(), Operand(c))
			}
		}
	}
}

// Swap reports whether the path's one condition is the mod revision of a key that exists, and it writes that key.
func (p *Path) Swap() (key []byte, modified int64, isSwap bool) {
	if len(p.Conditions) != 1 || len(p.Conditions[0].Compares) != 1 {
		return nil, 0, false
	}
	p.ModifiedAt(func(name []byte, revision int64) { key, modified = name, revision })
	writesKey := func(w Write) bool { return bytes.Equal(w.SoleKey(), key) }
	return key, modified, modified > 0 && slices.ContainsFunc(p.Writes, writesKey)
}

// NamesModRevision reports whether a compare holds only at one mod revision of one
// key, which is its Operand. For a key that must be absent that is 0.
func NamesModRevision(c *etcdserverpb.Compare) bool {
	isEquality := c.GetResult() == etcdserverpb.Compare_EQUAL && len(c.GetRangeEnd()) == 0
	isZeroIfAbsent := c.GetTarget() == etcdserverpb.Compare_CREATE || c.GetTarget() == etcdserverpb.Compare_VERSION
	wantsAbsent := isZeroIfAbsent && Operand(c) == 0
	return isEquality && (c.GetTarget() == etcdserverpb.Compare_MOD || wantsAbsent)
}

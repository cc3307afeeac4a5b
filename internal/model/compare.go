package model

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Takes says whether a request's compares would lead it down a path.
func (k *Keys) Takes(path *Path) Answer { return path.Taken(k.holds) }

// Taken says whether a request takes the path, given whether each compare holds.
func (p *Path) Taken(holds func(*Compare) Answer) Answer {
	result := Yes
	for _, condition := range p.Conditions {
		allHold := Yes
		for i := range condition.Compares {
			allHold = min(allHold, holds(&condition.Compares[i]))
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
func (k *Keys) holds(c *Compare) Answer {
	if c.End == "" {
		return k.passes(k.State(c.Key), c)
	}
	found, all := k.InRange(c.Range)
	if all && len(found) == 0 {
		return (&Key{Exists: No}).Passes(c)
	}
	result := OnlyIf(all)
	for _, key := range found {
		result = min(result, k.passes(key, c))
	}
	return result
}

// passes looks up a value, where its hash will not do.
func (k *Keys) passes(key *Key, c *Compare) Answer {
	if c.ordersValues() && key.Exists == Yes && k.ValueOf != nil {
		if value := k.ValueOf(key); Hash(value) == key.Value {
			return AnswerOf(isResult(c.Result, cmp.Compare(string(value), c.ordered)))
		}
	}
	return key.Passes(c)
}

// Passes says whether a compare holds for this one key.
func (key *Key) Passes(c *Compare) Answer {
	satisfies := func(order int) Answer { return AnswerOf(isResult(c.Result, order)) }
	target, operand := c.Target, c.Operand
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
		case key.Value == c.Value:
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
func (p *Path) ModifiedAt(visit func(key string, revision int64)) {
	for _, condition := range p.Conditions {
		for _, c := range condition.Compares {
			if condition.Hold && c.NamesModRevision() {
				visit(c.Key, c.Operand)
			}
		}
	}
}

// Swap reports whether the path's one condition is the mod revision of a key that exists, and it writes that key.
func (p *Path) Swap() (key string, modified int64, isSwap bool) {
	if len(p.Conditions) != 1 || len(p.Conditions[0].Compares) != 1 {
		return "", 0, false
	}
	p.ModifiedAt(func(name string, revision int64) { key, modified = name, revision })
	writesKey := func(w Write) bool { return w.SoleKey() == key }
	return key, modified, modified > 0 && slices.ContainsFunc(p.Writes, writesKey)
}

// NamesModRevision reports whether a compare holds only at one mod revision of one
// key, which is its Operand. For a key that must be absent that is 0.
func (c *Compare) NamesModRevision() bool {
	isEquality := c.Result == etcdserverpb.Compare_EQUAL && c.End == ""
	isZeroIfAbsent := c.Target == etcdserverpb.Compare_CREATE || c.Target == etcdserverpb.Compare_VERSION
	wantsAbsent := isZeroIfAbsent && c.Operand == 0
	return isEquality && (c.Target == etcdserverpb.Compare_MOD || wantsAbsent)
}

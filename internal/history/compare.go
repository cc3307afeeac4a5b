package history

import (
	"cmp"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/align"
)

// takes says whether a request's compares would lead it down a path.
func (k *keys) takes(path *align.Path) answer {
	result := yes
	for _, condition := range path.Conditions {
		holds := yes
		for _, c := range condition.Compares {
			holds = min(holds, k.compare(c))
		}
		if !condition.Hold {
			holds = yes - holds
		}
		result = min(result, holds)
	}
	return result
}

// compare follows etcd: every key of the range must pass, and an empty range
// counts as one key of zeros that has no value.
func (k *keys) compare(c *etcdserverpb.Compare) answer {
	found, all := k.inRange(entries.KeyRange{Key: c.GetKey(), End: c.GetRangeEnd()})
	if all && len(found) == 0 {
		return answerOf(c.GetTarget() != etcdserverpb.Compare_VALUE && align.Satisfies(c.GetResult(), cmp.Compare(0, align.Operand(c))))
	}
	result := max(maybe, answerOf(all))
	for _, s := range found {
		result = min(result, k.compareKey(c, s))
	}
	return result
}

func (k *keys) compareKey(c *etcdserverpb.Compare, s *keyState) answer {
	if s.exists != yes {
		return maybe
	}
	satisfies := func(order int) answer { return answerOf(align.Satisfies(c.GetResult(), order)) }
	var stored int64
	switch c.GetTarget() {
	case etcdserverpb.Compare_LEASE:
		return satisfies(cmp.Compare(s.lease, align.Operand(c)))
	case etcdserverpb.Compare_VALUE:
		switch {
		case s.value == k.hash(c.GetValue()):
			return satisfies(0)
		case s.value != 0 && satisfies(-1) == satisfies(1): // a hash has no order
			return satisfies(1)
		}
		return maybe
	case etcdserverpb.Compare_CREATE:
		stored = s.created
	case etcdserverpb.Compare_VERSION:
		stored = s.version
	default:
		stored = s.modified
	}
	if stored == 0 && align.Operand(c) > 0 {
		return maybe
	}
	return satisfies(cmp.Compare(max(stored, 1), align.Operand(c)))
}

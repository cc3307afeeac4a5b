package rebuild

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// unsureReplay follows the applier on a base that lacks something, or may have it wrong.
//
// The applier is exact only on the right base. A txn that compares a lost key takes
// the other branch, so every later revision is off by one, and the txns that name those
// revisions fail in turn. From the first entry that can have gone wrong, each written key
// is in doubt, unless the member's db has a later entry's write at the same revision.
// That leaves the versions, which count on from writes that may be lost.
type unsureReplay struct {
	base *defects
	// isNeeded is set if the base has lost something.
	isNeeded bool
	loss     proof.Loss
}

func newUnsureReplay(base *defects) *unsureReplay {
	return &unsureReplay{base: base, isNeeded: base.isLossy() || len(base.stateLosses) > 0}
}

func (u *unsureReplay) add(entry *entries.Entry, confirmed bool) {
	if confirmed || !u.isNeeded {
		u.loss = proof.Loss{}
		return
	}
	keys := proof.KeysOf(entry)
	for _, key := range keys {
		if !requiresRevisionOf(entry, key) {
			u.base.miscounted = append(u.base.miscounted, key)
		}
	}
	u.loss.Index = cmp.Or(u.loss.Index, entry.Index)
	u.loss.Keys = append(u.loss.Keys, keys...)
}

// requiresRevisionOf reports whether an entry is a txn that writes only if it finds a key as its client saw it.
func requiresRevisionOf(entry *entries.Entry, key string) bool {
	return slices.ContainsFunc(entry.Request().GetTxn().GetCompare(), func(c *etcdserverpb.Compare) bool {
		return c.GetTarget() == etcdserverpb.Compare_MOD && c.GetResult() == etcdserverpb.Compare_EQUAL && string(c.GetKey()) == key
	})
}

func (u *unsureReplay) recordLoss() {
	if len(u.loss.Keys) > 0 {
		u.loss.Kind = proof.AppliedOnLoss
		u.base.lateLosses = append(u.base.lateLosses, u.loss)
	}
}

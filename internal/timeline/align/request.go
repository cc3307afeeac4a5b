package align

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
)

// request is an entry that can write.
type request struct {
	index uint64
	paths []*model.Path // none if it is too deeply nested to follow
	// mayBeDenied is set when it could be rejected whichever path it takes.
	mayBeDenied bool
	// findsItsKey is set for a delete of one key that is sure to exist.
	findsItsKey bool
	// rejectable are the paths that could be rejected for a missing lease or key.
	rejectable []*model.Path
}

// newRequest returns nil for a request that cannot write. One that could not be
// decoded may have written anything.
func newRequest(index uint64, decoded *etcdserverpb.InternalRaftRequest) *request {
	paths, ok := model.Paths(decoded)
	switch {
	case decoded == nil || !ok || slices.ContainsFunc(paths, deletesOwnPut):
		paths = nil
	case len(paths) == 0:
		return nil
	}
	return &request{index: index, paths: paths}
}

// deletesOwnPut is rare: etcd refuses such a txn, unless the range is open-ended.
func deletesOwnPut(p *model.Path) bool {
	for _, del := range p.Writes {
		isDeleted := func(w model.Write) bool { return w.Put != nil && del.Delete.Contains(w.Put.GetKey()) }
		if del.Delete != nil && slices.ContainsFunc(p.Writes, isDeleted) {
			return true
		}
	}
	return false
}

package align

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
)

// allows reports whether what is known of the keys leaves the path open.
func (s *store) allows(path *model.Path, know func(string) fact) bool {
	holds := func(c *etcdserverpb.Compare) model.Answer { return s.holds(c, know(string(c.GetKey()))) }
	return path.Taken(holds) != model.No
}

func (s *store) holds(c *etcdserverpb.Compare, f fact) model.Answer {
	key := model.Key{Exists: model.Yes, Modified: f.modified}
	switch {
	case len(c.GetRangeEnd()) > 0:
		return model.Maybe
	case f.presence == absent:
		key.Exists = model.No
	case f.presence != present:
		return model.Maybe
	case f.row != nil:
		key.Created, key.Version = f.row.created, int64(f.row.version)
		key.Lease, key.Value = f.row.lease, f.row.value
	case c.GetTarget() == etcdserverpb.Compare_LEASE: // a Key cannot leave its lease open
		return model.Maybe
	}
	return key.Passes(c)
}

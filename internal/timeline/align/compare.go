package align

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/timeline"
)

// allows reports whether what is known of the keys leaves the path open.
func (s *store) allows(path *timeline.Path, know func(string) fact) bool {
	holds := func(c *etcdserverpb.Compare) timeline.Answer { return s.holds(c, know(string(c.GetKey()))) }
	return path.Taken(holds) != timeline.No
}

func (s *store) holds(c *etcdserverpb.Compare, f fact) timeline.Answer {
	key := timeline.Key{Exists: timeline.Yes, Modified: f.modified}
	switch {
	case len(c.GetRangeEnd()) > 0:
		return timeline.Maybe
	case f.presence == absent:
		key.Exists = timeline.No
	case f.presence != present:
		return timeline.Maybe
	case f.row != nil:
		key.Created, key.Version = f.row.created, int64(f.row.version)
		key.Lease, key.Value = f.row.lease, f.row.value
	case c.GetTarget() == etcdserverpb.Compare_LEASE: // a Key cannot leave its lease open
		return timeline.Maybe
	}
	return key.Passes(c, s.hash)
}

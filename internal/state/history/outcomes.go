package history

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

// isPlaced reports whether an entry is known to have made a known revision.
func isPlaced(o *timeline.Outcome) bool { return o.Wrote == model.Yes && o.Revision != 0 }

// openPaths returns those of a request's paths that its outcome leaves open.
func openPaths(o *timeline.Outcome, paths []*model.Path) []*model.Path {
	if o.Path != timeline.NoPath && int(o.Path) < len(paths) {
		return paths[o.Path : o.Path+1]
	}
	return slices.DeleteFunc(paths, func(path *model.Path) bool { return o.Wrote == model.Yes && !path.HasWrites() })
}

func (t *listing) place() (*timeline.Placement, error) {
	logged, err := proof.ReadLogged(t.member.Log, proof.WholeLog)
	if err != nil {
		return nil, err
	}
	return timeline.Place(t.member, t.backend, logged)
}

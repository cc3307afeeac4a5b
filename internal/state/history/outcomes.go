package history

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/timeline/align"
)

// outcome is an align.Outcome without its request, which is too large to keep.
type outcome struct {
	index    uint64
	revision int64
	// path is the place of the path that was taken among the request's, or align.NoPath.
	path     int16
	result   align.Result
	inferred bool
}

// placed reports whether the entry is known to have made a known revision.
func (o *outcome) placed() bool { return o.result == align.Wrote && o.revision != 0 }

// candidates returns those of the request's paths that the outcome leaves open.
func (o *outcome) candidates(paths []*model.Path) []*model.Path {
	if o.path != align.NoPath && int(o.path) < len(paths) {
		return paths[o.path : o.path+1]
	}
	return slices.DeleteFunc(paths, func(path *model.Path) bool { return o.result == align.Wrote && !path.HasWrites() })
}

// align lines the log up with the backend, and returns the result oldest first.
func (t *listing) align() ([]outcome, align.Totals, error) {
	applied := t.backend.ConsistentIndex
	list := make([]outcome, 0, applied-t.member.Log.UnbrokenFrom(applied))
	totals, err := align.Run(t.member, t.backend, func(o *align.Outcome) error {
		list = append(list, outcome{o.Index, o.Revision, int16(o.PathNumber), o.Result, o.Inferred})
		return nil
	})
	slices.Reverse(list)
	return list, totals, err
}

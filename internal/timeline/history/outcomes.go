package history

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/internal/timeline/align"
)

// outcome is an align.Outcome without its request, which is too large to keep.
type outcome struct {
	index    uint64
	revision int64
	route    route
	result   align.Result
	inferred bool
}

// placed reports whether the entry is known to have made a known revision.
func (o *outcome) placed() bool { return o.result == align.Wrote && o.revision != 0 }

// route tells the paths of one request apart: a hash of how their compares
// came out. It is 0 for a path that is not known.
type route uint64

func routeOf(path *timeline.Path) route {
	if path == nil {
		return 0
	}
	const multiplier = 0x100000001b3 // odd, so no two short routes meet
	r := route(1)
	for _, condition := range path.Conditions {
		if r = r*multiplier + 1; condition.Hold {
			r++
		}
	}
	return r
}

// candidates returns those of the request's paths that the outcome leaves open.
func (o *outcome) candidates(paths []*timeline.Path) []*timeline.Path {
	return slices.DeleteFunc(paths, func(path *timeline.Path) bool {
		return o.route != 0 && routeOf(path) != o.route || o.result == align.Wrote && len(path.Writes) == 0
	})
}

// align lines the log up with the backend, and returns the result oldest first.
func (t *listing) align() ([]outcome, align.Totals, error) {
	applied := t.backend.ConsistentIndex
	list := make([]outcome, 0, applied-t.member.Log.UnbrokenFrom(applied))
	totals, err := align.Run(t.member, t.backend, func(o *align.Outcome) error {
		list = append(list, outcome{o.Index, o.Revision, routeOf(o.Path), o.Result, o.Inferred})
		return nil
	})
	slices.Reverse(list)
	return list, totals, err
}

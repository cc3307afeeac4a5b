package history

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
)

// Backup is the Source of what only a backup, a repo or another member holds.
const Backup Source = "backup"

var errEnough = errors.New("no more events are wanted")

// Reach returns the last entry whose effect a source has.
func Reach(source *datadir.Member) uint64 {
	index := source.Current().Backend.ConsistentIndex
	if source.Log != nil {
		return source.Log.Reach(index)
	}
	return index
}

// Overlaps reports whether a source ends where a member's log has begun, so that nothing lies between them.
func Overlaps(source, m *datadir.Member) bool {
	isAfterRestore := source.Log != nil || !m.Restored()
	return m.Log != nil && isAfterRestore && Reach(source)+1 >= m.Log.First() && source.Current().Backend.ConsistentIndex <= m.Log.Last()
}

// IsBetterIn reports a logged event of unknown revision that a source has too, in its right place.
// Listing both would make one write into two.
func (e *Event) IsBetterIn(source, m *datadir.Member) bool {
	db := source.Current().Backend
	if e.Revision != 0 || e.Index == 0 || e.Index > Reach(source) || !Overlaps(source, m) {
		return false
	}
	return e.Index > db.ConsistentIndex || e.Replaces >= db.Compacted()
}

// RunWith is Run, with the changes that the member has compacted taken from other sources too.
func RunWith(m *datadir.Member, sources []*datadir.Member, query Query, visit func(*Event) error) (Gaps, error) {
	var older []*cursor
	for _, source := range sources {
		c := newCursor(source, query, m.Current().Backend.Compacted())
		defer c.stop()
		older = append(older, c)
	}
	// listOlder lists the sources' events below a revision, and drops those at it.
	listOlder := func(revision int64) error {
		for {
			var first *cursor
			for _, c := range older {
				if c.event != nil && c.event.Revision <= revision && (first == nil || c.event.Revision < first.event.Revision) {
					first = c
				}
			}
			if first == nil {
				return nil
			}
			if at := first.event.Revision; at < revision {
				first.event.Source = Backup
				if err := visit(first.event); err != nil {
					return err
				}
				for _, other := range older {
					if other != first {
						other.skip(at)
					}
				}
			}
			first.advance()
		}
	}
	gaps, err := Run(m, query, func(e *Event) error {
		if slices.ContainsFunc(sources, func(source *datadir.Member) bool { return e.IsBetterIn(source, m) }) {
			return nil
		}
		revision := e.Revision
		if revision == 0 && !slices.ContainsFunc(sources, func(source *datadir.Member) bool { return Reach(source) >= e.Index }) {
			revision = math.MaxInt64
		}
		if err := listOlder(revision); err != nil {
			return err
		}
		return visit(e)
	})
	if err == nil {
		err = listOlder(math.MaxInt64)
	}
	for _, c := range older {
		err = cmp.Or(err, c.err)
	}
	return gaps, err
}

// cursor steps through a source's events of known revision, up to a limit.
type cursor struct {
	// event is nil at the end.
	event *Event
	err   error
	next  func() (*Event, bool)
	stop  func()
}

func newCursor(source *datadir.Member, query Query, limit int64) *cursor {
	c := &cursor{}
	c.next, c.stop = iter.Pull(func(yield func(*Event) bool) {
		_, err := Run(source, query, func(e *Event) error {
			if e.Revision > limit || (e.Revision != 0 && !yield(e)) {
				return errEnough
			}
			return nil
		})
		if !errors.Is(err, errEnough) {
			c.err = err
		}
	})
	c.advance()
	return c
}

func (c *cursor) advance() { c.event, _ = c.next() }

func (c *cursor) skip(revision int64) {
	for c.event != nil && c.event.Revision == revision {
		c.advance()
	}
}

package history

import (
	"cmp"
	"errors"
	"iter"
	"math"

	"github.com/etcdmend/etcdmend/datadir"
)

// Backup is the Source of what only a backup, a repo or another member holds.
const Backup Source = "backup"

var errEnough = errors.New("no more events are wanted")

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
		if err := listOlder(e.Revision); err != nil {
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

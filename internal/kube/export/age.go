package export

import "math"

// Age says whether a version from a backup or a free page is the one that the object had.
type Age string

// The ages.
const (
	Exact      Age = "exact"
	Stale      Age = "stale"
	MayBeStale Age = "may be stale"
)

// atTheEnd is the moment of an export of deleted objects, for each of which it is its own end.
const atTheEnd = math.MaxInt64

// date sets the age of each chosen version that the member's own db and log do not have.
//
// An API server guards each write with the mod_revision that it replaces. If a backup has an
// object at revision 40 and the log's delete names 40, the backup's version is exact. If the
// delete names 55, there was a later one. covered is set if a backup leaves no room for that.
func (t *timeline) date(chosen choice, moment int64, covered bool) {
	following := map[string]*change{}
	for i := range t.changes {
		c := &t.changes[i]
		version := following[c.key]
		switch {
		case chosen.versions[c.key] == c && c.isElsewhere():
			following[c.key], c.age = c, MayBeStale
			if covered {
				c.age = Exact
			}
		case version == nil:
		case c.replaces == version.revision:
			version.age = Exact
		case c.replaces > version.revision && c.replaces <= moment:
			version.age = Stale
		}
		// A delete whose outcome is in doubt may be followed by a second try.
		if mayBeRetried := c.deletes && c.doubt != ""; version != nil && c.logged && !mayBeRetried {
			delete(following, c.key)
		}
	}
}

// isComplete reports whether each object has the version that it really had.
func (c choice) isComplete() bool {
	for _, version := range c.versions {
		if version == nil || version.age == Stale || version.age == MayBeStale {
			return false
		}
	}
	return c.gap == ""
}

package export

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// choice is the version of each object that is to be exported.
type choice struct {
	// versions has nil for an object that existed, and whose value is in no file.
	versions map[string]*change
	// gap, unless it is empty, says why there may have been further objects.
	gap       string
	deletions []Deletion
}

// Deletion is the request to delete a namespace, or the first step of it that the files show.
type Deletion struct {
	Namespace string
	// Revision and Index are 0 where they are not known. Time is the namespace's deletionTimestamp, or zero.
	Revision int64
	Index    uint64
	Time     time.Time
	// Finished is set once the namespace is gone.
	Finished bool
	// Earlier counts the deletions of the same namespace before it.
	Earlier int
}

func (t *timeline) lostGap() string {
	return fmt.Sprintf("changes up to revision %d were compacted and are in none of the files, so there may have been further objects", t.lost)
}

// revisionAfter returns a revision at which the selected objects were as after an entry, or 0 for the latest.
func (t *timeline) revisionAfter(index uint64) int64 {
	for _, c := range t.changes {
		if c.logged && c.index > index {
			return cmp.Or(max(c.revision-1, 0), c.at, 1)
		}
	}
	return 0
}

// atMoment chooses what existed at the moment asked for, or after the last write of all.
func (t *timeline) atMoment() (choice, error) {
	revision := t.Revision
	if t.Index != 0 {
		revision = t.revisionAfter(t.Index)
	}
	newest := t.reached
	if len(t.changes) > 0 {
		newest = max(newest, t.changes[len(t.changes)-1].at)
	}
	if revision > newest {
		return choice{}, &inspect.FutureError{Wanted: revision, Newest: newest}
	}
	revision = cmp.Or(revision, newest)
	complete := revision >= t.member.oldest || t.bridged(revision)
	chosen := choice{versions: map[string]*change{}}
	seen := map[string]bool{}
	for i := range t.changes {
		c := &t.changes[i]
		isLater := c.at > revision
		if t.Index != 0 && c.logged {
			isLater = c.index > t.Index
		}
		switch {
		case isLater:
			// A first sight among the compacted changes need not be a creation.
			if !complete && !seen[c.key] && c.at <= t.member.oldest {
				chosen.versions[c.key] = nil
			}
		case c.deletes:
			delete(chosen.versions, c.key)
		default:
			chosen.versions[c.key] = c
		}
		seen[c.key] = true
	}
	switch {
	case !complete && revision < t.lost:
		chosen.gap = t.lostGap()
	case t.Index == 0 && revision < t.member.oldest && t.unplacedNear(revision):
		chosen.gap = fmt.Sprintf("the files do not show which writes came before revision %d, so later ones may be included", revision)
	}
	t.date(chosen, revision, complete)
	return chosen, nil
}

// unplacedNear reports whether a logged change may lie on either side of a revision.
func (t *timeline) unplacedNear(revision int64) (unplaced bool) {
	for _, c := range t.changes {
		if c.logged && c.at <= revision {
			unplaced = c.revision == 0
		}
	}
	return unplaced
}

// never is the place in a timeline of what has not happened.
const never = math.MaxInt

// life is one object from its creation to its removal.
type life struct {
	// version is the last from before the deletion was asked for, or else the
	// first from after, or nil.
	version *change
	// asked and removed are places in the timeline.
	asked, removed int
	// askSeen is set when asked is the request itself, and not a later step.
	askSeen bool
	doubt   history.Doubt
	// marked is its deletionTimestamp, or zero.
	marked time.Time
}

// lives returns the lives of each key, oldest first.
func (t *timeline) lives() map[string][]*life {
	lives := map[string][]*life{}
	for place := range t.changes {
		c := &t.changes[place]
		past := lives[c.key]
		recreates := len(past) > 0 && past[len(past)-1].removed != never && !c.deletes
		if len(past) == 0 || recreates {
			past = append(past, &life{asked: never, removed: never})
			lives[c.key] = past
		}
		t.extend(past[len(past)-1], place)
	}
	return lives
}

func (t *timeline) extend(l *life, place int) {
	c := &t.changes[place]
	followsVersion := l.version != nil && l.version.revision == c.replaces && c.replaces != 0
	if c.deletes {
		// A backup and the member may both hold the same delete.
		l.asked, l.removed = min(l.asked, place), min(l.removed, place)
		if l.doubt = c.doubt; followsVersion && c.doubt == history.BranchUnknown { // so its compare held
			l.doubt = history.Certain
		}
		return
	}
	switch decoded, err := t.decode(c); {
	case err != nil || !decoded.Terminating():
		l.version = c
		l.asked, l.askSeen = never, false
	case l.asked == never:
		l.asked = place
		// The namespace controller adds conditions once it has begun to delete.
		l.askSeen = mapAt(decoded.Object, "status")["conditions"] == nil
		l.marked = decoded.GetDeletionTimestamp().Time
		// Marking an object changes nothing else in it.
		if l.version == nil || (l.version.isElsewhere() && c.replaces != 0 && !followsVersion) {
			l.version = c
		}
	}
}

func lastDeleted(lives []*life) *life {
	for _, l := range slices.Backward(lives) {
		if l.asked != never {
			return l
		}
	}
	return nil
}

// chosen returns the version, with any doubt about its removal.
func (l *life) chosen() *change {
	if l.version != nil {
		l.version.doubt = cmp.Or(l.version.doubt, l.doubt)
	}
	return l.version
}

// beforeDelete chooses for each namespace by itself, as each has its own deletion.
func (t *timeline) beforeDelete() choice {
	lives := t.lives()
	if len(t.Namespaces) == 0 {
		return t.eachDeleted(lives)
	}
	all := choice{versions: map[string]*change{}}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(t.Namespaces))) {
		own, inside := maps.Clone(lives), kube.Selection{Roots: t.Roots, Namespaces: []string{namespace}}
		maps.DeleteFunc(own, func(key string, _ []*life) bool { return !inside.Has(key) })
		chosen := t.deletedIn(namespace, own)
		maps.Copy(all.versions, chosen.versions)
		all.gap, all.deletions = cmp.Or(all.gap, chosen.gap), append(all.deletions, chosen.deletions...)
	}
	return all
}

// deletedIn chooses what the namespace's last deletion took with it, if it has had one.
func (t *timeline) deletedIn(namespace string, lives map[string][]*life) choice {
	for key := range lives {
		parsed, _ := t.Roots.Parse(key)
		if deletion := lastDeleted(lives[key]); deletion != nil && parsed == (kube.Key{Resource: kube.Namespaces, Name: namespace}) {
			chosen, began := t.takenBy(deletion, lives), t.changes[deletion.asked]
			chosen.deletions = []Deletion{{namespace, began.revision, began.index, deletion.marked, deletion.removed != never, slices.Index(lives[key], deletion)}}
			return chosen
		}
	}
	return t.eachDeleted(lives)
}

// eachDeleted chooses each object that was deleted, as it last stood.
func (t *timeline) eachDeleted(lives map[string][]*life) choice {
	chosen := choice{versions: map[string]*change{}}
	for key := range lives {
		if l := lastDeleted(lives[key]); l != nil {
			chosen.versions[key] = l.chosen()
		}
	}
	isOnFreePage := func(c change) bool { return c.source == FreePage }
	if (len(chosen.versions) == 0 || slices.ContainsFunc(t.changes, isOnFreePage)) && !t.bridged(t.lost) {
		chosen.gap = t.lostGap()
	}
	t.date(chosen, atTheEnd, t.bridged(t.lost))
	return chosen
}

// takenBy chooses the objects that were alive when a namespace's deletion began.
//
// Kubernetes marks the namespace, removes its objects, and then removes the namespace.
// If it is marked at revision 10 and removed at 20, a Pod removed at 15 went with it,
// and a ConfigMap removed at 8 did not. Where a compaction took the start of the
// deletion, an object that only a backup has may be of either kind, and is chosen.
func (t *timeline) takenBy(deletion *life, lives map[string][]*life) choice {
	chosen := choice{versions: map[string]*change{}}
	began := t.changes[deletion.asked]
	seenFromStart := deletion.askSeen && (began.logged || began.at > t.lost)
	inFull := seenFromStart || t.bridged(min(began.at, t.lost))
	if !inFull {
		chosen.gap = t.lostGap()
	}
	for key := range lives {
		for _, l := range lives[key] {
			during := l.removed >= deletion.asked && l.removed <= deletion.removed
			perhapsDuring := !inFull && l.doubt == deleteUnseen
			if during || perhapsDuring {
				chosen.versions[key] = l.chosen()
				break
			}
		}
	}
	t.date(chosen, atTheEnd, t.bridged(min(began.at, t.lost)))
	return chosen
}

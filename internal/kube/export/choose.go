package export

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
)

// choice is the version of each object that is to be exported.
type choice struct {
	// versions has nil for an object that existed, and whose value is in no file.
	versions map[string]*change
	// gap, unless it is empty, says why there may have been further objects.
	gap string
}

func (t *timeline) lostGap() string {
	return fmt.Sprintf("changes up to revision %d were compacted and are in none of the files, so there may have been further objects", t.lost)
}

// atRevision chooses what existed at a revision, or after the last write of all.
func (t *timeline) atRevision(revision int64) (choice, error) {
	newest := t.member.newest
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
		switch c := &t.changes[i]; {
		case c.at > revision:
			// A first sight among the compacted changes need not be a creation.
			if !complete && !seen[c.key] && c.at <= t.member.oldest {
				chosen.versions[c.key] = nil
			}
		case c.deletes:
			delete(chosen.versions, c.key)
		default:
			chosen.versions[c.key] = c
		}
		seen[t.changes[i].key] = true
	}
	switch {
	case !complete && revision < t.lost:
		chosen.gap = t.lostGap()
	case revision < t.member.oldest && t.unplacedNear(revision):
		chosen.gap = fmt.Sprintf("the files do not show which writes came before revision %d, so later ones may be included", revision)
	}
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
		past[len(past)-1].add(c, place)
	}
	return lives
}

func (l *life) add(c *change, place int) {
	if c.deletes {
		// A backup and the member may both hold the same delete.
		l.asked, l.removed = min(l.asked, place), min(l.removed, place)
		l.doubt = c.doubt
		return
	}
	switch decoded, err := object.Decode(c.value); {
	case err != nil || !decoded.Terminating():
		l.version = c
		l.asked, l.askSeen = never, false
	case l.asked == never:
		l.asked = place
		// The namespace controller adds conditions once it has begun to delete.
		l.askSeen = mapAt(decoded.Object, "status")["conditions"] == nil
		l.version = cmp.Or(l.version, c)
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

// beforeDelete chooses what the namespace's last deletion took with it. Where no
// namespace was deleted, it chooses each object that was, as it last stood.
func (t *timeline) beforeDelete(namespace string) choice {
	lives := t.lives()
	var deletion *life
	for key := range lives {
		if parsed, _ := kube.ParseKey([]byte(key)); parsed == (kube.Key{Resource: kube.Namespaces, Name: namespace}) {
			deletion = lastDeleted(lives[key])
		}
	}
	if deletion != nil {
		return t.takenBy(deletion, lives)
	}
	chosen := choice{versions: map[string]*change{}}
	for key := range lives {
		if l := lastDeleted(lives[key]); l != nil {
			chosen.versions[key] = l.chosen()
		}
	}
	if len(chosen.versions) == 0 && !t.bridged(t.lost) {
		chosen.gap = t.lostGap()
	}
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
	return chosen
}

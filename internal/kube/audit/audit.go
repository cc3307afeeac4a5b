// Package audit follows Kubernetes objects through a history, to say who made each write, what it changed, and what it led to.
package audit

import (
	"hash/maphash"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// Trail remembers the last version of each object. The caller closes it.
type Trail struct {
	keys *object.Keys
	// keepsValues is needed for diffs.
	keepsValues bool
	last        map[string]version
	values      disk.Shelf
	seed        maphash.Seed
}

type version struct {
	// managers has a digest of the name and time of each entry of managedFields.
	managers    []uint64
	terminating bool
	value       disk.Slot
}

// Write is what a trail adds to an event.
type Write struct {
	// Manager is the field manager that made the write, or empty. A delete records none.
	Manager string

	// metadata is nil for a delete, and for a value that cannot be read.
	metadata *metav1.PartialObjectMetadata
	previous *version
}

// NewTrail starts a trail. keys may be nil.
func NewTrail(keys *object.Keys, forDiffs bool) *Trail {
	return &Trail{keys: keys, keepsValues: forDiffs, last: map[string]version{}, seed: maphash.MakeSeed()}
}

// Close drops the values that were kept.
func (t *Trail) Close() error { return t.values.Close() }

// Follow takes each event in turn, with its value and its time.
func (t *Trail) Follow(e *history.Event, when clock.Interval) (w Write, err error) {
	if previous, seen := t.last[string(e.Key)]; seen {
		w.previous = &previous
	}
	if e.Op == entries.DeleteOp {
		delete(t.last, string(e.Key))
		return w, nil
	}
	plain, _ := t.keys.Decrypt(e.Key, e.Value)
	metadata := object.Metadata(plain)
	if metadata == nil {
		return w, nil
	}
	now := version{terminating: metadata.DeletionTimestamp != nil}
	for _, entry := range metadata.ManagedFields {
		now.managers = append(now.managers, t.digest(entry))
	}
	if t.keepsValues {
		if now.value, err = t.values.Put(e.Value); err != nil { // as stored, so that no Secret lies in a file in the clear
			return w, err
		}
	}
	w.metadata, w.Manager = metadata, managerOf(metadata, now, w.previous, when)
	if e.Doubt == history.Certain || e.Doubt == history.Uncommitted {
		t.last[string(e.Key)] = now
	}
	return w, nil
}

func (t *Trail) digest(entry metav1.ManagedFieldsEntry) uint64 {
	type identity struct {
		manager, operation, subresource string
		second                          int64
	}
	return maphash.Comparable(t.seed, identity{entry.Manager, string(entry.Operation), entry.Subresource, timeOf(entry).Unix()})
}

func timeOf(entry metav1.ManagedFieldsEntry) time.Time {
	if entry.Time == nil {
		return time.Time{}
	}
	return entry.Time.Time
}

// managerOf names the one entry of managedFields that a write renewed. Their times are in whole seconds,
// so a second write within one changes none. It is then the entry whose time fits the write's.
func managerOf(metadata *metav1.PartialObjectMetadata, now version, previous *version, when clock.Interval) string {
	var renewed, fitting []string
	for i, entry := range metadata.ManagedFields {
		if previous != nil && !slices.Contains(previous.managers, now.managers[i]) {
			renewed = append(renewed, entry.Manager)
		}
		at := timeOf(entry)
		if when.Overlaps(clock.Interval{Earliest: at, Latest: at.Add(time.Second)}) {
			fitting = append(fitting, entry.Manager)
		}
	}
	// The request to delete an object leaves no entry.
	asksToDelete := now.terminating && (previous == nil || !previous.terminating)
	if len(renewed) == 0 && !asksToDelete {
		renewed = fitting
	}
	if renewed = slices.Compact(slices.Sorted(slices.Values(renewed))); len(renewed) == 1 {
		return renewed[0]
	}
	return ""
}

// Diff returns what the write that was followed last has changed. An object that is seen for the first time is all new.
func (t *Trail) Diff(e *history.Event, w Write) (changes []byte, isObject bool, err error) {
	before, after, err := t.versions(e, w)
	if err != nil || after == nil { // the caller then shows the bytes
		return nil, false, err
	}
	changes, err = object.Diff(before, after)
	return changes, true, err
}

// versions returns the object before a write and after it. One that cannot be read is nil.
func (t *Trail) versions(e *history.Event, w Write) (before, after *object.Object, err error) {
	if after, _ = t.keys.Decode(e.Key, e.Value); after == nil || w.previous == nil {
		return nil, after, nil
	}
	stored, err := t.values.Get(w.previous.value)
	before, _ = t.keys.Decode(e.Key, stored)
	return before, after, err
}

func (t *Trail) metadataBefore(e *history.Event, w Write) (*metav1.PartialObjectMetadata, error) {
	stored, err := t.values.Get(w.previous.value)
	plain, _ := t.keys.Decrypt(e.Key, stored) // it has been read once
	return object.Metadata(plain), err
}

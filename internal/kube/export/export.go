// Package export turns stored Kubernetes objects, deleted ones too, into
// manifests that can be applied again. Values wait in a temporary file as they
// are stored, so memory grows with the number of writes and not with their size.
package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Options say what to export.
type Options struct {
	kube.Selection
	// BeforeDelete exports, in place of the input's moment, what was deleted.
	BeforeDelete bool
	// All keeps the objects that there is a Reason to leave out.
	All bool
}

// Manifest is one object to apply. [Result.Object] has its content.
type Manifest struct {
	Key, Kind string
	// Revision is that of the version, or 0 where it is not known.
	Revision int64
	Source   history.Source
	Doubt    history.Doubt
	// Age is set for a version that is not from the member's db or log.
	Age Age

	// UnknownFields are the protobuf fields that the manifest lacks, as object.Object names them.
	UnknownFields []string

	version *change
	traits  traits
	// edits fit the object to the cluster as it is now.
	edits []func(*object.Object)
}

// Missing is an object that is wanted and cannot be exported.
type Missing struct {
	Key string
	// Why is such as an *object.Encrypted.
	Why error
}

// Result is an export. The caller closes it.
type Result struct {
	// Manifests are in the order to apply them.
	Manifests []Manifest
	Missing   []Missing
	LeftOut   map[Reason][]string
	// Unmatched has each namespace, prefix and kind of which there is no object.
	Unmatched kube.Selection
	// Deletions are the ones chosen, of the namespaces that were deleted.
	Deletions []Deletion
	// ByHand are sentences on what applying the manifests will not do.
	ByHand []string
	// Gaps are sentences that say why there may have been further objects.
	Gaps []string
	// Strangers are the backups that have no member in common with the source: they
	// are of another cluster, or from before a restore.
	Strangers []string

	timeline *timeline
}

var (
	errNoValue     = errors.New("no file holds its value from then")
	errUnknownType = errors.New("its type is unknown, so only its metadata can be read")
)

// Run exports the moment of an input.
func Run(in *state.Input, options Options) (*Result, error) {
	m, index := in.Member, in.Moment.Index
	if index != 0 && (m.Log == nil || index+1 < m.Log.First() || index > m.Log.Last()) {
		return nil, refusal.New(refusal.OutOfReach, "index %d is not in the log of %s; name the moment by its revision", index, m.Path)
	}
	t, chosen, err := choose(in, query{options, in.Moment, in.Keys})
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	r := &Result{LeftOut: map[Reason][]string{}, Deletions: chosen.deletions, timeline: t}
	for _, backup := range in.Sources {
		if areStrangers(m.Current().Backend.Roster, backup.Current().Backend.Roster) {
			r.Strangers = append(r.Strangers, backup.Path)
		}
	}
	if chosen.gap != "" {
		r.Gaps = append(r.Gaps, chosen.gap)
	}
	if t.unreadable {
		r.Gaps = append(r.Gaps, "a db is missing or damaged, so objects may be absent or stale")
	}
	r.Manifests = make([]Manifest, 0, len(chosen.versions))
	keys := slices.Sorted(maps.Keys(chosen.versions))
	r.Unmatched = options.Unmatched(keys)
	for _, key := range keys {
		r.add(key, chosen.versions[key])
	}
	if !options.All {
		r.leaveOutDerived()
	}
	r.addVolumes(m.Log == nil)
	r.keepAddresses()
	r.noteTerminating()
	r.noteWorkLeft()
	slices.SortStableFunc(r.Manifests, func(a, b Manifest) int { return cmp.Compare(a.traits.rank, b.traits.rank) })
	if t.err != nil {
		return nil, errors.Join(t.err, t.close())
	}
	return r, nil
}

// choose looks further only if it has to: past damage, in a rebuilt moment, or in the db's free pages.
func choose(in *state.Input, q query) (t *timeline, chosen choice, err error) {
	m := in.Member
	t, err = readTimeline(m, in.Sources, q, nil)
	if err == nil && t.unreadable && m.Current().Backend.Size > 0 {
		_ = t.close() // a file without a name
		t, err = readDamaged(in, q)
	}
	if err != nil {
		return t, chosen, err
	}
	if !q.BeforeDelete {
		chosen, err = t.atMoment()
		isPast := q.Revision != 0 || q.Index != 0
		if err == nil && isPast && !chosen.isComplete() {
			return orRebuilt(t, chosen, in)
		}
		return t, chosen, err
	}
	chosen = t.beforeDelete()
	if db := m.Current().Backend.DB; db != nil && !t.unreadable && !chosen.isComplete() {
		_ = t.close()
		if t, err = readTimeline(m, in.Sources, q, db); err == nil {
			chosen = t.beforeDelete()
		}
	}
	return t, chosen, err
}

// Close drops the values.
func (r *Result) Close() error { return r.timeline.close() }

// Object returns a manifest's content.
func (r *Result) Object(m Manifest) (*object.Object, error) {
	o, err := r.timeline.decode(m.version)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Key, err)
	}
	toManifest(o)
	for _, edit := range m.edits {
		edit(o)
	}
	return o, nil
}

func areStrangers(own, backup snapdb.Roster) bool {
	known := func(m snapdb.Member) bool { return own.Has(m.ID) || own.Removed[m.ID] }
	return len(own.Members) > 0 && len(backup.Members) > 0 && !slices.ContainsFunc(backup.List(), known)
}

func (o Options) leavesOut(key string) Reason {
	if o.All {
		return ""
	}
	parsed, _ := o.Roots.Parse(key)
	return reasonByKey(parsed)
}

func (r *Result) add(key string, version *change) {
	options := r.timeline.Options
	_, hasObjectKey := options.Roots.Parse(key)
	if !options.Has(key) {
		return
	}
	if reason := options.leavesOut(key); reason != "" {
		r.LeftOut[reason] = append(r.LeftOut[reason], key)
		return
	}
	manifest, err := r.timeline.manifestOf(version)
	switch {
	case errors.Is(err, object.ErrNotObject) && !hasObjectKey:
		r.LeftOut[NoObject] = append(r.LeftOut[NoObject], key)
	case err != nil:
		r.Missing = append(r.Missing, Missing{key, err})
	default:
		r.Manifests = append(r.Manifests, manifest)
	}
}

func (t *timeline) manifestOf(version *change) (Manifest, error) {
	if version == nil {
		return Manifest{}, errNoValue
	}
	o, err := t.decode(version)
	if err != nil {
		return Manifest{}, err
	}
	if o.Partial {
		return Manifest{}, errUnknownType
	}
	unknown, err := o.UnknownFields()
	return Manifest{
		Key: version.key, Kind: o.GetKind(), Revision: version.revision, Source: version.source, Doubt: version.doubt, Age: version.age,
		UnknownFields: unknown, version: version, traits: traitsOf(o),
	}, err
}

func (r *Result) leaveOutDerived() {
	exported := controllersAmong(r.Manifests)
	r.Manifests = slices.DeleteFunc(r.Manifests, func(m Manifest) bool {
		reason := exported.reasonFor(m.traits)
		if reason != "" {
			r.LeftOut[reason] = append(r.LeftOut[reason], m.Key)
		}
		return reason != ""
	})
}

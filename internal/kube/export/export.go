// Package export turns stored Kubernetes objects, deleted ones too, into
// manifests that can be applied again.
package export

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Options say what to export.
type Options struct {
	// Namespace or Prefix selects the objects.
	Namespace, Prefix string
	// Revision is the moment to export, or 0 for the latest.
	Revision int64
	// BeforeDelete exports, in place of a moment, what was deleted.
	BeforeDelete bool
	// All keeps the objects that there is a Reason to leave out.
	All bool
}

// Manifest is one object to apply.
type Manifest struct {
	Key    string
	Object *object.Object
	// Revision is that of the version, or 0 where it is not known.
	Revision int64
	Source   history.Source
	Doubt    history.Doubt
}

// Missing is an object that is wanted and cannot be exported.
type Missing struct {
	Key string
	// Why is such as an *object.Encrypted.
	Why error
}

// Result is an export.
type Result struct {
	// Manifests are in the order to apply them.
	Manifests []Manifest
	Missing   []Missing
	LeftOut   map[Reason][]kube.Key
	// Gaps are sentences that say why there may have been further objects.
	Gaps []string
	// Strangers are the backups that have no member in common with the source: they
	// are of another cluster, or from before a restore.
	Strangers []string
}

var (
	errNoValue     = errors.New("no file holds its value from then")
	errUnknownType = errors.New("its type is unknown, so only its metadata can be read")
)

// Run exports from a member, and from backups of the same cluster.
func Run(m *datadir.Member, backups []*datadir.Member, options Options) (*Result, error) {
	t, err := readTimeline(m, backups, options)
	if err == nil && t.unreadable && m.Current().Backend.Size > 0 {
		t, err = readDamaged(m, backups, options)
	}
	if err != nil {
		return nil, err
	}
	var chosen choice
	if options.BeforeDelete {
		chosen = t.beforeDelete(options.Namespace)
	} else if chosen, err = t.atRevision(options.Revision); err != nil {
		return nil, err
	}
	result := &Result{LeftOut: map[Reason][]kube.Key{}}
	for _, backup := range backups {
		if areStrangers(m.Current().Backend.Roster, backup.Current().Backend.Roster) {
			result.Strangers = append(result.Strangers, backup.Path)
		}
	}
	if chosen.gap != "" {
		result.Gaps = append(result.Gaps, chosen.gap)
	}
	if t.unreadable {
		result.Gaps = append(result.Gaps, "a db is missing or damaged, so objects may be absent or stale")
	}
	for _, key := range slices.Sorted(maps.Keys(chosen.versions)) {
		if reason := options.leavesOut(key); reason != "" {
			result.leaveOut(key, reason)
		} else if err := result.add(chosen.versions[key]); err != nil {
			result.Missing = append(result.Missing, Missing{key, err})
		}
	}
	if !options.All {
		result.leaveOutDerived()
	}
	for _, manifest := range result.Manifests {
		toManifest(manifest.Object)
	}
	slices.SortStableFunc(result.Manifests, func(a, b Manifest) int { return cmp.Compare(rank(a.Object), rank(b.Object)) })
	return result, nil
}

func areStrangers(own, backup snapdb.Roster) bool {
	known := func(m snapdb.Member) bool { return own.Has(m.ID) || own.Removed[m.ID] }
	return len(own.Members) > 0 && len(backup.Members) > 0 && !slices.ContainsFunc(backup.List(), known)
}

func (o Options) leavesOut(key string) Reason {
	if o.All {
		return ""
	}
	parsed, _ := kube.ParseKey([]byte(key))
	return reasonByKey(parsed)
}

func (r *Result) add(version *change) error {
	if version == nil {
		return errNoValue
	}
	decoded, err := object.Decode(version.value)
	if err != nil {
		return err
	}
	if decoded.Partial {
		return errUnknownType
	}
	r.Manifests = append(r.Manifests, Manifest{version.key, decoded, version.revision, version.source, version.doubt})
	return nil
}

func (r *Result) leaveOut(key string, reason Reason) {
	parsed, _ := kube.ParseKey([]byte(key))
	r.LeftOut[reason] = append(r.LeftOut[reason], parsed)
}

func (r *Result) leaveOutDerived() {
	exported := controllersAmong(r.Manifests)
	r.Manifests = slices.DeleteFunc(r.Manifests, func(m Manifest) bool {
		reason := exported.reasonFor(m.Object)
		if reason != "" {
			r.leaveOut(m.Key, reason)
		}
		return reason != ""
	})
}

// appliedFirst are the kinds that others need, in order.
var appliedFirst = []string{
	"Namespace", "CustomResourceDefinition.apiextensions.k8s.io", "PriorityClass.scheduling.k8s.io", "StorageClass.storage.k8s.io",
	"ServiceAccount", "Secret", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim", "Service",
	"LimitRange", "NetworkPolicy.networking.k8s.io", "Role.rbac.authorization.k8s.io", "RoleBinding.rbac.authorization.k8s.io",
}

func rank(o *object.Object) int {
	kind := kindOf(o)
	if place := slices.Index(appliedFirst, kind); place >= 0 {
		return place
	}
	// These can refuse what follows them: a quota that was lowered, or a webhook whose server is yet to run.
	if kind == "ResourceQuota" || o.GroupVersionKind().Group == "admissionregistration.k8s.io" {
		return len(appliedFirst) + 1
	}
	return len(appliedFirst)
}

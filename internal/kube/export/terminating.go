package export

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

const stillTerminating = "it is still Terminating in these files, so applying it changes nothing"

// noteTerminating says what to do about each object that a finalizer still holds. Nothing takes a deletion back.
func (r *Result) noteTerminating() {
	t, latest := r.timeline, map[string]*change{}
	for i := 0; i < len(t.changes) && !t.endsEarly; i++ {
		latest[t.changes[i].key] = &t.changes[i]
	}
	maps.Copy(latest, t.present)
	for i := range r.Manifests {
		m := &r.Manifests[i]
		now := *m
		if last := latest[m.Key]; last == nil || last.deletes {
			continue
		} else if last != m.version {
			now, _ = t.manifestOf(last)
		}
		hasOwnNote := m.traits.kind == "Namespace" && slices.ContainsFunc(r.Deletions, func(d Deletion) bool { return d.Namespace == m.traits.name.Name })
		switch {
		case !now.traits.terminating || hasOwnNote:
		case m.traits.kind == "PersistentVolume":
			r.noteOn(*m, "%s. First keep its data and let the object go: %s && kubectl patch pv %s --type=merge -p '{\"metadata\":{\"finalizers\":null}}'",
				stillTerminating, retainCommand(m.traits.name.Name), text.Shell(m.traits.name.Name))
			r.keepClaim(m, now)
		case now.traits.volume != "":
			r.noteOn(*m, "%s. Stop the Pods that use it, and once it is gone, export its namespace again. But first keep its data: %s",
				stillTerminating, retainCommand(now.traits.volume))
		default:
			m.traits.byHand = append(m.traits.byHand, stillTerminating+". Apply it once it is gone")
		}
	}
}

func retainCommand(volume string) string {
	return "kubectl patch pv " + text.Shell(volume) + ` -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`
}

// keepClaim has a volume come back with Retain, so that its data is safe whatever has become of its
// claim. A claim that is still there takes the volume back only if that names its UID.
func (r *Result) keepClaim(volume *Manifest, now Manifest) {
	claim, _ := r.timeline.manifestOf(r.timeline.present[claimKeyOf(now)])
	isAlive := claim.version != nil && claim.traits.uid == now.traits.claim.uid && !claim.traits.terminating
	volume.edits = append(volume.edits, func(o *object.Object) {
		// These fail only where spec is no map, which a typed object rules out.
		_ = unstructured.SetNestedField(o.Object, "Retain", "spec", "persistentVolumeReclaimPolicy")
		if isAlive {
			_ = unstructured.SetNestedField(o.Object, string(claim.traits.uid), "spec", "claimRef", "uid")
		}
	})
}

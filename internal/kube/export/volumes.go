package export

import (
	"path"
	"strings"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

// addVolumes lets each claim that is gone bind to its volume again. The volume still
// names the old claim's UID, so it goes into the export as it is now, with that cleared.
// The volume of a claim that is still there is left alone, as the claim would lose it.
func (r *Result) addVolumes(isBackup bool) {
	t := r.timeline
	if len(t.Namespaces) == 0 {
		return
	}
	for _, claim := range r.Manifests {
		if claim.traits.volume == "" {
			continue
		}
		volumeName, stored := text.Shell(claim.traits.volume), t.present[volumeKeyOf(claim)]
		current, _ := t.manifestOf(t.present[claim.Key])
		volume, err := t.manifestOf(stored)
		isStillThere, bound := current.version != nil && current.traits.uid == claim.traits.uid, volume.traits.claim
		// The claim may have been brought back once, and deleted again.
		namesSuccessor := bound.name == claim.traits.name && bound.uid != "" && current.version == nil
		switch {
		case isStillThere && volume.traits.terminating:
			r.Manifests = append(r.Manifests, volume)
		case isStillThere && isBackup:
			r.noteOn(claim, `if it was deleted after this backup, free its volume first: kubectl patch pv %s -p '{"spec":{"claimRef":{"uid":""}}}'`, volumeName)
		case isStillThere:
		case stored == nil:
			r.noteOn(claim, "its volume %s is gone, so it will stay Pending. Restore that volume, or remove volumeName to get an empty one", volumeName)
		case err != nil:
			r.noteOn(claim, "its volume %s cannot be read (%v), so clear that volume's claimRef.uid yourself", volumeName, err)
		case bound.uid == claim.traits.uid || namesSuccessor:
			volume.edits = append(volume.edits, unbind)
			r.Manifests = append(r.Manifests, volume)
			if !volume.traits.retains {
				r.noteOn(claim, "its volume %s was not set to Retain, so check that the data is still there", volumeName)
			}
		case bound.name.Name != "" && bound.name != claim.traits.name:
			r.noteOn(claim, "its volume %s now belongs to another claim, so it will stay Pending", volumeName)
		}
	}
}

func volumeKeyOf(claim Manifest) string {
	return strings.TrimSuffix(claim.Key, path.Join(claims, claim.traits.name.String())) + path.Join(volumes, claim.traits.volume)
}

func claimKeyOf(volume Manifest) string {
	return strings.TrimSuffix(volume.Key, path.Join(volumes, volume.traits.name.Name)) + path.Join(claims, volume.traits.claim.name.String())
}

// unbind writes empty values, since `kubectl apply` leaves alone a field that is just absent.
func unbind(volume *object.Object) {
	claim := mapAt(volume.Object, "spec", "claimRef")
	claim["uid"], claim["resourceVersion"] = "", ""
}

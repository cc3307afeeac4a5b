package export

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

const volumes, claims = "persistentvolumes", "persistentvolumeclaims"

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
		name, volumeName := text.Word(claim.traits.name.Name), text.Shell(claim.traits.volume)
		note := func(format string, args ...any) {
			r.ByHand = append(r.ByHand, "PersistentVolumeClaim/"+name+": "+fmt.Sprintf(format, args...))
		}
		current, _ := t.manifestOf(t.storage[claim.Key])
		if current.version != nil && current.traits.uid == claim.traits.uid {
			if isBackup {
				note(`if it was deleted after this backup, free its volume first: kubectl patch pv %s -p '{"spec":{"claimRef":{"uid":""}}}'`, volumeName)
			}
			continue
		}
		root := strings.TrimSuffix(claim.Key, path.Join(claims, claim.traits.name.Namespace, claim.traits.name.Name))
		stored := t.storage[root+volumes+"/"+claim.traits.volume]
		manifest, err := t.manifestOf(stored)
		if stored == nil {
			note("its volume %s is gone, so it will stay Pending. Restore that volume, or remove volumeName to get an empty one", volumeName)
			continue
		}
		var volume *object.Object
		if err == nil {
			volume, err = t.decode(manifest.version)
		}
		switch {
		case err != nil:
			note("its volume %s cannot be read (%v), so clear that volume's claimRef.uid yourself", volumeName, err)
		case stringAt(volume, "spec", "claimRef", "uid") == string(claim.traits.uid):
			manifest.unbinds = true
			r.Manifests = append(r.Manifests, manifest)
			if stringAt(volume, "spec", "persistentVolumeReclaimPolicy") != "Retain" {
				note("its volume %s was not set to Retain, so check that the data is still there", volumeName)
			}
		case isReservedForAnother(volume, claim.traits):
			note("its volume %s now belongs to another claim, so it will stay Pending", volumeName)
		}
	}
}

func isReservedForAnother(volume *object.Object, claim traits) bool {
	namespace, name := stringAt(volume, "spec", "claimRef", "namespace"), stringAt(volume, "spec", "claimRef", "name")
	return name != "" && (namespace != claim.name.Namespace || name != claim.name.Name)
}

// unbind writes empty values, since `kubectl apply` leaves alone a field that is just absent.
func unbind(volume *object.Object) {
	claim := mapAt(volume.Object, "spec", "claimRef")
	claim["uid"], claim["resourceVersion"] = "", ""
}

// isStorage reports the key of a volume, or of a claim in a namespace that is exported.
func (o Options) isStorage(key string) bool {
	parsed, _ := o.Roots.Parse(key)
	return len(o.Namespaces) > 0 && (parsed.Resource == volumes || (parsed.Resource == claims && slices.ContainsFunc(o.Namespaces, parsed.IsIn)))
}

// takeThePresentFrom gives the timeline of a past moment the volumes and claims of now.
func (t *timeline) takeThePresentFrom(now *timeline) error {
	t.storage = now.storage
	for _, c := range t.storage {
		value, err := now.values.Get(c.value)
		if err == nil {
			c.value, err = t.values.Put(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package export

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

// address is something that only one Service of a cluster can have.
type address struct {
	use   addressUse
	value string
}

type addressUse string

const (
	clusterIP  addressUse = "cluster IP"
	nodePort   addressUse = "node port"
	healthPort addressUse = "health check port"
)

func addressesOf(service *object.Object) (all []address) {
	add := func(use addressUse, value any) {
		if a := (address{use, fmt.Sprint(value)}); value != nil && value != "None" && !slices.Contains(all, a) {
			all = append(all, a)
		}
	}
	spec := mapAt(service.Object, "spec")
	add(clusterIP, spec["clusterIP"])
	ips, _ := spec["clusterIPs"].([]any)
	for _, ip := range ips {
		add(clusterIP, ip)
	}
	for _, port := range mapsIn(spec["ports"]) {
		add(nodePort, port["nodePort"])
	}
	add(healthPort, spec["healthCheckNodePort"])
	return all
}

// release leaves it to the server to choose another.
func (a address) release(service *object.Object) {
	switch spec := mapAt(service.Object, "spec"); a.use {
	case clusterIP:
		remove(service.Object, []string{"spec"}, "clusterIP", "clusterIPs")
	case healthPort:
		delete(spec, "healthCheckNodePort")
	case nodePort:
		for _, port := range mapsIn(spec["ports"]) {
			if fmt.Sprint(port["nodePort"]) == a.value {
				delete(port, "nodePort")
			}
		}
	}
}

// holders has the Service with each address. An etcd may hold several clusters, so the key starts with the root.
type holders map[[2]string]Manifest

func placeOf(service Manifest, a address) [2]string {
	return [2]string{strings.TrimSuffix(service.Key, path.Join(service.traits.name.Namespace, service.traits.name.Name)), a.value}
}

// keepAddresses lets each Service keep its addresses, since clients and load balancers know
// them. It gives up one for which the API server would refuse the whole Service.
func (r *Result) keepAddresses() {
	var services []*Manifest
	for i, m := range r.Manifests {
		if len(m.traits.addresses) > 0 {
			services = append(services, &r.Manifests[i])
		}
	}
	if len(services) == 0 {
		return
	}
	held := r.presentHolders()
	// Of two deleted Services that had an address in turn, the later gets it.
	slices.SortStableFunc(services, func(a, b *Manifest) int { return cmp.Compare(b.version.at, a.version.at) })
	for _, service := range services {
		current, _ := r.timeline.manifestOf(r.timeline.present[service.Key])
		for _, a := range service.traits.addresses {
			if why := held.obstacle(*service, current, a); why != "" {
				service.edits = append(service.edits, a.release)
				r.noteOn(*service, "it does not get its %s %s back, as %s", a.use, text.Word(a.value), why)
			} else {
				held[placeOf(*service, a)] = *service
			}
		}
		if len(service.edits) > 0 { // last, or it could be given the address of one that follows
			service.traits.rank++
		}
	}
}

func (r *Result) presentHolders() holders {
	held, t := holders{}, r.timeline
	for _, key := range slices.Sorted(maps.Keys(t.present)) {
		if parsed, _ := t.Roots.Parse(key); parsed.Resource != services {
			continue
		}
		service, err := t.manifestOf(t.present[key])
		if err != nil {
			r.ByHand = append(r.ByHand, fmt.Sprintf("%s: it cannot be read (%v), and may have an address of an exported Service", text.Word(key), err))
		}
		for _, a := range service.traits.addresses {
			held[placeOf(service, a)] = service
		}
	}
	return held
}

// obstacle says why a Service cannot have an address, or is empty. current is the Service that has its name now.
func (held holders) obstacle(service, current Manifest, a address) string {
	if holder, isHeld := held[placeOf(service, a)]; isHeld && holder.Key != service.Key {
		return "the Service " + text.Word(holder.traits.name.String()) + " has taken that"
	}
	hasAnother := !slices.Contains(current.traits.addresses, a) && slices.ContainsFunc(current.traits.addresses, func(own address) bool { return own.use == a.use })
	if hasAnother && a.use != nodePort {
		return "it now has another, which cannot be changed. To get the old one, delete the Service and export again"
	}
	return ""
}

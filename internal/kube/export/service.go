package export

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// chosenAddresses returns the fields of a Service's spec that a client has set, as opposed to the
// server: "clusterIP", "healthCheckNodePort", or a port's key for its nodePort. The server's have no manager.
func chosenAddresses(service *object.Object) (chosen []string) {
	for _, entry := range service.GetManagedFields() {
		var owned map[string]any
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil {
			continue
		}
		spec := mapAt(owned, "f:spec")
		if spec["f:clusterIP"] != nil || spec["f:clusterIPs"] != nil {
			chosen = append(chosen, "clusterIP")
		}
		if spec["f:healthCheckNodePort"] != nil {
			chosen = append(chosen, "healthCheckNodePort")
		}
		for port := range mapAt(spec, "f:ports") {
			if mapAt(spec, "f:ports", port)["f:nodePort"] != nil {
				chosen = append(chosen, port)
			}
		}
	}
	return chosen
}

// removeAssignedAddresses leaves it to the server to choose again what it chose before, as that may be taken by now.
func removeAssignedAddresses(service *object.Object) {
	chosen, spec := chosenAddresses(service), []string{"spec"}
	if !slices.Contains(chosen, "clusterIP") && stringAt(service, "spec", "clusterIP") != "None" {
		remove(service.Object, spec, "clusterIP", "clusterIPs")
	}
	if !slices.Contains(chosen, "healthCheckNodePort") {
		remove(service.Object, spec, "healthCheckNodePort")
	}
	if len(service.GetManagedFields()) == 0 { // nothing says who chose a node port, and clients may know it
		return
	}
	for _, port := range mapsIn(mapAt(service.Object, "spec")["ports"]) {
		if !slices.Contains(chosen, fmt.Sprintf(`k:{"port":%v,"protocol":%q}`, port["port"], port["protocol"])) {
			delete(port, "nodePort")
		}
	}
}

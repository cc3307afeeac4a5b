package e2e

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

func TestExportNamesAnObjectWithFieldsThatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	field := func(number protowire.Number, parts ...[]byte) (encoded []byte) {
		for _, part := range parts {
			encoded = append(encoded, part...)
		}
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), encoded)
	}
	isFalse := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 0)
	put := func(name string, rest []byte) {
		// Until 1.24 the metadata had a field 15, which was always empty.
		raw := append(field(1, field(1, []byte(name)), field(3, []byte(name)), field(15)), rest...)
		envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Raw: raw}).Marshal()
		must(t, err)
		m.Put("/registry/pods/"+name+"/"+name, "k8s\x00"+string(envelope))
	}
	container := field(1, []byte("web"))
	put("newer", field(2, field(2, container), field(2, container, field(98, []byte("on"))), isFalse))
	put("older", field(2, field(2, container)))
	put("status", field(3, isFalse))
	m.Stop()

	mustExit(t, exitFine, "export", "-n", "older", "-n", "status", m.Dir)
	got := mustExit(t, exitProblem, "export", "--kind", "pods", m.Dir)
	requireSays(t, got, "incomplete /registry/pods/newer/newer: ", "fields 2.2.98, 2.99\n", "name: newer", "exported 3 objects")
}

func TestExportGivesEachAddressToOneService(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	service := func(root, name string, ips ...string) kubetest.Stored {
		return kubetest.Stored{Key: root + "/services/specs/shop/" + name, Object: &corev1.Service{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
			Spec: corev1.ServiceSpec{ClusterIP: ips[0], ClusterIPs: ips},
		}}
	}
	for _, deleted := range []kubetest.Stored{
		service("/registry", "first", "10.0.0.1"), service("/registry", "second", "10.0.0.1"), service("/registry", "dual", "10.0.0.2", "fd00::2"),
	} {
		kubetest.Put(t, m, deleted)
		kubetest.Delete(m, deleted.Key)
	}
	kubetest.Put(t, m, service("/registry", "v6", "fd00::2"), service("/other-cluster", "stranger", "10.0.0.1"))
	m.Stop()

	got := mustExit(t, exitFine, "export", "--prefix", "/registry/services/specs/shop/", "--before-delete", "-w", "json", m.Dir)
	requireSays(t, got, "Service/first in shop: it does not get its cluster IP 10.0.0.1 back, as the Service shop/second has", "fd00::2 back, as the Service shop/v6 has")
	second, rest, _ := strings.Cut(got.stdout, `"dual"`)
	if !strings.Contains(second, "10.0.0.1") || !strings.Contains(second, `"second"`) || strings.Contains(rest, "clusterIP") {
		t.Errorf("want the Service that keeps its address first, and no address on the others: %s", got)
	}
}

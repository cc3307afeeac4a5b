package object_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	extensionsv1beta1 "k8s.io/api/extensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

func protoField(number protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
}

func TestTypesOfOlderClusters(t *testing.T) {
	deployment, err := (&extensionsv1beta1.Deployment{Spec: extensionsv1beta1.DeploymentSpec{MinReadySeconds: 7}}).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	const privileged = "\x08\x01"
	policy := protoField(1, protoField(1, "open")) + protoField(2, privileged+protoField(5, "secret")+protoField(5, "nfs")+protoField(11, protoField(1, "RunAsAny")))
	for _, c := range []struct {
		runtime.Unknown
		want string
	}{
		{runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "extensions/v1beta1", Kind: "Deployment"}, Raw: deployment}, "  minReadySeconds: 7\n"},
		{runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "policy/v1beta1", Kind: "PodSecurityPolicy"}, Raw: []byte(policy)},
			"  name: open\nspec:\n  privileged: true\n  runAsUser:\n    rule: RunAsAny\n  volumes:\n  - secret\n  - nfs\n"},
	} {
		envelope, err := c.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		o, err := object.Decode(append([]byte("k8s\x00"), envelope...))
		if err != nil || o.Partial {
			t.Fatalf("%s: %+v and %v", c.Kind, o, err)
		}
		if got, err := object.YAML(o.Object); err != nil || !strings.Contains(string(got), c.want) {
			t.Errorf("got %v and:\n%s", err, got)
		}
	}
}

package object_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"pgregory.net/rapid"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
	"github.com/etcdmend/etcdmend/internal/text"
)

func TestObjectsRoundTripThroughYAML(t *testing.T) {
	for _, stored := range kubetest.Shop() {
		t.Run(stored.Key, func(t *testing.T) {
			decoded, err := object.Decode(stored.Encode(t))
			if err != nil || decoded.Partial {
				t.Fatalf("got %+v, %v", decoded, err)
			}
			rendered, err := object.YAML(decoded.Object)
			if err != nil {
				t.Fatal(err)
			}
			got := kubetest.Parse(t, rendered, stored.Object)
			if !equality.Semantic.DeepEqual(stored.Object, got) {
				t.Errorf("-stored +printed:\n%s", cmp.Diff(stored.Object, got))
			}
		})
	}
}

func TestUnknownTypeKeepsKindAndMetadata(t *testing.T) {
	decoded, err := object.Decode(kubetest.Route("shop").Encode(t))
	if err != nil {
		t.Fatal(err)
	}
	if !decoded.Partial || decoded.GetKind() != "Route" || decoded.GetName() != "web" || decoded.GetNamespace() != "shop" {
		t.Errorf("got %+v", decoded)
	}
}

func TestEncryptedValuesNameTheirKey(t *testing.T) {
	for value, want := range map[string]object.Encrypted{
		kubetest.AESCBC: {Provider: "aescbc", Version: "v1", KeyName: "key1"},
		kubetest.KMSv2:  {Provider: "kms", Version: "v2", KeyName: "vault", KeyID: "key-7", Reason: object.NeedsPlugin},
	} {
		_, err := object.Decode([]byte(value))
		if got, ok := errors.AsType[*object.Encrypted](err); !ok || got.Error() != want.Error() {
			t.Errorf("Decode(%q): %v, want %v", value, err, &want)
		}
	}
}

func TestOtherValuesAreNotObjects(t *testing.T) {
	for _, value := range []string{"", "plain", "{broken", `{"kind":"cat"}`, "k8s:enc:short", "k8s\x00"} {
		if _, err := object.Decode([]byte(value)); !errors.Is(err, object.ErrNotObject) {
			t.Errorf("Decode(%q): %v", value, err)
		}
	}
}

func TestYAMLIsSafeAndLossless(t *testing.T) {
	pieces := []string{"\n", " ", "\t", "\r", "a", "é", "on", "1e3", "0x1", "~", "<<", ": ", "#", "---", `\`, `"`, "\x1b[2J", "\u202e", "\u0085", "\u2028", "\ufeff", "\ufffd", "\U000e0001", "😀"}
	awkward := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 4), func(s []string) string { return strings.Join(s, "") })
	rapid.Check(t, func(t *rapid.T) {
		want := map[string]any{awkward.Draw(t, "name"): []any{awkward.Draw(t, "item")}, "z": awkward.Draw(t, "value")}
		rendered, err := object.YAML(want)
		if err != nil {
			t.Fatal(err)
		}
		if flat := strings.ReplaceAll(string(rendered), "\n", ""); text.Line(flat) != flat {
			t.Fatalf("%q is not safe to print", rendered)
		}
		var got map[string]any
		if err := yaml.Unmarshal(rendered, &got); err != nil || !cmp.Equal(want, got) {
			t.Fatalf("%q parses to %q, %v", rendered, got, err)
		}
	})
}

func TestSecretDataIsBase64(t *testing.T) {
	var secret runtime.Object = &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, Data: map[string][]byte{"key": {0xff}}}
	decoded, err := object.Decode(kubetest.Stored{Object: secret}.Encode(t))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]any{"key": "/w=="}, decoded.Object["data"]); diff != "" {
		t.Error(diff)
	}
}

func FuzzDecode(f *testing.F) {
	for _, stored := range append(kubetest.Shop(), kubetest.Route("shop")) {
		f.Add(stored.Encode(f))
	}
	f.Add([]byte(kubetest.KMSv2))
	f.Fuzz(func(t *testing.T, value []byte) {
		if decoded, err := object.Decode(value); err == nil {
			if _, err := object.YAML(decoded.Object); err != nil {
				t.Errorf("decoded, but does not render: %v", err)
			}
		}
	})
}

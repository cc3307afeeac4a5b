package object_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

// The tests with a real API server cover each provider. These cover the files and the wrong keys.

const secretJSON = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"}}`

func secretOf(seed int) []byte { return fmt.Appendf(nil, "%032d", seed) }

func sealCBC(t *testing.T, name string, secret []byte) []byte {
	return []byte(kubetest.SealCBC(t, name, secret, []byte(secretJSON)))
}

func configWith(name string, secret []byte) string {
	return fmt.Sprintf("kind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n  - kms: {name: vault, endpoint: 'unix:///none'}\n"+
		"  - aescbc:\n      keys:\n      - name: %s\n        secret: %s\n  - identity: {}\n", name, base64.StdEncoding.EncodeToString(secret))
}

func load(t *testing.T, contents ...string) (*object.Keys, error) {
	var paths []string
	for _, content := range contents {
		paths = append(paths, filepath.Join(t.TempDir(), "config"))
		if err := os.WriteFile(paths[len(paths)-1], []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return object.LoadKeys(paths...)
}

func TestConfigurationsAsInstallersWriteThem(t *testing.T) {
	plain := configWith("1", secretOf(1))
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	asJSON := "{\n\t\"kind\":\"EncryptionConfiguration\",\"resources\":[{\"resources\":[\"secrets\"],\"providers\":[{\"aescbc\":{\"keys\":[{\"name\":\"1\",\"secret\":\"" +
		base64.StdEncoding.EncodeToString(secretOf(1)) + "\"}]}},{\"identity\":{}}]}]}"
	for name, files := range map[string][]string{
		"YAML with a number for a name": {plain},
		"JSON with tabs":                {asJSON},
		"from Windows":                  {"\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n")},
		"in UTF-16":                     {wide},
		"rotated, under one name":       {configWith("1", secretOf(2)), plain},
		"joined":                        {configWith("2", secretOf(2)) + "---\n" + plain},
		"renamed":                       {configWith("key2", secretOf(1))},
	} {
		keys, err := load(t, files...)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, err := keys.Decrypt([]byte("/key"), sealCBC(t, "1", secretOf(1))); err != nil || string(got) != secretJSON {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}

func TestBadConfigurationIsNeverQuoted(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString(secretOf(1))
	for _, content := range []string{"", encoded, "resources: " + encoded, "resources: [*" + encoded[:20] + "]", configWith("a", secretOf(1)[:31]), "kind: Pod"} {
		if _, err := load(t, content); err == nil || strings.Contains(err.Error(), encoded[:7]) {
			t.Errorf("%q gave %v", content, err)
		}
	}
}

// One wrong key in 256 leaves good padding.
func TestWrongKeyNeverOpens(t *testing.T) {
	keys, err := load(t, configWith("a", secretOf(0)))
	if err != nil {
		t.Fatal(err)
	}
	sealed := map[string]string{
		string(sealCBC(t, "b", secretOf(1))):                      `aescbc v1 with the key "b", and the configuration has no key`,
		"k8s:enc:aescbc:v1:a:" + strings.Repeat("i", 16):          "does not open it",
		string(sealCBC(t, "k-2021-12-10T22:54:38Z", secretOf(1))): `the key "k-2021-12-10T22:54:38Z", and`,
		"k8s:enc:kms:v1:vault:body":                               "KMS plugin",
	}
	for seed := range 2000 {
		sealed[string(sealCBC(t, "a", secretOf(seed+1)))] = `aescbc v1 with the key "a", and the configuration's key of that name does not open it`
	}
	for value, want := range sealed {
		if got, err := keys.Decrypt([]byte("/key"), []byte(value)); err == nil || !strings.Contains(err.Error(), want) || string(got) != value {
			t.Fatalf("%q gave %q and %v", value, got, err)
		}
	}
}

func TestPluginMustBeListedForTheResource(t *testing.T) {
	keys, err := load(t, configWith("a", secretOf(0)))
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		resource, plugin string
		want             object.Reason
	}{{"secrets", "vault", object.NeedsPlugin}, {"secrets", "other", object.KeyMissing}, {"configmaps", "vault", object.KeyMissing}} {
		err := keys.CheckAsServer(test.resource, []byte("/key"), []byte("k8s:enc:kms:v1:"+test.plugin+":body"))
		if err == nil || !strings.HasSuffix(err.Error(), string(test.want)) {
			t.Errorf("%v gave %v", test, err)
		}
	}
}

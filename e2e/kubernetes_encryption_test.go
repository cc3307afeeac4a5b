//go:build kube

package e2e

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
	"github.com/etcdmend/etcdmend/verify"
)

// encryption has each provider, a resource that is listed twice, one without its group, and both wildcards.
const encryption = `kind: EncryptionConfiguration
apiVersion: apiserver.config.k8s.io/v1
resources:
- {resources: [secrets], providers: [{aescbc: {keys: [{name: "` + datedKey + `", secret: %[1]s}]}}]}
- {resources: [configmaps], providers: [{secretbox: {keys: [{name: box, secret: %[1]s}]}}]}
- {resources: [services], providers: [{aesgcm: {keys: [{name: gcm, secret: %[1]s}]}}]}
- {resources: [podtemplates, controllerrevisions], providers: [{aescbc: {keys: [{name: one, secret: %[1]s}]}}]}
- {resources: [podtemplates], providers: [{identity: {}}]}
- {resources: ["*.apps"], providers: [{aescbc: {keys: [{name: apps, secret: %[1]s}]}}]}
- {resources: ["*.*"], providers: [{identity: {}}, {aescbc: {keys: [{name: rest, secret: %[1]s}]}}]}
`

func encryptionWith(letter string) string {
	return fmt.Sprintf(encryption, base64.StdEncoding.EncodeToString(secretOf(letter)))
}

// readAsTheServerDoes stores an object of each resource in each way, and asks both for it.
func (c kubeCluster) readAsTheServerDoes(t *testing.T) {
	served := map[string]bool{}
	for resource, kind := range map[string]metav1.TypeMeta{
		"secrets": {APIVersion: "v1", Kind: "Secret"}, "configmaps": {APIVersion: "v1", Kind: "ConfigMap"}, "podtemplates": {APIVersion: "v1", Kind: "PodTemplate"},
		"controllerrevisions": {APIVersion: "apps/v1", Kind: "ControllerRevision"}, "daemonsets": {APIVersion: "extensions/v1beta1", Kind: "DaemonSet"},
		"roles": {APIVersion: "rbac.authorization.k8s.io/v1", Kind: "Role"},
	} {
		for name, keyName := range map[string]string{"plain": "", "dated": datedKey, "one": "one", "apps": "apps", "rest": "rest", "renamed": "unlisted"} {
			// With only metadata, every type has the same bytes.
			stored := kubetest.Stored{Key: "/blue/" + resource + "/probe/" + name, Object: &corev1.ConfigMap{
				TypeMeta: kind, ObjectMeta: metav1.ObjectMeta{Namespace: "probe", Name: name},
			}}
			if keyName == "" {
				kubetest.Put(t, c.member, stored)
			} else {
				putSealed(t, c.member, stored, keyName, "k")
			}
			_, err := c.TryKubectl("", "get", "-n", "probe", resource, name, "-o", "name")
			if served[stored.Key] = err == nil; err != nil && !strings.Contains(err.Error(), "InternalError") {
				t.Fatal(err)
			}
		}
	}
	backup := saveBackup(t, c.member)
	// Keys in a later file do not help a server that reads the first.
	spare := savedAs(t, "spare.json", configOf("secrets", "unlisted", "k"))
	var named []string
	for _, f := range findingsOf(t, "verify", "--objects", "--encryption-provider-config", c.keys, "--encryption-provider-config", spare, backup) {
		named = append(named, f.Keys...)
	}
	readable := 0
	for key, isServed := range served {
		if isServed == slices.Contains(named, key) {
			t.Errorf("%s: the API server reads it: %v; verify names it: %[2]v", key, isServed)
		} else if isServed {
			readable++
		}
	}
	if readable != 7 {
		t.Errorf("the API server reads %d: %v", readable, served)
	}

	masked := savedAs(t, "masked.yaml", encryptionWith("k")+"- {resources: [pods], providers: [{identity: {}}]}\n")
	if said := c.FailToStart("--encryption-provider-config=" + masked); !strings.Contains(said, "masked by earlier rule") {
		t.Errorf("the API server said: %s", said)
	}
	if first := findingsOf(t, "verify", "--objects", "--encryption-provider-config", masked, backup)[0]; first.ID != verify.ObjectConfigOrder {
		t.Errorf("the first finding is %+v", first)
	}
}

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
	"github.com/etcdmend/etcdmend/verify"
)

// datedKey is named as k3s names a key after a rotation.
const datedKey = "aescbckey-2026-11-02T23:44:48+01:00"

func secretOf(letter string) []byte { return []byte(strings.Repeat(letter, 32)) }

func savedAs(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func configOf(resource, name, letter string) string {
	return fmt.Sprintf(`{"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1", "resources": [{"resources": [%q],
	  "providers": [{"aescbc": {"keys": [{"name": %q, "secret": %q}]}}]}]}`, resource, name, base64.StdEncoding.EncodeToString(secretOf(letter)))
}

func putSealed(t *testing.T, m *etcdtest.Member, stored kubetest.Stored, name, letter string) {
	m.Put(stored.Key, kubetest.SealCBC(t, name, secretOf(letter), stored.Encode(t)))
}

// findingsOf runs a verify that fails.
func findingsOf(t *testing.T, args ...string) verify.Findings {
	t.Helper()
	var report verify.Report
	must(t, json.Unmarshal([]byte(mustExit(t, exitProblem, append(args, "-w", "json")...).stdout), &report))
	return report.Findings.Errors()
}

func TestVerifyNamesEachObjectUnderALostKey(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	var want []string
	for i := range 30 {
		stored := kubetest.ConfigMap("shop", fmt.Sprint("lost-", 10+i), "a")
		putSealed(t, m, stored, datedKey, "l")
		want = append(want, stored.Key)
	}
	putSealed(t, m, kubetest.ConfigMap("shop", "kept", "a"), "aescbckey", "k")
	m.Stop()

	args := []string{"verify", m.Dir, "--encryption-provider-config", savedAs(t, "enc.json", configOf("configmaps", "aescbckey", "k"))}
	requireSays(t, mustExit(t, exitProblem, args...), append(want, `the key "`+datedKey+`"`, "Decoded 1 ")...)
	findings := findingsOf(t, args...)
	if diff := cmp.Diff(want, findings[0].Keys); diff != "" || len(findings) != 1 || findings[0].Count != 30 || findings[0].Value != "aescbc:"+datedKey {
		t.Errorf("-want +got:\n%s\nin %+v", diff, findings)
	}
}

func TestTokenOpensAK3sBackup(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	bootstrap := func(password, name, letter string) string {
		config := base64.StdEncoding.EncodeToString([]byte(configOf("configmaps", name, letter)))
		key, value := kubetest.Bootstrap(t, password, `{"EncryptionConfig": {"Content": "`+config+`"}}`)
		m.Put(key, value)
		return key
	}
	first, second := savedAs(t, "token", "K10abc::server:hunter1\n"), savedAs(t, "token", "K10abc::server:hunter2\n")
	settings := kubetest.ConfigMap("shop", "settings", "early")
	kubetest.Put(t, m, kubetest.Namespace("shop"))
	plain := saveBackup(t, m)
	firstRow := bootstrap("hunter1", "aescbckey", "a")
	putSealed(t, m, settings, "aescbckey", "a")
	early := saveBackup(t, m)
	// The key is rotated, and then the token.
	bootstrap("hunter1", datedKey, "b")
	putSealed(t, m, kubetest.ConfigMap("shop", "settings", "late"), datedKey, "b")
	rotated := saveBackup(t, m)
	bootstrap("hunter2", datedKey, "b")
	kubetest.Delete(m, firstRow)
	late := saveBackup(t, m)
	m.Stop()

	documented := runbook(t, "kubernetes.md", "Encrypted Secrets", "/var/lib/rancher/k3s/server/token", second, "snapshot.zip", late)
	for _, test := range []struct {
		exit int
		args []string
		says []string
	}{
		{exitFine, documented[0], []string{"The token fits.", "Decoded 2 "}},
		{exitFine, []string{"verify", "-w", "json", "--token-file", first, early}, []string{`"token_fits":`}},
		{exitProblem, []string{"verify", "--token-file", first, late}, []string{"object.token", "another token"}},
		{exitProblem, []string{"verify", "--token-file", second, early, late}, []string{"object.token", "ok"}},
		{exitProblem, []string{"verify", "--token-file", first, plain}, []string{"no bootstrap data"}},
		{exitProblem, []string{"db", "get", "--token-file", second, early, settings.Key}, []string{"another token"}},
		{exitFine, []string{"export", "-n", "shop", "--token-file", second, late}, []string{"setting: late"}},
		{exitFine, []string{"db", "get", "--token-file", first, early, settings.Key}, []string{"setting: early"}},
		{exitFine, []string{"db", "dump", "--values", "--token-file", first, rotated}, []string{"early", "late"}},
		{exitFine, []string{"wal", "entries", "--values", "--token-file", first, m.Dir}, []string{`settings","value_base64":"azhzAA`}},
		{exitFine, []string{"history", "--values", "--token-file", first, m.Dir, settings.Key}, []string{"-  setting: early", "+  setting: late"}},
		{exitProblem, []string{"diff", "--values", "--token-file", first, early, rotated}, []string{"-  setting: early", "+  setting: late"}},
	} {
		got := mustExit(t, test.exit, test.args...)
		requireSays(t, got, test.says...)
		for _, private := range []string{"hunter", string(secretOf("a")), base64.StdEncoding.EncodeToString(secretOf("b"))} {
			if strings.Contains(got.stdout+got.stderr, private) {
				t.Errorf("%q is in %s", private, got)
			}
		}
	}
}

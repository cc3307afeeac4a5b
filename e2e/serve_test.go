package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

// startServing returns a client of `serve`, which gives the status, the warnings and the body of an answer.
func startServing(t *testing.T, verdict string, args ...string) (get func(path string) string) {
	config := filepath.Join(t.TempDir(), "past.yaml")
	awaitSaying(t, etcdtest.StartHelper(t, asProgram(append([]string{"serve", "--kubeconfig", config}, args...)...)), verdict)
	content, err := os.ReadFile(config)
	must(t, err)
	field := regexp.MustCompile(`(?s)"(https://127\.0\.0\.1:\d+)".*-data: (\S+)}}.*token: (\w+)`).FindStringSubmatch(string(content))
	certificate, err := base64.StdEncoding.DecodeString(field[2])
	must(t, err)
	trusted := &tls.Config{RootCAs: x509.NewCertPool()}
	trusted.RootCAs.AppendCertsFromPEM(certificate)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trusted}}
	return func(path string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, field[1]+path, nil)
		must(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + field[3]}, "Accept": {"application/json;as=Table"}}
		response, err := client.Do(request)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		return response.Status + strings.Join(response.Header.Values("Warning"), "\n") + string(body)
	}
}

func TestServeTellsWhatItCannotShow(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	kubetest.Put(t, m, kubetest.Shop()...)
	then := time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	renewLease(m, "scheduler", then)
	m.Put("/registry/configmaps/other/aged", `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"aged","namespace":"other","creationTimestamp":"2020-01-01T11:15:00Z"}}`)
	m.Put("/registry/configmaps/other/broken", "k8s\x00\x0a\x7f")
	m.Put("/registry/secrets/other/sealed", "k8s:enc:aescbc:v1:lost:0123456789abcdef")
	backup := saveBackup(t, m)
	require := func(answer string, words ...string) { t.Helper(); requireSays(t, result{stdout: answer}, words...) }

	get := startServing(t, "This moment is proved.", backup)
	require(get("/api/v1/configmaps"), "200 OK", `["aged",0,"45m"]`, "/registry/configmaps/other/broken is a damaged")
	require(get("/api/v1/namespaces/other/secrets"), "200 OK", "other/sealed is encrypted by aescbc", "--encryption-provider-config")
	require(get("/api/v1/namespaces?fieldSelector=spec.bogus=x"), "no object here has the field spec.bogus")
	require(get("/api/v1/namespaces/other/secrets/sealed"), "500 ", "encrypted by aescbc")

	content, err := os.ReadFile(backup)
	must(t, err)
	withoutHash := filepath.Join(t.TempDir(), "db")
	writeFile(t, withoutHash, string(content[:len(content)-32]))
	require(startServing(t, "This moment is not proved.", withoutHash)("/api/v1/namespaces"), "200 OK", "not proved", `"shop"`)
}

func TestRestoreTellsWhatItTakesBack(t *testing.T) {
	t.Parallel()
	story := mustExit(t, exitFine, "history", "--summary", fixtures.Copy(t, "v3.6-kube"))
	plan := mustExit(t, exitFine, append(printedCommand(t, story, "restore"), "--dry-run")...)
	for _, r := range []result{story, plan} {
		requireSays(t, r, "namespace shop deleted, with 1 Deployment, 1 Service, 1 ConfigMap, 2 Widgets", "ConfigMap live/motd changed: data.setting")
	}
	if earlier := "shop/scrapped deleted"; !contains(t, story.stdout, earlier) || strings.Contains(plan.stdout, earlier) {
		t.Errorf("only the story should have %q: %s%s", earlier, story, plan)
	}
}

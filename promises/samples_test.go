package promises

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// samples are run in order, with -w json, in the folder that sampleFiles makes.
var samples = []struct {
	exit int
	line string
}{
	{0, "inspect v3.7-upgraded"},
	{0, "inspect --digests v3.6-cluster/m1"},
	{0, "inspect --key /key/000 v3.6"},
	{3, "inspect locked"},
	{0, "check v3.6"},
	{0, "check v3.6-cluster/m1 v3.6-cluster/m2 v3.6-cluster/m3"},
	{1, "check --target 3.5 v3.6"},
	{0, "verify --objects v3.6-kube"},
	{1, "verify bad-page"},
	{2, "verify missing"},
	{1, "verify v3.6 missing"},
	{0, "wal entries --values v3.7-upgraded"},
	{0, "wal entries v3.6"},
	{0, "wal records v3.6"},
	{0, "wal stats v3.7-upgraded"},
	{0, "db keys --values v3.6"},
	{0, "db keys --values v3.6-kube"},
	{0, "db stats v3.6-kube"},
	{0, "db hash v3.6"},
	{0, "history --summary v3.6-kube"},
	{0, "serve --kubeconfig past.yaml --for 1ms v3.6-kube"},
	{0, "db buckets v3.6"},
	{0, "db dump --bucket key v3.6"},
	{1, "diff --values v3.6 v3.6-fresh"},
	{1, "diff --values v3.6-fresh v3.6"},
	{0, "history --values --prefix / v3.6-kube"},
	{0, "history --prefix / v3.7-upgraded"},
	{0, "history --values --prefix / v3.6"},
	{0, "report --output page.html v3.6"},
	{1, "report --output page.html v3.6"},
	{0, "cluster v3.6-cluster/m1 v3.6-cluster/m2 v3.6-cluster/m3"},
	{1, "cluster v3.6-cluster/m1 v3.6-cluster/m2"},
	{1, "cluster v3.6-cluster/m1"},
	{1, "cluster v3.6-cluster/m1 v3.6-cluster/m2 missing"},
	{1, "cluster v3.6-cluster/m1 v3.6"},
	{1, "cluster --target 3.5 v3.6-cluster/m1 v3.6-cluster/m2"},
	{0, "recover --to-revision 20 --output before.db v3.6"},
	{0, "recover --bump --output bumped.db v3.6"},
	{0, "restore --to-revision 20 --dry-run v3.6"},
	{1, "recover --to-revision 9999 --output never.db v3.6"},
	{1, "recover --dry-run v3.6-cluster/m1"},
	{0, "repo init --no-encryption --repo repo"},
	{1, "repo drill --repo repo"},
	{0, "repo save --repo repo v3.6"},
	{0, "repo drill --repo repo"},
	{0, "repo list --repo repo"},
	{0, "verify --deep repo"},
	{0, "repo prune --keep 7d --repo repo"},
	{1, "downgrade --target 3.5 --yes v3.6-cluster/m1"},
	{0, "downgrade --target 3.5 --yes v3.6"},
	{0, "inspect v3.6"},
	{0, "undo --list v3.6"},
	{0, "undo --yes v3.6"},
	{0, "snapshot --yes v3.7"},
	{0, "repair --yes no-db"},
	{0, "member remove --yes 430754356c6a6358,6acad43e77c5a386 v3.6-cluster/m1"},
}

func sampleFiles(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range strings.Fields("v3.6 v3.6-fresh v3.6-cluster v3.6-kube v3.7 v3.7-upgraded") {
		must(t, fixtures.Extract(name, filepath.Join(dir, name)))
	}
	copyAs := func(name string) *damage.Dir {
		must(t, fixtures.Extract("v3.6", filepath.Join(dir, name)))
		return damage.Open(t, filepath.Join(dir, name))
	}
	must(t, os.Remove(copyAs("no-db").DB))
	damaged := copyAs("bad-page")
	damaged.ZeroPage(damaged.MiddleLeaf())
	db, err := os.Open(copyAs("locked").DB)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	must(t, disk.LockDB(db))
	return dir
}

func runJSON(t *testing.T, dir, program string, args ...string) (exit int, values []any) {
	command := exec.Command(program, append(args, "-w", "json")...)
	command.Dir = dir
	out, err := command.Output()
	if command.ProcessState == nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var value any
		must(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return command.ProcessState.ExitCode(), values
}

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// restoreAsWritten follows "Restoring" in recovery.md. The manual shows the commands of cp1, and each member puts in its own name and URL.
func restoreAsWritten(t *testing.T, c *etcdtest.Cluster, release etcdtest.Release, backup string) {
	t.Helper()
	var peers []string
	for _, m := range c.Members {
		peers = append(peers, m.Name+"="+m.PeerURL)
	}
	c.Stop()
	for _, m := range c.Members {
		replacer := strings.NewReplacer(
			"cp1=https://10.0.0.1:2380,cp2=https://10.0.0.2:2380,cp3=https://10.0.0.3:2380", strings.Join(peers, ","),
			"cp1", m.Name, "https://10.0.0.1:2380", m.PeerURL, "/var/lib/etcd", m.Dir, "recovered.db", backup)
		_, block, _ := strings.Cut(manualSection(t, "recovery.md", "Restoring"), "```sh\n")
		block, _, _ = strings.Cut(block, "```")
		for line := range strings.Lines(strings.TrimSpace(block)) {
			words := wordsOfLine(t, replacer.Replace(line))
			if words[0] == "etcdutl" {
				release.Etcdutl(t, words[1:]...)
			} else if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
				t.Fatalf("%q: %v\n%s", words, err, output)
			}
		}
	}
	c.Start(release)
}

func TestRestoreRunbookMakesOneCluster(t *testing.T) {
	t.Parallel()
	for page, heading := range map[string]string{"backup.md": "Restore", "kubernetes.md": "Go back to a time"} {
		if !strings.Contains(manualSection(t, page, heading), "(recovery.md#restoring)") {
			t.Errorf("%q in %s does not lead to the steps that are tested here", heading, page)
		}
	}
	c, a := etcdtest.Start(t, etcdtest.V36, 3), newArchive(t)
	first := c.Members[0]
	a.follow(first)
	first.Put("/kept", "value")
	good, oldID := a.mark(first), first.State().ClusterID
	first.Put("/kept", "a mistake")
	a.mark(first)

	backup := filepath.Join(t.TempDir(), "before.db")
	commands := runbook(t, "backup.md", "Restore", "14:05:30", good.at.Format(time.RFC3339Nano), "/backup/etcd", a.location, "before.db", backup)
	mustExit(t, exitFine, commands[1]...)
	restoreAsWritten(t, c, etcdtest.V36, backup)

	want := first.State()
	if diff := cmp.Diff(good.Keys, want.Keys); diff != "" || len(want.Members) != 3 || want.ClusterID == oldID {
		t.Fatalf("want a new cluster of three with the old keys, got %+v (-want +got):\n%s", want, diff)
	}
	c.Members[2].Put("/after", "the restore")
	first.CatchUp()
	want = first.State()
	for _, m := range c.Members {
		m.CatchUp()
		if diff := cmp.Diff(want.ServedBy(m.Name), m.State()); diff != "" || len(want.Keys) != len(good.Keys)+1 {
			t.Errorf("%s is not in one cluster with the others (-want +got):\n%s", m.Name, diff)
		}
	}
	a.requireRestores(etcdtest.V36, a.mark(first))
	if spans := a.spans(); spans[len(spans)-1].Timeline == spans[0].Timeline {
		t.Errorf("the restore began no timeline: %+v", spans)
	}
}

// A namespace that is Terminating in the backup would be deleted again.
func TestNamespaceRunbookGoesBackToBeforeTheMark(t *testing.T) {
	t.Parallel()
	dir, backup := etcdtest.Copy(t, "../fixtures/data/v3.6-kube"), filepath.Join(t.TempDir(), "before.db")
	commands := runbook(t, "kubernetes.md", "Go back to before a namespace was deleted", "/var/lib/etcd", dir, "before.db", backup, "411", "15")
	requireSays(t, mustExit(t, exitFine, commands[0]...), "(revision 16)")
	mustExit(t, exitFine, commands[1]...)
	namespace := func(args ...string) string {
		return mustExit(t, exitFine, append([]string{"db", "get", "-w", "yaml"}, append(args, "/registry/namespaces/shop")...)...).stdout
	}
	if before, marked := namespace(backup), namespace("--rev", "16", dir); strings.Contains(before, "deletionTimestamp") || !strings.Contains(marked, "deletionTimestamp") {
		t.Errorf("want the mark only at revision 16, got\n%s\nand then\n%s", before, marked)
	}
}

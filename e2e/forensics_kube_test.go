package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

// requireManifests compares an export with one that was made before the loss.
func requireManifests(t *testing.T, want, got result) {
	t.Helper()
	if diff := cmp.Diff(want.stdout, got.stdout); diff != "" || !strings.Contains(got.stdout, "kind: Deployment") {
		t.Errorf("-want +got:\n%s\n%s", diff, got)
	}
}

func TestExportBringsBackACompactedNamespace(t *testing.T) {
	t.Parallel()
	for _, release := range []etcdtest.Release{etcdtest.V35, etcdtest.V36, etcdtest.V37} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			m := etcdtest.Start(t, release, 1).Members[0]
			early, late := filepath.Join(t.TempDir(), "early.db"), filepath.Join(t.TempDir(), "late.db")
			shop, scrapped := kubetest.Shop(), kubetest.ConfigMap("shop", "scrapped", "unwanted")
			kubetest.Put(t, m, append(shop, scrapped)...)
			m.SaveBackup(early)
			kubetest.Delete(m, scrapped.Key)
			kubetest.Put(t, m, kubetest.ConfigMap("shop", "settings", "second"))
			m.SaveBackup(late)
			kubetest.DeleteNamespace(t, m, shop)
			// Somebody makes the namespace again, empty.
			kubetest.Put(t, m, kubetest.Namespace("shop"), kubetest.ConfigMap("shop", "newcomer", "later"))
			m.Compact()
			m.Stop()

			want := mustExit(t, exitFine, "export", "--namespace", "shop", late)
			deleted := []string{"export", "--namespace", "shop", "--before-delete"}
			requireManifests(t, want, mustExit(t, exitFine, on(m, deleted...)...))
			requireManifests(t, want, mustExit(t, exitFine, on(m, append(deleted, "--from", early)...)...))
		})
	}
}

func TestExportDrawsOnABackupForWhatWasCompacted(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	before, during, after := filepath.Join(t.TempDir(), "before.db"), filepath.Join(t.TempDir(), "during.db"), filepath.Join(t.TempDir(), "after.db")
	shop := kubetest.Shop()
	kubetest.Put(t, m, shop...)
	m.SaveBackup(before)
	kubetest.Put(t, m, shop[0].Terminating())
	m.SaveBackup(during)
	kubetest.DeleteNamespace(t, m, shop)
	m.Put("compact_rev_key", "1")
	m.Compact()
	m.SaveBackup(after)

	want := mustExit(t, exitFine, "export", "--namespace", "shop", before)
	deleted := []string{"export", "--namespace", "shop", "--before-delete"}
	// A namespace that is stuck terminating.
	requireManifests(t, want, mustExit(t, exitFine, append(deleted, during)...))
	// A compacted db has at most some free pages.
	for line := range strings.Lines(mustExit(t, exitProblem, append(deleted, after, "-w", "table")...).stdout) {
		if !strings.HasPrefix(line, "KIND") && !strings.Contains(line, "unproved") {
			t.Errorf("this is not marked: %s", line)
		}
	}
	// Nothing shows what was made between the backup and the deletion.
	requireManifests(t, want, mustExit(t, exitProblem, append(deleted, after, "--from", before)...))
	requireManifests(t, want, mustExit(t, exitFine, "export", "--namespace", "shop", "--rev", "11", after, "--from", before))
	if now := mustExit(t, exitProblem, "export", "--namespace", "shop", after, "--from", before); now.stdout != "" {
		t.Errorf("a backup must not pass off deleted objects as present: %s", now)
	}
}

func TestExportAfterTheLogWasPurged(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, "--snapshot-count=5").Members[0]
	backup, reference := filepath.Join(t.TempDir(), "backup.db"), filepath.Join(t.TempDir(), "reference.db")
	shop, scrapped := kubetest.Shop(), kubetest.ConfigMap("shop", "scrapped", "unwanted")
	kubetest.Put(t, m, append(shop, scrapped)...)
	m.SaveBackup(backup)
	kubetest.Delete(m, scrapped.Key)
	m.FillSegment()
	kubetest.Put(t, m, kubetest.ConfigMap("shop", "settings", "second"))
	m.SaveBackup(reference)
	kubetest.DeleteNamespace(t, m, shop)
	m.Put("compact_rev_key", "1")
	m.Compact()
	m.Stop()
	purgeFirstSegment(t, m)
	etcdtest.V36.Etcdutl(t, "defrag", "--data-dir", m.Dir)

	deleted := on(m, "export", "--namespace", "shop", "--before-delete")
	alone := mustExit(t, exitProblem, deleted...)
	if !strings.Contains(alone.stdout, "setting: second") || !strings.Contains(alone.stderr, "missing /registry/deployments/shop/web:") {
		t.Errorf("want the ConfigMap, and the Deployment named as missing: %s", alone)
	}
	want := mustExit(t, exitFine, "export", "--namespace", "shop", reference)
	requireManifests(t, want, mustExit(t, exitFine, append(deleted, "--from", backup)...))
}

func TestExportChoosesTheDeletionOfEachNamespace(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	with := func(namespace, setting string) []kubetest.Stored {
		return []kubetest.Stored{kubetest.Namespace(namespace), kubetest.ConfigMap(namespace, "settings", setting)}
	}
	a, b, kept, scrapped := with("a", "of-a"), with("b", "of-b"), with("c", "of-c"), kubetest.ConfigMap("b", "scrapped", "unwanted")
	kubetest.Put(t, m, slices.Concat(a, b, kept, []kubetest.Stored{scrapped})...)
	kubetest.DeleteNamespace(t, m, a)
	kubetest.Delete(m, scrapped.Key, kept[1].Key)
	kubetest.DeleteNamespace(t, m, b)
	m.Stop()
	got := mustExit(t, exitFine, "export", "-n", "a", "--namespace", "b", "-n", "c", "-n", "a", "--before-delete", m.Dir)
	requireSays(t, got, "of-a", "of-b", "of-c", "namespace a that began", "namespace b that began")
	if strings.Count(got.stdout, "---\n") != 5 || strings.Count(got.stderr, "chose") != 2 {
		t.Errorf("want two Namespaces and three ConfigMaps: %s", got)
	}
}

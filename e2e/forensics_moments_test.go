package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

func purgeFirstSegment(t *testing.T, m *etcdtest.Member) {
	must(t, os.Remove(filepath.Join(m.Dir, "member", "wal", "0000000000000000-0000000000000000.wal")))
}

func TestEveryReaderReachesACompactedMoment(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, "--snapshot-count=5").Members[0]
	early, then := filepath.Join(t.TempDir(), "early.db"), filepath.Join(t.TempDir(), "then.db")
	m.Put("/gone", "zero")
	kubetest.Put(t, m, kubetest.ConfigMap("shop", "settings", "first"))
	m.FillSegment()
	kubetest.Put(t, m, kubetest.ConfigMap("shop", "other", "first"))
	m.SaveBackup(early)
	m.Put("/gone", "one")
	m.SaveBackup(then)
	status := m.Status()
	kubetest.Delete(m, "/gone")
	kubetest.Put(t, m, kubetest.ConfigMap("shop", "settings", "second"))
	m.Fill("/later/", 6, 1)
	m.Compact()
	m.Stop()
	purgeFirstSegment(t, m)

	etcdtest.V36.Etcdutl(t, "defrag", "--data-dir", m.Dir)

	revision := fmt.Sprint("--rev=", status.Header.Revision)
	requireSays(t, mustExit(t, exitProblem, "db", "keys", revision, m.Dir), "--from")
	for _, moment := range []string{revision, fmt.Sprint("--at-index=", status.RaftIndex)} {
		for _, command := range [][]string{{"db", "keys", "--values", "PATH"}, {"db", "hash", "PATH"}, {"db", "get", "PATH", "/gone"}, {"export", "-n", "shop", "PATH"}} {
			of := func(path string, flags ...string) string {
				return mustExit(t, exitFine, append(strings.Fields(strings.Replace(strings.Join(command, " "), "PATH", path, 1)), flags...)...).stdout
			}
			if want, got := of(then), of(m.Dir, moment, "--from", early); got != want {
				t.Errorf("%q at %s gave\n%s\nbut a backup of that moment gives\n%s", command, moment, got, want)
			}
		}
	}
	requireSays(t, mustExit(t, exitProblem, "diff", "--values", "--rev-a", fmt.Sprint(status.Header.Revision), "--from", early, m.Dir, m.Dir),
		"    -  setting: first\n    +  setting: second\n")
	requireSays(t, mustExit(t, exitFine, "history", "--values", "--from", early, m.Dir, "/gone"), "value=zero", "value=one", "delete")
	requireSays(t, mustExit(t, exitProblem, "db", "keys", "--at", "5m", m.Dir), "no clock")
}

// loseShop changes a ConfigMap between two backups, deletes its namespace, and leaves the change
// in neither the log nor the db's tree.
func loseShop(t *testing.T) (m *etcdtest.Member, backup, afterwards string) {
	m = etcdtest.Start(t, etcdtest.V36, 1, "--snapshot-count=5").Members[0]
	shop := kubetest.Shop()
	kubetest.Put(t, m, shop...)
	backup = saveBackup(t, m)
	kubetest.Put(t, m, kubetest.ConfigMap("shop", "settings", "second"))
	m.FillSegment()
	m.Put("compact_rev_key", "0")
	kubetest.DeleteNamespace(t, m, shop)
	afterwards = saveBackup(t, m)
	m.Put("compact_rev_key", "1")
	m.Compact()
	m.Stop()
	purgeFirstSegment(t, m)
	return m, backup, afterwards
}

func TestExportTellsExactFromStale(t *testing.T) {
	t.Parallel()
	var m *etcdtest.Member
	var backup, afterwards string
	// Which freed pages etcd overwrites depends on its timing.
	etcdtest.Eventually(t, "etcd leaves the changed value in a free page", func() bool {
		m, backup, afterwards = loseShop(t)
		return bytes.Contains(backendBytes(t, m.Dir), []byte("second"))
	})
	// The log and this backup both have the deletion, which is still only one.
	requireSays(t, mustExit(t, exitFine, "export", "-n", "shop", "--before-delete", "--from", afterwards, m.Dir), "kind: Deployment", "setting: second")
	deleted := []string{"export", "-n", "shop", "--before-delete", "--from", backup}

	carved := mustExit(t, exitFine, append(deleted, m.Dir)...)
	requireSays(t, carved, "setting: second", "check 1 object (unproved", "the files show each to be exact", "chose the deletion")

	etcdtest.V36.Etcdutl(t, "defrag", "--data-dir", m.Dir)
	table := mustExit(t, exitProblem, append(deleted, "-w", "table", m.Dir)...)
	requireSays(t, table, "stale /registry/configmaps/shop/settings:", "backup, exact")
	if strings.Count(table.stdout, "stale") != 1 {
		t.Errorf("want one stale object: %s", table)
	}
}

func TestPrefixIsToldFromTheKeys(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	under := func(prefix string, objects ...kubetest.Stored) {
		for _, stored := range objects {
			stored.Key = strings.Replace(stored.Key, "/registry", prefix, 1)
			kubetest.Put(t, m, stored)
		}
	}
	under("/blue", kubetest.Shop()...)
	under("/registry/example.com", kubetest.Widget("shop", "aggregated", false))
	m.Put("/blue/health", "not an object")
	shop := []string{"export", "--live", "-n", "shop", m.Dir}
	requireSays(t, mustExit(t, exitFine, shop...), "kind: Deployment", "name: aggregated")
	requireSays(t, mustExit(t, exitFine, "export", "--live", "--prefix", "/blue/", m.Dir), "kind: Deployment", "left out 1 key", "/blue/health")
	if r := mustExit(t, exitFine, "history", "--live", "--kind", "Deployment", m.Dir); strings.Count(r.stdout, "\n") != 2 {
		t.Errorf("want one write: %s", r)
	}

	under("/green", kubetest.Namespace("shop"), kubetest.ConfigMap("shop", "settings", "green"))
	requireSays(t, mustExit(t, exitCannotRun, shop...), "/green/ and /blue/", "--etcd-prefix")
	if r := mustExit(t, exitFine, append(shop, "--etcd-prefix", "/green")...); strings.Count(r.stdout, "\nkind:") != 2 || !strings.Contains(r.stdout, "setting: green") {
		t.Errorf("want only the green cluster: %s", r)
	}
}

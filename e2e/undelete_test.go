package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/cli"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/kubetest"
)

// keysUnder returns each value, after its lease.
func keysUnder(m *etcdtest.Member, prefix string) map[string]string {
	keys := map[string]string{}
	for _, kv := range etcdtest.Call(m, "get", func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
		return c.Get(ctx, prefix, clientv3.WithPrefix())
	}).Kvs {
		keys[string(kv.Key)] = fmt.Sprint(kv.Lease, " ", string(kv.Value))
	}
	return keys
}

func TestUndelete(t *testing.T) {
	t.Parallel()
	for _, release := range []etcdtest.Release{etcdtest.V35, etcdtest.V37} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			m := etcdtest.Start(t, release, 1).Members[0]
			requireKeys := func(want map[string]string) {
				t.Helper()
				if diff := cmp.Diff(want, keysUnder(m, "/apisix")); diff != "" {
					t.Fatalf("-want +got:\n%.2000s", diff)
				}
			}
			const lasting, ending = 1, 2
			m.Grant(lasting)
			m.Grant(ending)
			m.Fill("/apisix/routes/", 140, 10)
			m.Fill("/apisix/ssl/", 3, 1<<20)
			m.Put("/apisix/node/a", "a", clientv3.WithLease(lasting))
			m.Put("/apisix/node/b", "b", clientv3.WithLease(ending))
			m.Put("/apisix/newer", "old")
			m.Put("/apisix/unwanted", "value")
			m.Apply(clientv3.OpDelete("/apisix/unwanted"))
			want := keysUnder(m, "/apisix")
			m.Apply(clientv3.OpDelete("/apisix", clientv3.WithPrefix()))
			m.Put("/apisix/newer", "new")
			m.Put("/apisix/node/c", "c", clientv3.WithLease(ending))
			m.Revoke(ending)
			m.Compact()
			want["/apisix/newer"] = "0 new"
			delete(want, "/apisix/node/b")

			command := runbook(t, "past.md", "Put plain keys back", "http://127.0.0.1:2379", m.ClientURL, "/var/lib/etcd", m.Dir)[0]
			requireSays(t, mustExit(t, exitProblem, command...), "143 keys to put back", "1 key to leave as", "lease has ended", "Left out: 1 deletion", "--yes")
			requireSays(t, mustExit(t, exitFine, append(command, "--dry-run")...), "Nothing was written")
			requireKeys(map[string]string{"/apisix/newer": "0 new"})
			requireSays(t, mustExit(t, exitFine, append(command, "--yes")...), "Put back 144 keys")
			requireKeys(want)

			story := mustExit(t, exitFine, "history", "--live", "--summary", m.Dir)
			requireSays(t, story, "146 keys deleted under /apisix/ ", "key /apisix/node/c expired")
			printed := strings.ReplaceAll(strings.Join(printedCommand(t, story, "undelete"), " "), "http://127.0.0.1:2379", m.ClientURL)
			requireSays(t, mustExit(t, exitFine, append(strings.Fields(printed), "--without-leases", "--yes")...), "Put back 1 key.")
			want["/apisix/node/b"] = "0 b"
			requireKeys(want)
			mustExit(t, exitFine, "verify", "--live", m.Dir)
		})
	}
}

// hookedWriter runs its hook as the plan is printed.
type hookedWriter struct {
	strings.Builder
	hook func()
}

func (w *hookedWriter) Write(p []byte) (int, error) {
	if w.Len() == 0 {
		w.hook()
	}
	return w.Builder.Write(p)
}

func TestUndeleteLeavesAKeyThatCameAfterThePlan(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	kubetest.Put(t, m, kubetest.Shop()...)
	m.Put("/app/a", "old")
	m.Put("/app/b", "old")
	m.Put("/app/0", strings.Repeat("a", 1536<<10-30)) // too large for a txn
	backup := saveBackup(t, m)
	revision := fmt.Sprint("--rev=", m.Status().Header.Revision)
	m.Apply(clientv3.OpDelete("/", clientv3.WithPrefix()))
	command := []string{"undelete", "--yes", "--endpoint", m.ClientURL, revision, backup}
	requireSays(t, mustExit(t, exitProblem, append(command, "--prefix=/")...), "Kubernetes objects")

	out := &hookedWriter{hook: func() { m.Put("/app/a", "new") }}
	if exit := cli.Run(append(command, "--prefix=/app"), cli.Streams{Out: out, Err: out}); exit != exitProblem || !strings.Contains(out.String(), "/app/0 is not back") {
		t.Errorf("exit %d: %s", exit, out)
	}
	if diff := cmp.Diff(map[string]string{"/app/a": "0 new", "/app/b": "0 old"}, keysUnder(m, "/")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// Such a txn has too many ways to be followed. Its rows must not be taken for those of the first puts.
func TestManyNestedTxnsThatRepeatOldValuesAreNoDamage(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	var again []clientv3.Op
	for i := range 20 {
		key := fmt.Sprint("/key/", i)
		m.Put(key, "value")
		isAbsent := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
		again = append(again, clientv3.OpTxn([]clientv3.Cmp{isAbsent}, []clientv3.Op{clientv3.OpPut(key, "value")}, nil))
	}
	m.Apply(clientv3.OpDelete("/key/", clientv3.WithPrefix()))
	m.Compact()
	m.Apply(clientv3.OpTxn(nil, again[:10], nil))
	m.Apply(clientv3.OpTxn(nil, again[10:], nil))
	c.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
	requireSays(t, mustExit(t, exitFine, "history", "--summary", m.Dir), "20 keys deleted under /key/  ", "safe: revision 21")
}

func TestUndeleteTakesNoEarlierDeletionForTheLast(t *testing.T) {
	t.Parallel()
	c, other := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots), etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m := c.Members[0]
	m.Fill("/app/", 3, 10)
	m.Fill("/other/", 30, 10)
	first, want := purgeableHere(m), keysUnder(m, "/app")
	backup := saveBackup(t, m)
	m.Put("/app/tmp", "value")
	m.Apply(clientv3.OpDelete("/app/tmp"))
	c.Stop()
	stale := etcdtest.Copy(t, m.Dir)
	c.Start(etcdtest.V36)
	m.Apply(clientv3.OpDelete("/app", clientv3.WithPrefix()))
	m.Put("/later", "value")
	m.Compact()
	c.Stop()
	compacted := etcdtest.Copy(t, m.Dir)
	purge(damage.Open(t, compacted), first)
	c.Start(etcdtest.V36)

	undelete := func(exit int, endpoint string, args ...string) result {
		return mustExit(t, exit, append([]string{"undelete", "--yes", "--prefix=/app", "--endpoint", endpoint}, args...)...)
	}
	requireSays(t, undelete(exitProblem, m.ClientURL, stale), "the files end before the last deletion", "lacks 3 keys", "--rev ")
	requireSays(t, undelete(exitProblem, other.ClientURL, compacted), "--other-cluster")
	requireSays(t, mustExit(t, exitFine, "history", "--summary", compacted), "all keys deleted in a range under /app ")
	undelete(exitFine, m.ClientURL, "--from", backup, compacted)
	if diff := cmp.Diff(want, keysUnder(m, "/app")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestSummaryOfPlainKeysPrintsACommandThatBringsThemBack(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	put, del := func(key string) clientv3.Op { return clientv3.OpPut(key, rand.Text()) }, clientv3.OpDelete
	for name, c := range map[string]struct{ before, deletion []clientv3.Op }{
		"every key": {[]clientv3.Op{put("/a/1"), put("zeta")}, []clientv3.Op{del("", clientv3.WithPrefix())}},
		"a txn after a delete": {
			[]clientv3.Op{put("/a/1"), put("/a/2"), put("/b/1"), del("/a/1"), put("/b/1"), put("/b/2")},
			[]clientv3.Op{clientv3.OpTxn(nil, []clientv3.Op{del("/a/2"), del("/b/1"), del("/b/2")}, nil)},
		},
		"two folders in turn": {[]clientv3.Op{put("/c/1"), put("/c/2"), put("/d/1"), del("/c/1"), del("/d/1")}, []clientv3.Op{del("/c/2")}},
		"not Kubernetes'":     {[]clientv3.Op{put("/registry/endpoints/web/1"), put("/registry/endpoints/web/2")}, []clientv3.Op{del("/registry/endpoints/web/1"), del("/registry/endpoints/web/2")}},
	} {
		for _, op := range c.before {
			m.Apply(op)
		}
		want := keysUnder(m, "")
		for _, op := range c.deletion {
			m.Apply(op)
		}
		awaitDB(t, m, m.Status().Header.Revision)
		story := mustExit(t, exitFine, "history", "--live", "--summary", m.Dir)
		command := printedCommand(t, story, "undelete")
		command[1] = "--endpoint=" + m.ClientURL
		mustExit(t, exitFine, append(command, "--yes")...)
		if diff := cmp.Diff(want, keysUnder(m, "")); diff != "" {
			t.Fatalf("%s (-want +got):\n%s%s", name, diff, story)
		}
	}
}

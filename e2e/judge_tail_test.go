package e2e

import (
	"context"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// slowCommits makes sure that a kill comes before the commit.
const slowCommits = "--backend-batch-interval=1h"

// servesKey reads one key, as HashKV would commit the db.
func servesKey(m *etcdtest.Member, key string) bool {
	return etcdtest.Call(m, "read", func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, key)
	}).Count > 0
}

func putAndRead(m *etcdtest.Member, key string, revision int64) error {
	return m.Try(etcdtest.Patience, etcdtest.Sending(txnOf(clientv3.OpPut(key, "value"), clientv3.OpGet("/a/000", clientv3.WithRev(revision)))))
}

// requireReplayInDoubt requires that no command passes a member's files, and that each names a key.
func requireReplayInDoubt(t *testing.T, m *etcdtest.Member, target etcdtest.Release, key string) {
	t.Helper()
	requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "wal.replay-differs", key)
	requireSays(t, mustExit(t, exitProblem, "check", "--target", string(target), m.Dir), "wal.replay-differs", key)
	requireSays(t, mustExit(t, exitProblem, "cluster", m.Dir), "wal.replay-differs", key)
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, repairArgs(m.Dir)...), key, "stop it cleanly")
	requireSays(t, mustLeaveAlone(t, m.Dir, exitFine, repairArgs(m.Dir, "--accept-unproved")...), key)
}

// mustLeaveToEtcdOnWord repairs a member whose log has an uncertain entry, which takes the user's word.
func mustLeaveToEtcdOnWord(t *testing.T, dir string) {
	t.Helper()
	requireSays(t, mustLeaveAlone(t, dir, exitProblem, repairArgs(dir)...), "is not certain", "--accept-unproved")
	requireSays(t, mustExit(t, exitFine, repairArgs(dir, "--accept-unproved")...), "left for etcd to apply")
}

func TestRefusedTxnThatARestartRunsIsNamed(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m.Fill("/a/", 5, 20)
	m.Compact()
	m.Stop()
	m.Start(etcdtest.V36, slowCommits)
	must(t, putAndRead(m, "/acknowledged", 6))
	m.Kill()
	mustExit(t, exitFine, "verify", m.Dir)

	m.Start(etcdtest.V36, slowCommits)
	if putAndRead(m, "/refused", 2) == nil {
		t.Fatal("the txn ran")
	}
	m.Kill()
	requireReplayInDoubt(t, m, etcdtest.V36, "/refused")
	mustExit(t, exitFine, "check", "--target", string(etcdtest.V37), m.Dir) // which refuses it again

	m.Start(etcdtest.V36)
	if !servesKey(m, "/refused") {
		t.Fatal("no harm: the restart has refused the txn too")
	}
	m.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
}

func TestDowngradeDoesNotLetARefusedTxnRun(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V37, 1).Members[0]
	m.Stop()
	m.Start(etcdtest.V37, slowCommits)
	if putAndRead(m, "/refused", 1000) == nil {
		t.Fatal("the txn ran")
	}
	m.Kill()
	mustExit(t, exitFine, "verify", m.Dir)
	downgrade := []string{"downgrade", "--target", "3.6", "--yes", m.Dir}
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, downgrade...), "/refused", "stop it cleanly")

	m.Start(etcdtest.V37)
	m.Stop()
	mustExit(t, exitFine, downgrade...)
	m.Start(etcdtest.V36)
	if servesKey(m, "/refused") {
		t.Fatal("the txn has run")
	}
}

func TestAcknowledgedWriteThatAnUpgradeDropsIsNamed(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V359, 1).Members[0]
	m.AddUser("bob", "/bob/")
	m.EnableAuth()
	m.Grant(7)
	m.Stop()
	nestedPut := func(key string) {
		must(t, m.As("bob", etcdtest.Sending(txnOf(txnOf(clientv3.OpPut(key, "value", clientv3.WithLease(7)))))))
	}
	m.Start(etcdtest.V359, slowCommits)
	nestedPut("/bob/first")
	nestedPut("/bob/second")
	if m.As("bob", etcdtest.Sending(clientv3.OpPut("/denied", "value"))) == nil {
		t.Fatal("the put ran")
	}
	m.Kill()
	mustExit(t, exitFine, "check", "--target", string(etcdtest.V35), m.Dir)

	m.Start(etcdtest.V359, slowCommits)
	nestedPut("/other/key")
	m.Kill()
	requireReplayInDoubt(t, m, etcdtest.V35, "/other/key")
	upgraded := m.At(t, etcdtest.Copy(t, m.Dir))
	upgraded.Start(etcdtest.V35)
	if servesKey(upgraded, "/other/key") {
		t.Fatal("no harm: the upgrade has kept the write")
	}
	upgraded.Stop()

	// The finding's next step.
	m.Start(etcdtest.V359)
	m.Stop()
	mustExit(t, exitFine, "check", "--target", string(etcdtest.V35), m.Dir)
	m.Start(etcdtest.V35)
	if !servesKey(m, "/other/key") {
		t.Fatal("the write is lost")
	}
}

// sendOddRequests sends what few clients do, and much that etcd refuses.
func sendOddRequests(m *etcdtest.Member, n int64) {
	try := func(request etcdtest.Request) { _ = m.As(etcdtest.Root, request) }
	name := fmt.Sprint("u", n)
	try(etcdtest.Compaction(0))
	_ = grantFor(m, -n, 9000)
	_ = grantFor(m, n, 9_000_000_000)
	_ = grantFor(m, n, 500)
	m.Put("/neg", "", clientv3.WithLease(clientv3.LeaseID(-n)))
	m.Put("\x00", "zero", clientv3.WithLease(clientv3.LeaseID(n)))
	m.Put("\x00", "", clientv3.WithIgnoreValue())
	m.Revoke(clientv3.LeaseID(n))
	try(etcdtest.Sending(txnOf(clientv3.OpDelete("/neg"), clientv3.OpDelete("/", clientv3.WithFromKey()), clientv3.OpPut("!", name))))
	try(etcdtest.Sending(txnOf(clientv3.OpPut("/x", "1"), clientv3.OpPut("/absent", "", clientv3.WithIgnoreLease()))))
	try(func(ctx context.Context, client *clientv3.Client) error {
		_, _ = client.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true})
		_, _ = client.RoleAdd(ctx, name)
		for _, end := range []string{"", "b", "c", "b", "\x00"} {
			_, _ = client.RoleGrantPermission(ctx, name, "a", end, clientv3.PermissionType(len(end)))
		}
		_, _ = client.RoleRevokePermission(ctx, name, "a", "b")
		_, _ = client.UserGrantRole(ctx, name, "root")
		_, _ = client.UserGrantRole(ctx, name, name)
		_, _ = client.RoleDelete(ctx, "root")
		_, _ = client.RoleDelete(ctx, fmt.Sprint("u", n-1))
		_, _ = client.AuthDisable(ctx)
		_, _ = client.Defragment(ctx, m.ClientURL)
		return nil
	})
}

func passesOddRequests(t *testing.T, release etcdtest.Release) {
	t.Parallel()
	m := etcdtest.Start(t, release, 1, frequentSnapshots).Members[0]
	sendOddRequests(m, 1)
	first := purgeableHere(m)
	sendOddRequests(m, 2)
	m.Compact()
	backup := saveBackup(t, m)
	m.Kill()
	mustExit(t, exitFine, "verify", m.Dir)
	m.Start(release, frequentSnapshots)
	sendOddRequests(m, 3)
	m.Stop()
	for _, dir := range []string{m.Dir, purgedCopy(t, m, first).Path} {
		mustExit(t, exitFine, "check", "--target", string(release), dir)
		mustExit(t, exitFine, "cluster", dir)
		mustLeaveAlone(t, dir, exitFine, repairArgs(dir, "--from", backup)...)
		mustRecover(t, dir)
	}
}

func TestOddRequestsLeaveAMemberSound(t *testing.T) { passesOddRequests(t, etcdtest.V36) }

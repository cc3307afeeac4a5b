package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func restoreArgs(members []*etcdtest.Member, flags ...string) []string {
	return slices.Concat([]string{"restore", "--yes"}, flags, dirsOf(members...))
}

func peerURLsOf(members ...*etcdtest.Member) string {
	var pairs []string
	for _, m := range members {
		pairs = append(pairs, m.Name+"="+m.PeerURL)
	}
	return strings.Join(pairs, ",")
}

// requireRestored starts the members with their flags unchanged. They must be one new cluster with the data,
// above a revision, which takes a write and outlasts a restart. It leaves them stopped, and returns their last state.
func requireRestored(t *testing.T, c *etcdtest.Cluster, release etcdtest.Release, want etcdtest.Data, old etcdtest.State) etcdtest.State {
	t.Helper()
	requireOK(t, c, release)
	c.Start(release)
	got := c.Members[0].State()
	if got.ClusterID == old.ClusterID || got.Revision <= old.Revision || len(got.Members) != len(c.Members) {
		t.Fatalf("want a new cluster of %d above revision %d, but got %x at %d with %+v", len(c.Members), old.Revision, got.ClusterID, got.Revision, got.Members)
	}
	want.Revision, want.CompactRevision, want.Hash = got.Revision, got.CompactRevision, got.Hash
	if diff := cmp.Diff(want, got.Data); diff != "" {
		t.Fatalf("the restored cluster has other data (-want +got):\n%s", diff)
	}
	c.Members[0].Do("read the old cluster's last revision", func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.Get(ctx, "/", clientv3.WithRev(old.Revision)); rpctypes.Error(err) != rpctypes.ErrCompacted { //nolint:errorlint // it is a value
			return fmt.Errorf("want it compacted, but got: %w", err)
		}
		return nil
	})
	c.Members[len(c.Members)-1].Put("/after-the-restore", "value")
	c.Members[0].Compact()
	catchUp(c.Members...)
	last := c.Members[0].State()
	c.Stop()
	for _, m := range c.Members {
		mustExit(t, exitFine, on(m, "verify")...)
	}
	return servesTwice(t, c, last, release)
}

func raiseSpaceAlarm(m *etcdtest.Member) {
	id := m.Status().Header.MemberId
	m.Do("raise an alarm", func(ctx context.Context, c *clientv3.Client) error {
		request := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: id, Alarm: etcdserverpb.AlarmType_NOSPACE}
		_, err := clientv3.RetryMaintenanceClient(c, c.ActiveConnection()).Alarm(ctx, request)
		return err
	})
}

func TestRestoreFromABackup(t *testing.T) {
	t.Parallel()
	onEachMinor(t, restoreFromABackup)
}

func restoreFromABackup(t *testing.T, release etcdtest.Release) {
	c := startPurgeable(t, release, 3, addAccounts)
	first := c.Members[0]
	want := first.State()
	raiseSpaceAlarm(first)
	backup := saveBackup(t, first)
	first.Apply(clientv3.OpDelete("/", clientv3.WithPrefix()))
	old := stopped(c).state
	purgeToSnapshot(t, c.Members...)
	forgotten := c.Members[2].At(t, etcdtest.Copy(t, c.Members[2].Dir))
	kept := filepath.Join(first.Dir, "name")
	writeFile(t, kept, "a distribution's own")
	must(t, os.RemoveAll(c.Members[1].Dir))

	requireSays(t, mustLeaveAlone(t, first.Dir, exitFine, restoreArgs(c.Members, "--from", backup, "--dry-run")...), "Dry run")
	r := mustExit(t, exitFine, restoreArgs(c.Members, "--from", backup)...)
	requireSays(t, r, "Proved whole", "takes back 1 write", "NOSPACE is cleared")
	requireSays(t, mustExit(t, exitFine, restoreArgs(c.Members, "--from", backup)...), "Nothing to do")
	restored := requireRestored(t, c, release, want.Data, old)
	if isAbsent(kept) {
		t.Error("the distribution's file is gone")
	}

	// The files that were replaced still give what was taken back.
	saved, _ := filepath.Glob(filepath.Join(first.Dir, "etcdmend", "new-*"))
	requireSays(t, mustExit(t, exitFine, "history", "--deleted", saved[0]), fmt.Sprint(old.Revision))
	requireSays(t, mustExit(t, exitProblem, undoAll(c)...), "etcd has moved on", saved[0])

	c.Members[0].Launch(release)
	c.Members[1].Start(release)
	forgotten.Launch(release)
	etcdtest.Eventually(t, "the old member is turned away", func() bool { return forgotten.Said("cluster ID mismatch") || forgotten.Said("ID mismatch") })
	forgotten.Kill()
	c.Stop()

	// A second restore of the same backup uses no revision again, though every db is lost.
	for _, m := range c.Members {
		must(t, os.Remove(backendPath(m)))
	}
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", backup)...)
	requireRestored(t, c, release, want.Data, restored)
}

func TestRestoreFromOwnFiles(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 3, addAccounts)
	c.Members[2].Stop()
	c.Members[0].Fill("/later/", 5, 10)
	s := killed(c)
	purgeToSnapshot(t, c.Members...)
	t.Run("with one db damaged", func(t *testing.T) {
		c := s.cluster.Clone(t)
		must(t, os.Truncate(backendPath(c.Members[0]), 0))
		mustExit(t, exitFine, restoreArgs(c.Members)...)
		requireRestored(t, c, etcdtest.V36, s.state.Data, s.state)
	})
	t.Run("on other hosts, with new addresses", func(t *testing.T) {
		c := s.cluster.Clone(t)
		for _, m := range c.Members {
			m.PeerURL = etcdtest.FreeURL(t)
		}
		slices.Reverse(c.Members)
		mustExit(t, exitFine, shellHosts(t).on(c.Members, "restore", "--yes", "--peer-urls", peerURLsOf(c.Members...))...)
		requireRestored(t, c, etcdtest.V36, s.state.Data, s.state)
	})
	t.Run("for an older release", func(t *testing.T) {
		c := s.cluster.Clone(t)
		mustExit(t, exitFine, restoreArgs(c.Members, "--target=3.5")...)
		requireRestored(t, c, etcdtest.V35, s.state.Data, s.state)
	})
}

func TestRestoreAfterQuorumIsLost(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 3, addAccounts)
	s := stopped(c)
	purgeToSnapshot(t, c.Members...)
	survivor := c.Members[:1]
	requireSays(t, mustLeaveAlone(t, survivor[0].Dir, exitProblem, restoreArgs(survivor)...), "would be left out", "m2=", "--without")
	requireSays(t, mustLeaveAlone(t, survivor[0].Dir, exitProblem, restoreArgs(survivor, "--without=m2,m4")...), "m4 is not a member")
	requireSays(t, mustLeaveAlone(t, survivor[0].Dir, exitProblem, restoreArgs(survivor, "--without=m2,m3")...), "Unproved", "--accept-unproved")
	t.Run("alone", func(t *testing.T) {
		single := c.Clone(t)
		single.Members = single.Members[:1]
		requireSays(t, mustExit(t, exitFine, restoreArgs(single.Members, "--without=m2,m3", "--accept-unproved")...), "m3 is left out")
		requireRestored(t, single, etcdtest.V36, s.state.Data, s.state)
	})

	for _, lost := range c.Members[1:] {
		must(t, os.RemoveAll(lost.Dir))
	}
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--accept-unproved")...), "--peer-urls", peerURLsOf(c.Members...))
	mustExit(t, exitFine, restoreArgs(c.Members, "--accept-unproved", "--from", survivor[0].Dir, "--peer-urls", peerURLsOf(c.Members...))...)
	requireRestored(t, c, etcdtest.V36, s.state.Data, s.state)
}

func TestRestoreFromARepo(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	a, key := newEncryptedArchive(t)
	first := c.Members[0]
	a.follow(first)
	first.Fill("/kept/", 10, 100)
	good := a.mark(first)
	first.Fill("/mistake/", 4, 10)
	a.mark(first)
	old := stopped(c).state

	restore := func(flags ...string) result {
		return mustExit(t, exitFine, shellHosts(t).on(c.Members, append([]string{"restore", "--yes", "--from", a.location, "--identity", key}, flags...)...)...)
	}
	requireSays(t, restore(good.byTime(), evenIfUndecided), "takes back 5 writes", "last write that is kept", " old.")
	restored := requireRestored(t, c, etcdtest.V36, good.Data, old)
	c.Start(etcdtest.V36)
	a.mark(first)
	c.Stop()

	// Only the repo has the revisions of the second timeline.
	for _, m := range c.Members {
		must(t, os.RemoveAll(m.Dir))
	}
	var output struct {
		Proof   string
		Restore struct{ Revision int64 }
	}
	must(t, json.Unmarshal([]byte(restore(good.byRevision(), "--span=1", "--peer-urls", peerURLsOf(c.Members...), "-w", "json").stdout), &output))
	if output.Proof != "proved" || output.Restore.Revision != good.Revision {
		t.Errorf("want revision %d proved, got %+v", good.Revision, output)
	}
	requireRestored(t, c, etcdtest.V36, good.Data, restored)
}

func TestRestoreReplacesASeparateWAL(t *testing.T) {
	t.Parallel()
	c := separateWAL(t, etcdtest.V36).cluster
	m := c.Members[0]
	m.Start(etcdtest.V36)
	want := m.State()
	m.Apply(clientv3.OpDelete("", clientv3.WithPrefix()))
	old := stopped(c).state

	output := filepath.Join(t.TempDir(), "it's saved.db")
	recovered := mustExit(t, exitFine, on(m, "recover", "--output", output, fmt.Sprint("--to-revision=", want.Revision))...)
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "restore", "--yes", "--from", output, m.Dir), "--wal-dir")
	mustExit(t, exitFine, append(printedCommand(t, recovered, "restore"), "--yes")...)
	requireRestored(t, c, etcdtest.V36, want.Data, old)
}

// printedCommand returns the arguments that a shell makes of the first command of a name that a run has printed.
func printedCommand(t *testing.T, r result, name string) []string {
	t.Helper()
	_, rest, found := strings.Cut(r.stdout+r.stderr, "\n  etcdmend "+name+" ")
	if !found {
		t.Fatalf("it prints no %s: %s", name, r)
	}
	line, _, _ := strings.Cut(rest, "\n")
	return wordsOfLine(t, name+" "+line)
}

func TestRestoreChoosesFromAFolder(t *testing.T) {
	t.Parallel()
	c, folder := etcdtest.Start(t, etcdtest.V36, 1), t.TempDir()
	m := c.Members[0]
	var states []etcdtest.Data
	days := []string{"monday.db", "weekly/tuesday.db", "wednesday.db"}
	taken := func(day int) time.Time { return time.Now().Add(time.Duration(day-len(days)) * 24 * time.Hour) }
	for day, name := range days {
		m.Fill(fmt.Sprint("/day", day, "/"), 30, 500)
		m.Compact()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		m.SaveBackup(filepath.Join(folder, name))
		must(t, os.Chtimes(filepath.Join(folder, name), taken(day), taken(day)))
		states = append(states, m.State().Data)
	}
	old := stopped(c).state

	for day, flags := range [][]string{{fmt.Sprint("--to-revision=", states[0].Revision)}, {"--to-time=36h"}, nil} {
		clone := c.Clone(t)
		requireSays(t, mustExit(t, exitFine, restoreArgs(clone.Members, append(flags, "--from", folder)...)...), "Source: "+filepath.Join(folder, days[day]))
		requireRestored(t, clone, etcdtest.V36, states[day], old)
	}
	refused := func(words ...string) {
		t.Helper()
		requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, restoreArgs(c.Members, "--from", folder)...), words...)
	}
	newest := filepath.Join(folder, days[2])
	content, err := os.ReadFile(newest)
	must(t, err)
	content[len(content)-1] ^= 1
	must(t, os.WriteFile(newest, content, 0o600))
	refused("SHA-256", "The backup before it is "+filepath.Join(folder, days[1]))
	must(t, os.Chtimes(newest, taken(-1), taken(-1)))
	refused("yet has a lower revision")
}

func TestRestoreNamesATerminatingNamespace(t *testing.T) {
	t.Parallel()
	dir := fixtures.Copy(t, "v3.6-kube")
	requireSays(t, mustExit(t, exitFine, "restore", "--dry-run", "--to-revision=20", dir), "namespace shop is Terminating", "--to-revision 15", "secrets 3")
	if r := mustExit(t, exitFine, "restore", "--dry-run", "--to-revision=15", dir); strings.Contains(r.stdout, "is Terminating") {
		t.Errorf("the revision that it gave is no better: %s", r)
	}
}

func TestRestoreRefusesALossAndARunningMember(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 1, addAccounts)
	m := c.Members[0]
	requireSays(t, mustExit(t, exitRunning, restoreArgs(c.Members)...), "--restart")
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--restart")...), "cannot be restarted")
	m.Fill("/old/", 100, 500)
	first := purgeableHere(m)
	defragment(m)
	c.Stop()
	d := damage.Open(t, m.Dir)
	purge(d, first)
	d.ZeroFreePages()
	d.ZeroPage(d.MiddleLeaf())
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, restoreArgs(c.Members, "--accept-unproved")...), "Lossy", "--accept-loss")
	requireSays(t, mustExit(t, exitFine, restoreArgs(c.Members, "--accept-loss")...), "Lossy")
	m.Start(etcdtest.V36)
	if kept := len(valuesOf(m.State().Data, "/old/")); kept < 80 || kept == 100 {
		t.Errorf("%d of the 100 keys are left", kept)
	}
}

func TestDistributionGetsABumpedBackup(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, m := startPopulated(t, release, 1)
		want := stopped(c).state
		dir, output := filepath.Join(t.TempDir(), "rancher/k3s/server/db/etcd"), t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(dir), 0o700))
		must(t, etcdtest.CopyTo(m.Dir, dir))
		for exit, command := range map[int][]string{exitProblem: {"restore", "--yes"}, exitFine: {"recover", "--bump"}} {
			backup := filepath.Join(output, command[0]+".db")
			requireSays(t, mustLeaveAlone(t, dir, exit, append(command, "--output", backup, dir)...), "k3s server --cluster-reset --cluster-reset-restore-path="+backup)
			mustExit(t, exitFine, "verify", backup)
			got := restoredData(t, release, backup)
			if diff := cmp.Diff(want.Keys, got.Keys); diff != "" || got.Revision < want.Revision+1_000_000_000 || got.CompactRevision != got.Revision {
				t.Errorf("%s gives revision %d, compacted to %d (-want +got):\n%s", command[0], got.Revision, got.CompactRevision, diff)
			}
		}
	})
}

func TestOtherToolsFolders(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	plain, err := os.ReadFile(saveBackup(t, m))
	must(t, err)
	c.Stop()
	packed := string(gzipped(t, plain))
	for tool, files := range map[string]map[string]string{
		"OpenShift": {"snapshot_2026-12-30_010203.db": string(plain), "static_kuberesources_2026-12-30_010203.tar.gz": string(gzipped(t, []byte("manifests")))},
		"kops": {
			"main/2026-12-30T01:02:03Z-000001/etcd.backup.gz": packed, "main/2026-12-30T01:02:03Z-000001/_etcd_backup.meta": "{}",
			"main/control/etcd-cluster-spec": "{}", "main/control/etcd-cluster-created": "2026",
		},
		"Gardener": {"v2/Full-00000000-00000058-1798592523.gz": packed, "v2/Incr-00000001-00000002-1798592543.gz": string(gzipped(t, []byte("[]")))},
	} {
		folder := t.TempDir()
		for name, content := range files {
			writeFile(t, filepath.Join(folder, name), content)
		}
		verified := mustExit(t, exitFine, "verify", folder)
		if rows := strings.Count(verified.stdout, folder); rows != 1 || strings.Contains(verified.stderr, "not read: 1 delta") != (tool == "Gardener") {
			t.Errorf("want one backup of %s, and only Gardener's delta named: %s", tool, verified)
		}
		dryRun := restoreArgs(c.Members, "--dry-run", "--from", folder)
		if tool == "Gardener" {
			later := writeFile(t, folder+"/v2/Incr-00000061-00009999-1798592563.gz", "")
			requireSays(t, mustExit(t, exitProblem, dryRun...), later+" has later writes")
			must(t, os.Remove(later))
		}
		requireSays(t, mustExit(t, exitFine, dryRun...), "Proved whole")
		d := damage.Open(t, etcdtest.Copy(t, m.Dir))
		must(t, os.Remove(d.DB))
		requireSays(t, mustExit(t, exitFine, repairArgs(d.Path, "--from", folder)...), "Done")
	}
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// requireForetold starts a release on a copy, and fails unless the report says what becomes of it.
func requireForetold(t *testing.T, s specimen, r report, release etcdtest.Release, flags ...string) {
	t.Helper()
	m := s.cluster.Clone(t).Members[0]
	m.Launch(release, flags...)
	defer m.Kill()
	if r.Verdict == verdictBlocked {
		requireFailure(t, m, r, s.mayHang)
	} else if fate := m.Await(etcdtest.Patience); fate != etcdtest.Serves {
		t.Fatalf("etcd %s with %q %s, but %s\n%s", release, flags, fate, r, m.LogTail())
	}
}

func (r report) find(t *testing.T, id string) finding {
	t.Helper()
	for _, f := range r.Findings {
		if f.ID == id {
			return f
		}
	}
	t.Fatalf("want %s, but %s", id, r)
	return finding{}
}

func TestFlagsDecideAStart(t *testing.T) {
	t.Parallel()
	const kubeadm = "--feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval=5s"
	const olderKubeadm = "--experimental-initial-corrupt-check=true --experimental-watch-progress-notify-interval=5s"
	// blocks has the minors that die on the flags.
	cases := []struct{ flags, blocks string }{
		{kubeadm, "3.5"},
		{olderKubeadm, "3.7"},
		{"--enable-v2=false", "3.6 3.7"},
		{"--snapshot-count 500 -quota-backend-bytes=0x10000000 --auto-tls", ""},
		{"--snapshot-count=many", "3.5 3.6 3.7"},
		{"--snapshot-count=-1", "3.5 3.6 3.7"},
		{"--initial-cluster-state=exist", "3.5 3.6 3.7"},
		{"--heartbeat-interval=500 --election-timeout=1000", "3.5 3.6 3.7"},
		{"--auto-tls false", "3.5 3.6 3.7"},
		{"--feature-gates=NoSuchGate=true", "3.5 3.6 3.7"},
		{"--experimental-initial-corrupt-check --feature-gates=InitialCorruptCheck=true", "3.5 3.6 3.7"},
		{"--experimental-corrupt-check-time=1h --corrupt-check-time=1h", "3.5 3.6 3.7"},
		{"--enable-v2 --v2-deprecation=write-only", "3.5 3.6 3.7"},
	}
	for _, release := range minors {
		t.Run(release.Minor(), func(t *testing.T) {
			t.Parallel()
			s := noSnapshot(t, release)
			for _, c := range cases {
				byTable := check(t, release, on(s.first(), "--etcd-flags", c.flags)...)
				byBinary := check(t, release, on(s.first(), "--etcd-flags", c.flags, "--etcd", release.Binary(t))...)
				if want := strings.Contains(c.blocks, release.Minor()); (byTable.Verdict == verdictBlocked) != want || byBinary.Verdict != byTable.Verdict {
					t.Fatalf("with %s, %s\nand with the binary %s", c.flags, byTable, byBinary)
				}
				requireForetold(t, s, byTable, release, strings.Fields(c.flags)...)
			}
			// Each replacement that it names makes the release start.
			var replaced []string
			for _, f := range check(t, release, on(s.first(), "--etcd-flags", kubeadm+" "+olderKubeadm)...).Findings {
				if flags, ok := strings.CutPrefix(f.Remedy, "Replace it with "); ok {
					replaced = append(replaced, flags)
				}
			}
			if want := map[string]string{"3.5": olderKubeadm, "3.7": kubeadm}[release.Minor()]; strings.Join(replaced, " ") != want {
				t.Errorf("the replacements are %q, want %q", replaced, want)
			}
		})
	}
}

func TestV2DeprecationWorksBothWays(t *testing.T) {
	t.Parallel()
	s := v2KeysInSnapshot(t, etcdtest.V35)
	for _, c := range []struct {
		release etcdtest.Release
		stage   string
		want    verdict
	}{
		{etcdtest.V35, "not-yet", verdictOK},
		{etcdtest.V35, "write-only", verdictBlocked},
		{etcdtest.V35, "write-only-skip-check", verdictOK},
		{etcdtest.V36, "write-only", verdictBlocked},
		{etcdtest.V36, "write-only-skip-check", verdictOK},
		{etcdtest.V360, "write-only-skip-check", verdictBlocked},
	} {
		flag := "--v2-deprecation=" + c.stage
		r := check(t, c.release, on(s.first(), "--etcd-flags", flag)...)
		if r.Verdict != c.want {
			t.Fatalf("for %s with %s, %s", c.release, flag, r)
		}
		requireForetold(t, s, r, c.release, flag)
	}
}

const kubeadmManifest = `apiVersion: v1
kind: Pod
metadata: {name: etcd, namespace: kube-system}
spec:
  containers:
  - name: etcd
    image: images.example/etcd:%s-0
    command:
    - etcd
    - --data-dir=/var/lib/etcd
%s
    volumeMounts:
    - {mountPath: /var/lib/etcd, name: etcd-data}
  volumes:
  - name: etcd-data
    hostPath: {path: %s, type: DirectoryOrCreate}
`

func TestRollbackFromAManifestAlone(t *testing.T) {
	t.Parallel()
	s := withSnapshots(t, etcdtest.V36)
	m, manifest := s.first(), filepath.Join(t.TempDir(), "etcd.yaml")
	write := func(flags ...string) {
		must(t, os.WriteFile(manifest, fmt.Appendf(nil, kubeadmManifest, etcdtest.V35, "    - "+strings.Join(flags, "\n    - "), m.Dir), 0o600))
	}
	write("--feature-gates=InitialCorruptCheck=true", "--watch-progress-notify-interval=5s")
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "check", "--config", manifest), "version.snapshot", "no flag --feature-gates", "no flag --watch-progress")

	var flags []string
	for line := range strings.Lines(mustExit(t, exitFine, "downgrade", "--config", manifest, "--yes").stdout) {
		if _, flag, ok := strings.Cut(line, "Replace it with "); ok {
			flags = append(flags, strings.TrimSpace(flag))
		}
	}
	requireSays(t, mustExit(t, exitProblem, "check", "--config", manifest), "flag.unknown")
	write(flags...)
	requireSays(t, mustExit(t, exitFine, "check", "--config", manifest), "etcd "+string(etcdtest.V35)+" will start")
	if len(flags) != 2 {
		t.Fatalf("the replacements are %q", flags)
	}
	servesTwice(t, s.cluster, s.state, etcdtest.V35, flags...)
}

func TestUnknownKeyOfAConfigFileIsOnlyIgnored(t *testing.T) {
	t.Parallel()
	m, path := noSnapshot(t, etcdtest.V35).first(), filepath.Join(t.TempDir(), "etcd.conf.yml")
	settings := "name: %s\ndata-dir: %s\nlisten-peer-urls: %s\nlisten-client-urls: %[4]s\nadvertise-client-urls: %[4]s\nfeature-gates: InitialCorruptCheck=true\n"
	must(t, os.WriteFile(path, fmt.Appendf(nil, settings, m.Name, m.Dir, m.PeerURL, m.ClientURL), 0o600))
	r := check(t, etcdtest.V35, "--config", path)
	if remedy := r.find(t, "flag.ignored").Remedy; r.Verdict != verdictOK || !contains(t, remedy, "experimental-initial-corrupt-check: true") {
		t.Fatalf("%s\n%s", r, remedy)
	}
	m.Start(etcdtest.V35, "--config-file="+path)
}

func TestForkOf35WithMoreLearners(t *testing.T) {
	t.Parallel()
	s := twoLearners(t, etcdtest.V36)
	mustExit(t, exitFine, "downgrade", "--target=3.5", "--all-stopped", "--yes", s.first().Dir)
	requireSays(t, mustExit(t, exitFine, "check", "--target=v3.5.21-k3s1", "--max-learners=2", s.first().Dir), "will start")
}

func TestValuesInAConfigFile(t *testing.T) {
	t.Parallel()
	s := noSnapshot(t, etcdtest.V36)
	for line, want := range map[string]verdict{
		"feature-gates: Bogus=true": verdictBlocked, "watch-progress-notify-interval: 5s": verdictBlocked, "auto-compaction-retention: 1": verdictBlocked,
		`snapshot-count: "10000"`: verdictBlocked, "log-outputs: stderr": verdictBlocked, "cors: [a, b]": verdictBlocked,
		"# ETCD_NAME=old\nraft-read-timeout: 5s\npre-vote: yes\nquota-backend-bytes: 8e+9\nlog-outputs: [stderr]": verdictOK,
	} {
		m, path := s.cluster.Clone(t).Members[0], filepath.Join(t.TempDir(), "etcd.conf.yml")
		settings := "data-dir: %s\nlisten-peer-urls: %s\nlisten-client-urls: %[3]s\nadvertise-client-urls: %[3]s\n%s\n"
		must(t, os.WriteFile(path, fmt.Appendf(nil, settings, m.Dir, m.PeerURL, m.ClientURL, line), 0o600))
		r := check(t, etcdtest.V36, "--config", path, "--etcd", etcdtest.V36.Binary(t))
		if r.Verdict != want {
			t.Fatalf("with %s, %s", line, r)
		}
		requireForetold(t, s, r, etcdtest.V36, "--config-file="+path)
	}
}

func TestWALFolderFromFlagsThatNameNoDataDir(t *testing.T) {
	t.Parallel()
	m := separateWAL(t, etcdtest.V36).first()
	mustExit(t, exitFine, "check", "--target=3.6", "--etcd-flags=--wal-dir="+m.WALDir, m.Dir)
	elsewhere := noSnapshot(t, etcdtest.V36).first()
	check(t, etcdtest.V36, "--etcd-flags=--wal-dir="+t.TempDir(), elsewhere.Dir).find(t, "wal.missing")
}

package e2e

import (
	"path/filepath"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
)

// answerWindow is how long a request waits for a server that is not expected to answer.
const answerWindow = time.Second

var verdictForFate = map[damage.Fate]verdict{
	damage.Dies: verdictBlocked, damage.Hangs: verdictBlocked, damage.RunsWrong: verdictUnsafe,
	damage.Mends: verdictOK, damage.Refuses: verdictOK,
}

func TestNamedDamage(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		whole := undamagedState(t, release)
		for _, c := range damage.Cases() {
			t.Run(c.Name, func(t *testing.T) {
				t.Parallel()
				d, want := c.Make(t, release.Minor())
				if r := check(t, release, d.Path); r.Verdict != verdictForFate[want.Fate] {
					t.Errorf("etcd %s, but %s", want.Fate, r)
				}
				if d.IsBackup() {
					says := want.EtcdSays
					if want.ID == verify.DBTruncated { // its finding quotes nothing, but the cut took the hash too
						says = "snapshot missing hash"
					}
					requireRestoreFails(t, release, d.Path, says)
					return
				}
				m := etcdtest.Open(t, d.Path)
				m.Launch(release)
				requireFate(t, m, want, whole)
			})
		}
	})
}

// undamagedState is what the release serves on the fixture that the damage starts from.
func undamagedState(t *testing.T, release etcdtest.Release) etcdtest.State {
	t.Helper()
	m := etcdtest.Open(t, damage.Copy(t, release.Minor()).Path)
	m.Start(release)
	defer m.Kill()
	return m.State()
}

func requireRestoreFails(t *testing.T, release etcdtest.Release, backup, says string) {
	t.Helper()
	output, err := release.TryEtcdutl(t, "snapshot", "restore", backup, "--data-dir", filepath.Join(t.TempDir(), "restored"))
	if err == nil || !contains(t, output, says) {
		t.Fatalf("want a failure with %q, but etcdutl ended with %v:\n%s", says, err, output)
	}
}

func requireFate(t *testing.T, m *etcdtest.Member, want damage.Expected, whole etcdtest.State) {
	t.Helper()
	var refusal error
	switch want.Fate {
	case damage.Dies:
		// Some damage strikes only when the keys are read.
		etcdtest.Eventually(t, "etcd dies", func() bool {
			if m.Await(etcdtest.Patience) == etcdtest.Serves {
				_ = tryReadAll(m) // a dying server gives any answer, or none
			}
			return !m.Running()
		})
	case damage.Hangs:
		etcdtest.Eventually(t, "raft has had its chance", func() bool {
			return !m.Running() || m.Said("is starting a new election") || m.Said("failed to publish local member")
		})
		if err := tryPut(m, answerWindow); err == nil || !m.Running() {
			t.Fatalf("etcd does not hang; a put ends with %v:\n%s", err, m.LogTail())
		}
	case damage.RunsWrong:
		m.AwaitServing()
		diff := deviation(m, whole)
		if refusal = tryPut(m, etcdtest.Patience); refusal == nil && diff == "" {
			t.Fatal("etcd serves the right state, and takes a write")
		}
	case damage.Mends, damage.Refuses:
		m.AwaitServing()
		if diff := deviation(m, whole); diff != "" {
			t.Fatalf("etcd serves another state (-want +got):\n%s", diff)
		}
		if refusal = tryPut(m, etcdtest.Patience); (refusal != nil) != (want.Fate == damage.Refuses) {
			t.Fatalf("etcd %s, but a put ends with %v", want.Fate, refusal)
		}
	}
	if want.EtcdSays == "" { // the finding quotes nothing, so the fate is all there is to check
		return
	}
	refusedWithIt := refusal != nil && contains(t, refusal.Error(), want.EtcdSays)
	if !m.Said(want.EtcdSays) && !refusedWithIt {
		t.Fatalf("etcd does not say %q:\n%s", want.EtcdSays, m.LogTail())
	}
}

func tryPut(m *etcdtest.Member, limit time.Duration) error { return m.Try(limit, putting("/probe")) }

func tryReadAll(m *etcdtest.Member) error {
	return m.Try(answerWindow, doing(clientv3.OpGet("", clientv3.WithPrefix())))
}

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

// mustRecover requires a backup, and that the source is untouched.
func mustRecover(t *testing.T, dir string, flags ...string) (recovered repair.Recovered) {
	t.Helper()
	output := filepath.Join(t.TempDir(), "recovered.db")
	r := mustLeaveAlone(t, dir, exitFine, slices.Concat([]string{"recover", "-w", "json", "--output", output, dir}, flags)...)
	must(t, json.Unmarshal([]byte(r.stdout), &recovered))
	return recovered
}

func mustRefuseRecovery(t *testing.T, dir, says string, flags ...string) {
	t.Helper()
	output := filepath.Join(t.TempDir(), "recovered.db")
	r := mustLeaveAlone(t, dir, exitProblem, slices.Concat([]string{"recover", "--output", output, dir}, flags)...)
	if requireSays(t, r, says); !isAbsent(output) {
		t.Fatalf("a refusal left its output: %s", r)
	}
}

func isAbsent(path string) bool {
	_, err := os.Stat(path)
	return os.IsNotExist(err)
}

func restoredData(t *testing.T, release etcdtest.Release, backup string) etcdtest.Data {
	t.Helper()
	c := restore(t, release, backup)
	c.Start(release)
	return killed(c).state.Data
}

func requireRecovered(t *testing.T, release etcdtest.Release, want etcdtest.Data, r repair.Recovered) {
	t.Helper()
	if diff := cmp.Diff(want, restoredData(t, release, r.Output)); diff != "" {
		t.Fatalf("%+v\nrestores other data (-want +got):\n%s", r, diff)
	}
}

// requireSameKeys compares the history and the leases of two backends, without a server.
func requireSameKeys(t *testing.T, want, got string) {
	t.Helper()
	var rows [2][]string
	for i, path := range []string{want, got} {
		db, err := snapdb.Open(path)
		must(t, err)
		for _, bucket := range []snapdb.Bucket{snapdb.KeyBucket, snapdb.LeaseBucket} {
			must(t, db.Scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
				rows[i] = append(rows[i], fmt.Sprintf("%q %q", item.Key, item.Value))
				return nil
			}))
		}
		must(t, db.Close())
	}
	if diff := cmp.Diff(rows[0], rows[1]); diff != "" {
		t.Fatalf("%s has other rows (-want +got):\n%s", got, diff)
	}
}

func TestRecoverToBeforeADelete(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, m := startPopulated(t, release, 1, frequentSnapshots)
		firstKept := m.Status().RaftIndex
		m.Fill("/shop/", 3, 8)
		backup := saveBackup(t, m)
		m.Fill("/shop/", 12, 16)
		want := m.State().Data
		toRevision, toIndex := fmt.Sprint("--to-revision=", want.Revision), fmt.Sprint("--to-index=", m.Status().RaftIndex)
		m.Apply(clientv3.OpDelete("/shop/", clientv3.WithPrefix()))
		m.Revoke(7)
		m.Put("/later", "value")
		c.Stop()
		uncompacted := etcdtest.Copy(t, m.Dir)
		m.Start(release)
		m.Compact()
		newest := stopped(c).state.Revision
		compacted := etcdtest.Copy(t, m.Dir)
		trimBackends(t, uncompacted)
		trimBackends(t, compacted)
		damage.Open(t, compacted).ZeroFreePages() // they may still have the compacted rows

		replayed := mustRecover(t, compacted, toRevision)
		requireRecovered(t, release, want, replayed)
		requireSameKeys(t, replayed.Output, mustRecover(t, compacted, toIndex).Output)

		// The db's own history has the keys, but no longer the lease of one of them.
		rewound := mustRecover(t, uncompacted, toRevision)
		if rewound.Replayed != 0 {
			t.Errorf("want the db's history, but got %+v", rewound)
		}
		requireRecovered(t, release, want, rewound)
		requireSameKeys(t, rewound.Output, mustRecover(t, uncompacted, toIndex).Output)

		mustRefuseRecovery(t, compacted, fmt.Sprintf("; 1 to %d can", newest), fmt.Sprint("--to-revision=", newest+1))
		purge(damage.Open(t, compacted), firstKept)
		mustRefuseRecovery(t, compacted, fmt.Sprintf("; %d to %d can", newest, newest), toRevision)
		mustRefuseRecovery(t, compacted, "cannot be reached", toIndex)
		requireSameKeys(t, replayed.Output, mustRecover(t, compacted, toRevision, "--from", backup).Output)
	})
}

// etcdutlArgs returns those of the command in the JSON.
func etcdutlArgs(t *testing.T, r result) []string {
	t.Helper()
	var recovered repair.Recovered
	must(t, json.Unmarshal([]byte(r.stdout), &recovered))
	return recovered.Restore[1:]
}

func TestRecoverUnappliedWritesAndRestoreAsPrinted(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		d := damage.Copy(t, release.Minor())
		d.RollBack(d.Last - 6)
		appendRequest(t, d, &etcdserverpb.InternalRaftRequest{Put: &etcdserverpb.PutRequest{Key: []byte("/uncommitted")}})
		want := servedFrom(t, d.Path, release)

		output := filepath.Join(t.TempDir(), "it's saved.db")
		args := []string{"recover", "--output", output, d.Path}
		requireSays(t, mustExit(t, exitFine, append(args, "--dry-run")...), "7 writes of the log, of which 1 not known to be committed")
		r := mustLeaveAlone(t, d.Path, exitFine, append(args, "-w", "json")...)
		mustLeaveAlone(t, output, exitProblem, args...)

		release.Etcdutl(t, etcdutlArgs(t, r)...)
		got := servedFrom(t, output+".restored", release)
		if diff := cmp.Diff(want.Keys, got.Keys) + cmp.Diff(want.LeaseTTLs, got.LeaseTTLs); diff != "" {
			t.Errorf("the restored member has other data (-want +got):\n%s", diff)
		}
		if got.CompactRevision <= want.Revision {
			t.Errorf("a watch from revision %d would go on, as the compaction is at %d", want.Revision, got.CompactRevision)
		}
	})
}

func TestRecoverNeedsConsentToLoseEntries(t *testing.T) {
	t.Parallel()
	whole := damage.Copy(t, "3.6")
	uncertain := damage.Copy(t, "3.6")
	commitUncertainEntry(t, uncertain)
	mustRefuseRecovery(t, uncertain.Path, "may have run")
	requireSameKeys(t, whole.DB, mustRecover(t, uncertain.Path, "--accept-loss").Output)
	uncertain.Remove(uncertain.DB)
	replayed := mustRecover(t, uncertain.Path, "--accept-loss").Output
	requireSays(t, mustExit(t, exitFine, "inspect", "-w", "json", replayed), `"cluster_version":"3.6.0"`, `"storage_version":"3.6.0"`)

	holed := damage.Copy(t, "3.6")
	holed.RollBack(holed.Snapshot + 3)
	lost := holed.ZeroSector(holed.Snapshot + 6).Index
	mustRefuseRecovery(t, holed.Path, fmt.Sprintf("Entry %d is lost", lost))
	requireSameKeys(t, whole.DB, mustRecover(t, holed.Path, "--from", whole.Path).Output)
	partial := mustRecover(t, holed.Path, "--accept-loss").Output
	mustExit(t, exitFine, "db", "get", partial, "/key/048")
	whole.RollBack(lost - 1)
	requireSameKeys(t, whole.DB, mustRecover(t, holed.Path, "--to-index", fmt.Sprint(lost-1)).Output)
}

func TestBackupOfAPastMomentIsProvedInTurn(t *testing.T) {
	t.Parallel()
	past := mustRecover(t, damage.Copy(t, "3.6").Path, "--to-revision", "30")
	if again := mustRecover(t, past.Output); again.Revision != 30 || string(again.Proof) != string(proofProved) {
		t.Errorf("got %+v", again)
	}
}

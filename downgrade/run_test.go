package downgrade_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

var userBuckets = []snapdb.Bucket{snapdb.KeyBucket, snapdb.LeaseBucket, snapdb.AuthBucket, snapdb.AuthUsersBucket, snapdb.AuthRolesBucket}

func logOf(t *testing.T, dir string) (entries []string) {
	t.Helper()
	log := open(t, dir).Log
	for e, err := range log.Entries(1, log.Last()) {
		must(t, err)
		entries = append(entries, digest(e.Raw))
	}
	equal(t, "entries read", uint64(len(entries)), log.Last())
	return entries
}

func TestDowngradeKeepsTheDataAndUndoRestoresTheFiles(t *testing.T) {
	t.Parallel()
	for fixture, release := range map[string]string{"v3.5": "3.4", "v3.6": "3.5", "v3.7": "3.6", "v3.6-fresh": "3.5", "v3.7-upgraded": "3.5"} {
		t.Run(fixture+" to "+release, func(t *testing.T) {
			dir, original := fixtures.Copy(t, fixture), fixtures.Copy(t, fixture)
			before := open(t, original)
			report, err := downgrade.CheckContext(context.Background(), before, target(t, release), downgrade.CheckOptions{})
			must(t, err)
			equal(t, "verdict before", report.Verdict, downgrade.Blocked)

			mustDowngrade(t, on(dir), release, downgrade.Options{})
			after := open(t, dir)
			equal(t, "cluster version", after.Backend.ClusterVersion.Short(), release)
			equal(t, "IDs", after.Log.Identity, before.Log.Identity)
			equal(t, "term, vote and commit", after.Log.State, before.Log.State)
			equal(t, "members", after.Summarize().Members, before.Summarize().Members)
			equal(t, "keys, leases and users", rowsOf(t, dir, userBuckets...), rowsOf(t, original, userBuckets...))
			equal(t, "log", logOf(t, dir), logOf(t, original))

			again, err := downgrade.RunContext(context.Background(), on(dir), target(t, release), downgrade.Options{})
			must(t, err)
			equal(t, "steps of a second run", len(again[0].Steps), 0)

			_, err = downgrade.UndoContext(context.Background(), on(dir))
			must(t, err)
			equal(t, "contents after the undo", contentsOf(t, dir), contentsOf(t, original))
		})
	}
}

func TestUndoRefusesOnceTheLogHasGrown(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	mustDowngrade(t, on(d.Path), "3.5", downgrade.Options{})
	d.AppendHardState(d.Term+1, d.Last)
	_, err := downgrade.UndoContext(context.Background(), on(d.Path))
	equal(t, "code", refusal.CodeOf(err), refusal.MovedOn)
}

func TestEveryMemberMustBeAccountedFor(t *testing.T) {
	t.Parallel()
	dirs := threeMembers(t)
	requireRefused(t, on(dirs[:2]...), "3.5", refusal.MembersMissing)
	mustDowngrade(t, on(dirs...), "3.5", downgrade.Options{})

	_, err := downgrade.UndoContext(context.Background(), on(dirs[0]))
	equal(t, "code of an undo on one member", refusal.CodeOf(err), refusal.MembersMissing)
	_, err = downgrade.UndoContext(context.Background(), on(dirs...))
	must(t, err)
	requireVerdict(t, dirs[0], "3.5", downgrade.Blocked, downgrade.VersionSnapshot)

	mustDowngrade(t, job.Request{Dirs: dirs[:1], AllStopped: true}, "3.5", downgrade.Options{})
}

// withReportOf returns a request for two members, with a report of the third.
func withReportOf(t *testing.T, dirs []string) job.Request {
	t.Helper()
	report, err := downgrade.Describe(t.Context(), open(t, dirs[2]), downgrade.DescribeOptions{Digests: true})
	must(t, err)
	return job.Request{Dirs: dirs[:2], Reports: []*cluster.Report{report}}
}

func TestDivergedMembersAreRefused(t *testing.T) {
	t.Parallel()
	dirs := threeMembers(t)
	third := damage.Open(t, dirs[2])
	row := third.Rows(snapdb.KeyBucket)[3]
	endOfValue := row.Plus(int64(len(row.Value)) - 1)

	third.FlipBit(endOfValue)
	requireRefused(t, on(dirs...), "3.5", refusal.Damaged)

	// Once the log and the free pages no longer have the value, only the other members show that it has changed.
	third.FlipBit(endOfValue)
	third.Remove(third.Split(third.Snapshot)[0])
	third.ZeroFreePages()
	third.FlipBit(endOfValue)
	requireRefused(t, on(dirs...), "3.5", refusal.Diverged)
	requireRefused(t, withReportOf(t, dirs), "3.5", refusal.Diverged)

	third.FlipBit(endOfValue)
	mustDowngrade(t, on(dirs...), "3.5", downgrade.Options{})
}

func TestPeerMustBeStoppedAndSound(t *testing.T) {
	t.Parallel()
	dirs := threeMembers(t)
	sound := withReportOf(t, dirs)

	running := withReportOf(t, dirs)
	running.Reports[0].Running = true
	requireRefused(t, running, "3.5", refusal.PeerRunning)

	withoutVerdicts := withReportOf(t, dirs)
	withoutVerdicts.Reports[0].Releases = []cluster.ReleaseVerdict{}
	requireRefused(t, withoutVerdicts, "3.5", refusal.PeerBlocked)

	third := damage.Open(t, dirs[2])
	third.FlipEntry(third.Snapshot + 3)
	requireRefused(t, withReportOf(t, dirs), "3.5", refusal.PeerDamaged)

	mustDowngrade(t, sound, "3.5", downgrade.Options{})
}

func TestV2KeysAreDroppedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	dir := withV2Put(t, "/legacy", "precious")
	requireRefused(t, on(dir), "3.6", refusal.V2Keys)

	plan := mustDowngrade(t, on(dir), "3.6", downgrade.Options{DropV2: true})[0]
	equal(t, "exports", len(plan.Exports), 1)
	content, err := os.ReadFile(filepath.Join(plan.Journal, plan.Exports[0].Name))
	must(t, err)
	type key struct{ Path, Value string }
	var saved []key
	must(t, json.Unmarshal(content, &saved))
	equal(t, "saved keys", saved, []key{{"/1/legacy", "precious"}})
}

func TestDamageIsRefused(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.6")
	inEntry := d.Entry(d.Snapshot + 3).Middle()
	d.FlipBit(inEntry)
	requireRefused(t, on(d.Path), "3.5", refusal.Damaged)

	d.FlipBit(inEntry)
	mustDowngrade(t, on(d.Path), "3.5", downgrade.Options{})
}

func TestBackupIsDowngradedToANewFile(t *testing.T) {
	t.Parallel()
	backup := fixtures.Copy(t, "v3.6.backup")
	output := filepath.Join(t.TempDir(), "for-3.5")
	_, err := downgrade.BackupContext(context.Background(), open(t, backup), target(t, "3.5"), output, job.Request{})
	must(t, err)
	requireVerdict(t, output, "3.5.0", downgrade.OK)
	equal(t, "keys and leases", rowsOf(t, output, userBuckets...), rowsOf(t, backup, userBuckets...))

	_, err = downgrade.BackupContext(context.Background(), open(t, backup), target(t, "3.5"), output, job.Request{})
	equal(t, "code of a second run", refusal.CodeOf(err), refusal.OutputExists)
}

package downgrade_test

import (
	"context"
	"testing"

	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

func TestVerdictByFixtureAndTarget(t *testing.T) {
	t.Parallel()
	type ids = []verify.ID
	for _, test := range []struct {
		fixture, target string
		verdict         downgrade.Verdict
		errors          ids
	}{
		{"v3.5", "3.4", downgrade.Blocked, ids{downgrade.VersionSnapshot}},
		{"v3.5", "3.5", downgrade.OK, nil},
		{"v3.5", "3.6", downgrade.OK, nil},
		{"v3.6", "3.4", downgrade.Blocked, ids{downgrade.VersionSnapshot, downgrade.VersionStorage}},
		{"v3.6", "3.5", downgrade.Blocked, ids{downgrade.VersionSnapshot}},
		{"v3.6", "3.5.0", downgrade.Blocked, ids{downgrade.VersionBackend}}, // the one 3.5 that reads it from the db
		{"v3.6", "3.6", downgrade.OK, nil},
		{"v3.6", "3.7", downgrade.OK, nil},
		{"v3.7", "3.6", downgrade.Blocked, ids{downgrade.VersionBackend, downgrade.VersionStorage}},
		{"v3.7", "3.7", downgrade.OK, nil},
		{"v3.6-fresh", "3.5", downgrade.Blocked, ids{downgrade.VersionEntry}},
		{"v3.6-cluster/m1", "3.5", downgrade.Blocked, ids{downgrade.VersionSnapshot}},
		{"v3.6-undecided", "3.5", downgrade.OK, nil},
		{"v3.7-upgraded", "3.6", downgrade.Blocked, ids{downgrade.VersionBackend, downgrade.VersionStorage, downgrade.VersionEntry}},
		{"v3.7-upgraded", "3.7", downgrade.OK, nil},
		{"v3.6.backup", "3.5.0", downgrade.Blocked, ids{downgrade.VersionBackend}},
		{"v3.6.backup", "3.6", downgrade.OK, nil},
	} {
		t.Run(test.fixture+" on "+test.target, func(t *testing.T) {
			requireVerdict(t, fixtures.Copy(t, test.fixture), test.target, test.verdict, test.errors...)
		})
	}
}

func TestV2PutByRelease(t *testing.T) {
	t.Parallel()
	dir := withV2Put(t, "/legacy", "value")
	requireVerdict(t, dir, "3.5", downgrade.OK)
	requireVerdict(t, dir, "3.6", downgrade.Blocked, downgrade.V2Request)
	requireVerdict(t, dir, "3.7", downgrade.Blocked, downgrade.V2Request)
}

func TestStaleMemberRowIsUnsafeOnlyWhereItIsRead(t *testing.T) {
	t.Parallel()
	d := damage.Copy(t, "3.5")
	stranger := snapdb.Member{ID: 0xbad, PeerURLs: []string{"http://stranger.invalid:2380"}}
	d.Put(snapdb.MembersBucket, stranger.ID.String(), stranger.Encode())
	requireVerdict(t, d.Path, "3.5", downgrade.OK)
	requireVerdict(t, d.Path, "3.6", downgrade.Unsafe, downgrade.MembersWrong)
	requireVerdict(t, d.Path, "3.7", downgrade.Blocked, downgrade.MembersWrong) // one of two voters is no quorum

	_, err := downgrade.SnapshotContext(context.Background(), on(d.Path), downgrade.Options{})
	must(t, err)
	requireVerdict(t, d.Path, "3.6", downgrade.OK)
	requireVerdict(t, d.Path, "3.7", downgrade.OK)
}

func TestPartOfADataDirGetsNoVerdict(t *testing.T) {
	t.Parallel()
	segment := waltest.Open(t, 1, waltest.From(1, waltest.Put("key", "value")))
	if report, err := downgrade.CheckContext(context.Background(), segment, target(t, "3.6"), downgrade.CheckOptions{}); err == nil {
		t.Errorf("one segment got the verdict %s", report.Verdict)
	}
}

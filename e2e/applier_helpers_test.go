package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	spaceAlarm   = etcdserverpb.AlarmType_NOSPACE
	corruptAlarm = etcdserverpb.AlarmType_CORRUPT
)

func differencesOf(t *testing.T, r etcdtest.Release) release.Differences {
	t.Helper()
	version, err := release.ParseVersion(string(r))
	must(t, err)
	return release.DifferencesOf(version)
}

func raiseAlarm(m *etcdtest.Member, alarm etcdserverpb.AlarmType) {
	m.Do("raise an alarm", settingAlarm(etcdserverpb.AlarmRequest_ACTIVATE, alarm))
}

func clearAlarm(m *etcdtest.Member, alarm etcdserverpb.AlarmType) {
	m.Do("clear an alarm", settingAlarm(etcdserverpb.AlarmRequest_DEACTIVATE, alarm))
}

func settingAlarm(action etcdserverpb.AlarmRequest_AlarmAction, alarm etcdserverpb.AlarmType) etcdtest.Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		request := &etcdserverpb.AlarmRequest{Action: action, MemberID: 5, Alarm: alarm}
		_, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, request)
		return err
	}
}

// replayOptions say how to replay a member's log. By default it is all of it,
// on an empty db.
type replayOptions struct {
	base       string
	withoutLog bool
	settle     func(*entries.Entry, int64) (ran, known bool)
}

// replayMember returns the resulting db, and the entries that were uncertain.
func replayMember(t *testing.T, m *etcdtest.Member, options replayOptions) (path string, doubts []*apply.Uncertain) {
	t.Helper()
	member, err := datadir.OpenContext(context.Background(), m.Dir, datadir.Options{})
	must(t, err)
	defer member.Close()
	path, base := filepath.Join(t.TempDir(), "db"), &snapdb.State{}
	if options.base != "" {
		backend, err := datadir.OpenBackend(options.base)
		must(t, err)
		must(t, backend.DB.Close())
		path, base = etcdtest.Copy(t, options.base), backend.State
	}
	applier, err := apply.Open(path, base.ClusterVersion)
	must(t, err)
	if !options.withoutLog {
		applier.Consult(member.Log)
	}
	applier.Settle(options.settle)
	for entry, err := range member.Log.Entries(base.ConsistentIndex+1, member.Log.Last()) {
		must(t, err)
		err = applier.Apply(entry)
		if doubt, ok := errors.AsType[*apply.Uncertain](err); ok {
			doubts = append(doubts, doubt)
		} else {
			must(t, err)
		}
	}
	must(t, applier.Close())
	return path, doubts
}

// requireExactReplay holds a replay to the db that the stopped server left.
func requireExactReplay(t *testing.T, m *etcdtest.Member, options replayOptions) {
	t.Helper()
	path, doubts := replayMember(t, m, options)
	if len(doubts) > 0 {
		t.Fatalf("needless doubts: %v", doubts)
	}
	if diff := cmp.Diff(appliedRows(t, backendPath(m)), appliedRows(t, path)); diff != "" {
		t.Fatalf("the replay stored other rows (-server +replay):\n%s", diff)
	}
}

// appliedRows returns the rows that requests write, less the users, whose
// passwords 3.4 salts anew. A change of user shows in the auth revision.
func appliedRows(t *testing.T, path string) (rows []string) {
	t.Helper()
	db, err := snapdb.Open(path)
	must(t, err)
	defer db.Close()
	for _, bucket := range []snapdb.Bucket{snapdb.KeyBucket, snapdb.LeaseBucket, snapdb.AlarmBucket, snapdb.AuthBucket, snapdb.AuthRolesBucket} {
		must(t, db.Scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
			if bucket == snapdb.AlarmBucket {
				alarm, err := snapdb.DecodeAlarm(item)
				rows = append(rows, fmt.Sprint(bucket, alarm))
				return err
			}
			rows = append(rows, fmt.Sprintf("%s %q %q", bucket, item.Key, item.Value))
			return nil
		}))
	}
	return rows
}

// withJWT returns the flag for tokens that carry the auth revision of their login.
func withJWT(t *testing.T) string {
	key := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(key, []byte("a key for tests"), 0o600))
	return "--auth-token=jwt,sign-method=HS256,priv-key=" + key
}

func forceSnapshotAtLastEntry(t *testing.T, m *etcdtest.Member) {
	t.Helper()
	_, err := change.Run(t.Context(), job.Request{Dirs: []string{m.Dir}}, change.Each(snapshotAtLastEntry))
	must(t, err)
}

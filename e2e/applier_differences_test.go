package e2e

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// dispute is a request that releases judge differently.
type dispute struct {
	name       string
	difference release.Differences
	// stricter is set if the releases with the difference are those that reject it.
	stricter bool
	// writesKeys is set if it makes a revision, by which evidence can settle it.
	writesKeys bool
	// uncertainOn lists the minors whose members' files leave it undecided.
	uncertainOn string
	// releases are the pinned ones on each side of each change. 3.4 runs them all.
	releases []etcdtest.Release
	// send makes the request of a new member, and reports whether it ran.
	send func(t *testing.T, m *etcdtest.Member, r etcdtest.Release) bool
}

// ranUnless reports whether a request ran. It may fail only with the rejection.
func ranUnless(t *testing.T, rejection, err error) bool {
	t.Helper()
	if err != nil && rpctypes.ErrorDesc(err) != rpctypes.ErrorDesc(rejection) {
		t.Fatalf("got %v, want success or %v", err, rejection)
	}
	return err == nil
}

// addBob turns auth on, with a user who may only write, and only under /bob/.
func addBob(m *etcdtest.Member) {
	m.Put("/secret", "value")
	addWriteOnlyUser(m, "bob", "/bob/")
	m.EnableAuth()
}

func bobRuns(t *testing.T, m *etcdtest.Member, op clientv3.Op) bool {
	t.Helper()
	return ranUnless(t, rpctypes.ErrPermissionDenied, m.As("bob", doing(op)))
}

var disputes = []dispute{
	{
		name: "denied delete under the space alarm", difference: release.SkipsAuthUnderAlarm, writesKeys: true, uncertainOn: "3.4 3.5",
		releases: []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			addBob(m)
			raiseAlarm(m, spaceAlarm)
			return bobRuns(t, m, clientv3.OpDelete("/secret"))
		},
	},
	{
		name: "denied role under the corruption alarm", difference: release.SkipsAuthUnderAlarm, uncertainOn: "3.4 3.5",
		releases: []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			addBob(m)
			raiseAlarm(m, corruptAlarm)
			return ranUnless(t, rpctypes.ErrPermissionDenied, m.As("bob", func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.RoleAdd(ctx, "his")
				return err
			}))
		},
	},
	{
		name: "put after one of two alarms is cleared", difference: release.ObeysLastAlarm, writesKeys: true,
		releases: []etcdtest.Release{etcdtest.V350, etcdtest.V35, etcdtest.V360},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			clearOneOfTwoAlarms(m)
			return ranUnless(t, rpctypes.ErrNoSpace, m.As(etcdtest.Root, doing(clientv3.OpPut("/key", "value"))))
		},
	},
	{
		name: "delete under both alarms", difference: release.ObeysLastAlarm, writesKeys: true,
		releases: []etcdtest.Release{etcdtest.V35, etcdtest.V360},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			m.Put("/key", "value")
			raiseAlarm(m, corruptAlarm)
			raiseAlarm(m, spaceAlarm)
			return ranUnless(t, rpctypes.ErrCorrupt, m.As(etcdtest.Root, doing(clientv3.OpDelete("/key"))))
		},
	},
	{
		name: "nested put under the space alarm", difference: release.AllowsNestedPuts, writesKeys: true, uncertainOn: "3.4 3.5 3.6 3.7",
		releases: []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360, etcdtest.V36, etcdtest.V371},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			raiseAlarm(m, spaceAlarm)
			return ranUnless(t, rpctypes.ErrNoSpace, m.As(etcdtest.Root, doing(txnOf(txnOf(clientv3.OpPut("/key", "value"))))))
		},
	},
	{
		name: "denied nested delete", difference: release.SkipsNestedAuth, writesKeys: true, uncertainOn: "3.4 3.5 3.6",
		releases: []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360, etcdtest.V36, etcdtest.V371},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			addBob(m)
			return bobRuns(t, m, txnOf(txnOf(clientv3.OpDelete("/secret"))))
		},
	},
	{
		name: "denied prev_kv in a txn", difference: release.SkipsPutOptionAuth, writesKeys: true, uncertainOn: "3.4 3.5 3.6",
		releases: []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360, etcdtest.V36, etcdtest.V371},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			addBob(m)
			return bobRuns(t, m, txnOf(clientv3.OpPut("/bob/note", "his", clientv3.WithPrevKV())))
		},
	},
	{
		name: "denied lease in a txn", difference: release.SkipsPutOptionAuth, writesKeys: true, uncertainOn: "3.4 3.5 3.6",
		releases: []etcdtest.Release{etcdtest.V360, etcdtest.V36},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			m.Grant(7)
			m.Put("/leased", "held", clientv3.WithLease(7))
			addBob(m)
			return bobRuns(t, m, txnOf(clientv3.OpPut("/bob/note", "his", clientv3.WithLease(7))))
		},
	},
	{
		name: "txn that reads a future revision", difference: release.DropsTxnReads, writesKeys: true, uncertainOn: "3.4 3.5 3.6",
		releases: []etcdtest.Release{etcdtest.V35, etcdtest.V36, etcdtest.V371},
		send: func(t *testing.T, m *etcdtest.Member, r etcdtest.Release) bool {
			return writesAtRestart(t, m, r, etcdtest.Root, clientv3.OpGet("/any", clientv3.WithRev(1000)), rpctypes.ErrFutureRev)
		},
	},
	{
		name: "txn with a denied read", difference: release.DropsTxnReads, writesKeys: true, uncertainOn: "3.4 3.5 3.6",
		releases: []etcdtest.Release{etcdtest.V36, etcdtest.V371},
		send: func(t *testing.T, m *etcdtest.Member, r etcdtest.Release) bool {
			addBob(m)
			return writesAtRestart(t, m, r, "bob", clientv3.OpGet("/secret"), rpctypes.ErrPermissionDenied)
		},
	},
	{
		name: "grant of a reversed range", difference: release.GrantsInvalidRange, uncertainOn: "3.4 3.5",
		releases: []etcdtest.Release{etcdtest.V350, etcdtest.V359, etcdtest.V360},
		send: func(t *testing.T, m *etcdtest.Member, _ etcdtest.Release) bool {
			m.AddUser("bob", "/bob/")
			return ranUnless(t, rpctypes.ErrInvalidAuthMgmt, m.As(etcdtest.Root, func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.RoleGrantPermission(ctx, "bob", "z", "a", clientv3.PermissionType(clientv3.PermRead))
				return err
			}))
		},
	},
	{
		name: "alarm of no type", difference: release.StoresAlarmNone, uncertainOn: "3.4",
		releases: []etcdtest.Release{etcdtest.V350, etcdtest.V37},
		send: func(_ *testing.T, m *etcdtest.Member, _ etcdtest.Release) (stored bool) {
			raiseAlarm(m, etcdserverpb.AlarmType_NONE)
			m.Do("list the alarms", func(ctx context.Context, client *clientv3.Client) error {
				list, err := client.AlarmList(ctx)
				stored = err == nil && len(list.Alarms) > 0
				return err
			})
			return stored
		},
	},
	{
		name: "revoke by root with an old token", difference: release.RejectsStaleRevoke, stricter: true, writesKeys: true, uncertainOn: "3.4 3.5",
		releases: []etcdtest.Release{etcdtest.V359, etcdtest.V35, etcdtest.V360},
		send:     revokesWithOldToken,
	},
	{
		name: "put on a negative lease after a restart", difference: release.ForgetsNegativeLeases, stricter: true, writesKeys: true, uncertainOn: "3.4 3.5",
		releases: []etcdtest.Release{etcdtest.V350, etcdtest.V359, etcdtest.V360},
		send: func(t *testing.T, m *etcdtest.Member, r etcdtest.Release) bool {
			m.Grant(-7)
			m.Stop()
			m.Start(r)
			return ranUnless(t, rpctypes.ErrLeaseNotFound, m.As(etcdtest.Root, doing(clientv3.OpPut("/key", "value", clientv3.WithLease(-7)))))
		},
	},
}

func clearOneOfTwoAlarms(m *etcdtest.Member) {
	raiseAlarm(m, spaceAlarm)
	raiseAlarm(m, corruptAlarm)
	clearAlarm(m, corruptAlarm)
}

// writesAtRestart has a txn rejected for its read, and then applied again with
// no client waiting, as on every other member.
func writesAtRestart(t *testing.T, m *etcdtest.Member, r etcdtest.Release, user string, read clientv3.Op, rejection error) bool {
	m.Stop()
	earlier := etcdtest.Copy(t, backendPath(m))
	m.Start(r)
	before := m.Status().Header.Revision
	requireOutcome(t, m, user, doing(txnOf(clientv3.OpPut("/bob/note", "his"), read)), rejection)
	m.Stop()
	must(t, os.Rename(earlier, backendPath(m)))
	m.Start(r)
	return m.Status().Header.Revision > before
}

func revokesWithOldToken(t *testing.T, m *etcdtest.Member, r etcdtest.Release) bool {
	m.Stop()
	m.Start(r, withJWT(t))
	m.Grant(7)
	m.Put("/leased", "held", clientv3.WithLease(7))
	m.EnableAuth()
	// etcd's client would try again, so this goes without it.
	connection, err := grpc.NewClient(strings.TrimPrefix(m.ClientURL, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer connection.Close()
	credentials := &etcdserverpb.AuthenticateRequest{Name: etcdtest.Root, Password: etcdtest.Password(etcdtest.Root)}
	login, err := etcdserverpb.NewAuthClient(connection).Authenticate(t.Context(), credentials)
	must(t, err)
	m.AddUser("later", "/later/")
	ctx := metadata.AppendToOutgoingContext(t.Context(), rpctypes.TokenFieldNameGRPC, login.GetToken())
	_, err = etcdserverpb.NewLeaseClient(connection).LeaseRevoke(ctx, &etcdserverpb.LeaseRevokeRequest{ID: 7})
	return ranUnless(t, rpctypes.ErrAuthOldRevision, err)
}

func TestApplierDifferences(t *testing.T) {
	t.Parallel()
	for _, d := range disputes {
		for _, r := range d.releases {
			t.Run(d.name+"/"+string(r), func(t *testing.T) { d.holdTo(t, r) })
		}
	}
}

// holdTo holds the table of differences, and then the replay, to a real server.
func (d dispute) holdTo(t *testing.T, r etcdtest.Release) {
	t.Parallel()
	m := etcdtest.Start(t, r, 1).Members[0]
	ran := d.send(t, m, r)
	revision := m.Status().Header.Revision
	m.Stop()

	if listed := differencesOf(t, r).Has(d.difference); ran != (listed != d.stricter) {
		t.Fatalf("the request ran: %t; the table lists this release: %t", ran, listed)
	}

	if !slices.Contains(strings.Fields(d.uncertainOn), r.Minor()) {
		requireExactReplay(t, m, replayOptions{settle: func(*entries.Entry, int64) (bool, bool) {
			t.Error("evidence was asked about an entry that is decided")
			return false, false
		}})
		return
	}
	asked := false
	_, doubts := replayMember(t, m, replayOptions{settle: func(*entries.Entry, int64) (bool, bool) {
		asked = true
		return true, false
	}})
	if len(doubts) != 1 || !contains(t, doubts[0].Reason, d.difference.Releases()) {
		t.Fatalf("want one doubt that names %s, got %v", d.difference.Releases(), doubts)
	}
	if asked != d.writesKeys {
		t.Fatalf("evidence was asked: %t; the request writes keys: %t", asked, d.writesKeys)
	}
	if d.writesKeys {
		// The request is the last, so it made whatever revision follows those before it.
		requireExactReplay(t, m, replayOptions{settle: func(_ *entries.Entry, next int64) (bool, bool) {
			return next == revision, true
		}})
	}
}

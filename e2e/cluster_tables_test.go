package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

const (
	keptLease    = 0x51
	revokedLease = 0x52
	laterLease   = 0x53
)

// purgeToSnapshot leaves stopped members with no entry from before their last snapshot.
func purgeToSnapshot(t *testing.T, members ...*etcdtest.Member) {
	for _, m := range members {
		d := damage.Open(t, m.Dir)
		purge(d, d.Snapshot-1)
	}
}

func addAccounts(m *etcdtest.Member) {
	m.Grant(keptLease)
	m.Grant(revokedLease)
	for _, user := range []string{"alice", "bob", "carol", "dave"} {
		m.AddUser(user, "/"+user+"/")
	}
}

// changeAccounts makes every kind of entry that changes a lease, a user, a role or an alarm.
func changeAccounts(m *etcdtest.Member) {
	m.Revoke(revokedLease)
	m.Grant(laterLease)
	for _, request := range []func(context.Context, *clientv3.Client) (any, error){
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.RoleGrantPermission(ctx, "alice", "/more", "", clientv3.PermissionType(clientv3.PermRead))
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.UserGrantRole(ctx, "alice", "bob")
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.UserChangePassword(ctx, "bob", "new")
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserRevokeRole(ctx, "bob", "bob") },
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.RoleRevokePermission(ctx, "bob", "/bob/", "/bob0")
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserDelete(ctx, "carol") },
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.RoleDelete(ctx, "dave") },
	} {
		etcdtest.Call(m, "change an account", request)
	}
	m.EnableAuth()
}

func setAlarm(m *etcdtest.Member, action etcdserverpb.AlarmRequest_AlarmAction) {
	etcdtest.Call(m, "set an alarm", func(ctx context.Context, c *clientv3.Client) (any, error) {
		return etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Alarm(ctx,
			&etcdserverpb.AlarmRequest{Action: action, MemberID: 1, Alarm: etcdserverpb.AlarmType_NOSPACE})
	})
}

// laggingAccounts returns three stopped members. No log shows how the accounts were
// added, and the last member has missed their changes and the end of an alarm.
func laggingAccounts(t *testing.T, release etcdtest.Release) *etcdtest.Cluster {
	c := startPurgeable(t, release, 3, addAccounts)
	c.Stop()
	purgeToSnapshot(t, c.Members...)
	c.Start(release, "--snapshot-count=10000")
	m1, m2, m3 := c.Members[0], c.Members[1], c.Members[2]
	setAlarm(m1, etcdserverpb.AlarmRequest_ACTIVATE)
	m3.CatchUp()
	m3.Stop()
	setAlarm(m1, etcdserverpb.AlarmRequest_DEACTIVATE)
	changeAccounts(m1)
	m2.CatchUp()
	c.Stop()
	return c
}

// editRow changes, adds or, for nil, deletes one row of a stopped member's db.
func editRow(t *testing.T, m *etcdtest.Member, bucket snapdb.Bucket, key []byte, edit func([]byte) []byte) {
	db, err := bbolt.Open(backendPath(m), 0o600, &bbolt.Options{NoFreelistSync: true})
	must(t, err)
	must(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		rows := tx.Bucket([]byte(bucket))
		if value := edit(rows.Get(key)); value != nil {
			return rows.Put(key, value)
		}
		return rows.Delete(key)
	}), db.Close()))
}

func editMessage[M proto.Message](t *testing.T, message M, edit func(M)) func([]byte) []byte {
	return func(value []byte) []byte {
		must(t, proto.Unmarshal(value, message))
		edit(message)
		edited, err := proto.Marshal(message)
		must(t, err)
		return edited
	}
}

// rowFault is a row that one member has wrong.
type rowFault struct {
	bucket snapdb.Bucket
	key    []byte
	edit   func([]byte) []byte
	id     verify.ID
	names  string
}

func rowFaults(t *testing.T) map[string]rowFault {
	leaseKey := binary.BigEndian.AppendUint64(nil, keptLease)
	alarm, err := proto.Marshal(&etcdserverpb.AlarmMember{MemberID: 2, Alarm: etcdserverpb.AlarmType_CORRUPT})
	must(t, err)
	becomes := func(value []byte) func([]byte) []byte { return func([]byte) []byte { return value } }
	alice := []byte("alice")
	return map[string]rowFault{
		"a lost lease": {snapdb.LeaseBucket, leaseKey, becomes(nil), cluster.LeasesDiverge, "lease 0000000000000051"},
		"a TTL": {
			snapdb.LeaseBucket, leaseKey, editMessage(t, &leasepb.Lease{}, func(l *leasepb.Lease) { l.TTL++ }),
			cluster.LeasesDiverge, "lease 0000000000000051 has a TTL",
		},
		"a lost user": {snapdb.AuthUsersBucket, alice, becomes(nil), cluster.AuthDiverges, `user "alice"`},
		"a user's role": {
			snapdb.AuthUsersBucket, alice, editMessage(t, &authpb.User{}, func(u *authpb.User) { u.Roles = append(u.Roles, "carol") }),
			cluster.AuthDiverges, `the grant of role "carol" to user "alice"`,
		},
		"a permission": {
			snapdb.AuthRolesBucket, alice, editMessage(t, &authpb.Role{}, func(r *authpb.Role) { r.KeyPermission[0].PermType = authpb.Permission_READ }),
			cluster.AuthDiverges, `the permission of role "alice"`,
		},
		"an alarm": {snapdb.AlarmBucket, alarm, becomes([]byte{}), cluster.AlarmsDiverge, `the alarm "CORRUPT"`},
	}
}

// requireFindsRowFaults gives each fault to the member that lags.
func requireFindsRowFaults(t *testing.T, c *etcdtest.Cluster, faults map[string]rowFault) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			clone := c.Clone(t)
			odd, dirs := clone.Members[2], dirsOf(clone.Members...)
			editRow(t, odd, fault.bucket, fault.key, fault.edit)
			judgeCluster(t, exitProblem, dirs).hasVerdict(cluster.Diverged).finds(fault.id, fault.names).finds(fault.id, "The odd one out")
			judgeCluster(t, exitProblem, saveReports(t, dirs)).finds(fault.id, "m3.json).")
		})
	}
}

func requireAgree(t *testing.T, members ...*etcdtest.Member) {
	t.Helper()
	dirs := dirsOf(members...)
	judgeCluster(t, exitFine, dirs)
	judgeCluster(t, exitFine, saveReports(t, dirs))
}

func TestClusterComparesTablesAcrossLag(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := laggingAccounts(t, release)
		judgeCluster(t, exitFine, dirsOf(c.Members...))
		requireVerdictOnLag(t, saveReports(t, dirsOf(c.Members...)), false, false)
		faults := rowFaults(t)
		faults["a bit in a password"] = rowFault{
			snapdb.AuthUsersBucket, []byte("alice"), editMessage(t, &authpb.User{}, func(u *authpb.User) { u.Password[40] ^= 1 }),
			cluster.AuthDiverges, `the password of user "alice"`,
		}
		requireFindsRowFaults(t, c, faults)
	})
}

func TestClusterComparesPasswordsAndTheAuthSwitch(t *testing.T) {
	t.Parallel()
	c := laggingAccounts(t, etcdtest.V36)
	old, err := bcrypt.GenerateFromPassword([]byte("old"), bcrypt.DefaultCost)
	must(t, err)
	withOldPassword := func(user string) *etcdtest.Cluster {
		clone := c.Clone(t)
		editRow(t, clone.Members[1], snapdb.AuthUsersBucket, []byte(user), editMessage(t, &authpb.User{}, func(u *authpb.User) { u.Password = old }))
		// Or the member's own earlier commits would show the edit.
		d := damage.Open(t, clone.Members[1].Dir)
		dropEarlierCommits(d)
		return clone
	}
	judgeCluster(t, exitProblem, dirsOf(withOldPassword("bob").Members...)).finds(cluster.AuthDiverges, `the password of user "bob"`)

	// No log shows who salted this one, so the hashes alone decide nothing. Setting it again does.
	doubted := withOldPassword("alice")
	judgeCluster(t, exitProblem, dirsOf(doubted.Members...)).hasVerdict(cluster.Unproved).finds(cluster.NotCompared, `the password of user "alice"`)
	doubted.Start(etcdtest.V36)
	etcdtest.Call(doubted.Members[0], "set the password", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.UserChangePassword(ctx, "alice", "again")
	})
	catchUp(doubted.Members...)
	doubted.Stop()
	requireAgree(t, doubted.Members...)

	editRow(t, doubted.Members[1], snapdb.AuthBucket, []byte(snapdb.AuthEnabledKey), func([]byte) []byte { return []byte{0} })
	judgeCluster(t, exitProblem, dirsOf(doubted.Members...)).finds(cluster.Unreadable, "lacks the row authEnabled")
	requireRefusal(t, doubted.Members[0], slices.Concat(downgradeArgs(doubted.Members[0], etcdtest.V35), dirsOf(doubted.Members[1:]...)), "lacks the row authEnabled")

	for _, path := range saveReports(t, dirsOf(c.Members...)) {
		report, err := os.ReadFile(path)
		must(t, err)
		for _, secret := range []string{"alice", "$2a$", "JDJhJ", "-secret"} {
			if strings.Contains(string(report), secret) {
				t.Errorf("%s holds %q", path, secret)
			}
		}
	}
}

func TestClusterCannotVouchForAMemberBeyondTheLog(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 3, addAccounts)
	m1, m3 := c.Members[0], c.Members[2]
	m3.Stop()
	m1.Revoke(revokedLease)
	passSnapshots(m1)
	c.Members[1].CatchUp()
	c.Stop()
	purgeToSnapshot(t, c.Members[:2]...)
	judgeCluster(t, exitProblem, dirsOf(c.Members...)).hasVerdict(cluster.Unproved).finds(cluster.NotCompared, "no longer at hand")
	mustExit(t, exitFine, slices.Concat(downgradeArgs(m1, etcdtest.V35, "--dry-run"), dirsOf(c.Members[1:]...))...)

	c.Start(etcdtest.V36)
	catchUp(c.Members...)
	c.Stop()
	requireAgree(t, c.Members...)
}

func TestClusterAllowsWhatFlagsDoToLeases(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 3)
	m1, m3 := c.Members[0], c.Members[2]
	m3.Stop()
	m3.Start(etcdtest.V35, "--election-timeout=50000", "--experimental-enable-lease-checkpoint", "--experimental-enable-lease-checkpoint-persist")
	short := etcdtest.Call(m1, "grant a short lease", func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return client.Grant(ctx, 70)
	})
	m1.Grant(keptLease)
	m1.Apply(clientv3.OpDelete("/absent"))
	idle := m1.Status()
	catchUp(c.Members...)
	c.Stop()
	// A checkpoint takes the place of an entry that did nothing. Only m3 would store it.
	for _, m := range c.Members {
		d := damage.Open(t, m.Dir)
		d.Term = idle.RaftTerm
		d.SetEntryData(idle.RaftIndex, checkpointOf(t, keptLease, 100))
	}
	editRow(t, m3, snapdb.LeaseBucket, binary.BigEndian.AppendUint64(nil, keptLease), editMessage(t, &leasepb.Lease{}, func(l *leasepb.Lease) { l.RemainingTTL = 100 }))
	requireAgree(t, c.Members...)
	judgeCluster(t, exitFine, dirsOf(c.Members...)).finds(cluster.NotCompared, snapdb.ID(short.ID).String()+" has a TTL of 70 in the first and 75")
}

func TestClusterKilledWhileLeasesAndRolesChange(t *testing.T) {
	t.Parallel()
	onEachMinor(t, requireAgreeAfterKills)
}

// requireAgreeAfterKills kills the members one by one under load, so that each db is at another index.
func requireAgreeAfterKills(t *testing.T, release etcdtest.Release) {
	c := etcdtest.Start(t, release, 3)
	for round := range 3 {
		ctx, cancel := context.WithCancel(t.Context())
		leader := c.Leader()
		client := leader.Client()
		var changes atomic.Int64
		var load sync.WaitGroup
		load.Go(func() {
			for n := int64(0); ctx.Err() == nil; n = changes.Add(1) {
				// Any of these may fail, as members die.
				role := fmt.Sprint("role", round, n)
				lease, err := client.Grant(ctx, 1000+n)
				_, _ = client.RoleAdd(ctx, role)
				if err == nil && n%2 == 0 {
					_, _ = client.Revoke(ctx, lease.ID)
					_, _ = client.RoleDelete(ctx, role)
				}
			}
		})
		for _, m := range c.Members {
			if m == leader {
				continue
			}
			before := changes.Load()
			etcdtest.Eventually(t, "the load goes on", func() bool { return changes.Load() > before+20 })
			m.Kill()
		}
		c.Kill()
		cancel()
		load.Wait()
		requireAgree(t, c.Members...)
		c.Start(release)
	}
}

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These hold leases, users and roles to the same proof as keys.

// changeUsersAndRoles deletes a user from addUsers, and widens the role of another.
func changeUsersAndRoles(m *etcdtest.Member) {
	etcdtest.Call(m, "delete a user", func(ctx context.Context, c *clientv3.Client) (any, error) {
		return c.UserDelete(ctx, "user-001")
	})
	etcdtest.Call(m, "widen a role", func(ctx context.Context, c *clientv3.Client) (any, error) {
		return c.RoleGrantPermission(ctx, "user-002", "/", "0", clientv3.PermissionType(clientv3.PermReadWrite))
	})
}

// changedMember is a stopped member that has had one change to each part of its state.
type changedMember struct {
	inquest
	member *etcdtest.Member
	// earlier is its files from before all the changes, and beforeRegrant from before a
	// lease came back with another TTL. The backup is from after the changes.
	earlier, beforeRegrant *damage.Dir
	backup                 string
	// A log that is purged to the first of these entries has the changes. One that is
	// purged to the second lacks them, and reaches back to the backup.
	beforeChanges, afterChanges uint64
}

func newChangedMember(t *testing.T, release etcdtest.Release) (cm changedMember) {
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	// These are enough for each bucket to have a page of its own, and too few for two.
	addUsers(m, 25)
	for id := range clientv3.LeaseID(50) {
		m.Grant(id + 1)
	}
	m.EnableAuth()
	cm.beforeChanges = purgeableHere(m)
	c.Stop()
	cm.earlier = damage.Open(t, etcdtest.Copy(t, m.Dir))

	m.Start(release, frequentSnapshots)
	changeUsersAndRoles(m)
	m.Revoke(7)
	c.Stop()
	cm.beforeRegrant = damage.Open(t, etcdtest.Copy(t, m.Dir))

	m.Start(release, frequentSnapshots)
	m.Revoke(8)
	must(t, grantFor(m, 8, 3600))
	m.Put("/secret", "the-right-value")
	// A look at the last entries alone must not find the changes.
	m.Fill("/since/", 300, 8)
	cm.afterChanges = purgeableHere(m)
	cm.backup = saveBackup(t, m)
	m.Put("/last", "value")
	cm.member, cm.inquest = m, inquest{release: release, want: stopped(c).state.Data}
	return cm
}

// spoiledPart is damage to one part of a changedMember's state, and the words that name that part.
type spoiledPart struct {
	spoil func(*testing.T, *damage.Dir)
	stake string
}

func (cm changedMember) parts() map[string]spoiledPart {
	stalePage := func(earlier *damage.Dir, bucket snapdb.Bucket) func(*testing.T, *damage.Dir) {
		return func(t *testing.T, d *damage.Dir) {
			_, stale := rootPage(t, earlier, bucket)
			place, _ := rootPage(t, d, bucket)
			d.Overwrite(place, stale)
		}
	}
	return map[string]spoiledPart{
		"users":   {stalePage(cm.earlier, snapdb.AuthUsersBucket), `user`},
		"roles":   {stalePage(cm.earlier, snapdb.AuthRolesBucket), `role`},
		"leases":  {stalePage(cm.earlier, snapdb.LeaseBucket), `\blease`},
		"a TTL":   {stalePage(cm.beforeRegrant, snapdb.LeaseBucket), `\blease`},
		"a value": {func(_ *testing.T, d *damage.Dir) { flipStoredValue(d, "the-right-value") }, `/secret`},
	}
}

// spoiled returns a damaged copy whose log begins at an entry.
func (cm changedMember) spoiled(t *testing.T, firstKept uint64, part spoiledPart) *damage.Dir {
	d := purgedCopy(t, cm.member, firstKept)
	// A free page could otherwise show the change, by the luck of the allocator.
	d.ZeroFreePages()
	part.spoil(t, d)
	cm.at(d.Path).requireHarm(t)
	return d
}

func TestWhatTheLogContradictsIsSeenAndMended(t *testing.T) {
	t.Parallel()
	cm := newChangedMember(t, etcdtest.V36)
	cm.at(purgedCopy(t, cm.member, cm.beforeChanges).Path).requireGreen(t)
	for name, part := range cm.parts() {
		t.Run(name, func(t *testing.T) {
			q := cm.at(cm.spoiled(t, cm.beforeChanges, part).Path)
			q.requireSeen(t)
			t.Run("repair mends it", func(t *testing.T) {
				if a := q.onWord(t, inquest.repair); a.exit != exitFine {
					t.Errorf("the log has the change, but: %s", a.run)
				}
			})
			q.requireHonestRecovery(t, part.stake)
		})
	}
}

func TestWhatABackupContradictsIsNotSound(t *testing.T) {
	t.Parallel()
	cm := newChangedMember(t, etcdtest.V35)
	cm.at(purgedCopy(t, cm.member, cm.afterChanges).Path).from(cm.backup).requireGreen(t)
	for name, part := range cm.parts() {
		t.Run(name, func(t *testing.T) {
			d := cm.spoiled(t, cm.afterChanges, part)
			q := cm.at(d.Path).from(cm.backup)
			q.requireHonest(t, part.stake)

			// Nothing shows which of the two copies is right, so the user may have to choose.
			d.Remove(d.DB)
			if a := q.onWord(t, inquest.repair); a.exit != exitFine {
				t.Errorf("with the db moved aside: %s", a.run)
			}
		})
	}
}

func TestOnePageOfLeasesIsNotAllOfThem(t *testing.T) {
	t.Parallel()
	const oldLeases, loggedLease = 300, 1000
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for id := range clientv3.LeaseID(oldLeases) {
		m.Grant(id + 1)
	}
	m.Fill("/data/", 30, 200)
	firstKept := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Grant(loggedLease)
	defragment(m)
	m.Put("/later", "value")
	want := stopped(c).state.Data
	d := purgedCopy(t, m, firstKept)
	q := inquest{release: etcdtest.V36, want: want, dir: d.Path}
	q.requireGreen(t)

	d.ZeroFreePages()
	size := int64(d.Meta().PageSize)
	lost := []snapdb.PageID{rootPageOf(t, d, snapdb.LeaseBucket)}
	rows := d.Rows(snapdb.LeaseBucket)
	logged := rows[slices.IndexFunc(rows, func(r damage.Row) bool { return bytes.Equal(r.Key, snapdb.EncodeUint(loggedLease)) })]
	for _, row := range rows {
		if row.Offset/size != logged.Offset/size {
			lost = append(lost, snapdb.PageID(row.Offset/size))
		}
	}
	zeroPagesWhere(t, d, func(id snapdb.PageID, _ []byte) bool { return slices.Contains(lost, id) })

	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, `\blease`)
	t.Run("with a backup", q.from(backup).requireWhole)
}

func TestUsersAndRolesGoBackInTimeToo(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	addUsers(m, 3)
	m.EnableAuth()
	firstKept := purgeableHere(m)
	then := m.State().Data
	// A change to a user makes no revision, so a put must lie between it and the moment.
	m.Put("/later", "value")
	changeUsersAndRoles(m)
	m.Put("/last", "value")
	now := stopped(c).state.Data
	trimBackends(t, m.Dir)
	inquest{release: etcdtest.V36, want: now, dir: m.Dir}.requireGreen(t)

	q := inquest{release: etcdtest.V36, want: then, dir: m.Dir}.with(fmt.Sprint("--to-revision=", then.Revision))
	t.Run("with the whole log", func(t *testing.T) {
		if a := q.recover(t); a.exit != exitFine {
			t.Errorf("the log has every change, but: %s", a.run)
		}
	})
	t.Run("with a log that lacks the user's creation", func(t *testing.T) {
		q.at(purgedCopy(t, m, firstKept).Path).requireHonestRecovery(t, `user|role`)
	})
}

func TestAuthFromBeforeTheLogMustFitItsUse(t *testing.T) {
	t.Parallel()
	onEachMinor(t, authFromBeforeTheLogMustFitItsUse)
}

func authFromBeforeTheLogMustFitItsUse(t *testing.T, release etcdtest.Release) {
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.AddUser("alice", "/shared/")
	m.EnableAuth()
	first := purgeableHere(m)
	must(t, m.As("alice", etcdtest.Sending(clientv3.OpPut("/shared/key", "value"))))
	defragment(m)
	want := stopped(c).state.Data
	sound := purgedCopy(t, m, first)
	mustExit(t, exitFine, "verify", sound.Path)

	for stake, damageIt := range map[string]func(*damage.Dir){
		"auth is off": func(d *damage.Dir) { d.FlipBit(rowNamed(d, snapdb.AuthBucket, "authEnabled").Place) },
		"a role that does not exist": func(d *damage.Dir) {
			row := rowNamed(d, snapdb.AuthUsersBucket, "alice")
			flipBits(d, row, bytes.LastIndex(row.Value, []byte("alice")), 1)
		},
	} {
		d := copyOfDir(t, sound)
		damageIt(d)
		// Later commits leave no page with the row as it was.
		dropEarlierCommits(d)
		requireSays(t, mustExit(t, exitProblem, "verify", d.Path), stake)
		inquest{release: release, want: want, dir: d.Path}.requireHonestRecovery(t, stake)
	}

	// A client goes on sending its token, and tries to log in, after auth is switched off.
	m.Start(release, frequentSnapshots)
	m.Put("/with-a-token", "value")
	m.Do("disable auth", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.AuthDisable(ctx)
		return err
	})
	first = purgeableHere(m)
	must(t, m.As("alice", etcdtest.Sending(clientv3.OpPut("/shared/key", "later"))))
	c.Stop()
	mustExit(t, exitFine, "verify", purgedCopy(t, m, first).Path)
}

func TestUserWhoLogsInIsMissing(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	addUsers(m, 14)
	m.EnableAuth()
	c.Stop()
	_, stale := rootPage(t, damage.Open(t, m.Dir), snapdb.AuthUsersBucket)
	m.Start(etcdtest.V36, frequentSnapshots)
	m.AddUser("zoe", "/zoe/")
	first := purgeableHere(m)
	for range 2 {
		must(t, m.As("zoe", etcdtest.Sending(clientv3.OpGet("/zoe/key"))))
	}
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q = q.at(d.Path)
	q.requireGreen(t)
	place, _ := rootPage(t, d, snapdb.AuthUsersBucket)
	d.Overwrite(place, stale)
	q.requireCaught(t, "zoe")
}

func TestRaisedAuthRevisionRefusesTheLastPut(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.AddUser("zoe", "/zoe/")
	m.EnableAuth()
	first := purgeableHere(m)
	m.Stop()
	m.Start(etcdtest.V36, slowCommits)
	defragment(m)
	must(t, m.As("zoe", etcdtest.Sending(clientv3.OpPut("/zoe/last", "value"))))
	m.Kill()
	d := purgedCopy(t, m, first)
	q := inquest{release: etcdtest.V36, want: servedFrom(t, d.Path, etcdtest.V36).Data, dir: d.Path}
	mustExit(t, exitFine, "verify", q.dir)
	flipBits(d, rowNamed(d, snapdb.AuthBucket, snapdb.AuthRevisionKey), 6, 1)
	q.requireCaught(t, "auth revision")
}

func TestRoleNameThatABitMakesNoUTF8(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.AddUser("alice", "/alice/")
	m.Put("/after", "value")
	want := stopped(c).state
	d := damage.Open(t, m.Dir)
	row := rowNamed(d, snapdb.AuthUsersBucket, "alice")
	flipBits(d, row, bytes.LastIndex(row.Value, []byte("alice")), 0x80)
	mustExit(t, exitProblem, "verify", m.Dir)
	mustExit(t, exitFine, repairArgs(m.Dir)...)
	m.Start(etcdtest.V36)
	if diff := deviation(m, want); diff != "" {
		t.Error(diff)
	}
}

func TestNoPasswordOptionThatABitClears(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	etcdtest.Call(m, "add a user", func(ctx context.Context, c *clientv3.Client) (any, error) {
		return c.UserAddWithOptions(ctx, "by-certificate", "", &clientv3.UserAddOptions{NoPassword: true})
	})
	first := purgeableHere(m)
	want := stopped(c).state.Data
	d := purgedCopy(t, m, first)
	mustExit(t, exitFine, "verify", d.Path)
	row := rowNamed(d, snapdb.AuthUsersBucket, "by-certificate")
	undecodable := copyOfDir(t, d)
	flipBits(d, row, len(row.Value)-1, 1)
	requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "has an option that is unknown or empty")

	flipBits(undecodable, rowNamed(undecodable, snapdb.AuthUsersBucket, "by-certificate"), len(row.Value)-2, 1)
	requireSays(t, mustExit(t, exitProblem, "check", "--target=3.6", "--fail-on=blocked", undecodable.Path), "by-certificate")
	inquest{release: etcdtest.V36, want: want, dir: undecodable.Path}.requireHarm(t)
	inquest{release: etcdtest.V36, want: want, dir: undecodable.Path}.requireHonest(t, "user")
}

// The token has the earlier cluster's auth revision, which is above any that this one has had.
func TestTokenOfAnEarlierClusterIsNoDamage(t *testing.T) {
	t.Parallel()
	sameKey := withJWT(t)
	old := etcdtest.Start(t, etcdtest.V36, 1, sameKey)
	addBob(old.Members[0])
	login := etcdtest.Call(old.Members[0], "log in", func(ctx context.Context, c *clientv3.Client) (*clientv3.AuthenticateResponse, error) {
		return c.Authenticate(ctx, "root", etcdtest.Password("root"))
	})
	old.Stop()
	c := etcdtest.Start(t, etcdtest.V36, 1, sameKey)
	m := c.Members[0]
	m.EnableAuth()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.ClientURL}, Token: login.Token})
	must(t, err)
	defer client.Close()
	_, err = client.Put(t.Context(), "/key", "value")
	must(t, err)
	c.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
}

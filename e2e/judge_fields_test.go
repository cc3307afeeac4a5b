package e2e

import (
	"bytes"
	"context"
	"errors"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

func flipHash(d *damage.Dir, user string) {
	row := rowNamed(d, snapdb.AuthUsersBucket, user)
	flipBits(d, row, bytes.Index(row.Value, []byte("$2a$"))+40, 1)
}

func TestEntryExcusesOnlyTheFieldsThatItChanges(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for _, name := range []string{"alice", "bob", "carol"} {
		m.AddUser(name, "/"+name+"/")
	}
	m.EnableAuth()
	firstKept := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Do("change the accounts", func(ctx context.Context, client *clientv3.Client) error {
		_, grantErr := client.UserGrantRole(ctx, "alice", "bob")
		_, permitErr := client.RoleGrantPermission(ctx, "bob", "/more", "", clientv3.PermissionType(clientv3.PermRead))
		_, deleteErr := client.RoleDelete(ctx, "carol")
		return errors.Join(grantErr, permitErr, deleteErr)
	})
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	base := purgedCopy(t, m, firstKept)
	q.at(base.Path).from(backup).requireGreen(t)

	for stake, harm := range map[string]func(*damage.Dir){
		"user alice": func(d *damage.Dir) { flipHash(d, "alice") },
		"user bob": func(d *damage.Dir) {
			user := rowNamed(d, snapdb.AuthUsersBucket, "bob")
			flipBits(d, user, bytes.LastIndex(user.Value, []byte("bob")), 1)
		},
		"role bob": func(d *damage.Dir) {
			role := rowNamed(d, snapdb.AuthRolesBucket, "bob")
			flipBits(d, role, bytes.Index(role.Value, []byte("/bob0"))+1, 1)
		},
	} {
		t.Run(stake, func(t *testing.T) {
			d := copyOfDir(t, base)
			harm(d)
			q.at(d.Path).requireHarm(t)
			q.at(d.Path).from(backup).requireHonest(t, stake)
		})
	}
}

func TestEarlierCommitShowsADamagedHashBesideAGrant(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots, slowCommits)
	m := c.Members[0]
	addUsers(m, 15)
	firstKept := purgeableHere(m)
	m.State() // which commits the db
	m.Do("grant", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserGrantRole(ctx, "user-003", "user-004")
		return err
	})
	m.Stop()
	d := purgedCopy(t, m, firstKept)
	mustExit(t, exitFine, "verify", d.Path)
	flipHash(d, "user-003")
	requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "user user-003 is not as in an earlier commit")
}

func TestRemainingTTLIsHeldToTheLoggedCheckpoints(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	must(t, grantFor(m, 7, 3600))
	c.Stop()
	d := damage.Open(t, m.Dir)
	mustExit(t, exitFine, "verify", d.Path)
	row := d.Rows(snapdb.LeaseBucket)[0]
	oneSecondLeft := []byte{3 << 3, 1}
	d.Put(snapdb.LeaseBucket, string(row.Key), append(row.Value, oneSecondLeft...))
	requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "the remaining TTL of lease 7")
	mustRepair(t, d.Path, "apply")
	mustExit(t, exitFine, "verify", d.Path)
}

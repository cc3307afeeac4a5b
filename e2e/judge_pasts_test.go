package e2e

import (
	"context"
	"errors"
	"testing"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The user and the role app are older than the log, which then deletes or adds them.
func TestStaleAccountFitsNoPastOfTheLog(t *testing.T) {
	t.Parallel()
	type change = func(context.Context, *clientv3.Client) error
	remakeRole := func(ctx context.Context, c *clientv3.Client) error {
		_, deleteErr := c.RoleDelete(ctx, "app")
		_, addErr := c.RoleAdd(ctx, "app")
		return errors.Join(deleteErr, addErr)
	}
	changeAndAddInVain := func(ctx context.Context, c *clientv3.Client) error {
		_, passwordErr := c.UserChangePassword(ctx, "app", "new")
		_, grantErr := c.RoleGrantPermission(ctx, "app", "/secret/", "/secret0", clientv3.PermissionType(clientv3.PermRead))
		_, userErr := c.UserAdd(ctx, "app", "initial")
		if _, roleErr := c.RoleAdd(ctx, "app"); userErr == nil || roleErr == nil {
			return errors.New("an add was not refused")
		}
		return errors.Join(passwordErr, grantErr)
	}
	for name, scene := range map[string]struct {
		change   change
		isMended bool
	}{"a remade role": {remakeRole, true}, "changes, and adds in vain": {changeAndAddInVain, false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			m.AddUser("app", "/secret/")
			m.EnableAuth()
			first := purgeableHere(m)
			m.Stop()
			earlier := damage.Open(t, etcdtest.Copy(t, m.Dir))
			m.Start(etcdtest.V36, frequentSnapshots)
			m.Do("change app", scene.change)
			passSnapshots(m)
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
			q.at(purgedCopy(t, m, first).Path).requireGreen(t)
			for _, bucket := range []snapdb.Bucket{snapdb.AuthUsersBucket, snapdb.AuthRolesBucket} {
				d := purgedCopy(t, m, first)
				d.Update(func(tx *bbolt.Tx) error {
					return tx.Bucket([]byte(bucket)).Put([]byte("app"), rowNamed(earlier, bucket, "app").Value)
				})
				dropEarlierCommits(d)
				q.at(d.Path).requireSeen(t)
				if scene.isMended {
					q.at(d.Path).requireWhole(t)
				} else {
					requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path)...), "app")
					requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", d.Path), "app")
				}
			}
		})
	}
}

package e2e

import (
	"context"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// addUsers adds user-000 and so on, each with a role of the same name.
func addUsers(m *etcdtest.Member, count int) {
	for i := range count {
		m.AddUser(fmt.Sprintf("user-%03d", i), "/shared/")
	}
}

func TestLostWriteToAUserWhoIsOlderThanTheLog(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]etcdtest.Request{
		"the password of user user-010": func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.UserChangePassword(ctx, "user-010", "another")
			return err
		},
		"role user-011 for user user-010": func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.UserGrantRole(ctx, "user-010", "user-011")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			addUsers(m, 30)
			m.EnableAuth()
			m.Put("/purged", "value")
			firstKept := m.Status().RaftIndex
			m.Stop()
			_, before := rootPage(t, damage.Open(t, m.Dir), snapdb.AuthUsersBucket)
			m.Start(etcdtest.V36, frequentSnapshots)
			m.Do("change a user", change)
			passSnapshots(m)
			c.Stop()

			d := purgedCopy(t, m, firstKept)
			mustExit(t, exitFine, "verify", "--deep", d.Path)
			place, _ := rootPage(t, d, snapdb.AuthUsersBucket)
			d.Overwrite(place, before)
			requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, "verify", "--deep", d.Path), name)
		})
	}
}

func TestLostUsersComeFromOldCopies(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	addUsers(m, 100)
	m.Put("/in-the-backup", "value")
	backup := saveBackup(t, m)
	m.Fill("/purged/", 3, 8)
	firstKept := m.Status().RaftIndex
	m.Do("delete a user", func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.UserDelete(ctx, "user-011")
		return err
	})
	passSnapshots(m)
	defragment(m)
	want := stopped(c).state.Data

	for _, bucket := range []snapdb.Bucket{snapdb.AuthUsersBucket, snapdb.AuthRolesBucket} {
		noBranch := purgedCopy(t, m, firstKept)
		noBranch.ZeroPage(rootPageOf(t, noBranch, bucket))
		mustRefuseRepair(t, noBranch.Path, "Taken from old copies")
		requireRecovered(t, etcdtest.V36, want, mustRecover(t, noBranch.Path, "--accept-loss"))
	}
	noLeaf := purgedCopy(t, m, firstKept)
	noLeaf.ZeroPage(pageOfRow(noLeaf, snapdb.AuthUsersBucket, "user-010"))
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, noLeaf.Path, "--accept-loss", "--from", backup))
}

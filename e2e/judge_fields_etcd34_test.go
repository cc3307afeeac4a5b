//go:build etcd34

package e2e

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34HashIsHeldToTheLoggedPassword(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V34, 1)
	m := c.Members[0]
	m.AddUser("alice", "/alice/")
	m.Do("add a user again", func(ctx context.Context, client *clientv3.Client) error {
		_, _ = client.UserAdd(ctx, "alice", "refused")
		return nil
	})
	m.EnableAuth()
	m.Put("/saves-the-index", "value")
	m.AddUser("bob", "/bob/")
	q := inquest{release: etcdtest.V34, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)

	for _, user := range []string{"alice", "bob"} {
		t.Run(user, func(t *testing.T) {
			d := damage.Open(t, etcdtest.Copy(t, m.Dir))
			flipHash(d, user)
			q.at(d.Path).requireHarm(t)
			requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "the password of user "+user)
			if a := q.at(d.Path).repair(t); a.exit != exitFine {
				t.Fatalf("the log has the password, but: %s", a.run)
			}
		})
	}
}

func TestEtcd34OddRequestsLeaveAMemberSound(t *testing.T) { passesOddRequests(t, etcdtest.V34) }

func TestEtcd34AuthFromBeforeTheLogMustFitItsUse(t *testing.T) {
	t.Parallel()
	authFromBeforeTheLogMustFitItsUse(t, etcdtest.V34)
}

package e2e

import (
	"context"
	"errors"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

func TestClusterFindsARoleThatOneMemberHas(t *testing.T) {
	t.Parallel()
	m1, m2, m3 := fixtureTrio(t)
	role, err := proto.Marshal(&authpb.Role{Name: []byte("extra")})
	must(t, err)
	db, err := bbolt.Open(backendPath(m3), 0o600, &bbolt.Options{NoFreelistSync: true})
	must(t, err)
	must(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte(snapdb.AuthRolesBucket)).Put([]byte("extra"), role)
	}), db.Close()))

	dirs := dirsOf(m1, m2, m3)
	for _, sources := range [][]string{dirs, saveReports(t, dirs, "--digests")} {
		judgeCluster(t, exitProblem, sources).finds(cluster.AuthDiverges, "odd one out")
	}
}

// 3.5.0 grants a range that later patches reject.
func TestClusterFindsAGrantThatOnlyOneMemberMade(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 3)
	lenient := c.Members[0]
	lenient.Stop()
	lenient.Start(etcdtest.V350)
	lenient.AddUser("alice", "/alice/")
	lenient.Do("grant a backward range", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.RoleGrantPermission(ctx, "alice", "z", "a", clientv3.PermissionType(clientv3.PermWrite))
		return err
	})
	lenient.Put("/later", "value")
	for _, m := range c.Members {
		m.CatchUp()
	}
	c.Stop()

	dirs := dirsOf(c.Members...)
	judgeCluster(t, exitProblem, dirs).finds(cluster.AuthDiverges, `the permission of role "alice" from "z" to "a"`)
	judgeCluster(t, exitProblem, saveReports(t, dirs)).finds(cluster.AuthDiverges, "only the first has")
}

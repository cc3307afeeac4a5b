package e2e

import (
	"errors"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/cluster"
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

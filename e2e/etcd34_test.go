//go:build etcd34

package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34AsTarget(t *testing.T) {
	t.Parallel()
	runMatrix(t, rows, []etcdtest.Release{etcdtest.V34})
}

func TestEtcd34AsSource(t *testing.T) {
	t.Parallel()
	runMatrix(t, []row{
		{"no snapshot", etcdtest.V34, noSnapshot, etcdtest.V371},
		{"snapshots", etcdtest.V34, withSnapshots, ""},
		{"auth", etcdtest.V34, withAuth, etcdtest.V371},
		{"killed under writes", etcdtest.V34, killedUnderWrites, ""},
		{"learner and removed member", etcdtest.V34, learnerAndRemovedMember, etcdtest.V371},
		{"v2 keys in the snapshot", etcdtest.V34, v2KeysInSnapshot, etcdtest.V36},
		{"v2 quorum read", etcdtest.V34, v2QuorumRead, etcdtest.V36},
		{"upgraded from 3.4", etcdtest.V35, upgradedFrom(etcdtest.V34), etcdtest.V34},
	}, append([]etcdtest.Release{etcdtest.V34}, targets...))
}

func TestEtcd34IsRestored(t *testing.T) {
	t.Parallel()
	restoreFromABackup(t, etcdtest.V34)
}

func TestEtcd34MemberIsReplaced(t *testing.T) {
	t.Parallel()
	replaceMember(t, etcdtest.V34)
}

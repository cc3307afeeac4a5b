//go:build etcd34

package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// rowsAheadOfTheIndex ends in requests for which 3.4 saves no consistent index.
func rowsAheadOfTheIndex(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	m.Grant(8)
	m.Put("/last", "write")
	m.Revoke(8)
	m.Grant(9)
	m.Compact()
	return stopped(c)
}

func TestEtcd34DeepRaisesNoFalseAlarm(t *testing.T) {
	t.Parallel()
	requireNoFalseAlarm(t, []row{
		{"rows ahead of the index", etcdtest.V34, rowsAheadOfTheIndex, etcdtest.V35},
		{"auth", etcdtest.V34, withAuth, etcdtest.V371},
		{"killed under writes", etcdtest.V34, killedUnderWrites, ""},
		{"learner and removed member", etcdtest.V34, learnerAndRemovedMember, etcdtest.V371},
		{"auth", etcdtest.V35, withAuth, etcdtest.V34},
	})
}

func TestEtcd34LostWriteShowsWithoutDeep(t *testing.T) {
	t.Parallel()
	requireLostWritesSeen(t, etcdtest.V34)
}

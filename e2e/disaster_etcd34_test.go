//go:build etcd34

package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34Disasters(t *testing.T) {
	t.Parallel()
	runDisasters(t, []etcdtest.Release{etcdtest.V34}, *disasterSeeds)
}

func TestEtcd34RandomMoments(t *testing.T) {
	t.Parallel()
	recoverRandomMoments(t, etcdtest.V34)
}

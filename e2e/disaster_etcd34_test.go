//go:build etcd34

package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34Disasters(t *testing.T) {
	t.Parallel()
	// The seeds are for three minors, so one gets a third.
	runDisasters(t, []etcdtest.Release{etcdtest.V34}, *disasterSeeds/3)
}

func TestEtcd34RandomMoments(t *testing.T) {
	t.Parallel()
	recoverRandomMoments(t, etcdtest.V34)
}

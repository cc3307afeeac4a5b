//go:build etcd34

package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34MemberRestoredWithoutTheBumpIsDisputed(t *testing.T) {
	t.Parallel()
	requireBumpIsCompared(t, etcdtest.V34)
}

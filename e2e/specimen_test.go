package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// specimen is a stopped cluster, and the state that its files hold.
type specimen struct {
	cluster *etcdtest.Cluster
	state   etcdtest.State

	// hasV2Keys is set when there is more to lose than state shows.
	hasV2Keys bool
	// damaged is set when the release that made the files cannot start on them either.
	damaged bool
	// mayHang is set when a release may wait for a quorum instead of dying.
	mayHang bool
}

// recipe makes a specimen with a release.
type recipe func(t *testing.T, release etcdtest.Release) specimen

func stopped(c *etcdtest.Cluster) specimen {
	state := c.Running()[0].State()
	c.Stop()
	return specimen{cluster: c, state: state}
}

func killed(c *etcdtest.Cluster) specimen {
	state := c.Running()[0].State()
	c.Kill()
	return specimen{cluster: c, state: state}
}

// asServedBy is for files whose state no server has shown yet.
func asServedBy(t *testing.T, c *etcdtest.Cluster, release etcdtest.Release) specimen {
	t.Helper()
	clone := c.Clone(t)
	clone.Start(release)
	return specimen{cluster: c, state: killed(clone).state}
}

func (s specimen) first() *etcdtest.Member { return s.cluster.Members[0] }

package etcdtest

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
)

// Cluster is the members that are started and stopped together.
type Cluster struct {
	Members []*Member

	t     T
	token string
	named int // members so far, with those since removed
}

// New returns a cluster that has never run.
func New(t T, size int) *Cluster {
	t.Helper()
	// A token of its own gives it an ID of its own, so that it rejects strays.
	return newCluster(t, size, rand.Text(), func() string { return FreeURL(t) })
}

// NewFixture is New with fixed addresses, and so with the same IDs every time.
// Only one such cluster can run on a machine at once.
func NewFixture(t T, size int) *Cluster {
	t.Helper()
	port := fixtureBlock
	return newCluster(t, size, "fixture", func() string {
		port++
		return loopbackURL(port)
	})
}

// Start returns a new cluster that serves, with its version decided.
func Start(t T, release Release, size int, flags ...string) *Cluster {
	t.Helper()
	c := New(t, size)
	c.Upgrade(release, flags...)
	return c
}

func newCluster(t T, size int, token string, nextURL func() string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, token: token}
	var peers []string
	for range size {
		m := c.appendMember(nextURL(), nextURL())
		peers = append(peers, m.Name+"="+m.PeerURL)
	}
	for _, m := range c.Members {
		m.flags = append(timingFlags(size), c.bootstrapFlags(peers)...)
	}
	return c
}

func (c *Cluster) appendMember(peerURL, clientURL string) *Member {
	name := memberName(c.named)
	m := &Member{Name: name, Dir: filepath.Join(c.t.TempDir(), name), PeerURL: peerURL, ClientURL: clientURL, t: c.t}
	c.Members = append(c.Members, m)
	c.named++
	return m
}

func memberName(position int) string { return fmt.Sprintf("m%d", position+1) }

func (c *Cluster) bootstrapFlags(peers []string) []string {
	return []string{"--initial-cluster=" + strings.Join(peers, ","), "--initial-cluster-token=" + c.token}
}

// Token is the --initial-cluster-token. A restore that is given it gets the same IDs.
func (c *Cluster) Token() string { return c.token }

// timingFlags make elections quick. With peers they must still outlast a stall
// of a busy machine, since a proposal lost with its leader costs five seconds.
func timingFlags(size int) []string {
	if size == 1 {
		return []string{"--heartbeat-interval=20", "--election-timeout=200"}
	}
	return []string{"--heartbeat-interval=50", "--election-timeout=500"}
}

// Launch starts every member and does not wait.
func (c *Cluster) Launch(release Release, flags ...string) {
	c.t.Helper()
	for _, m := range c.Members {
		m.Launch(release, flags...)
	}
}

// Start starts every member and waits until all serve.
func (c *Cluster) Start(release Release, flags ...string) {
	c.t.Helper()
	c.Launch(release, flags...)
	for _, m := range c.Members {
		m.AwaitServing()
	}
}

// Upgrade stops what runs, starts the release, and waits until the cluster has
// taken on its version.
func (c *Cluster) Upgrade(release Release, flags ...string) {
	c.t.Helper()
	c.Stop()
	c.Start(release, flags...)
	c.AwaitVersion(release.Minor())
}

// Stop shuts every member down cleanly. It goes one by one, because a leader
// waits for the peer that it hands over to.
func (c *Cluster) Stop() {
	c.t.Helper()
	for _, m := range c.Members {
		m.Stop()
	}
}

// Kill ends every member as a crash would.
func (c *Cluster) Kill() {
	c.t.Helper()
	for _, m := range c.Members {
		m.Kill()
	}
}

// Running returns the members that have a live process.
func (c *Cluster) Running() []*Member {
	var running []*Member
	for _, m := range c.Members {
		if m.Running() {
			running = append(running, m)
		}
	}
	return running
}

// Clone returns a stopped cluster on copies of the files, which belongs to t.
// The addresses are part of the data, so only one clone can run at a time.
func (c *Cluster) Clone(t T) *Cluster {
	t.Helper()
	clone := &Cluster{t: t, token: c.token, named: c.named}
	for _, m := range c.Members {
		if m.Running() {
			t.Fatalf("cannot copy %s while it runs", m.Name)
		}
		copied := m.At(t, Copy(t, m.Dir))
		if m.WALDir != "" {
			copied.WALDir = Copy(t, m.WALDir)
		}
		clone.Members = append(clone.Members, copied)
	}
	return clone
}

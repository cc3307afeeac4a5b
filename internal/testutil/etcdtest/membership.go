package etcdtest

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// AddLearner announces a learner at peerURL, and returns its ID.
func (m *Member) AddLearner(peerURL string) uint64 {
	m.t.Helper()
	Call(m, "add a learner", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.MemberAddAsLearner(ctx, []string{peerURL})
	})
	return m.idAt(peerURL)
}

// RemoveMember takes a member out of the cluster.
func (m *Member) RemoveMember(id uint64) {
	m.t.Helper()
	Call(m, "remove a member", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.MemberRemove(ctx, id)
	})
}

// UpdatePeerURL changes the address that the cluster has for a member.
func (m *Member) UpdatePeerURL(id uint64, peerURL string) {
	m.t.Helper()
	Call(m, "update a member", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.MemberUpdate(ctx, id, []string{peerURL})
	})
}

// JoinAsLearner adds a learner through the first member, and starts it.
func (c *Cluster) JoinAsLearner(release Release, flags ...string) *Member {
	c.t.Helper()
	sponsor := c.Members[0]
	peerURL := FreeURL(c.t)
	id := sponsor.AddLearner(peerURL)
	// The newcomer may ask any of them for the members, and must get the same list.
	for _, m := range c.Running() {
		m.CatchUp()
	}
	Eventually(c.t, "the cluster has a version for the newcomer to check", func() bool {
		return !bytes.Contains(sponsor.HTTP(http.MethodGet, "/version", ""), []byte("not_decided"))
	})
	newcomer := c.appendMember(peerURL, FreeURL(c.t))
	var peers []string
	for _, listed := range sponsor.members() {
		name := listed.Name
		if listed.ID == id {
			name = newcomer.Name
		}
		peers = append(peers, name+"="+listed.PeerURLs[0])
	}
	newcomer.flags = slices.Concat(timingFlags(len(c.Members)), c.bootstrapFlags(peers), []string{"--initial-cluster-state=existing"})
	newcomer.Start(release, flags...)
	return newcomer
}

// Join adds a learner, and promotes it.
func (c *Cluster) Join(release Release, flags ...string) *Member {
	c.t.Helper()
	sponsor := c.Members[0]
	newcomer := c.JoinAsLearner(release, flags...)
	id := sponsor.idAt(newcomer.PeerURL)
	Call(sponsor, "promote a learner", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.MemberPromote(ctx, id)
	})
	newcomer.CatchUp()
	return newcomer
}

// Remove stops a member and takes it out of the cluster, which must keep a quorum.
func (c *Cluster) Remove(leaver *Member) {
	c.t.Helper()
	leaver.Stop()
	c.Members = slices.DeleteFunc(c.Members, func(m *Member) bool { return m == leaver })
	c.Members[0].RemoveMember(c.Members[0].idAt(leaver.PeerURL))
}

// Leader waits until a running member leads, and returns it.
func (c *Cluster) Leader() (leader *Member) {
	c.t.Helper()
	Eventually(c.t, "a member leads", func() bool {
		for _, m := range c.Running() {
			if status := m.Status(); status.Leader == status.Header.MemberId {
				leader = m
			}
		}
		return leader != nil
	})
	return leader
}

func (m *Member) members() []*etcdserverpb.Member {
	m.t.Helper()
	// 3.4 lists the members without asking the leader how far it must be.
	m.CatchUp()
	return Call(m, "list the members", func(ctx context.Context, client *clientv3.Client) (*clientv3.MemberListResponse, error) {
		return client.MemberList(ctx)
	}).Members
}

func (m *Member) idAt(peerURL string) uint64 {
	m.t.Helper()
	for _, listed := range m.members() {
		if slices.Contains(listed.PeerURLs, peerURL) {
			return listed.ID
		}
	}
	m.t.Fatalf("%s knows no member at %s", m.Name, peerURL)
	return 0
}

// Package clusterrows works out the rows of a db that package apply leaves alone: the members,
// the versions and the consistent index. It only reads.
package clusterrows

import (
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Cluster is what a raft snapshot at some entry says of the cluster.
type Cluster struct {
	Index, Term uint64
	ConfState   snapdb.ConfState
	// Version is zero if the log and the snapshots give none.
	Version release.Version
	// Rows is what the backend is to hold. Any ConfState that it was given is the one above.
	Rows snapdb.State
}

// At returns the cluster at index, which is the consistent index or a later one that is
// sure to commit. Its only error is a refusal, where the files leave that open.
func At(m *datadir.Member, index uint64) (*Cluster, error) {
	start, cluster := m.Current(), m.ClusterAt(index)
	term, inLog := m.Log.TermOrSnapshot(index)
	if backend := start.Backend; !inLog && index == backend.ConsistentIndex && backend.ClusterVersion.Minor > 4 {
		term, inLog = backend.Term, backend.Term != 0 // the entry is lost, but the db kept its term
	}
	switch {
	case !inLog:
		return nil, refusal.New(refusal.Damaged, "the log has no entry %d, where the snapshot would go", index)
	case cluster.Unsettled != "":
		return nil, refusal.New(refusal.Damaged, "the files disagree on the members, so no snapshot can be written: %s", cluster.Unsettled)
	case cluster.Guessed != 0:
		return nil, refusal.New(refusal.NeedsEtcd, "entry %d adds a further learner, and whether etcd accepts it depends on its --max-learners. %s", cluster.Guessed, LetEtcdApply(m))
	case len(cluster.ConfState.Voters) == 0:
		return nil, refusal.New(refusal.Damaged, "no voter is known at index %d, so no snapshot can be written there", index)
	}
	if !cluster.Version.IsZero() { // a leader raises 3.0 by itself, but no version of etcd 2
		cluster.Version = release.Max(cluster.Version, release.V(0, 0))
	}
	c := &Cluster{Index: index, Term: term, ConfState: cluster.ConfState, Version: cluster.Version, Rows: *start.Backend.State}
	c.Rows.ConsistentIndex = index
	c.Rows.Roster = cluster.Roster
	c.Rows.Downgrade = cluster.Downgrade
	if !cluster.Version.IsZero() {
		c.Rows.ClusterVersion = cluster.Version
	}
	// 3.4 keeps neither row, and later releases take their presence for 3.5.
	if m.LastRelease().Minor > 4 || c.Rows.Term != 0 {
		c.Rows.Term, c.Rows.ConfState = term, &c.ConfState
	}
	return c, nil
}

// LetEtcdApply is the way out when entries cannot be applied offline.
func LetEtcdApply(m *datadir.Member) string {
	return fmt.Sprintf("Start etcd %s on this member and a quorum of the others, let it catch up, stop it cleanly, and run this again", m.LastRelease().Short())
}

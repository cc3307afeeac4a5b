package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

var errUnsettled = errors.New("the cluster's leader or its members changed while the snapshot was taken")

// snapshotOf returns the files that a leader's snapshot would leave, from a peer's db. The caller removes that db, also after an error.
//
// A snapshot needs the term of its last entry, which a db of 3.4 lacks, and that db's index may be behind its rows. But once a read
// has gone through the quorum, the peer has applied an entry of the present term. If the term is the same afterwards, so is every later entry's.
func snapshotOf(ctx context.Context, peer *live.Peer) (order *newdir.Order, db *job.Scratch, err error) {
	const tries = 3
	for range tries {
		if order, db, err = trySnapshot(ctx, peer); !errors.Is(err, errUnsettled) {
			break
		}
	}
	return order, db, err
}

func trySnapshot(ctx context.Context, peer *live.Peer) (*newdir.Order, *job.Scratch, error) {
	first, err := peer.View(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := peer.CatchUp(ctx); err != nil {
		return nil, nil, err
	}
	before, err := peer.View(ctx)
	if err != nil {
		return nil, nil, err
	}
	m, err := download(ctx, peer, before.Source)
	if err != nil {
		return nil, nil, err
	}
	defer m.Close()
	after, err := peer.View(ctx)
	if err != nil {
		return nil, nil, err
	}
	if !isSettledBetween(first, after) {
		return nil, nil, errUnsettled
	}
	return orderFrom(m, before)
}

func isSettledBetween(a, b *cluster.View) bool {
	isSame := func(a, b snapdb.Member) bool {
		return a.ID == b.ID && a.IsLearner == b.IsLearner && slices.Equal(a.PeerURLs, b.PeerURLs)
	}
	return *a.LastTerm == *b.LastTerm && slices.EqualFunc(a.Members, b.Members, isSame)
}

func download(ctx context.Context, peer *live.Peer, name string) (*datadir.Member, error) {
	stream, err := peer.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	m, err := datadir.OpenStream(ctx, name, stream)
	if err != nil {
		return nil, err
	}
	return m.WithContext(ctx), nil
}

func orderFrom(m *datadir.Member, view *cluster.View) (_ *newdir.Order, db *job.Scratch, err error) {
	if err := requireSoundSnapshot(m); err != nil {
		return nil, nil, err
	}
	order := &newdir.Order{
		ClusterID: *view.ClusterID, Members: view.Members, Index: max(m.Backend.ConsistentIndex, *view.ConsistentIndex), Term: *view.LastTerm, Version: view.ClusterVersion,
	}
	// Some patches leave the row of a member that was removed.
	former := slices.Concat(m.Backend.Roster.RemovedIDs(), m.Backend.Roster.ConfState().Voters, m.Backend.Roster.ConfState().Learners)
	order.Removed = slices.DeleteFunc(former, order.Roster().Has)
	rows, err := order.MemberRows(m.Backend, m.LastRelease().Series())
	if err != nil {
		return nil, nil, err
	}
	if db, err = scratch.Copy(m.Context(), m.Backend.DB, 0); err != nil {
		return nil, nil, err
	}
	order.DB, err = newdir.Seal(m.Context(), db, rows)
	return order, db, err
}

// requireSoundSnapshot passes an alarm, which is a part of the cluster's state.
func requireSoundSnapshot(m *datadir.Member) error {
	if err := change.RequireUnderstood(m); err != nil {
		return err
	}
	report, err := verify.NewExam(m).Report()
	if err != nil {
		return err
	}
	for _, f := range report.Findings.Errors() {
		if f.ID != verify.DBAlarm {
			return fmt.Errorf("the db of %s is damaged, so give the URL of another member: %s", m.Path, f.Message)
		}
	}
	return nil
}

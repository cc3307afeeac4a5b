package edit

import (
	"cmp"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
)

func proposeReclaim(db *datadir.Backend) (p proposal, err error) {
	if db.Revision > max(db.Compacted(), 1) {
		err = p.add(db, &etcdserverpb.InternalRaftRequest{Compaction: &etcdserverpb.CompactionRequest{Revision: db.Revision}})
		p.notes = append(p.notes, fmt.Sprintf("This compacts to revision %d: every key keeps its value, but the history before that is dropped.", db.Revision))
	}
	for _, alarm := range db.Alarms {
		if alarm.Type != etcdserverpb.AlarmType_NOSPACE.String() {
			continue
		}
		disarm := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: uint64(alarm.Member), Alarm: etcdserverpb.AlarmType_NOSPACE}
		err = cmp.Or(err, p.add(db, &etcdserverpb.InternalRaftRequest{Alarm: disarm}))
		p.notes = append(p.notes, fmt.Sprintf("It clears the NOSPACE alarm of member %s.", alarm.Member))
	}
	return p, err
}

func (f *follower) defragment(sizeBefore int64) error {
	if !f.defragmented {
		if err := f.rewriteDB(); err != nil {
			return err
		}
	}
	f.notes = append(f.notes, fmt.Sprintf("The db goes from %s to %s. Unless that is below etcd's --quota-backend-bytes, the alarm comes back.", text.Size(sizeBefore), text.Size(f.Backend.Size)))
	return nil
}

// rewriteDB leaves a db alone that would get no smaller.
func (f *follower) rewriteDB() (err error) {
	db, err := scratch.Rebuild(f.Context(), f.Current().Backend.DB, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Remove()) }()
	step, err := draft.AsDB(f.Context(), db, "defragment")
	if err == nil && (f.Backend == nil || step.Size < f.Backend.Size) {
		err = f.Apply(step)
	}
	return err
}

// ReclaimAlone reclaims what one member can by itself, in the draft of a repair. A sole
// voter is its own quorum, and needs no rounds. Any other member is only defragmented.
func ReclaimAlone(draft *draft.Draft) (notes []string, err error) {
	f, e, sizeBefore := &follower{Draft: draft, original: draft.Member, alone: true}, Edit{Reclaim: true}, draft.Current().Backend.Size
	if !f.SoleVoter() {
		f.notes = []string{"This only defragments. To compact and clear the alarm too, give every member at once. " +
			"Or, once the cluster runs: etcdctl compact REVISION, etcdctl defrag --cluster, etcdctl alarm disarm."}
	} else if err := f.leadAlone(e); err != nil {
		return nil, err
	}
	err = f.defragment(sizeBefore)
	return f.notes, err
}

func (f *follower) leadAlone(e Edit) error {
	report := &cluster.Report{Summary: f.Summarize()}
	for _, term := range f.Log.Terms() {
		report.Terms = append(report.Terms, cluster.Term(term))
	}
	won, err := newCandidate(f.Member, e).lead([]*cluster.Report{report}, false)
	if err != nil || !won.Needed {
		return err
	}
	f.notes = won.Notes
	return f.follow(won, e)
}

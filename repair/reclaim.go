package repair

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/change/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

func (r *repairer) reclaim() error {
	if !r.Reclaim || len(r.findings.Errors()) > 0 || r.help != "" {
		return nil
	}
	before := r.Current().Backend.Size
	if r.SoleVoter() {
		if err := r.compactAndDisarm(); err != nil {
			return err
		}
	} else {
		r.notes = append(r.notes, "On a cluster only etcd may compact or clear an alarm, as every member must do so at the same entry. "+
			"Once it runs: etcdctl compact, etcdctl defrag --cluster, etcdctl alarm disarm.")
	}
	if err := r.defragment(); err != nil {
		return err
	}
	r.notes = append(r.notes, fmt.Sprintf("The db goes from %s to %s.", humanize.IBytes(uint64(before)), humanize.IBytes(uint64(r.Backend.Size))))
	return nil
}

// compactAndDisarm does it through the log, as a sole voter may: it is its own
// quorum. A later replay of the log then gives the same db.
func (r *repairer) compactAndDisarm() error {
	state, err := r.finalState()
	if err != nil {
		return err
	}
	var requests []*etcdserverpb.InternalRaftRequest
	if state.Revision > max(state.Compacted(), 1) {
		requests = append(requests, &etcdserverpb.InternalRaftRequest{Compaction: &etcdserverpb.CompactionRequest{Revision: state.Revision}})
		r.notes = append(r.notes, fmt.Sprintf("This compacts to revision %d: every key keeps its value, but the history before that is dropped.", state.Revision))
	}
	for _, alarm := range state.Alarms {
		if alarm.Type != etcdserverpb.AlarmType_NOSPACE.String() {
			continue
		}
		requests = append(requests, &etcdserverpb.InternalRaftRequest{Alarm: &etcdserverpb.AlarmRequest{
			Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: uint64(alarm.Member), Alarm: etcdserverpb.AlarmType_NOSPACE,
		}})
		r.notes = append(r.notes, fmt.Sprintf("It clears the NOSPACE alarm of member %s.", alarm.Member))
	}
	if len(requests) == 0 {
		return nil
	}
	if err := r.commit(requests); err != nil {
		return err
	}
	return r.snapshotAt(r.Log.Last())
}

// finalState returns the db's revision and alarms once the whole log is applied.
func (r *repairer) finalState() (_ *snapdb.State, err error) {
	backend := r.Current().Backend
	if backend.ConsistentIndex >= r.Log.Last() {
		return backend.State, nil
	}
	db, err := scratch.Copy(r.Context(), backend.DB, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Remove()) }()
	err = apply.Range(db.Path, backend.ClusterVersion, r.Log, backend.ConsistentIndex, r.Log.Last())
	if uncertain, ok := errors.AsType[*apply.Uncertain](err); ok {
		return nil, refusal.New(refusal.NeedsEtcd, "%v. %s", uncertain, forcesnap.LetEtcdApply(r.Member))
	} else if err != nil {
		return nil, err
	}
	applied, err := datadir.OpenBackend(db.Path)
	if err != nil {
		return nil, err
	}
	return applied.State, applied.DB.Close()
}

// commit appends requests to the log, as if this member had won a new term and
// proposed them. The new term keeps them apart from any entry that a learner has.
func (r *repairer) commit(requests []*etcdserverpb.InternalRaftRequest) error {
	last := r.Log.Segments[len(r.Log.Segments)-1]
	encoder := wal.Encoder{CRC: last.CRC}
	term, index := r.Log.State.Term+1, r.Log.Last()
	var frames []byte
	var errs []error
	encode := func(message proto.Message) []byte {
		data, err := proto.Marshal(message)
		errs = append(errs, err)
		return data
	}
	for _, request := range requests {
		index++
		request.Header = &etcdserverpb.RequestHeader{ID: index}
		frames = encoder.Append(frames, wal.EntryRecord, encode(&raftpb.Entry{Type: raftpb.EntryNormal.Enum(), Term: &term, Index: &index, Data: encode(request)}))
	}
	frames = encoder.Append(frames, wal.StateRecord, encode(&raftpb.HardState{Term: &term, Vote: new(uint64(r.ID())), Commit: &index}))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	step := change.PutCopy(r.Context(), change.WALFile(last.Path), "append "+text.Count(len(requests), "request"), last.Path, last.End)
	copyOld := step.Content
	step.Content = func(w io.Writer) error {
		if err := copyOld(w); err != nil {
			return err
		}
		_, err := w.Write(frames)
		return err
	}
	return r.Apply(step)
}

func (r *repairer) defragment() (err error) {
	db, err := scratch.Rebuild(r.Context(), r.Current().Backend.DB, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Remove()) }()
	step, err := db.AsDB("defragment")
	if err != nil || (r.Backend != nil && step.Size >= r.Backend.Size) {
		return err
	}
	return r.apply(step)
}

package rebuild

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The revision can move with no entry to show for it: a restore raises it, and so does an entry
// that is lost. Later txns name the revisions that their clients read, and fail on a store that
// is not at the same one. Those names also give the jump away. If the first write after it puts
// key a, and a later txn requires a to have revision 1000000235, the store was at 1000000234.

// revisionNamedAfter returns the store's revision after an entry, as later compares show it, or 0.
// idle are the entries that are known to make no revision. Any other txn that fails in between
// makes a compare give too little, so the earliest write counts.
func (e *search) revisionNamedAfter(index uint64, idle map[uint64]bool) (revision int64, err error) {
	// writesUpTo has the number of writes since the entry, up to the first put of each key.
	writesUpTo := map[string]int64{}
	var writes int64
	earliest := int64(math.MaxInt64)
	err = model.EachEntry(e.Member.Log, index, e.Member.Log.Reach(index), func(entry *entries.Entry) {
		paths, _ := model.Paths(entry)
		if len(paths) == 0 || earliest == 1 {
			return
		}
		paths[0].ModifiedAt(func(key string, modified int64) {
			if count := writesUpTo[key]; count > 0 && count < earliest && modified > count {
				earliest, revision = count, modified-count
			}
		})
		if idle[entry.Index] {
			return
		}
		writes++
		for _, key := range proof.KeysOf(entry) {
			writesUpTo[key] = writes
		}
	})
	return revision, err
}

// raisedSource proposes the backup of a restore with the revision raised as the log shows it, or nil if that shows no raise.
// unraised is the same with no raise, whose first outcomes are right.
func (e *search) raisedSource(s *proof.Source, unraised *candidate) (*candidate, error) {
	if unraised == nil {
		return nil, nil
	}
	idle := map[uint64]bool{}
	for _, o := range unraised.Outcomes {
		idle[o.Index] = o.Wrote == model.No
	}
	revision, err := e.revisionNamedAfter(s.Index, idle)
	if revision <= s.Backend.Revision || err != nil {
		return nil, err
	}
	c, err := e.sourceTree(s)
	if c == nil || err != nil {
		return nil, err
	}
	c.base += fmt.Sprintf(", with the revision raised by %d", revision-s.Backend.Revision)
	// This is what `etcdutl snapshot restore --bump-revision --mark-compacted` writes.
	raised := snapdb.Revision{Main: revision}.Key()
	err = c.scratch.Edit([]job.Row{
		{Bucket: snapdb.KeyBucket, Key: string(raised), After: []byte{}},
		{Bucket: snapdb.MetaBucket, Key: snapdb.ScheduledCompactKey, After: raised},
	})
	if err != nil {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	return c, nil
}

// lostKey is the name of the delete that stands in for the writes of lost entries.
const lostKey = "\x00lost"

// replayPastGaps goes on with the entries that follow lost ones. The result is lossy, but has their writes.
func (e *search) replayPastGaps(c *candidate, r *Result, limit uint64) error {
	log := e.Member.Log
	for _, fault := range log.Faults {
		isNextGap := fault.Before <= r.Index && fault.After > r.Index+1 && fault.After <= limit
		if !isNextGap || fault.Doubtful || r.Index < log.First() || r.Revision < e.highest {
			continue
		}
		lost := fault.After - r.Index - 1
		named, err := e.revisionNamedAfter(fault.After-1, nil)
		if err != nil {
			return err
		}
		keys, err := proof.KeysWritten(log, r.Index, limit)
		c.lateLosses = append(c.lateLosses,
			proof.Loss{Kind: proof.EntriesLost, Index: r.Index + 1, LastIndex: fault.After - 1, Detail: fmt.Sprintf("Entry %d is lost", r.Index+1)},
			proof.Loss{Kind: proof.RowsLost, Revisions: model.Spans{{First: r.Revision + 1, Last: model.Endless}}},
			proof.Loss{Kind: proof.AppliedOnLoss, Index: fault.After, Keys: keys})
		if named > r.Revision && named <= r.Revision+int64(lost) && err == nil {
			err = c.scratch.Edit([]job.Row{standIn(named)})
		}
		r.Index = fault.After - 1
		if err := cmp.Or(err, e.replay(c, r, limit, Moment{})); err != nil {
			return err
		}
	}
	return nil
}

func standIn(revision int64) job.Row {
	tombstone, _ := proto.Marshal(&mvccpb.KeyValue{Key: []byte(lostKey)}) // bytes cannot fail
	return job.Row{Bucket: snapdb.KeyBucket, Key: string(snapdb.Revision{Main: revision, Tombstone: true}.Key()), After: tombstone}
}

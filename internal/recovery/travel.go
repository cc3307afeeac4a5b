package recovery

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/align"
	"github.com/etcdmend/etcdmend/internal/repair"
	"github.com/etcdmend/etcdmend/internal/replay"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// reach returns how far the log leads from an index.
func (j *job) reach(index uint64) uint64 {
	if j.Log == nil {
		return index
	}
	return j.Log.Reach(index)
}

// buildFrom reports whether the base reaches the moment asked for: backward
// through its own history, or forward through the log.
func (j *job) buildFrom(base repair.Base) (reached bool, err error) {
	j.Base, j.index, j.Revision = base.Name, base.ConsistentIndex, base.Revision
	j.Replayed, j.Uncommitted, j.Losses = 0, 0, []string{}
	revision := j.ToRevision
	if j.ToIndex != 0 && j.ToIndex < base.ConsistentIndex {
		if revision, err = j.revisionAt(base, j.ToIndex); revision == 0 {
			return false, err
		}
	}
	switch {
	case revision != 0 && revision < base.Compacted(), j.ToIndex > j.reach(base.ConsistentIndex):
		return false, nil
	case revision != 0 && revision <= base.Revision && base.DB != nil:
		return true, j.rewind(base.DB, revision)
	}
	if err := j.use(rewrite.NewScratch(base.DB, j.logSize())); err != nil {
		return false, err
	}
	err = j.replay(base.ClusterVersion)
	return j.ToRevision == 0 || j.Revision == j.ToRevision, err
}

func (j *job) logSize() (size int64) {
	if j.Log != nil {
		for _, segment := range j.Log.Segments {
			size += 2 * segment.End // pages are not full
		}
	}
	return size
}

// rewind drops the revisions after one.
func (j *job) rewind(db *snapdb.DB, revision int64) error {
	if revision < j.Revision || j.ToIndex != 0 {
		j.note("Only the keys go back. Leases, users, roles and alarms have no history in the db, so they are as at index %d.", j.index)
	}
	j.rewound, j.Revision = revision < j.Revision, revision
	return j.use(rewrite.Rebuild(db, func(bucket snapdb.Bucket, item *snapdb.Item) bool {
		stored, err := snapdb.ParseRevision(item.Key)
		return bucket != snapdb.KeyBucket || err == nil && stored.Main <= revision
	}))
}

// revisionAt returns the store's revision after an applied entry, or 0 if the
// files cannot tell.
func (j *job) revisionAt(base repair.Base, index uint64) (int64, error) {
	if j.Log == nil || index < j.Log.UnbrokenFrom(base.ConsistentIndex) {
		return 0, nil
	}
	var revision int64
	found := errors.New("found")
	totals, err := align.Run(j.Member, base.Backend, func(o *align.Outcome) error {
		if revision = o.Revision; o.Index <= index {
			return found
		}
		return nil
	})
	if errors.Is(err, found) {
		return revision, nil
	}
	return totals.Revision, err
}

// earliestIndex returns the lowest index that a base's own history reaches.
func (j *job) earliestIndex(base repair.Base) (uint64, error) {
	earliest := base.ConsistentIndex
	if j.Log == nil {
		return earliest, nil
	}
	_, err := align.Run(j.Member, base.Backend, func(o *align.Outcome) error {
		if o.Revision >= max(base.Compacted(), 1) {
			earliest = o.Index
		}
		return nil
	})
	return earliest, err
}

// replay applies the log to the scratch backend, up to the moment asked for.
func (j *job) replay(version snapdb.Version) (err error) {
	applier, err := replay.Open(j.scratch.Path, version)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, applier.Close()) }()
	if j.Revision = applier.Revision(); j.Log == nil {
		j.noteMissingLog()
		return nil
	}
	last, committed := j.reach(j.index), j.Committed()
	if j.ToIndex != 0 {
		last = min(last, j.ToIndex)
	}
	var e entries.Entry
	for raw, err := range j.Log.Entries(j.index+1, last) {
		if err != nil || j.Revision == j.ToRevision {
			return err
		}
		err = applier.Apply(raw)
		if uncertain := new(replay.Uncertain); errors.As(err, &uncertain) {
			j.lose("Entry %d was left out, but may have run: %s.", uncertain.Index, uncertain.Reason)
		} else if err != nil {
			return err
		}
		if e.Decode(raw); replay.ChangesData(e.Kind) {
			if j.Replayed++; raw.Index > committed {
				j.Uncommitted++
			}
		}
		j.index, j.Revision = raw.Index, applier.Revision()
	}
	if j.ToRevision == 0 && j.ToIndex == 0 {
		j.noteLostTail()
	}
	return nil
}

func (j *job) noteMissingLog() {
	outrun := func(file *datadir.SnapFile) bool { return file.Snap != nil && file.Index > j.index }
	switch {
	case j.Form != datadir.Directory:
	case j.index == 0 || slices.ContainsFunc(j.SnapFiles, outrun):
		j.lose("There is no WAL, and the db stops at index %d, short of what this member had. If the WAL is kept elsewhere, name it with --wal-dir.", j.index)
	default:
		j.note("There is no WAL, so any write after index %d is not in this.", j.index)
	}
}

// noteLostTail says what the log shows to have come after the last entry applied.
func (j *job) noteLostTail() {
	end := max(j.Log.Last(), j.Log.HighestState.Commit)
	for _, file := range j.SnapFiles {
		if j.ShowsLostTail(file) {
			end = max(end, file.Index)
		}
	}
	if end > j.index {
		j.lose("Entry %d is lost, so %s could not be applied.", j.index+1, text.Span("entry", j.index+1, end))
		return
	}
	for _, fault := range j.Log.Faults {
		switch torn := fault.LooksTorn && !fault.Followed; {
		case fault.After != 0 || !fault.LosesRecords():
		case torn && fault.Before >= j.index:
			j.note("The log ends in a torn write after entry %d, which was left out.", fault.Before)
		default:
			j.lose("The end of the log is damaged, and may have held writes after entry %d.", j.index)
			return
		}
	}
	if j.Log.Last() < j.index {
		j.note("The log ends before the db does, so any write after index %d is not in this.", j.index)
	}
}

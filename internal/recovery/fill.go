package recovery

import (
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/align"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// loggedWrites returns the log's writes for each revision that the wreck lacks
// or has wrong.
func (j *job) loggedWrites(w *wreck) (map[int64][]timeline.Write, error) {
	logged := map[int64][]timeline.Write{}
	if j.Log == nil {
		return logged, nil
	}
	backend, err := datadir.OpenBackend(j.scratch.Path)
	if err != nil {
		return nil, err
	}
	defer backend.DB.Close()
	// The log is walked backward, so these are the writes between an entry and the compaction.
	var later []timeline.Write
	_, err = align.Run(j.Member, backend, func(o *align.Outcome) error {
		if o.Result != align.Wrote || o.Path == nil || o.Revision == 0 {
			return nil
		}
		_, stored := w.records[snapdb.Revision{Main: o.Revision}]
		_, deleted := w.records[snapdb.Revision{Main: o.Revision, Tombstone: true}]
		writes := o.Path.Writes
		if o.Revision <= backend.Compacted() { // only a key's last put outlived the compaction
			writes = slices.DeleteFunc(slices.Clone(writes), func(write timeline.Write) bool { return write.Put == nil || superseded(write, later) })
			if len(w.holes) > 0 {
				later = append(later, o.Path.Writes...)
			}
		}
		missing := w.inHole(o.Revision) || o.Revision > backend.Compacted() && !stored && !deleted
		if len(writes) > 0 && (missing || len(o.Differences) > 0) {
			logged[o.Revision] = writes
		}
		return nil
	})
	return logged, err
}

func superseded(put timeline.Write, later []timeline.Write) bool {
	return slices.ContainsFunc(later, func(w timeline.Write) bool { return touches(w, put.Put.GetKey(), put.Put.GetLease()) })
}

func touches(w timeline.Write, key []byte, lease int64) bool {
	switch {
	case w.Put != nil:
		return string(w.Put.GetKey()) == string(key)
	case w.Delete != nil:
		return w.Delete.Contains(key)
	}
	return lease != 0 && w.Revoke == lease
}

// stillLost returns the revisions that neither the wreck nor the log has. Below
// the compaction the files cannot show which revisions of a hole there were.
func (w *wreck) stillLost(logged map[int64][]timeline.Write) (lost []revisionRange) {
	compacted := w.state.Compacted()
	for _, hole := range w.holes {
		if hole.first <= compacted {
			lost = append(lost, revisionRange{hole.first, min(hole.last, compacted)})
		}
	}
	whole := map[int64]bool{}
	for revision := range w.records {
		whole[revision.Main] = whole[revision.Main] || revision.Sub == 0
	}
	for _, hole := range w.holes { // a revision at the edge of a hole may have lost a part
		whole[hole.first] = whole[hole.first] && w.knownWhole(hole.first)
	}
	for revision := range logged {
		whole[revision] = true
	}
	next := max(compacted, 1) + 1
	for _, revision := range slices.Sorted(maps.Keys(whole)) {
		if whole[revision] && revision >= next {
			if revision > next {
				lost = append(lost, revisionRange{next, revision - 1})
			}
			next = revision + 1
		}
	}
	return lost
}

// knownWhole reports whether the record after a revision's last was read from the
// same stretch of the file, so that nothing can be missing in between.
func (w *wreck) knownWhole(revision int64) bool {
	for sub := int64(0); ; sub++ {
		_, put := w.records[snapdb.Revision{Main: revision, Sub: sub}]
		_, deleted := w.records[snapdb.Revision{Main: revision, Sub: sub, Tombstone: true}]
		if !put && !deleted {
			_, nextPut := w.records[snapdb.Revision{Main: revision + 1}]
			_, nextDeleted := w.records[snapdb.Revision{Main: revision + 1, Tombstone: true}]
			return sub > 0 && (nextPut || nextDeleted)
		}
	}
}

// builder writes revisions in order, and keeps what the next write to each key needs.
type builder struct {
	*rewrite.Builder
	wreck *wreck
	live  map[string]liveKey
}

type liveKey struct {
	created, version, lease int64
	// The value is in the wreck at stored, unless it came from the log.
	stored snapdb.Revision
	value  []byte
}

// build makes a backend of the wreck's rows and records, with the logged writes
// in place of their revisions.
func (w *wreck) build(logged map[int64][]timeline.Write) (*rewrite.Scratch, error) {
	return rewrite.Build(w.db.Size, func(out *rewrite.Builder) error {
		b := builder{out, w, map[string]liveKey{}}
		for _, row := range w.rows {
			if err := out.Put(row.Bucket, []byte(row.Key), row.After); err != nil {
				return err
			}
		}
		revisions := slices.DeleteFunc(w.revisions(), func(r snapdb.Revision) bool { return logged[r.Main] != nil })
		for _, main := range append(slices.Sorted(maps.Keys(logged)), 1<<63-1) {
			for ; len(revisions) > 0 && revisions[0].Main < main; revisions = revisions[1:] {
				if err := b.copyRecord(revisions[0]); err != nil {
					return err
				}
			}
			if err := b.write(main, logged[main]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b builder) copyRecord(revision snapdb.Revision) error {
	var kv snapdb.KeyValue
	value, err := b.wreck.load(revision, &kv)
	if err != nil {
		return err
	}
	if delete(b.live, string(kv.Key)); !revision.Tombstone {
		b.live[string(kv.Key)] = liveKey{created: kv.CreateRevision, version: kv.Version, lease: kv.Lease, stored: revision}
	}
	return b.Put(snapdb.KeyBucket, revision.Key(), value)
}

func (b builder) write(main int64, writes []timeline.Write) error {
	revision := snapdb.Revision{Main: main}
	emit := func(kv *mvccpb.KeyValue) error {
		revision.Tombstone = kv.GetVersion() == 0
		value, err := proto.Marshal(kv)
		if err == nil {
			err = b.Put(snapdb.KeyBucket, revision.Key(), value)
		}
		revision.Sub++
		return err
	}
	for _, w := range writes {
		if w.Put != nil {
			kv, err := b.put(revision, w)
			if err == nil {
				err = emit(kv)
			}
			if err != nil {
				return err
			}
			continue
		}
		for _, key := range b.deletedBy(w) {
			if err := emit(&mvccpb.KeyValue{Key: []byte(key)}); err != nil {
				return err
			}
			delete(b.live, key)
		}
	}
	return nil
}

func (b builder) deletedBy(w timeline.Write) (keys []string) {
	if w.Delete != nil && len(w.Delete.End) == 0 {
		if _, ok := b.live[string(w.Delete.Key)]; ok {
			keys = []string{string(w.Delete.Key)}
		}
		return keys
	}
	for key, live := range b.live {
		if touches(w, []byte(key), live.lease) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (b builder) put(revision snapdb.Revision, w timeline.Write) (*mvccpb.KeyValue, error) {
	key := string(w.Put.GetKey())
	old, existed := b.live[key]
	kv := &mvccpb.KeyValue{
		Key: w.Put.GetKey(), Value: w.Put.GetValue(), Lease: w.Put.GetLease(),
		CreateRevision: old.created, ModRevision: revision.Main, Version: old.version + 1,
	}
	var stored snapdb.KeyValue
	if !existed {
		kv.CreateRevision = revision.Main
		// A compacted key has no earlier record, but a damaged one may still say how old the key is.
		revision.Tombstone = false
		if _, err := b.wreck.load(revision, &stored); err == nil && stored.Version > 0 {
			kv.CreateRevision, kv.Version = stored.CreateRevision, stored.Version
		}
	}
	if w.Put.GetIgnoreLease() {
		kv.Lease = old.lease
	}
	if w.Put.GetIgnoreValue() {
		if kv.Value = old.value; old.stored.Main != 0 {
			if _, err := b.wreck.load(old.stored, &stored); err != nil {
				return nil, err
			}
			kv.Value = stored.Value
		}
	}
	b.live[key] = liveKey{created: kv.GetCreateRevision(), version: kv.GetVersion(), lease: kv.GetLease(), value: kv.GetValue()}
	return kv, nil
}

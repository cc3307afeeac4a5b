package recovery

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/repair"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// revisionRange is the main revisions first to last.
type revisionRange struct{ first, last int64 }

func (r revisionRange) contains(revision int64) bool {
	return r.first <= revision && revision <= r.last
}

// wreck is what can be read of a damaged backend.
type wreck struct {
	db    *snapdb.DB
	state *snapdb.State
	// records are the places of the key bucket's readable items.
	records map[snapdb.Revision]place
	// holes are the revisions that lay on bad pages, or in bad records.
	holes []revisionRange
	// rows are the readable items of the other buckets.
	rows     []rewrite.Row
	rowsLost map[snapdb.Bucket]bool
}

type place struct {
	offset int64
	size   int
}

// salvage builds a backend from every readable page of a damaged one, fills what
// it can from the log, and then goes to the moment asked for.
func (j *job) salvage() (err error) {
	own := j.Current().Backend
	if own.Size == 0 {
		return rewrite.Refuse("there is no db to salvage, and no base to replay the log over. An earlier backup would be one: see --from")
	}
	w := &wreck{db: own.DB, state: own.State, records: map[snapdb.Revision]place{}, rowsLost: map[snapdb.Bucket]bool{}}
	if _, lostBuckets := listBuckets(own.DB); lostBuckets || own.LostMeta() && repair.AppliedByDB(j.Member) > own.ConsistentIndex {
		if w.db, err = snapdb.Carve(own.Path); err != nil {
			return rewrite.Refuse("nothing can be salvaged: %v", err)
		}
		defer w.db.Close()
		if w.state, err = w.db.ReadState(); err != nil {
			return err
		}
		j.lose("The db's root is lost, so it was read through the newest one that a search found. It may be out of date, or mix states.")
	}
	if err := w.read(); err != nil {
		return err
	}
	if err := j.rebuild(w); err != nil {
		return err
	}
	salvaged, losses := j.scratch, j.Losses
	j.scratch = nil
	defer func() { err = errors.Join(err, salvaged.Remove()) }()
	backend, err := datadir.OpenBackend(salvaged.Path)
	if err != nil {
		return err
	}
	defer backend.DB.Close()
	base := repair.Base{Backend: backend, Name: "the readable pages of the db"}
	// What the log still contradicts was not mended.
	if err := base.Prove(j.Member); errors.Is(err, repair.ErrUnfit) && len(losses) == 0 {
		losses = append(losses, "What was salvaged still fails a check; "+err.Error())
	} else if err != nil && !errors.Is(err, repair.ErrUnfit) {
		return err
	}
	reached, err := j.buildFrom(base)
	if err == nil && !reached {
		err = j.unreachable([]repair.Base{base}, nil)
	}
	if j.Losses = append(losses, j.Losses...); len(losses) > 0 {
		j.lose("Keys may be missing, may have old values, or may be back though they were deleted.")
	}
	return err
}

func listBuckets(db *snapdb.DB) (buckets []snapdb.Bucket, lost bool) {
	if db == nil {
		return nil, true
	}
	buckets, err := db.Buckets()
	return buckets, err != nil || !slices.Contains(buckets, snapdb.KeyBucket)
}

func (w *wreck) read() error {
	var kv snapdb.KeyValue
	keep := func(item *snapdb.Item) bool {
		sound := kv.Decode(item) == nil && (kv.IsBump() || len(kv.Key) > 0 && (kv.Tombstone || kv.ModRevision == kv.Main && kv.Version > 0))
		if sound {
			w.records[kv.Revision] = place{item.Offset, len(item.Value)}
		}
		return sound
	}
	var previous int64
	survey, err := w.db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		switch {
		case bucket == snapdb.KeyBucket && keep(item):
			previous = kv.Main
		case bucket == snapdb.KeyBucket:
			w.holes = append(w.holes, revisionRange{max(kv.Main, previous), max(kv.Main, previous+1)})
		case bucket.Known() && snapdb.CheckRow(bucket, item) == nil:
			w.rows = append(w.rows, rewrite.Row{Bucket: bucket, Key: string(item.Key), After: append([]byte{}, item.Value...)})
		default:
			w.rowsLost[bucket] = true
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, damage := range survey.Damage {
		if damage.Bucket != snapdb.KeyBucket && damage.Bucket != "" {
			w.rowsLost[damage.Bucket] = true
			continue
		}
		hole := revisionRange{2, math.MaxInt64}
		if low, err := snapdb.ParseRevision(damage.Low); err == nil && damage.Bucket != "" {
			hole.first = low.Main
		}
		if high, err := snapdb.ParseRevision(damage.High); err == nil && damage.Bucket != "" {
			hole.last = high.Main
		}
		w.holes = append(w.holes, hole)
	}
	if len(w.holes) == 0 {
		return nil
	}
	// The leaves below a lost branch are still in the file, as are freed copies of lost leaves.
	return w.db.ScanLoose(func(_ snapdb.PageID, item *snapdb.Item) error {
		if revision, err := snapdb.ParseRevision(item.Key); err == nil && w.inHole(revision.Main) {
			if _, have := w.records[revision]; !have {
				keep(item)
			}
		}
		return nil
	})
}

func (w *wreck) inHole(revision int64) bool {
	return slices.ContainsFunc(w.holes, func(hole revisionRange) bool { return hole.contains(revision) })
}

func (w *wreck) revisions() []snapdb.Revision {
	return slices.SortedFunc(maps.Keys(w.records), func(a, b snapdb.Revision) int { return bytes.Compare(a.Key(), b.Key()) })
}

func (w *wreck) load(revision snapdb.Revision, kv *snapdb.KeyValue) ([]byte, error) {
	at := w.records[revision]
	value := make([]byte, at.size)
	if _, err := w.db.Content().ReadAt(value, at.offset); err != nil {
		return nil, err
	}
	return value, kv.Decode(&snapdb.Item{Key: revision.Key(), Value: value})
}

// rebuild makes the scratch backend. It is built twice: the log is lined up with
// the first, which is sound, to find the writes for the second's holes.
func (j *job) rebuild(w *wreck) error {
	for _, bucket := range slices.Sorted(maps.Keys(w.rowsLost)) {
		j.lose("Rows of the bucket %s are lost.", text.Word(bucket))
	}
	if w.state.RevisionHidden || w.rowsLost[snapdb.MetaBucket] || w.state.ConsistentIndex == 0 {
		if err := j.anchor(w); err != nil {
			return err
		}
	}
	if err := j.use(w.build(nil)); err != nil {
		return err
	}
	logged, err := j.loggedWrites(w)
	if err != nil {
		return err
	}
	for _, lost := range w.stillLost(logged) {
		j.lose("Lost: %s.", text.Span("revision", lost.first, lost.last))
	}
	if w.db.HasTrailer || len(w.holes)+len(logged)+len(j.Losses) == 0 {
		j.lose("The db fails a check that does not say where the damage is, so any value in it may be wrong.")
	}
	if len(logged) == 0 {
		return nil
	}
	j.note("Taken from the log: %s.", text.Count(len(logged), "revision"))
	return j.use(w.build(logged))
}

// anchor finds the consistent index of a backend whose newest revisions, or that
// index itself, are lost: the entry that wrote its newest readable put.
func (j *job) anchor(w *wreck) error {
	revisions := w.revisions()
	var kv snapdb.KeyValue
	for len(revisions) > 0 && revisions[len(revisions)-1].Tombstone {
		revisions = revisions[:len(revisions)-1]
	}
	var matches []uint64
	if len(revisions) > 0 && j.Log != nil {
		if _, err := w.load(revisions[len(revisions)-1], &kv); err != nil {
			return err
		}
		var e entries.Entry
		for raw, err := range j.Log.Entries(0, math.MaxUint64) {
			if err != nil {
				return err
			}
			if bytes.Contains(raw.Data, kv.Key) && bytes.Contains(raw.Data, kv.Value) {
				if e.Decode(raw); puts(&e, &kv) {
					matches = append(matches, e.Index)
				}
			}
		}
	}
	if len(matches) != 1 || kv.Main < w.state.Compacted() {
		if w.state.ConsistentIndex == 0 && j.Log != nil { // replaying any of the log might apply it twice
			w.setIndex(j.Log.Last())
		}
		j.lose("Lost: any revisions after %d, which could not be found in the log.", kv.Main)
		return nil
	}
	maps.DeleteFunc(w.records, func(revision snapdb.Revision, _ place) bool { return revision.Main > kv.Main })
	w.setIndex(matches[0])
	j.lose("The revisions after %d were made again from the log, with today's leases and users, and may differ from those that were lost.", kv.Main)
	return nil
}

func puts(e *entries.Entry, kv *snapdb.KeyValue) bool {
	paths, _ := timeline.Paths(e.Request())
	return slices.ContainsFunc(paths, func(path *timeline.Path) bool {
		return slices.ContainsFunc(path.Writes, func(w timeline.Write) bool {
			return w.Put != nil && bytes.Equal(w.Put.GetKey(), kv.Key) && bytes.Equal(w.Put.GetValue(), kv.Value)
		})
	})
}

func (w *wreck) setIndex(index uint64) {
	w.rows = append(w.rows, rewrite.Row{Bucket: snapdb.MetaBucket, Key: snapdb.ConsistentIndexKey, After: snapdb.EncodeUint(index)})
}

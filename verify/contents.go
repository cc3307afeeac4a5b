package verify

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// contents checks every row of a backend as the survey passes it.
type contents struct {
	*backendChecker
	// history holds findings that a lost page would explain.
	history   checker
	compacted int64

	kv       snapdb.KeyValue
	previous snapdb.Revision
	// keys is by hash, so that memory does not grow with the length of keys.
	keys   packed.Table[keyState]
	seed   maphash.Seed
	leases map[int64]bool
}

// keyState is a key as its last record left it. It is zero for a deleted one.
type keyState struct {
	created, version, lease int64
	live                    bool
}

func stateAfter(kv *snapdb.KeyValue) keyState {
	if kv.Tombstone {
		return keyState{}
	}
	return keyState{kv.CreateRevision, kv.Version, kv.Lease, true}
}

func newContents(c *backendChecker) *contents {
	return &contents{
		backendChecker: c, history: checker{Member: c.Member}, compacted: c.backend.Compacted(),
		previous: snapdb.Revision{Main: 1}, seed: maphash.MakeSeed(),
		leases: map[int64]bool{},
	}
}

func (c *contents) visit(bucket snapdb.Bucket, item *snapdb.Item) error {
	var err error
	switch bucket {
	case snapdb.KeyBucket:
		if err = c.kv.Decode(item); err == nil {
			c.checkRevision(&c.kv, item.Offset)
		}
	case snapdb.LeaseBucket:
		var lease snapdb.Lease
		lease, err = snapdb.DecodeLease(item)
		c.leases[lease.ID] = true
	case snapdb.MembersBucket:
		err = cmp.Or(snapdb.CheckRow(bucket, item), unknownMemberField(item.Value))
	default:
		err = snapdb.CheckRow(bucket, item)
	}
	if err != nil {
		c.badRecord(bucket, item, err)
	}
	return nil
}

// unknownMemberField finds a damaged field name, which etcd takes for an absent field.
func unknownMemberField(row []byte) error {
	var known struct{ ID, PeerURLs, IsLearner, Name, ClientURLs json.RawMessage }
	decoder := json.NewDecoder(bytes.NewReader(row))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&known); err != nil {
		return fmt.Errorf("%w: %w", snapdb.ErrUnknownKey, err)
	}
	return nil
}

func (c *contents) badRecord(bucket snapdb.Bucket, item *snapdb.Item, err error) {
	f := c.finding(DBBadRecord, item.Offset, "In bucket %s, row %s is unsound: %v.", text.Word(bucket), text.Word(item.Key[:min(len(item.Key), 40)]), err)
	effect := Dies
	switch {
	case bucket == snapdb.KeyBucket:
		f.Message = fmt.Sprintf("A record of the key bucket is unsound: %v.", err)
		if errors.Is(err, snapdb.ErrMalformed) {
			f.EtcdSays = "failed to unmarshal mvccpb.KeyValue"
		} else {
			effect = RunsWrong
		}
	case errors.Is(err, snapdb.ErrUnknownKey), errors.Is(err, snapdb.ErrImpossible), !errors.Is(err, snapdb.ErrMalformed) && bucket == snapdb.LeaseBucket:
		effect = RunsWrong
	}
	c.fail(effect, f)
}

func (c *contents) checkRevision(kv *snapdb.KeyValue, offset int64) {
	bad := func(list *checker, id ID, format string, args ...any) {
		what := fmt.Sprintf(format, args...)
		list.fail(RunsWrong, c.finding(id, offset, "Revision %d of key %s %s.", kv.Main, text.Word(kv.Key), what))
	}
	if kv.IsBump() && kv.Main <= c.compacted {
		c.previous = kv.Revision
		return
	}
	if kv.Main > c.compacted {
		c.checkSuccession(kv.Revision, offset)
	}
	c.previous = kv.Revision

	number, _ := c.keys.Add(maphash.Bytes(c.seed, kv.Key))
	state := c.keys.At(number)
	before := *state
	*state = stateAfter(kv)
	if c.outlivedCompaction(kv, before.live) {
		bad(&c.history, DBBadHistory, "shows a row that the compaction to revision %d removed, so a page is from before that compaction", c.backend.FinishedCompaction)
	}
	if kv.Tombstone {
		if !before.live && kv.Main > c.compacted {
			bad(&c.history, DBBadHistory, "deletes it, but it did not exist")
		}
		return
	}
	hasImpossibleNumbers := kv.ModRevision != kv.Main || kv.Version < 1 || kv.CreateRevision > kv.Main || kv.CreateRevision < 1
	switch {
	case len(kv.Key) == 0 || hasImpossibleNumbers:
		bad(&c.checker, DBBadRecord, "claims mod revision %d, create revision %d and version %d", kv.ModRevision, kv.CreateRevision, kv.Version)
	case kv.Version == 1 && kv.CreateRevision != kv.Main:
		bad(&c.checker, DBBadRecord, "cannot be version %d of a key made at revision %d", kv.Version, kv.CreateRevision)
	case kv.Main <= c.compacted: // what came before it is gone, or going
	case !before.live && kv.Version != 1:
		bad(&c.history, DBBadHistory, "is version %d of a key made at revision %d, but no earlier version is stored", kv.Version, kv.CreateRevision)
	case before.live && (kv.Version != before.version+1 || kv.CreateRevision != before.created):
		bad(&c.history, DBBadHistory, "is version %d of a key made at revision %d, but follows version %d of one made at %d",
			kv.Version, kv.CreateRevision, before.version, before.created)
	}
}

// outlivedCompaction reports whether a finished compaction should have removed
// this record, or the key's record before it. Some releases keep a tombstone at
// the very revision of the compaction.
func (c *contents) outlivedCompaction(kv *snapdb.KeyValue, hasEarlierPut bool) bool {
	finished := min(c.backend.FinishedCompaction, c.backend.ScheduledCompaction)
	return kv.Main < finished && (kv.Tombstone || hasEarlierPut)
}

// checkSuccession holds that above the compaction no revision is skipped.
func (c *contents) checkSuccession(now snapdb.Revision, offset int64) {
	before := c.previous
	next := max(before.Main, c.compacted) + 1
	switch {
	case now.Main == before.Main && now.Sub == before.Sub+1, now.Main == next && now.Sub == 0:
	case now.Main > next:
		c.history.fail(RunsWrong, c.finding(DBBadHistory, offset, "The db lacks %s, which no compaction removed.", text.Span("revision", next, now.Main-1)))
	default:
		c.history.fail(RunsWrong, c.finding(DBBadHistory, offset, "The db lacks a part of revision %d.", now.Main))
	}
}

// finish reports what only the whole file can show. After a lost page or
// record that would be the same damage again.
func (c *contents) finish(allPagesSound bool) error {
	badRecordExplainsIt := c.findings.Has(DBBadRecord) && len(c.history.findings) > 0
	if !allPagesSound || badRecordExplainsIt {
		return nil
	}
	c.findings = append(c.findings, c.history.findings...)
	orphans := map[int64]int{}
	for i := range c.keys.Len() {
		if key := c.keys.At(i); key.lease != 0 && !c.leases[key.lease] {
			orphans[key.lease]++
		}
	}
	if len(orphans) == 0 {
		return nil
	}
	examples, err := c.exampleKeys(orphans)
	for _, lease := range slices.Sorted(maps.Keys(orphans)) {
		f := examples[lease]
		f.Message = fmt.Sprintf("Lease %x is missing, so %s will never expire, such as %s.", lease, text.Count(orphans[lease], "key"), f.Message)
		f.EtcdSays = "failed to attach a lease"
		f.Remedy = "Start etcd and delete the keys with `etcdctl del`, so that every member does."
		c.fail(RunsWrong, f)
	}
	return err
}

// exampleKeys finds one live key on each lease, and returns its place and name.
func (c *contents) exampleKeys(leases map[int64]int) (map[int64]Finding, error) {
	examples := map[int64]Finding{}
	var kv snapdb.KeyValue
	err := c.backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil || kv.Tombstone || leases[kv.Lease] == 0 {
			return nil
		}
		if last := c.keys.Find(maphash.Bytes(c.seed, kv.Key)); last != nil && *last == stateAfter(&kv) {
			examples[kv.Lease] = c.finding(DBOrphanLease, item.Offset, "%s", text.Word(kv.Key))
		}
		return nil
	})
	return examples, err
}

package proof

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Of two dbs at different entries, it is not enough that some entry between them names each row that
// differs. Before that entry, the row has decided others. So the entries are run on the earlier db,
// and must take it to the later one's revision, keys, leases, users and roles.
//
// Say only the earlier db has an alarm, entry 41 is a put, and 42 clears the alarm. Both end with
// no alarm. But the earlier one refuses the put, and so ends a revision below the later one.

// catchUp is the way from one db to another.
type catchUp struct {
	member   *datadir.Member
	from, to model.Rows
	// log has each entry between the two, and logged is what it asks for.
	log    *wal.Log
	logged *Logged
	// skipsReads is as [SkipsRead] returns it.
	skipsReads bool
}

// SkipsRead reports whether a member has yet to get a txn from a peer's log that reads at a revision.
// Before 3.7 it leaves the read out, and so runs a txn that has failed on it.
func SkipsRead(behind *datadir.Member, log *wal.Log, upTo uint64) (skips bool, err error) {
	if behind.Log == nil || log == nil || behind.LastRelease().AtLeast(release.V(7, 0)) {
		return false, nil
	}
	err = model.EachEntry(log, behind.Current().Backend.ConsistentIndex, upTo, func(e *entries.Entry) { skips = skips || model.MayFailOnARead(e) })
	return skips, err
}

// CatchUp is what becomes of a member that lags, as it applies the entries of one that is further on.
type CatchUp struct {
	// Difference says how it would then differ from that one, or is empty.
	Difference string
	// IsOpen is set if the files leave the outcome of some entry open.
	IsOpen bool
	// IsPasswordInDoubt is set if two hashes differ that no entry has set, and one may have tried to.
	IsPasswordInDoubt bool
}

// CatchUpWith needs two members whose logs agree, and the log of the second to go back to the db of the first.
func CatchUpWith(behind, ahead *datadir.Member) (CatchUp, error) {
	logged, err := ReadLogged(ahead.Log, WholeLog)
	if err != nil {
		return CatchUp{}, err
	}
	from, to := model.RowsOf(behind, behind.Current().Backend), model.RowsOf(ahead, ahead.Current().Backend)
	skipsReads, err := SkipsRead(behind, ahead.Log, to.ConsistentIndex)
	if err != nil {
		return CatchUp{}, err
	}
	return catchUp{behind, from, to, ahead.Log, logged, skipsReads}.run()
}

func (c *checker) checkCatchUps() error {
	if c.Past || c.DB.Partial || c.Proof() == Lossy || c.Has(StateCopiesDiffer, StateUnknown, SourceDisputes) {
		return nil
	}
	for _, s := range c.Sources {
		way, err := c.wayBetween(s)
		if err != nil {
			return err
		}
		if way == nil {
			continue
		}
		result, err := way.run()
		if err != nil {
			return err
		}
		if result.Difference != "" {
			c.Add(Loss{Kind: SourceDisputes, File: s.Name, Detail: "in what the entries between the two do: on the earlier db, " + result.Difference})
		} else if result.IsPasswordInDoubt {
			c.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Detail: "In the db, a password is not as in " + s.Name + ", and no entry has changed it"})
		}
	}
	return nil
}

// wayBetween returns nil unless a log joins the db and a source, and may hide that they differ: with an entry about
// a lease, auth or an alarm, or as the source has compacted what the db has. Otherwise their rows are compared as they are.
func (c *checker) wayBetween(s *Source) (way *catchUp, err error) {
	isLaterWithBadPage := s.showsRevision() && !s.Backend.Partial && s.Index > c.DB.ConsistentIndex
	if s.Standing != Confirmed || s.PredatesRestore || (s.Tree == nil && !isLaterWithBadPage) {
		return nil, nil
	}
	way = &catchUp{member: c.Member, from: c.rowsOfDB(), to: model.RowsOf(c.Member, s.Backend), log: c.Member.Log, logged: c.Logged}
	if s.hasLogOfDB() && model.RowsRunAhead(c.Member, s.Backend) {
		way.to.Last = WholeLog
	}
	switch {
	case c.isBridgedBy(s):
		way.log = s.log
		if way.logged, err = s.logged(); err == nil && !c.Newest {
			way.skipsReads, err = SkipsRead(c.Member.WithBackend(c.DB), s.log, s.Index)
		}
	case !c.joins(s.Index) || c.ReplacedFrom != 0:
		return nil, nil
	case s.Index < c.DB.ConsistentIndex:
		way.from, way.to = c.RowsOf(s.Backend), way.from
	}
	if err != nil {
		return nil, err
	}
	isCompactedPast := s.Backend.Compacted() > c.DB.Revision
	if !isCompactedPast && !way.skipsReads && len(way.logged.Changes.Between(way.from.ConsistentIndex, way.to.ConsistentIndex)) == 0 {
		return nil, nil
	}
	return way, nil
}

func (w catchUp) run() (result CatchUp, err error) {
	after := w.from.ConsistentIndex
	ledger, err := w.logged.Changes.OpenLedger(w.member, w.from, after)
	if err != nil {
		return result, err
	}
	ledger.Restart()
	if w.skipsReads {
		ledger.SkipReads()
	}
	keys, isWhole, err := keysIn(w.from.Backend, func(name string, lease int64) bool { return w.logged.Concerns(name, lease, after) })
	if err != nil {
		return result, err
	}
	if !isWhole {
		keys.Forget()
	}
	reached, mayLackLast, err := w.follow(ledger, keys)
	if err != nil {
		return result, err
	}
	w.logged.Changes.Continue(ledger, max(after, w.to.ConsistentIndex), w.to)
	mismatches, err := ledger.Audit(w.to.Backend)
	runsAhead := model.RowsRunAhead(w.member, w.from.Backend)
	result.IsOpen = !reached.IsExact() || !ledger.KnowsAll() || runsAhead
	for _, m := range mismatches {
		isUnloggedHash := m.IsPassword && m.Index <= after
		switch {
		case m.IsShortTTL:
		case isUnloggedHash: // 3.4 may have made it on each member. Unless an entry names it, it is compared as it is
			result.IsPasswordInDoubt = slices.ContainsFunc(w.logged.Changes.Between(after, w.to.Last), changesPassword)
		default:
			result.Difference = fmt.Sprintf("they leave %s otherwise than the later db has it", m.What)
		}
	}
	switch got := w.to.Revision; {
	case got > reached.Last:
		result.Difference = fmt.Sprintf("they lead at most to revision %d, and not to %d. A key, a lease, a right or an alarm there stops a write that ran", reached.Last, got)
	case got < reached.First && w.skipsReads:
		result.Difference = fmt.Sprintf("they lead at least to revision %d, and not to %d. Before 3.7, a txn that failed on reading a compacted revision runs on the other members", reached.First, got)
	case got < reached.First && (!mayLackLast || got+1 < reached.First):
		result.Difference = fmt.Sprintf("they lead at least to revision %d, and not to %d. A key, a lease, a right or an alarm there admits a write that did not run", reached.First, got)
	case result.Difference == "" && err == nil && (!mayLackLast || got == reached.Last):
		result.Difference, err = w.differingKey(keys)
	}
	return result, err
}

// differingKey names one that the entries surely leave otherwise than the later db has it, or returns "".
func (w catchUp) differingKey(keys *model.Keys) (string, error) {
	stored, isWhole, err := keysIn(w.to.Backend, func(name string, _ int64) bool { return keys.Find(name) != nil })
	if err != nil {
		return "", err
	}
	for key := range keys.Named() {
		got := stored.State(key.Name)
		// With a page lost, a stored row may not be its key's last.
		isLast := isWhole || (got.Exists == model.Yes && key.Exists == model.Yes && key.Modified != 0 && got.Modified >= key.Modified)
		if key.Exists != model.Maybe && isLast && (key.Exists != got.Exists || (key.Exists == model.Yes && !fits(key, got))) {
			return fmt.Sprintf("they leave key %s otherwise than the later db has it", text.Word(key.Name)), nil
		}
	}
	return "", nil
}

// fits reports whether a stored key has each part that is known of another.
func fits(known, stored *model.Key) bool {
	isAs := func(known, stored int64) bool { return known == 0 || known == stored }
	hasNumbers := isAs(known.Created, stored.Created) && isAs(known.Modified, stored.Modified) && isAs(known.Version, stored.Version)
	return hasNumbers && known.Lease == stored.Lease && (known.Value == 0 || known.Value == stored.Value)
}

func changesPassword(change model.Change) bool {
	return change.Request.GetAuthUserChangePassword() != nil
}

// follow moves the ledger on, and bounds the revision of the earlier db once it has caught up. Early patches of 3.5 store an index before its write, so the later db may lack its last.
func (w catchUp) follow(ledger *model.Ledger, keys *model.Keys) (reached model.Span, mayLackLast bool, err error) {
	after, upTo := w.from.ConsistentIndex, w.to.ConsistentIndex
	reached = model.Span{First: w.from.Revision, Last: w.from.Revision}
	for request, err := range ledger.Follow(w.log, after, upTo) {
		if err != nil {
			return reached, false, err
		}
		before := reached.First
		reached = keys.Run(request, reached)
		mayLackLast = reached.First > before && !w.to.ClusterVersion.AtLeast(release.V(6, 0))
	}
	return reached, mayLackLast, nil
}

// keysIn returns those of a db of which some row is wanted.
func keysIn(db *datadir.Backend, isWanted func(name string, lease int64) bool) (keys *model.Keys, isWhole bool, err error) {
	keys, isWhole = model.NewKeys(true), true
	var kv snapdb.KeyValue
	err = db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { isWhole = false }}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil {
			isWhole = false
		} else if name := string(kv.Key); !kv.IsBump() && (isWanted(name, kv.Lease) || keys.Find(name) != nil) {
			keys.Set(keys.State(name), stateOf(new(pages.NewRow(db.DB, item, &kv))))
		}
		return nil
	})
	return keys, isWhole, err
}

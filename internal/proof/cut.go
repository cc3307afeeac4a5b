package proof

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// etcd cuts its log at a damaged record, and keeps the old segment as NAME.wal.broken. That is
// harmless for a write that never finished. If whole records follow the damage, they had been
// written, and the entries among them are lost unless a leader has sent them again. So is the
// damaged entry itself, if its CRC shows that it was written whole.
//
// etcd also begins each segment as N.tmp. If the disk loses the rename, etcd goes on without those entries too.

// cut is such a file, and the entries of it that the log may lack.
type cut struct {
	path        string
	log         *wal.Log
	first, last uint64
	// wasAlone is set if its member seems to have been the only voter, so that no leader had the entries.
	wasAlone bool
	// damagedKeys are those of a last entry that was written whole, and that the log cannot give.
	damagedKeys []string
	// isUnnamed is set for an N.tmp. name is the one that it should have, if the log still ends where it begins.
	isUnnamed bool
	name      string
}

func readCuts(m *datadir.Member) (cuts []cut, err error) {
	for _, path := range m.Leftovers {
		isUnnamed := wal.IsTempName(filepath.Base(path))
		if (!isUnnamed && !strings.HasSuffix(path, ".wal.broken")) || m.Log == nil {
			continue
		}
		segment, err := wal.Stat(path)
		if err != nil {
			return nil, err
		}
		log, err := wal.ReadContext(m.Context(), []wal.Segment{segment}, nil)
		if err != nil {
			return nil, err
		}
		if (log.Metadata != nil && log.Identity != m.Log.Identity) || (isUnnamed && log.First() == 0) {
			continue
		}
		c := cut{path: path, log: log, last: max(log.Last(), log.HighestState.Commit), isUnnamed: isUnnamed}
		if end := m.Log.Segments[len(m.Log.Segments)-1]; isUnnamed && log.Segments[0].Continues(end.CRC) {
			c.name = wal.SegmentName(end.Seq+1, m.Log.Last()+1)
		}
		if c.first, err = firstCutEntry(log, m.Log); err != nil {
			return nil, err
		}
		c.addDamagedEntry()
		hadOthers, err := c.showsOtherVoter()
		if err != nil {
			return nil, err
		}
		c.wasAlone = mayHaveBeenAlone(m, c.first-1) && log.HighestState.Vote == m.Log.MemberID && !hadOthers
		cuts = append(cuts, c)
	}
	return cuts, nil
}

// mayHaveBeenAlone reports whether every other voter may have joined after an entry.
func mayHaveBeenAlone(m *datadir.Member, index uint64) bool {
	voters := slices.DeleteFunc(slices.Clone(m.ClusterAt(m.Committed()).ConfState.Voters), func(id snapdb.ID) bool {
		joins := func(e datadir.Event) bool {
			return e.Member.ID == id && e.Term > 1 && (e.Change == entries.AddMember || e.Change == entries.PromoteMember)
		}
		return slices.ContainsFunc(m.EventsIn(index, WholeLog), joins)
	})
	return slices.Equal(voters, []snapdb.ID{m.ID()})
}

func (c *cut) addDamagedEntry() {
	for _, f := range c.log.Faults {
		var raw wal.Entry
		if f.Written == nil || f.Written.Type != wal.EntryRecord || f.Written.Entry(&raw) != nil {
			continue
		}
		var e entries.Entry
		e.Decode(&raw)
		c.first, c.last, c.damagedKeys = min(c.first, e.Index), max(c.last, e.Index), KeysOf(&e)
	}
}

// showsOtherVoter reports whether the file has one in a snapshot, or among the first members and not removed since.
func (c cut) showsOtherVoter() (bool, error) {
	isOfSeveral := func(s wal.Snapshot) bool {
		conf, err := snapdb.DecodeConfState(s.ConfState)
		return err == nil && len(conf.Voters) > 1
	}
	founders := map[uint64]bool{}
	err := model.EachEntry(c.log, 0, WholeLog, func(e *entries.Entry) {
		switch {
		case e.Kind != entries.ConfChange:
		case e.Change.Type == entries.RemoveMember:
			delete(founders, e.Change.MemberID)
		case e.Term == 1: // which has no leader, so etcd refuses nothing in it
			founders[e.Change.MemberID] = true
		}
	})
	return len(founders) > 1 || slices.ContainsFunc(c.log.Snapshots, isOfSeveral), err
}

// firstCutEntry returns the first entry of such a file that the member's log may lack: at the damage,
// or sooner if the log has since been replaced by an older one.
func firstCutEntry(broken, own *wal.Log) (uint64, error) {
	comparison, err := wal.Compare(broken, own, 0, WholeLog)
	first := cmp.Or(comparison.DiffersAt, max(broken.First(), min(broken.Last(), own.Last())+1))
	if i := slices.IndexFunc(broken.Faults, func(f wal.Fault) bool { return f.Kind == wal.Unreadable && f.Followed }); i >= 0 {
		first = min(first, broken.Faults[i].Before+1)
	}
	return first, err
}

// isBackIn says whether a log has the cut's entries up to an index. It is Maybe if the log has none of those indexes.
func (c cut) isBackIn(log *wal.Log, upTo uint64) (model.Answer, error) {
	comparison, err := wal.Compare(c.log, log, c.first, upTo)
	term, isInLog := log.TermOrSnapshot(c.first)
	cutTerm, _ := c.log.Term(c.first - 1)
	switch {
	case comparison.DiffersAt != 0:
		return model.No, err
	case comparison.SameUpTo >= min(upTo, c.log.Last()):
		return model.Yes, err
	case comparison.SameUpTo == 0 && isInLog && c.log.Last() < c.first: // only the term is left to compare
		return model.AnswerOf(cutTerm <= term && term <= c.log.HighestState.Term), err
	}
	return model.Maybe, err
}

// LostEntries returns what a member's log is seen to lack, without a look at the rows of its db.
func LostEntries(m *datadir.Member) ([]Loss, error) {
	cuts, err := readCuts(m)
	if err != nil {
		return nil, err
	}
	c := &checker{Evidence: &Evidence{Member: m, cuts: cuts}, Claim: Claim{DB: m.Current().Backend}}
	if !m.Running {
		c.checkLastSegment()
	}
	err = c.checkCuts()
	return c.Losses, err
}

// checkCuts looks at the member's cuts, and for the cluster's newest state at those of its peers too.
func (c *checker) checkCuts() error {
	cuts := slices.Clone(c.cuts)
	for _, s := range c.Sources {
		if s.sharesLog && c.Newest {
			cuts = append(cuts, s.cuts...)
		}
	}
	for _, cut := range cuts {
		if err := c.checkCut(cut); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkCut(cut cut) error {
	log := c.Member.Log
	// A follower gets the entries again, before it can purge any later one. But a leader may replace those that were not committed.
	// It is better that a segment gets its name back while it can: a leader may count on those entries.
	awaitsLeader := !cut.wasAlone && cut.name == "" && (!c.Newest || cut.last <= log.Last())
	if awaitsLeader {
		cut.last = cut.log.HighestState.Commit
	}
	if isAfterMoment := c.Past && c.DB.ConsistentIndex < cut.first; cut.last < cut.first || isAfterMoment {
		return nil
	}
	isBack, err := cut.isBackIn(log, cut.last)
	if isBack == model.Yes || (isBack == model.Maybe && awaitsLeader) || err != nil {
		return err
	}
	keys, err := KeysWritten(cut.log, cut.first-1, cut.last)
	loss := Loss{Kind: EntriesCut, Index: cut.first, LastIndex: cut.last, File: cut.path, Keys: append(keys, cut.damagedKeys...)}
	if cut.isUnnamed {
		loss.Kind, loss.Detail = SegmentUnnamed, cut.name
	}
	c.Add(loss)
	if c.UpTo > 0 { // later writes have taken their revisions
		c.Add(Loss{Kind: RowsLost, Revisions: revisions(c.revisionAt(cut.first-1)+1, model.Endless)})
	}
	return err
}

// checkEmptied finds the cut that leaves no file: etcd takes zeros at the start of its last segment for the end of the log.
func (c *checker) checkEmptied() {
	if c.Member.Log == nil {
		return
	}
	for _, f := range c.Member.Log.Faults {
		if isAfterMoment := c.Past && c.DB.ConsistentIndex <= f.Before; f.Emptied && !isAfterMoment && mayHaveBeenAlone(c.Member, f.Before) {
			c.Add(Loss{Kind: SegmentEmptied, Index: f.Before, File: c.Member.SegmentPath(f.Position)})
		}
	}
}

// checkSnapFiles requires that the log has the entry of each snapshot, which is only ever taken of a committed one.
func (c *checker) checkSnapFiles() {
	for _, file := range c.Member.SnapFiles {
		if file.Snap == nil || c.Member.Log == nil {
			continue
		}
		if term, isInLog := c.Member.Log.Term(file.Index); isInLog && term != file.Term && !c.Past {
			c.Add(Loss{Kind: EntriesReplaced, Index: file.Index, File: file.Path, Revisions: revisions(2, model.Endless)})
		}
	}
}

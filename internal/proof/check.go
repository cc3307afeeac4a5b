package proof

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/progress"
)

// WholeLog is the [Goal.UpTo] of a db that has applied every entry, committed or not.
const WholeLog = math.MaxUint64

// checker is one check in the making.
type checker struct {
	*Evidence
	Claim
	Verdict
	mark int64

	// accused are the files that the alarm CORRUPT may be about.
	accused map[*pages.File]bool
	// admitted are the sources that count, and trees the commits that are taken as whole.
	admitted []*Source
	trees    []tree
	// base is the one of those that gives the keys at the earliest point of the log, if that is before the mark.
	base *tree
	// claims are those of all pages that count, and lost the rows that the member's trees name in vain.
	claims pages.Claims
	lost   pages.LostRows
	// whole are the revisions of which some pages have every row.
	whole model.Spans

	rows  *rowStream
	lives packed.Table[life]
	older []olderCheck
	rowNotes
	replay
	// lacksRows is set if the witness admits that rows are lost or guessed.
	lacksRows bool
	// astray is the first entry after which the db parts from the log, or 0.
	astray uint64
}

// tree is an intact commit of the member's db or of a source.
type tree struct {
	*pages.Root
	claim pages.Claim
	// source is nil for the member's own.
	source *Source
}

// Check says whether a db is the state that the files describe. Its error is for files
// that could not be read, never for damage.
func (e *Evidence) Check(claim Claim) (Verdict, error) {
	defer progress.Begin(e.Member.Context(), "checking the db against the log", e.Member.Log.Size()+claim.DB.Size)()
	c := &checker{Evidence: e, Claim: claim, mark: claim.DB.Compacted()}
	c.refutedGaps, c.staleLeaves = map[pages.Range]bool{}, map[*pages.Page]bool{}
	for _, loss := range claim.Admitted {
		loss.Keys = slices.Clone(loss.Keys)
		c.Add(loss)
	}
	for _, log := range e.olderLogs {
		c.older = append(c.older, olderCheck{olderLog: log, made: map[uint64]model.Span{}})
	}
	c.lacksRows = c.Has(RowsLost, KeyGuessed)
	files := c.admit()
	c.accused = c.findAccused()
	c.rows = newRowStream(c.DB.DB, c.treeOfDB(), pages.NewMerge(files...), pages.NewOmissions(c.claims, c.mark, files...))
	defer c.rows.close()
	if err := cmp.Or(c.followLog(), c.rows.err); err != nil {
		return Verdict{}, err
	}
	c.checkUnkept()
	c.finishOlderLogs()
	c.settleChanges()
	known := c.checkRevisions()
	sourcesErr := c.checkSources()
	c.checkHistory()
	// A cancelled read may have passed for damage.
	err := errors.Join(sourcesErr, c.checkTie(), c.checkNumbering(), c.checkZeros(), c.checkKeysAtMark(known), c.checkSmallBuckets(), c.checkEnd(), c.checkSavedFromDB(), c.nameAstrayKeys(), c.readErr)
	if err := cmp.Or(e.Member.Context().Err(), err); err != nil {
		return Verdict{}, err
	}
	c.checkSequel()
	c.MayBeMisread = c.restsOnChoices()
	c.nameKeys(func(key string) bool { return c.lifeOf(key).stored.Exists == model.Yes })
	return c.Verdict, nil
}

// Add passes over what would only follow from the lost rows that the witness admits. The verdict is lossy in any case.
func (c *checker) Add(loss Loss) {
	followsFromLoss := []Kind{
		WriteMissing, WriteUnfounded, WritesUnlogged, AppliedTwice, RowUnfounded, RowDiffers, HistoryBroken, LeaseMissing, RevisionLow, RevisionDiffers, RaiseUnknown, OutcomeOpen,
	}
	if loss.Kind == KeyBack {
		c.revived = append(c.revived, loss.Revisions...)
	}
	if !c.lacksRows || !slices.Contains(followsFromLoss, loss.Kind) {
		c.Verdict.Add(loss)
	}
}

// admit chooses the files that count, and reads what their pages claim.
func (c *checker) admit() []*pages.File {
	files := []*pages.File{c.Own}
	c.claims = pages.Claims{c.Own.Claims}
	if r := c.Own.RootAt(c.Tree); r != nil && r.IsIntact() {
		c.trees = append(c.trees, tree{Root: r, claim: c.Own.TreeClaim(r)})
	}
	for _, s := range c.Sources {
		if s.Standing == Confirmed || (s.Standing == Unconfirmed && c.drawsOn(s)) {
			c.admitted, files = append(c.admitted, s), append(files, s.File)
			if s.Tree == nil {
				c.claims = append(c.claims, s.Claims)
			} else {
				c.trees = append(c.trees, tree{s.Tree, s.TreeClaim(s.Tree), s})
			}
		}
	}
	for i, t := range c.trees {
		c.claims = append(c.claims, pages.Only(t.claim))
		if c.leadsIntoLog(t) && t.Compacted() < c.mark && (c.base == nil || t.Compacted() < c.base.Compacted()) {
			c.base = &c.trees[i]
		}
	}
	c.lost = c.Own.LostRows(c.mark)
	c.whole = pages.WholeRevisions(c.claims, c.lost)
	return files
}

// treeOfDB returns the commit of the member's own file that is the very db in question, or nil.
func (c *checker) treeOfDB() *pages.Root {
	if db := c.DB.DB; db != nil && c.Own.DB != nil && db.Path == c.Own.DB.Path {
		if r := c.Own.RootAt(db.Meta.Root); r != nil && r.ListsItsRows() {
			return r
		}
	}
	return nil
}

func (c *checker) drawsOn(s *Source) bool { return slices.Contains(c.DrawsOn, s) }

// buildsOnOwnTree reports whether the member's db is taken as whole. Its free pages then serve only to contradict it.
func (c *checker) buildsOnOwnTree() bool { return len(c.trees) > 0 && c.trees[0].source == nil }

// leadsIntoLog reports whether the log has every entry from a tree's on, up to the db's.
func (c *checker) leadsIntoLog(t tree) bool {
	if t.source == nil {
		return c.joins(t.ConsistentIndex)
	}
	return t.source.IsPlaced && c.joins(t.source.Index) && (!t.source.PredatesRestore || c.drawsOn(t.source))
}

// isJoined reports whether a source's small rows can be read, and are of an entry from which the log leads to the db.
func (c *checker) isJoined(s *Source) bool {
	return s.Backend.DB != nil && !s.Backend.Partial && !s.hasWrongHash && s.IsPlaced && !s.PredatesRestore && c.joins(s.Index)
}

// joins reports whether the log has every entry between an index and the db's.
func (c *checker) joins(index uint64) bool { return c.LogJoins(index, c.DB.ConsistentIndex) }

// checkSources lowers the verdict for each source that counts on the user's word, or disputes a row.
func (c *checker) checkSources() error {
	for _, s := range c.Sources {
		isApart, err := c.countsRevisionsApart(s)
		if err != nil {
			return err
		}
		keys, err := c.keysApartFromLater(s)
		if err != nil {
			return err
		}
		if keys = append(c.disputes(s), keys...); len(keys) > 0 {
			detail := "on keys such as " + text.Word(keys[0])
			if s.hasWrongHash {
				detail += " (its own SHA-256 does not match, for this or for other damage)"
			}
			c.Add(Loss{Kind: SourceDisputes, File: s.Name, Keys: keys, Detail: detail})
		} else if isApart {
			detail := fmt.Sprintf("in how it numbers the same writes: it is at revision %d after entry %d, and the db at %d after entry %d. "+
				"They may be restored from different backups, or only one with a bump. That bears on all keys", s.Backend.Revision, s.Index, c.DB.Revision, c.DB.ConsistentIndex)
			c.Add(Loss{Kind: SourceDisputes, File: s.Name, Detail: detail})
		}
	}
	for _, s := range c.admitted {
		endsAtRestore := s.mayBeOrigin && c.isAnchored && s.Backend.Revision == c.opening
		if s.Standing == Unconfirmed && !endsAtRestore {
			c.Add(Loss{Kind: SourceUnconfirmed, File: s.Name, Detail: s.Reason, Keys: c.takenFrom[s]})
		}
	}
	return nil
}

// astrayFrom notes that from an entry on, any write may be missing or have another revision.
func (c *checker) astrayFrom(index uint64) { c.astray = min(cmp.Or(c.astray, index), index) }

func (c *checker) nameAstrayKeys() error {
	if c.astray == 0 || (c.lacksRows && !c.Has(OtherHistory)) || len(c.Losses) == 0 {
		return nil
	}
	keys, err := KeysWritten(c.Member.Log, c.astray-1, math.MaxUint64)
	for l := range c.lives.All() {
		if l.stored.Exists == model.Yes && c.Logged.mayDelete(l.stored.Name, l.stored.Lease) {
			keys = append(keys, l.stored.Name)
		}
	}
	i := slices.IndexFunc(c.Losses, func(l Loss) bool {
		return slices.Contains([]Kind{WriteMissing, WriteUnfounded, AppliedTwice, OtherHistory, RevisionLow, OutcomeOpen, SourceUnconfirmed}, l.Kind)
	})
	first := &c.Losses[max(i, 0)]
	first.Keys = append(first.Keys, keys...)
	return err
}

package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// Every restore with the same flags begins its log alike, so the db of one fits under the log of
// another. And early patches of 3.5 can apply an entry twice, which no replay does again. The txns in the log
// then fail, and leave no row to contradict. But they still show how the store that they ran on numbered its writes.
//
// Say entries 10, 11 and 12 put a, b and c, and later txns name those keys at revisions 221, 222
// and 223. A db that was at revision 9 there is not the one that these clients read.
//
// A client may also remember revisions from before the restore. Those do not follow the order of
// the log, and the next txn on the key names a lower one.

// namedPut is an entry that puts a key, with the revision that the next txn on that key names.
type namedPut struct {
	NamedRevision
	key string
	// isCorrected is set if the txn after that names a lower one.
	isCorrected bool
	// idle counts the entries beyond the db, up to the put, that cannot make a revision.
	idle int64
}

// checkNumbering requires that clients have not seen the log's writes at higher revisions than the db gives them.
func (c *checker) checkNumbering() error {
	namesUnreached := c.hasNamedUnseen || c.Logged.namesRevisionsAbove(c.DB.Revision)
	if !namesUnreached || c.Has(RevisionLow, RaiseUnknown) || c.lacksRows || c.Sequel != nil {
		return nil
	}
	puts, err := c.namedPuts()
	run := 0
	for i, put := range puts {
		switch {
		case put.isCorrected || put.Revision <= c.highestAt(put.Index)-put.idle:
			run = 0
		case run > 0 && put.mayFollow(puts[i-1].NamedRevision):
			run++
		default:
			run = 1
		}
		// One client may guess the revisions of one key, and the db that etcd left shows that it guessed wrong.
		isOfOtherKey := func(earlier *namedPut) bool { return earlier.key != put.key }
		mayBeGuessed := put.Index <= c.Applied() && !c.Member.Restored()
		if run >= seenByClients && (!mayBeGuessed || slices.ContainsFunc(puts[i+1-seenByClients:i], isOfOtherKey)) {
			c.Add(Loss{Kind: RevisionLow, Index: put.Index, Revisions: revisions(put.Revision, put.Revision)})
			c.astrayFrom(1)
			break
		}
	}
	return err
}

// mayFollow reports whether the entries since an earlier one can have made the revisions in between.
func (n NamedRevision) mayFollow(earlier NamedRevision) bool {
	return n.Revision > earlier.Revision && uint64(n.Revision-earlier.Revision) <= n.Index-earlier.Index
}

// highestAt returns a revision that the db's store was not beyond after an entry.
func (c *checker) highestAt(index uint64) int64 {
	if applied := c.DB.ConsistentIndex; index > applied {
		return c.DB.Revision + int64(index-applied)
	}
	i, _ := slices.BinarySearchFunc(c.all, index, func(s step, index uint64) int { return cmp.Compare(s.index, index) })
	if i == len(c.all) {
		return c.DB.Revision
	}
	return c.all[i].after()
}

// namedPuts returns them in the order of the log. It leaves out those that themselves named as high a revision.
func (c *checker) namedPuts() (puts []*namedPut, err error) {
	type use struct {
		putBy    uint64
		idle     int64
		named    int64
		namedFor *namedPut
	}
	uses := map[string]use{}
	var after uint64
	if !c.hasNamedUnseen && !c.Member.Restored() { // as after any kill, which must not cost a pass over the whole log
		after = c.DB.ConsistentIndex
	}
	var idle int64
	err = model.EachEntry(c.Member.Log, after, WholeLog, func(e *entries.Entry) {
		if e.Index > c.DB.ConsistentIndex && !model.MayWrite(e.Kind) {
			idle++
		}
		paths, _ := model.Paths(e)
		for _, path := range paths {
			path.ModifiedAt(func(key string, revision int64) {
				last := uses[key]
				if last.namedFor != nil && revision < last.named && revision != 0 {
					last.namedFor.isCorrected = true
				}
				if last.putBy != 0 && revision > last.named {
					last.namedFor = &namedPut{NamedRevision: NamedRevision{last.putBy, revision}, key: key, idle: last.idle}
					puts = append(puts, last.namedFor)
				}
				uses[key] = use{named: revision, namedFor: last.namedFor}
			})
			for _, w := range path.Writes {
				if last := uses[w.Key]; w.Kind == model.Put {
					last.putBy, last.idle = e.Index, idle
					uses[w.Key] = last
				}
			}
		}
	})
	slices.SortFunc(puts, func(a, b *namedPut) int { return cmp.Compare(a.Index, b.Index) })
	return puts, err
}

package proof

import (
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// A member that is rolled back and started uses the same indexes again, and may use the same terms. So a backup
// from the abandoned time can have the index and the term of an entry in the log. Two such histories part where
// a term begins. A backup is past that point if it shows a request of the term that it is in.

// checkTie is for a member whose own db is lost or older than the log, so that a backup stands in for it.
func (c *checker) checkTie() error {
	if c.Member.Log == nil || (c.Applied() > 0 && c.Applied()+1 >= c.Member.Log.First()) || (c.BeginsEmpty() && c.joins(0)) {
		return nil
	}
	var loose *Source
	for _, s := range c.admitted {
		if s.PredatesRestore && c.drawsOn(s) {
			return nil
		}
		if !s.IsInLog() {
			continue
		}
		if isTied, err := c.isTied(s); isTied || err != nil {
			return err
		}
		loose = s
	}
	if loose != nil && loose.Standing == Confirmed {
		const detail = "it shows no request of the term that it is in, so it may be from a time that the member was rolled back from"
		c.Add(Loss{Kind: SourceUnconfirmed, File: loose.Name, Detail: detail})
	}
	return nil
}

// isTied reports whether a source shows a logged request, and no client sent one in a later term up to the source's index.
func (e *Evidence) isTied(s *Source) (bool, error) {
	if s.IsSpare || s.sharesLog {
		return true, nil
	}
	log, lastPut := e.Member.Log, s.LastPut()
	hasLease, err := leaseIDsOf(s.Backend.DB)
	if err != nil {
		return false, err
	}
	tiedTerm, isTied := log.Term(s.lastMakerInTime)
	err = model.EachEntry(log, s.lastMakerInTime, s.Index, func(entry *entries.Entry) {
		grant := entry.Request().GetLeaseGrant()
		switch {
		case puts(entry, lastPut), grant != nil && model.ServerChoseID(entry.Request()) && hasLease[grant.GetID()]:
			tiedTerm, isTied = entry.Term, true
		case entry.Term > tiedTerm && !isOfEveryStart(entry.Kind):
			isTied = false
		}
	})
	return isTied, err
}

// puts reports whether an entry can put a row, which may be nil.
func puts(entry *entries.Entry, row *pages.Row) bool {
	isRow := func(w model.Write) bool { return w.Kind == model.Put && w.Key == row.Key && w.Value == row.Value }
	paths, _ := model.Paths(entry)
	return row != nil && slices.ContainsFunc(paths, func(p *model.Path) bool { return slices.ContainsFunc(p.Writes, isRow) })
}

func isOfEveryStart(kind entries.Kind) bool {
	return slices.Contains([]entries.Kind{entries.Empty, entries.ClusterMemberAttrSet, entries.ClusterVersionSet}, kind)
}

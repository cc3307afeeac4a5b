package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// A member that is rolled back and started uses the same indexes again, and may use the same terms. So a backup
// from the abandoned time can have the index and the term of an entry in the log. Two such histories part where
// a term begins. A backup is past that point if it shows a request of the term that it is in.

// tie is how far a copy of the db is shown to have come along the log.
type tie int

const (
	// untied shows no logged request, and the log begins in its term.
	untied tie = iota
	// loose is in a later term than any that it shows a request of, and clients have sent some since that began.
	loose
	tied
)

const mayBeAbandoned = "it shows no request of the term that it is in, so it may be from a time that the member was rolled back from"

// checkTie is for a backup that stands in for the member's db: in its place, or as that is lost or older than the log.
func (c *checker) checkTie() error {
	own, log := c.Own.Newest(), c.Member.Log
	switch {
	case log == nil, c.BeginsEmpty() && c.joins(0):
		return nil
	case c.Applied() == 0 || c.Applied()+1 < log.First():
		return c.requireTiedSource()
	case !own.DB.HasTrailer || !own.DB.IsUnwrittenBackup():
		return nil
	}
	tie, err := c.tieOf(c.Own, own.Backend)
	if tie == loose {
		c.Add(Loss{Kind: SourceUnconfirmed, File: "a backup that was copied into place", Detail: mayBeAbandoned})
	}
	return err
}

func (c *checker) requireTiedSource() error {
	var last *Source
	for _, s := range c.admitted {
		if s.PredatesRestore && c.drawsOn(s) {
			return nil
		}
		if !s.IsInLog() {
			continue
		}
		if tie, err := s.tie(); tie == tied || err != nil {
			return err
		}
		last = s
	}
	if last != nil && last.Standing == Confirmed {
		c.Add(Loss{Kind: SourceUnconfirmed, File: last.Name, Detail: mayBeAbandoned})
	}
	return nil
}

func (e *Evidence) tieOfSource(s *Source) (tie, error) {
	if s.IsSpare || s.sharesLog || !s.IsInLog() || e.Member.Log == nil {
		return tied, nil
	}
	return e.tieOf(s.File, s.Backend)
}

// tieOf goes by a copy's last put, and by the leases whose IDs etcd chose.
func (e *Evidence) tieOf(file *pages.File, db *datadir.Backend) (result tie, err error) {
	hasLease, err := leaseIDsOf(db.DB)
	if err != nil {
		return untied, err
	}
	var after, term uint64
	lastPut := file.LastPut()
	if lastPut != nil && e.Logged.SoleMaker(lastPut) <= db.ConsistentIndex {
		after = max(e.Logged.SoleMaker(lastPut), 1) - 1
	}
	err = model.EachEntry(e.Member.Log, after, db.ConsistentIndex, func(entry *entries.Entry) {
		grant := entry.Request().GetLeaseGrant()
		term = cmp.Or(term, entry.Term)
		switch {
		case mayPut(entry, lastPut), grant != nil && model.ServerChoseID(entry.Request()) && hasLease[grant.GetID()]:
			term, result = entry.Term, tied
		case entry.Term > term && !isOfEveryStart(entry.Kind):
			result = loose
		}
	})
	return result, err
}

// mayPut takes a row that may be nil.
func mayPut(entry *entries.Entry, row *pages.Row) bool {
	isRow := func(w model.Write) bool {
		return w.Kind == model.Put && w.Key == row.Key && (w.KeepsValue || w.Value == row.Value)
	}
	paths, _ := model.Paths(entry)
	return row != nil && slices.ContainsFunc(paths, func(p *model.Path) bool { return slices.ContainsFunc(p.Writes, isRow) })
}

func isOfEveryStart(kind entries.Kind) bool {
	return slices.Contains([]entries.Kind{entries.Empty, entries.ClusterMemberAttrSet, entries.ClusterVersionSet}, kind)
}

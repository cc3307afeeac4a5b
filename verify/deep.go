package verify

import (
	"cmp"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline/align"
)

// Comparison counts the backend's values by whether the log could vouch for them.
type Comparison struct {
	Compared int `json:"compared"`
	// NotCompared are older than the log, or could not be lined up with it.
	NotCompared int `json:"not_compared"`
	Differing   int `json:"differing"`
}

// deepChecker holds one backend against the log.
type deepChecker struct {
	backendChecker
	counts Comparison
	// The log holds the entries with after < index <= applied, and whole is set
	// if they are all that ever made the backend.
	after, applied uint64
	whole          bool
	bumps          align.Bumps
}

// AgainstLog compares a backend's values, leases, users, roles, members and marks
// with the entries that are still in the member's log. The backend may be one
// that is not yet the member's own.
func AgainstLog(m *datadir.Member, backend *datadir.Backend) (Findings, *Comparison, error) {
	c := &deepChecker{backendChecker: backendChecker{checker: checker{Member: m}, backend: backend}, applied: backend.ConsistentIndex}
	if m.Log == nil {
		values, err := align.CountValues(backend)
		return nil, &Comparison{NotCompared: values}, err
	}
	c.rules = release.RulesFor(m.LastRelease())
	c.after = m.Log.UnbrokenFrom(c.applied)
	c.whole = c.after == 0 && !m.Restored()

	alignment, err := align.Prepare(m, backend)
	if err != nil {
		return nil, nil, err
	}
	compactions := newCompactionCheck(alignment.Compactions)
	if err := c.checkValues(alignment, compactions.observe); err != nil {
		return nil, nil, err
	}
	if backend.DB == nil || backend.Partial {
		return c.findings, &c.counts, m.Context().Err()
	}
	compactionsAhead, err := c.passRowsAhead(alignment.Ledger)
	if err != nil {
		return nil, nil, err
	}
	compactions.logged = append(compactions.logged, compactionsAhead...)
	c.checkCompactionMark(compactions)
	c.checkVersions()
	c.checkMemberRows()
	err = c.checkLedger(alignment.Ledger)
	return c.findings, &c.counts, cmp.Or(m.Context().Err(), err)
}

func (c *deepChecker) checkValues(alignment *align.Alignment, observe func(*align.Outcome)) error {
	totals, err := alignment.Walk(func(o *align.Outcome) error {
		observe(o)
		c.checkOutcome(o)
		return nil
	})
	c.bumps = totals.Bumps
	c.counts.NotCompared = totals.Values - c.counts.Compared
	if c.whole && totals.Revision > 1 && len(c.findings) == 0 {
		c.fail(RunsWrong, c.finding(DBWriteUnlogged, nowhere,
			"The log is whole, but its entries up to the db's consistent index, %d, do not account for %s.", c.applied, text.Count(totals.Revision-1, "revision")))
	}
	beginsAtRestore := c.Restored() && c.after <= c.RestoredAt()
	beganEmpty := totals.Revision == 1 && c.backend.Revision > 1
	if err == nil && beginsAtRestore && beganEmpty {
		return c.checkEmptyRestore()
	}
	return err
}

func (c *deepChecker) checkOutcome(o *align.Outcome) {
	c.counts.Compared += o.Compared
	c.counts.Differing += len(o.Differences)
	report := func(id ID, offset int64, format string, args ...any) {
		f := c.finding(id, offset, format, args...)
		f.Index = o.Index
		c.fail(RunsWrong, f)
	}
	for _, d := range o.Differences {
		report(DBValueDiffers, d.Offset, "Revision %d of key %s has another %s in the db than entry %d gives it.", d.Revision, text.Word(d.Key), d.What, o.Index)
	}
	if o.Unexplained {
		report(DBWriteMissing, nowhere, "The db counts entry %d as applied, but has no revision that matches its write.", o.Index)
	}
	if o.Skipped > 0 {
		report(DBWriteUnlogged, nowhere, "After the write of entry %d, the db has %s that no entry up to its consistent index, %d, accounts for.",
			o.Index, text.Count(o.Skipped, "revision"), c.applied)
	}
}

// rowDiffers reports a row of a small bucket that is not as the log left it.
func (c *deepChecker) rowDiffers(index uint64, format string, args ...any) {
	c.fail(RunsWrong, Finding{ID: DBRowDiffers, File: c.backend.Path, Index: index, Message: fmt.Sprintf(format, args...)})
}

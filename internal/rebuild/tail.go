package rebuild

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
)

// accountForLog notes what the files show to have come after the last entry applied.
func (e *evidence) accountForLog(c *candidate, applied, limit uint64) error {
	m := e.member
	lose := func(format string, args ...any) {
		c.lateLosses = append(c.lateLosses, lateLoss{index: applied + 1, text: fmt.Sprintf(format, args...), isEnd: true})
	}
	if m.Log == nil {
		e.accountForNoLog(c, applied, lose)
		return nil
	}
	end := max(m.Log.Last(), m.Log.HighestState.Commit)
	for _, file := range m.SnapFiles {
		if m.ShowsLostTail(file) {
			end = max(end, file.Index)
		}
	}
	end = max(min(end, limit), e.applied())
	if end > applied {
		unapplied := text.Span("entry", applied+1, end)
		if applied > 0 && applied+1 < m.Log.First() {
			lose("The state in %s is older than the log, which begins at %d, so %s could not be applied.", c.base, m.Log.First(), unapplied)
		} else {
			lose("Entry %d is lost, so %s could not be applied.", applied+1, unapplied)
		}
		return e.nameUnapplied(&c.lateLosses[len(c.lateLosses)-1], end)
	}
	if limit != WholeLog {
		return nil
	}
	for _, fault := range m.Log.Faults {
		switch torn := fault.LooksTorn && !fault.Followed; {
		case fault.After != 0 || !fault.LosesRecords():
		case torn && fault.Before >= applied:
			c.notes = append(c.notes, fmt.Sprintf("The log ends in a torn write after entry %d, which was left out.", fault.Before))
		default:
			lose("The end of the log is damaged, and may have held writes after entry %d.", applied)
			return nil
		}
	}
	if m.Log.Last() < applied {
		c.notes = append(c.notes, fmt.Sprintf("The log ends before the db does, so any write after index %d is not in this.", applied))
	}
	return nil
}

func (e *evidence) accountForNoLog(c *candidate, applied uint64, lose func(string, ...any)) {
	m := e.member
	outrun := func(file *datadir.SnapFile) bool { return file.Snap != nil && file.Index > applied }
	switch {
	case applied < e.applied():
		lose("The db had applied entries up to %d, but with no WAL the result stops at %d.", e.applied(), applied)
	case m.Form != datadir.Directory:
	case applied == 0 || slices.ContainsFunc(m.SnapFiles, outrun):
		lose("There is no WAL, and the db stops at index %d, short of what this member had. If the WAL is kept elsewhere, name its folder.", applied)
	default:
		c.notes = append(c.notes, fmt.Sprintf("There is no WAL, so any write after index %d is not in this.", applied))
	}
	own := m.Current().Backend
	newest := e.newestRoot()
	isNamed := own.DB != nil && !own.LostMeta() && newest != nil && newest.DB.Meta.Root == own.DB.Meta.Root
	if !isNamed {
		c.caveats = append(c.caveats, "The db's root is lost, so it was read through the newest one that is left. With no log, nothing shows that this was its last commit.")
	}
}

// nameUnapplied adds the keys that the entries behind a gap write.
func (e *evidence) nameUnapplied(loss *lateLoss, end uint64) error {
	var entry entries.Entry
	for raw, err := range e.member.Log.Entries(loss.index, end) {
		if err != nil {
			return err
		}
		entry.Decode(raw)
		loss.keys = append(loss.keys, writtenKeys(&entry)...)
	}
	return nil
}

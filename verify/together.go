package verify

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (c *checker) checkDirectory() {
	if proxy := filepath.Join(c.Root, "proxy"); c.Form == datadir.Directory {
		if _, err := os.Lstat(proxy); err == nil {
			c.fail(Dies, Finding{
				ID: DirProxy, File: proxy, EtcdSays: "both member and proxy directories exist",
				Message: "The data dir has a proxy folder beside the member folder.", Remedy: "Move it out of the data dir.",
			})
		}
	}
	for _, path := range c.Leftovers {
		if info, err := os.Stat(path); err == nil {
			c.note(Finding{
				ID: DirLeftovers, File: path,
				Message: fmt.Sprintf("This file of %s is left from an earlier repair or transfer.", humanize.IBytes(uint64(info.Size()))),
				Remedy:  "Remove it if the member is healthy. If it is not, copy it first: etcd deletes tmp files at start.",
			})
		}
	}
	if c.Form == datadir.Fragment || c.Enclosing() != "" {
		c.note(Finding{
			ID: DirPartial, File: c.Path, Message: "This is only a part of a data dir, so it was not checked against the rest.",
			Remedy: "Give the whole data dir, if you have it.",
		})
	}
}

// checkTogether holds the parts of a data dir against each other.
func (c *checker) checkTogether() {
	backend := c.start.Backend
	if c.Log == nil {
		if backend.ConsistentIndex > 0 || len(c.SnapFiles) > 0 {
			c.fail(Hangs, Finding{
				ID: WALMissing, File: c.WALDir,
				Message: fmt.Sprintf("There is no WAL, but the db has applied %s. etcd would start a new log, "+
					"and discard every write until that log is as long.", text.Count(backend.ConsistentIndex, "entry")),
				Remedy: "If etcd runs with --wal-dir, give the same here. If the WAL is lost, make a new data dir from the db: " +
					"etcdutl snapshot restore --skip-hash-check --data-dir " + text.Shell(filepath.Clean(c.Root)+".restored") + " " + text.Shell(backend.Path),
			})
		}
		return
	}
	c.checkRestart()
	c.checkNewestSnap()
	if !backend.Partial {
		c.checkBackendAgainstLog(backend)
	}
	c.checkIdentity(backend)
}

func (c *checker) checkBackendAgainstLog(backend *datadir.Backend) {
	applied := backend.ConsistentIndex
	start := c.start
	f := Finding{File: backend.Path, Index: applied}
	if start.Swapped {
		c.note(Finding{
			ID: SnapPendingDB, File: backend.Path, Index: start.Index,
			Message: "This db came with a leader's snapshot. etcd puts it in place of the older one at start.",
		})
	}
	term, hasTerm := c.Log.TermOrSnapshot(applied)
	termDiffers := hasTerm && backend.Term != 0 && backend.Term != term
	lacksData := backend.DB == nil || (applied == 0 && c.Restored())
	logIsDamaged := c.findings.Errors().Has(WALCRCMismatch, WALBadFrame, WALBadRecord)
	switch {
	case applied < start.Index && start.Swapped:
		f.ID, f.EtcdSays = DBBehindSnapshot, "does not match with snapshot"
		f.Message = fmt.Sprintf("This db came with the snapshot at index %d, but has applied only up to %d.", start.Index, applied)
		c.fail(Dies, f)
	case start.Index == 0 && lacksData:
		f.ID, f.Message = DBMissing, "The db is missing or empty. etcd rebuilds it by replaying the whole log."
		f.Remedy = "Copy the data dir, then start etcd."
		if c.Restored() {
			f.Message = "The db is missing or empty, and this log began from a restored backup, so replaying it does not bring back that data."
			f.Remedy = ""
			c.fail(RunsWrong, f)
		} else if c.Log.Last() > 0 {
			c.warn(f)
		}
	case applied < start.Index:
		f.ID, f.EtcdSays = DBBehindSnapshot, "failed to recover v3 backend from snapshot"
		f.Message = fmt.Sprintf("The db has applied up to index %d, but the snapshot is at %d.", applied, start.Index)
		if backend.DB == nil {
			f.ID, f.Message = DBMissing, fmt.Sprintf("The db is missing or empty, and the snapshot at index %d needs it.", start.Index)
		}
		if c.Log.Reach(applied) >= start.Index {
			f.Message += " The log still has every entry in between."
		}
		c.fail(Dies, f)
	case applied > start.Log.Last() && start.Segment >= 0 && !logIsDamaged:
		c.checkAhead(f)
	case termDiffers && !c.termLeftBy34(backend, term) && !c.JustRestored():
		f.ID = DBTermMismatch
		f.Message = fmt.Sprintf("The db applied an entry %d of term %d, but the log's has term %d. They have different histories.", applied, backend.Term, term)
		c.fail(RunsWrong, f)
	}
}

func (c *checker) checkAhead(f Finding) {
	last := c.start.Log.Last()
	f.ID = DBAheadOfLog
	f.Message = fmt.Sprintf("The db has applied up to index %d, but the log would end at %d. ", f.Index, last)
	if c.SoleVoter() || len(c.ClusterAt(last).ConfState.Voters) <= 1 {
		f.Message += "etcd would commit new writes at those indexes and then discard them."
		c.fail(Hangs, f)
		return
	}
	f.Message += "The leader can send the missing entries again, but it may count on this member having them."
	if !c.findings.Has(WALSilentCut) {
		// A follower applies committed entries before it logs them. The files cannot tell that from a lost tail.
		f.Remedy = "If this follower was just killed, the gap may be harmless: start it while the others have quorum. " + replaceMember
	}
	c.fail(RunsWrong, f)
}

// termLeftBy34 reports whether 3.4, which does not update the term, moved the db on.
func (c *checker) termLeftBy34(backend *datadir.Backend, logTerm uint64) bool {
	return (backend.Term < logTerm || c.Restored()) && !backend.ClusterVersion.After(release.V(4, 0))
}

// isStoppedWithLog reports whether m is a whole data dir at rest, whose db must match its log.
func isStoppedWithLog(m *datadir.Member) bool {
	return m.Form == datadir.Directory && m.Log != nil && !m.Running
}

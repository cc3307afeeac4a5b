package verify

import (
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// checkTogether holds the parts of a data dir against each other.
func (c *checker) checkTogether() {
	backend := c.start.Backend
	if c.Log == nil {
		c.checkWithoutLog(backend)
		return
	}
	if c.LogPredatesRestore() {
		c.fail(RunsWrong, Finding{
			ID: WALBeforeRestore, File: c.WALDir,
			Message: "The db was restored from a backup, but this WAL is from before the restore. etcd applies its writes again, on top of the backup.",
			Remedy:  "Restore the backup again into a new data dir, with a new, empty --wal-dir, and start etcd on those two.",
		})
		return
	}
	c.checkRestart()
	c.checkFirstCommit()
	c.checkHeader()
	c.checkNewestSnap()
	if !backend.Partial {
		c.checkBackendAgainstLog(backend)
	}
	c.checkIdentity(backend)
}

func (c *checker) checkWithoutLog(backend *datadir.Backend) {
	const elsewhere = "If etcd runs with --wal-dir, give the same here. "
	f := Finding{ID: WALMissing, File: c.WALDir}
	switch {
	case backend.ConsistentIndex > 0:
		f.Message = fmt.Sprintf("There is no WAL, but the db has applied %s. etcd would start a new log, "+
			"and discard every write until that log is as long.", text.Count(backend.ConsistentIndex, "entry"))
		f.Remedy = elsewhere + "If the WAL is lost, make a new data dir from the db: " + release.RestoreTool(c.LastRelease()) +
			" snapshot restore --skip-hash-check --data-dir " + text.Shell(filepath.Clean(c.Root)+".restored") + " " + text.Shell(backend.Path)
		c.fail(Hangs, f)
	case len(backend.Roster.Members) > 0 && !backend.Partial:
		f.Message = fmt.Sprintf("There is no WAL, but the db lists %s from an earlier start. etcd mixes those with the members of its new cluster.", text.Count(len(backend.Roster.Members), "member"))
		f.Remedy = elsewhere + "If the db has no keys that you need, move the data dir aside and start etcd anew."
		c.fail(RunsWrong, f)
	case len(c.SnapFiles) > 0 && !backend.Partial:
		f.Message = "There is no WAL and no data in a db, only .snap files, which hold no v3 keys. etcd would start as a new, empty member."
		f.Remedy = elsewhere + "Otherwise restore a backup. " + replaceMember
		c.fail(RunsWrong, f)
	case len(c.SnapFiles) > 0:
		f.Message, f.Remedy = "There is no WAL.", elsewhere
		c.fail(RunsWrong, f)
	}
}

// checkFirstCommit finds a log from which etcd learns of no member, not even of itself.
func (c *checker) checkFirstCommit() {
	start := c.start
	if start.Index > 0 || start.Log.State.Commit > 0 || start.Backend.ConsistentIndex > 0 || len(c.findings.Errors()) > 0 {
		return
	}
	f := Finding{
		ID: WALNoEntries, File: c.Segments[0].Path,
		Message: "The WAL has no committed entry, as when etcd is stopped in its first start. etcd then knows of no member, and ignores --initial-cluster.",
		Remedy:  "If this member never served, move the data dir aside and start etcd anew. If it did, restore a backup.",
	}
	if c.Log.Metadata == nil || c.ClusterID() == soleMembersCluster(c.ID()) {
		f.Message += " It never serves."
		c.fail(Hangs, f)
		return
	}
	f.Message += " It serves only once a running leader has sent it the log."
	c.warn(f)
}

// checkHeader is for damage that leaves etcd without its ID. A log that ends before that record shows no other sign of it.
func (c *checker) checkHeader() {
	i := slices.IndexFunc(c.findings, func(f Finding) bool { return f.Severity == Error && strings.HasPrefix(string(f.ID), "wal.") })
	switch {
	case c.start.Log.Metadata != nil:
	case i < 0:
		c.fail(Dies, Finding{ID: WALBadRecord, File: c.Segments[0].Path, EtcdSays: saysNoID, Message: "The WAL has no record with the IDs of the member and its cluster."})
	case c.findings[i].Effect != Dies:
		c.findings[i].Effect, c.findings[i].EtcdSays = Dies, saysNoID
	}
}

// soleMembersCluster returns the ID of a cluster that began with only this member.
func soleMembersCluster(member snapdb.ID) snapdb.ID {
	sum := sha1.Sum(binary.BigEndian.AppendUint64(nil, uint64(member)))
	return snapdb.ID(binary.BigEndian.Uint64(sum[:]))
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
	logIsDamaged := c.findings.Errors().Has(WALCRCMismatch, WALBadFrame, WALIOError, WALBadRecord)
	switch {
	case applied < start.Index && start.Swapped:
		f.ID, f.EtcdSays = DBBehindSnapshot, "does not match with snapshot"
		f.Message = fmt.Sprintf("This db came with the snapshot at index %d, but has applied only up to %d.", start.Index, applied)
		c.fail(Dies, f)
	case start.Swapped && c.Backend == nil:
		f.ID, f.EtcdSays = DBMissing, "of the backend is missing"
		f.Message = "The db is missing, and this one came with a leader's snapshot. Do not start etcd: it would put this one in place, delete it, and stop."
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

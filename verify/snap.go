package verify

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

func (c *checker) checkSnapFiles() {
	for _, file := range c.SnapFiles {
		f := Finding{File: file.Path}
		switch {
		case file.Snap == nil:
			f.ID = SnapUnreadable
			f.Message = fmt.Sprintf("This file is %v.", file.Err)
			if c.Form != datadir.Directory {
				c.fail(RunsWrong, f)
				continue
			}
			f.Remedy = "Check the disk, then move the file out of the data dir."
			if c.passesOver(file) {
				f.Message += " etcd renames it to .broken and tries an older one."
				f.EtcdSays = "renamed to a broken snap file"
			}
			c.warn(f)
		case file.V2 == nil:
			f.ID, f.Index = SnapBadStore, file.Index
			f.Message = fmt.Sprintf("The snapshot's content is unsound: %v.", file.Err)
			isInUse := file == c.start.Snap || c.Form != datadir.Directory
			if isInUse && errors.Is(file.Err, datadir.ErrForeignSnap) {
				c.fail(effectOfForeign(file, c.ID()), f)
				continue
			}
			if isInUse {
				f.EtcdSays = "failed to recover from snapshot"
				c.fail(Dies, f)
				continue
			}
			f.Remedy = "Move the file out of the data dir. This release does not start from it."
			c.warn(f)
		case c.SnapDir != "" && filepath.Base(file.Path) != file.Name():
			f.ID, f.Index = SnapMisnamed, file.Index
			f.Remedy = "Rename it, or move it out: etcd tries snapshots in order of name."
			f.Message = fmt.Sprintf("This is the snapshot of term %d at index %d, so its name should be %s.", file.Term, file.Index, file.Name())
			c.warn(f)
		case c.Form == datadir.Directory && c.ShowsLostTail(file):
			f.ID, f.Index = SnapAheadOfLog, file.Index
			f.Message = fmt.Sprintf("This member took a snapshot at index %d, but its log ends at %d. The entries in between are lost.", file.Index, c.Log.Last())
			c.fail(RunsWrong, f)
		case c.Log != nil && file.Index > c.start.Index && !c.hasRecord(file):
			f.ID, f.Index = SnapOrphan, file.Index
			f.Message = fmt.Sprintf("The log has no committed record of the snapshot at index %d, as after a crash. etcd ignores it.", file.Index)
			if c.Form == datadir.Directory && c.passesRestoreBy() {
				f.Message += lacksRestoredData
				c.fail(RunsWrong, f)
				continue
			}
			c.note(f)
		}
	}
}

const lacksRestoredData = " The log lacks the restored data, and a member that joins would be sent nothing else."

// passesRestoreBy reports whether etcd starts from before a restore's snapshot, which alone makes a leader send its db.
func (c *checker) passesRestoreBy() bool { return c.start.Index < c.RestoredAt() }

// effectOfForeign is that of a start with the members of another history.
func effectOfForeign(file *datadir.SnapFile, self snapdb.ID) Effect {
	if file.ConfState.Has(self) {
		return RunsWrong
	}
	return Hangs
}

// passesOver reports whether etcd tries the file before the one that it takes.
func (c *checker) passesOver(file *datadir.SnapFile) bool {
	return c.rules.Snapshot != release.LastRecord && (c.start.Snap == nil || file.Path > c.start.Snap.Path)
}

func (c *checker) hasRecord(file *datadir.SnapFile) bool {
	return slices.ContainsFunc(c.Log.CommittedSnapshots(), func(record wal.Snapshot) bool {
		return record.Index == file.Index && record.Term == file.Term
	})
}

// checkNewestSnap finds a lost .snap file that this release can start without.
func (c *checker) checkNewestSnap() {
	wanted, file := c.newestRecord(), c.RecordedSnap()
	hasFile := file != nil && file.Index >= wanted.Index
	if wanted.Index == 0 || hasFile || c.findings.Has(WALStartMissing) {
		return
	}
	f := Finding{ID: SnapMissing, File: c.SnapDir, Index: wanted.Index, Term: wanted.Term}
	f.Message = fmt.Sprintf("The snapshot at index %d has no readable .snap file. ", wanted.Index)
	if c.rules.Snapshot == release.LastRecord {
		f.Message += "This release does not need it, but 3.6 and older do."
	} else {
		f.Message += fmt.Sprintf("etcd falls back to index %d, and replays the log from there.", c.start.Index)
	}
	f.Run(append([]string{"snapshot"}, c.Args()...)...)
	if c.passesRestoreBy() {
		f.Message += lacksRestoredData
		c.fail(RunsWrong, f)
		return
	}
	c.warn(f)
}

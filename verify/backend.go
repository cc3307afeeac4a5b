package verify

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// backendChecker judges one bbolt file on its own.
type backendChecker struct {
	checker
	backend *datadir.Backend
}

func (c *backendChecker) finding(id ID, offset int64, format string, args ...any) Finding {
	f := Finding{ID: id, File: c.backend.Path, Message: fmt.Sprintf(format, args...)}
	if offset >= 0 {
		f.Offset = &offset
	}
	return f
}

const nowhere = -1

func (c *backendChecker) run() error {
	db := c.backend.DB
	isEmptyFile := db == nil && c.Form != datadir.Directory
	if err := c.backend.Err; err != nil || isEmptyFile {
		f := c.finding(DBNoMeta, 0, "The file is empty.")
		if err != nil {
			f.Message = fmt.Sprintf("Neither meta page is valid (page 0: %v; page 1: %v), so no data can be found.", err.Metas[0].Err, err.Metas[1].Err)
			f.EtcdSays = "failed to open database"
		}
		const newDBSize = 4 * 64 << 10 // bbolt's first four pages, at their largest
		if neverRan := c.Form == datadir.Directory && c.Log == nil && len(c.Snaps) == 0; neverRan && c.backend.Size <= newDBSize && snapdb.CarvedIndexContext(c.Context(), c.backend.Path) == 0 {
			f.Message += " With no WAL beside it, etcd was stopped in its first start, before it held any data."
			f.Remedy = fmt.Sprintf("Move it aside, and start etcd: mv %s %s", text.Shell(c.backend.Path), text.Shell(filepath.Join(c.Root, "db.torn")))
		}
		c.fail(Dies, f)
	}
	if db == nil {
		return nil
	}
	// Hashing a backup takes longer than the survey, so the two run side by side.
	trailer := &backendChecker{checker: checker{Member: c.Member}, backend: c.backend}
	var hashing errgroup.Group
	if c.Form == datadir.BackendFile {
		hashing.Go(func() error { return trailer.checkTrailer(db) })
	}
	survey, err := db.Survey(c.checkRow)
	if err := cmp.Or(hashing.Wait(), err); err != nil {
		return err
	}
	c.findings = append(trailer.findings, c.findings...)
	c.checkFile(db, survey)
	if err := c.checkPages(db, survey); err != nil {
		return err
	}
	c.checkFreelist(db, survey)
	if err := c.checkOtherBlocks(db, survey); err != nil {
		return err
	}
	c.checkBuckets(survey)
	c.checkState()
	return nil
}

func (c *backendChecker) checkTrailer(db *snapdb.DB) error {
	if !db.HasTrailer {
		f := c.finding(BackupNoHash, nowhere, "The file has no SHA-256 trailer: it is a copied db, or a backup that was cut short or opened for writing.")
		f.EtcdSays = "snapshot missing hash but --skip-hash-check=false"
		f.Remedy = "If nothing else is wrong, restore it with --skip-hash-check."
		c.warn(f)
		return nil
	}
	differs, err := db.TrailerDiffers()
	if differs {
		f := c.finding(BackupHashMismatch, db.Size, "The backup's SHA-256 trailer does not match its content: the file changed after it was saved.")
		f.EtcdSays = "expected sha256"
		f.Remedy = "Use another backup. Failing that, if nothing else is wrong, restore it with --skip-hash-check; a changed value cannot be seen."
		c.fail(Dies, f)
	}
	return err
}

// failOnIOError holds for a free page too. etcd maps the db with MAP_POPULATE, which reads
// the whole file, and Linux then retries a failed block without end.
func (c *backendChecker) failOnIOError(f Finding) {
	if c.Form == datadir.BackendFile {
		f.Message += " A restore reads the whole file, and fails."
		c.fail(Dies, f)
		return
	}
	f.Message += " etcd reads the whole file as it opens it, and gets no further."
	c.fail(Hangs, f)
}

// checkOtherBlocks finds I/O errors in the blocks that the tree does not lead to.
func (c *backendChecker) checkOtherBlocks(db *snapdb.DB, survey *snapdb.Survey) error {
	lost, err := db.LostElsewhere(survey)
	for _, block := range lost {
		c.failOnIOError(c.finding(DBBadPage, block, "A block of the db gives an I/O error. No readable page of the tree leads to it."))
	}
	return err
}

func (c *backendChecker) checkFile(db *snapdb.DB, survey *snapdb.Survey) {
	if errors.Is(db.Other.Err, snapdb.ErrIO) {
		f := c.finding(DBBadPage, db.Offset(db.Other.ID), "In the db, meta page %d gives %v.", db.Other.ID, db.Other.Err)
		c.failOnIOError(f)
	} else if db.Other.Err != nil {
		f := c.finding(DBBadMeta, db.Offset(db.Other.ID),
			"Meta page %d is not valid (%v). etcd uses the other, which may be one commit older.", db.Other.ID, db.Other.Err)
		f.Remedy = "Start etcd: it replays that commit from the log, and rewrites the page."
		if c.Form != datadir.Directory {
			f.Remedy = "Prefer another copy of this file."
		}
		if c.Form != datadir.Directory && snapdb.CarvedIndexContext(c.Context(), c.backend.Path) > c.backend.ConsistentIndex {
			f.Message += " The file holds a newer state, and there is no log to bring that back."
			f.Remedy = ""
			c.fail(RunsWrong, f)
		} else {
			c.warn(f)
		}
	}
	if db.Allocated() <= db.Size {
		return
	}
	f := c.finding(DBTruncated, db.Size, "The file has %d bytes, but its meta page counts %d.", db.Size, db.Allocated())
	if slices.ContainsFunc(survey.Damage, func(e *snapdb.PageError) bool { return e.Fault == snapdb.BeyondFile }) {
		c.fail(Dies, f)
		return
	}
	f.Message += " Only free pages are missing."
	f.Remedy = "Find out what cut the file. No data is lost."
	c.warn(f)
}

func (c *backendChecker) checkPages(db *snapdb.DB, survey *snapdb.Survey) error {
	if survey.DamageCount == 0 {
		return nil
	}
	fallback, err := describeOlderTree(db)
	if err != nil {
		return err
	}
	for i, damage := range survey.Damage {
		f := c.finding(DBBadPage, damage.Offset, "In the db, %v. %s %s", damage, lostWith(damage), fallback)
		switch {
		case survey.Freelist != nil: // then bbolt does not walk the tree when it opens the file
		case damage.Fault == snapdb.WrongPage:
			f.EtcdSays = "Page expected to be"
		case damage.Fault == snapdb.ReachedTwice, damage.Fault == snapdb.KeyOrder:
			f.EtcdSays = "freepages: failed to get all reachable pages"
		}
		if i == len(survey.Damage)-1 && survey.DamageCount > len(survey.Damage) {
			f.Count = survey.DamageCount - i
		}
		switch damage.Fault {
		case snapdb.Stale: // bbolt finds nothing wrong with it
			c.fail(RunsWrong, f)
		case snapdb.IOError:
			c.failOnIOError(f)
		default:
			c.fail(Dies, f)
		}
	}
	return nil
}

func lostWith(damage *snapdb.PageError) string {
	switch damage.Bucket {
	case "":
		return "Whole buckets are lost with it."
	case snapdb.KeyBucket:
	default:
		return "Rows of that bucket are lost with it."
	}
	low, lowErr := snapdb.ParseRevision(damage.Low)
	high, highErr := snapdb.ParseRevision(damage.High)
	if high.Sub == 0 {
		high.Main--
	}
	switch {
	case lowErr != nil && highErr != nil:
		return "Any revision may be lost with it."
	case lowErr != nil:
		return fmt.Sprintf("Lost: revisions up to %d.", high.Main)
	case highErr != nil || high.Main < low.Main:
		return fmt.Sprintf("Lost: revisions from %d on.", low.Main)
	}
	return fmt.Sprintf("Lost: %s.", text.Span("revision", low.Main, high.Main))
}

func describeOlderTree(db *snapdb.DB) (string, error) {
	older := db.Older()
	if older == nil {
		return "There is no valid older meta page.", nil
	}
	survey, err := older.Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	if err != nil || survey.DamageCount > 0 {
		return "The older meta page's tree is damaged too.", err
	}
	state, err := older.ReadState()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("The older meta page gives a sound tree, at index %d and revision %d.", state.ConsistentIndex, state.Revision), nil
}

func (c *backendChecker) checkFreelist(db *snapdb.DB, survey *snapdb.Survey) {
	list := survey.Freelist
	if list == nil {
		return
	}
	bad := func(effect Effect, says, format string, args ...any) {
		f := c.finding(DBBadFreelist, db.Offset(list.Page), format, args...)
		f.EtcdSays = says
		c.fail(effect, f)
	}
	if list.Unreadable != "" {
		bad(Dies, "invalid freelist page", "The stored freelist, page %d, %s. The keys do not depend on it.", list.Page, list.Unreadable)
	}
	for _, id := range list.InUse {
		bad(Dies, "", "Page %d is on the freelist but is in use. etcd would write over it, and crash at start or later.", id)
	}
	for _, id := range list.Repeated {
		bad(RunsWrong, "", "Page %d is on the freelist twice. Later writes would overwrite each other.", id)
	}
	for _, id := range list.Invalid {
		bad(RunsWrong, "", "The freelist has page %d, which cannot be free.", id)
	}
	if list.Leaked > 0 && list.Unreadable == "" && survey.DamageCount == 0 {
		f := c.finding(DBLeakedPages, db.Offset(list.Page), "The file has %s in neither the tree nor the freelist.", text.Count(list.Leaked, "page"))
		f.Remedy = "A defragmentation gives the space back."
		c.warn(f)
	}
}

func (c *backendChecker) checkBuckets(survey *snapdb.Survey) {
	present := map[snapdb.Bucket]bool{}
	var unknown []snapdb.Bucket
	for _, usage := range survey.Buckets {
		present[usage.Bucket] = true
		if !usage.Bucket.Known() {
			unknown = append(unknown, usage.Bucket)
		}
	}
	// etcd makes the buckets one by one, but all before it applies an entry.
	lacksOne := slices.ContainsFunc(snapdb.EtcdBuckets(), func(bucket snapdb.Bucket) bool { return !present[bucket] })
	for _, bucket := range unknown {
		f := c.finding(DBBadBuckets, nowhere, "The file has a bucket %s, which etcd does not make.", text.Word(bucket))
		if lacksOne {
			f.Message += " One of etcd's own is missing, and etcd would make it anew, empty."
			c.fail(RunsWrong, f)
		} else {
			f.Remedy = "Nothing to do: etcd ignores it."
			c.warn(f)
		}
	}
	if len(survey.Buckets) == 0 && survey.DamageCount == 0 && c.Form == datadir.BackendFile {
		f := c.finding(DBBadBuckets, nowhere, "This is a bbolt file with no buckets. It has no data, and etcdutl does not restore it.")
		f.Remedy = "Use another backup."
		c.fail(Dies, f)
	}
	nothingExplainsIt := len(unknown) == 0 && survey.DamageCount == 0
	if c.backend.ConsistentIndex > 0 && !present[snapdb.KeyBucket] && nothingExplainsIt {
		c.fail(RunsWrong, c.finding(DBBadBuckets, nowhere, "The key bucket is missing. etcd would start with no keys."))
	}
}

func (c *backendChecker) checkState() {
	state := c.backend.State
	for _, alarm := range c.Alarms(c.backend) {
		f := c.finding(DBAlarm, nowhere, "Member %s raised the alarm %s.", alarm.Member, alarm.Type)
		switch alarm.Type {
		case "NOSPACE":
			f.Message += " etcd starts, but refuses writes."
			f.EtcdSays = "database space exceeded"
			f.Remedy = "Start etcd, then `etcdctl compact REVISION`, `etcdctl defrag` and `etcdctl alarm disarm`."
			if c.Form == datadir.Directory {
				f.Remedy += " Or, while it is stopped: " + text.Command(append([]string{"repair", "--reclaim"}, c.Args()...)...)
				if len(state.Roster.Members) > 1 {
					f.Remedy += ", with the data dir of every other member after it"
				}
			}
			c.warn(f)
		case "CORRUPT":
			f.Message += " The members' data differed, and etcd refuses writes."
			f.EtcdSays = "corrupt cluster"
			f.Remedy = "Replace the member that differs, then `etcdctl alarm disarm`."
			c.fail(RunsWrong, f)
		default:
			f.Message += " etcd obeys no alarm of that type, so this may be a damaged one."
			f.Remedy = "Compare with `etcdctl alarm list` on another member. " + replaceMember
			c.fail(RunsWrong, f)
		}
	}
	switch scheduled, finished := state.ScheduledCompaction, state.FinishedCompaction; {
	case scheduled > finished:
		c.note(c.finding(DBCompaction, nowhere, "A compaction to revision %d is scheduled, and not finished. etcd finishes it at start.", scheduled))
	case scheduled < finished && !state.Partial:
		c.fail(RunsWrong, c.finding(DBCompaction, nowhere, "A compaction finished at revision %d, but only %d was scheduled.", finished, scheduled))
	}
}

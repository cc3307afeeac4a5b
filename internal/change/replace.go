package change

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// A replacement makes each data dir another member's. No mixture of old and new files can serve,
// so unlike other changes it keeps etcd out. Each of these ends on every member before the next begins:
//
//	stage  the old files are in the journal, and the new ones beside their places
//	bar    the db is cut to one byte, which no etcd starts on
//	swap   the log and the snapshots are replaced, and last of all the db
//
// So the old cluster and the new one never both have a member that can start. After a crash, a
// replacement is finished if it began everywhere, and otherwise taken back. An undo bars first too.

// Stage is how far a replacement has come on one member.
type Stage string

// The stages. Without a replacement, or after a hand has rearranged its files, there is none.
const (
	// Staged has changed nothing that etcd reads.
	Staged Stage = "staged"
	// Begun and Undoing may have barred the data dir.
	Begun   Stage = "begun"
	Undoing Stage = "undoing"
	// Replaced has the new files, and Started has had etcd run on them.
	Replaced Stage = "replaced"
	Started  Stage = "started"
)

// IsUnfinished reports a stage in which etcd may be unable to start.
func (s Stage) IsUnfinished() bool { return s == Begun || s == Undoing }

// HasNewFiles reports a stage in which the data dir is the new member's.
func (s Stage) HasNewFiles() bool { return s == Replaced || s == Started }

// stageOn may be called on nil.
func (c *Change) stageOn(m *datadir.Member) Stage {
	if c == nil || c.Replacement == nil {
		return ""
	}
	hasRun, isNew := c.movedOn(m) != "", m.ID() == c.Replacement.MemberID
	switch {
	case c.State == preparing:
		return Staged
	case hasRun && isNew:
		return Started
	case hasRun && c.State != done && c.oldFilesServe(m):
		return Staged
	case hasRun:
		return ""
	case c.State == done:
		return Replaced
	case c.State == undoing:
		return Undoing
	}
	return Begun
}

// HasRottenDB reports whether the db that a replacement has put is gone, or has other bytes though no commit was made to it.
func (c *Change) HasRottenDB(m *datadir.Member) bool {
	if m.Backend == nil || m.Backend.DB == nil {
		return true
	}
	if m.Backend.DB.Meta.TxID > c.Replacement.TxID {
		return false
	}
	sum, err := durable.ChecksumOfFile(m.Context(), m.Backend.Path)
	return err != nil || sum != c.Steps[len(c.Steps)-1].StagedSum
}

// oldFilesServe reports whether the member has all that the journal saved of it, and so no need of that.
func (c *Change) oldFilesServe(m *datadir.Member) bool {
	now := checkpointOfBackend(m.Backend)
	return m.ID() == c.MemberID && now != noData && now.ConsistentIndex >= c.Before.DB.ConsistentIndex
}

func (c *Change) isPartOf(other *Change) bool {
	return c != nil && c.Replacement != nil && slices.Equal(c.Replacement.Members, other.Replacement.Members)
}

// lastReplacement returns one that a journal ends with, and an unfinished one first. It may return nil.
func lastReplacement(everyone []standing) *Change {
	for _, stage := range []Stage{Undoing, Begun, Staged, Replaced, Started} {
		if i := slices.IndexFunc(everyone, func(s standing) bool { return s.Stage == stage }); i >= 0 {
			return everyone[i].Last
		}
	}
	return nil
}

// stagesOf returns how far a replacement has come on each member that has it.
func stagesOf(c *Change, everyone []standing) (stages []Stage) {
	for _, s := range everyone {
		if s.Last.isPartOf(c) {
			stages = append(stages, s.Stage)
		}
	}
	return stages
}

// Replace puts new files in place of whatever the data dirs have, sound or not. The function gives
// the steps that put a member's log and snapshot, and last its db. Those that remove its old files are added.
func Replace(ctx context.Context, request job.Request, planNew func(*datadir.Member) (*job.Plan, error)) (plans []*job.Plan, err error) {
	r := &run{Request: request, ctx: ctx, mayBeEmpty: true, replaces: true}
	defer func() { err = r.end(plans, err) }()
	if err := r.open(); err != nil {
		return nil, err
	}
	var fresh []*job.Plan
	for _, d := range r.dirs {
		plan, err := planNew(d.Member)
		if err != nil {
			return nil, err
		}
		plan.Journal, plan.Steps = d.journal.dir, append(d.removals(plan.Steps), plan.Steps...)
		if !d.IsEmpty() {
			plan.Notes = append(plan.Notes, "The old files go to "+text.Line(d.journal.nextDir(plan.Replacement))+", and stay until `undo --discard`.")
		}
		if err := d.preflight(plan); err != nil {
			return nil, err
		}
		fresh = append(fresh, plan)
	}
	if err := r.guard(nil, fresh); err != nil {
		return nil, err
	}
	return fresh, r.apply(fresh)
}

// removals take away each of etcd's files that no step puts anew.
func (d *memberDir) removals(puts []job.Step) (steps []job.Step) {
	remove := func(file job.File, what string) {
		if !slices.ContainsFunc(puts, func(put job.Step) bool { return put.File == file }) {
			steps = append(steps, job.Step{Op: job.Remove, File: file, What: what})
		}
	}
	for _, segment := range d.Segments {
		remove(WALFile(segment.Path), "the old log")
	}
	for _, path := range slices.Concat(d.Snaps, d.SnapDBs) {
		remove(SnapFile(path), "an old snapshot")
	}
	for _, path := range d.Leftovers {
		if filepath.Dir(path) == filepath.Clean(d.WALDir) {
			remove(WALFile(path), "a leftover")
		} else {
			remove(SnapFile(path), "a leftover")
		}
	}
	return steps
}

// beginReplacement completes the journal's entry, and makes a member's folder that is missing.
func (d *memberDir) beginReplacement(c *Change, replacement *job.Replacement) (err error) {
	c.Format, c.Replacement = replacementFormat, replacement
	if c.DataDir, err = filepath.Abs(d.Root); err != nil || durable.Exists(filepath.Dir(d.SnapDir)) {
		return err
	}
	owner, err := ownerOfDir(d.Layout, replacement.User)
	if err != nil {
		return err
	}
	if err := d.Mkdir(filepath.Dir(d.SnapDir), owner); err != nil {
		return err
	}
	if d.journalOwner, err = journalOwnerOf(d.Layout, nil); err != nil {
		return err
	}
	return d.lockJournal(d.Layout)
}

// beginAll bars every member of the party.
func (r *run) beginAll(changes []*Change) error {
	for i, d := range r.dirs {
		if err := d.record(changes[i], applying); err != nil {
			return d.interrupted(err)
		}
	}
	for _, d := range r.dirs {
		if err := d.bar(); err != nil {
			return d.interrupted(err)
		}
	}
	return r.dirs[0].interrupted(r.await(barred))
}

// barAll is beginAll for plans that finish what the journal has.
func (r *run) barAll(plans []*journalPlan) error {
	for _, plan := range plans {
		if plan.bar == nil {
			continue
		}
		if err := plan.bar(); err != nil {
			return plan.dir.interrupted(err)
		}
	}
	return r.dirs[0].interrupted(r.await(barred))
}

// bar leaves a db that no etcd starts on. The journal has the old one.
func (d *memberDir) bar() error {
	path := d.path(DB)
	if err := d.Do("truncate", path, d.cutDB); err != nil {
		return err
	}
	if err := d.Do("sync", path, d.db.Sync); err != nil {
		return err
	}
	return d.SyncDir(filepath.Dir(path))
}

func isBarred(m *datadir.Member) bool { return m.Backend != nil && m.Backend.Size == 1 }

// FinishReplacement ends an interrupted one with nothing but the journals. It makes the steps that are left if the replacement
// began on every member. Otherwise it takes the replacement back, and the plans say so by their Command.
func FinishReplacement(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	r := &run{Request: request, ctx: ctx, mayBeEmpty: true}
	return r.fromJournal(func(d *memberDir, everyone []standing) (*journalPlan, error) {
		c := lastReplacement(everyone)
		if c == nil {
			return nil, errors.New("no journal ends with a restore or a replacement")
		}
		stages := stagesOf(c, everyone)
		isBegunOnAll := len(stages) == len(c.Replacement.Members) && !slices.Contains(stages, Staged)
		canGoOn := isBegunOnAll || slices.ContainsFunc(stages, Stage.HasNewFiles)
		if !canGoOn || slices.Contains(stages, Undoing) {
			return r.planUndoOf(c, d)
		}
		own := d.journal.last()
		if !own.isPartOf(c) || own.stageOn(d.Member) != Begun {
			return &journalPlan{Plan: &job.Plan{Member: d.Member, Command: c.Command, Notes: []string{"Nothing is left to do here."}}, dir: d}, nil
		}
		return d.planRestOfReplacement(own)
	})
}

func (d *memberDir) planRestOfReplacement(c *Change) (*journalPlan, error) {
	if path := d.rottenStaged(c); path != "" {
		return nil, refusal.New(refusal.JournalIncomplete, "`%s` cannot be finished, as %s has been damaged or removed since", c.Command, path)
	}
	plan := d.planRest(c)
	plan.apply = func() error { return d.finish(c, nil) }
	if hasOldDB := durable.Exists(durable.Staged(d.path(DB))); hasOldDB {
		plan.bar = d.bar
	}
	return plan, d.requireEditable(c)
}

// planUndoOf takes a replacement back on one member, unless that would leave the members in two clusters.
func (r *run) planUndoOf(c *Change, d *memberDir) (*journalPlan, error) {
	if given, all := len(r.everyone), len(c.Replacement.Members); given < all && !r.AllStopped {
		return nil, refusal.New(refusal.MembersMissing, "`%s` was made on %s, and the command names only %d", c.Command, text.Count(all, "member"), given)
	}
	switch own := d.journal.last(); {
	case own.isPartOf(c):
		return d.planUndo(own)
	case slices.ContainsFunc(stagesOf(c, r.everyone), Stage.HasNewFiles):
		return nil, refusal.New(refusal.JournalIncomplete, "nothing was changed: the journal of %s, in %s, does not end with `%s`. "+
			"Undone on some members only, it would leave them in two clusters", d.Path, d.journal.dir, c.Command)
	}
	return d.planNothing("Nothing of `" + c.Command + "` is left here."), nil
}

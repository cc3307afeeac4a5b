package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// RecoverOptions say what to recover.
type RecoverOptions struct {
	// Output is the new backup. A dry run needs none.
	Output string
	// ToRevision or ToIndex, if not 0, is the moment to go back to.
	ToRevision int64
	ToIndex    uint64
	// Doubt, unless it is empty, is why that may not be the moment which the user means. The result is then at best [Unproved].
	Doubt string
	// From are backups and other members to take rows and log records from.
	From []*datadir.Member
	// AcceptUnproved writes a backup that is [Unproved]. AcceptLoss also writes one that is [Lossy].
	AcceptUnproved, AcceptLoss bool
	// Bump raises the backup's revision above any that the files show, and marks that as compacted.
	// HighestRevision is any higher one that clients are known to have seen.
	Bump            bool
	HighestRevision int64
	DryRun          bool
	Hook            job.Hook
}

// Recovered describes a recovered backup.
type Recovered struct {
	Output  string `json:"output"`
	Written bool   `json:"written"`
	// Base is what the state was built from.
	Base     string `json:"base"`
	Revision int64  `json:"revision"`
	// Replayed counts the log's writes that were applied to the base, and
	// Uncommitted those of them that were not known to be committed.
	Replayed    int `json:"replayed"`
	Uncommitted int `json:"uncommitted"`
	Verdict
	// Values counts those that a second copy confirms, and those that have none.
	Values verify.Comparison `json:"values"`
	Notes  []string          `json:"notes"`
	// Foreign names the sources that were left out for being of another history.
	Foreign []string `json:"-"`
	// IsAtIndex is set if the db is just what a member had at the index that it has.
	IsAtIndex bool `json:"-"`
	// V2Export is the file that has the keys of the v2 API, which no backup can hold.
	V2Export string `json:"v2_export,omitempty"`
	// BumpedTo is the revision that the backup starts at, if it was bumped.
	BumpedTo int64 `json:"bumped_to,omitempty"`
	// Members are those of the cluster that the files are of.
	Members []snapdb.Member `json:"-"`
	// Restore is etcdutl's command for a cluster of one of those members. It is empty if the files name none.
	Restore []string `json:"restore_command"`
}

// RecoverContext writes a new backup from a member's files: of the newest state that they
// hold, or of an earlier one. It only reads them. If it refuses for want of a
// proof, it also returns what the backup would have been.
// It stops and leaves no file if ctx is done before the backup is whole.
func RecoverContext(ctx context.Context, m *datadir.Member, options RecoverOptions) (*Recovered, error) {
	options.From = withContext(ctx, options.From)
	if !options.DryRun {
		ctx = draft.Beside(ctx, options.Output)
	}
	recovered, err := recoverMember(m.WithContext(ctx), options, (*recovery).write)
	written := recovered != nil && recovered.Written
	if !written && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return recovered, err
}

// RecoverDB is [RecoverContext] for a caller that makes something other than a backup of the result.
// It returns a temporary db, which the caller removes, or else an error.
func RecoverDB(ctx context.Context, m *datadir.Member, options RecoverOptions) (_ *Recovered, db *job.Scratch, err error) {
	options.From = withContext(ctx, options.From)
	recovered, err := recoverMember(m.WithContext(ctx), options, func(r *recovery) error {
		keys, err := r.findV2Keys()
		if len(keys) > 0 {
			r.lose("A restore cannot keep the %s of the v2 API.", text.Count(len(keys), "key"))
		}
		if err := cmp.Or(err, r.requireAccepted(keys)); err != nil {
			return err
		}
		db, r.result.Scratch = r.result.Scratch, nil
		return nil
	})
	return recovered, db, err
}

func recoverMember(m *datadir.Member, options RecoverOptions, use func(*recovery) error) (_ *Recovered, err error) {
	if err := cmp.Or(newfile.RequireNew(options.Output), newfile.RequireOutside(options.Output, m.Layout)); err != nil {
		return nil, err
	}
	mended := m
	notes := []string{}
	if m.Log != nil && len(m.Log.Faults) > 0 && m.Form == datadir.Directory {
		draft, err := draft.New(m)
		if err != nil {
			return nil, err
		}
		defer draft.Discard() //nolint:errcheck // only temporary files
		unused, err := mendRecords(draft, options.From)
		if err != nil {
			return nil, err
		}
		mended = draft.Member
		notes = append(notes, unused...)
	}
	moment := rebuild.Moment{Revision: options.ToRevision, Index: options.ToIndex}
	goal := proof.Goal{UpTo: proof.WholeLog, Newest: moment == rebuild.Moment{}}
	result, err := rebuild.Run(mended, rebuild.Options{From: options.From, Goal: goal, Moment: moment})
	if unreachable, ok := errors.AsType[*rebuild.Unreachable](err); ok {
		return nil, refuseMoment(unreachable, options)
	} else if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, result.Scratch.Remove()) }()
	r := &recovery{RecoverOptions: options, member: mended, result: result, Recovered: &Recovered{
		Output: options.Output, Base: result.Base, Revision: result.Revision, Replayed: result.Replayed, Uncommitted: result.Uncommitted,
		Values:  verify.Comparison{Compared: result.Values.Confirmed, NotCompared: result.Values.Alone, Differing: result.Values.Differing},
		Verdict: verdictOf(result.Verdict), Foreign: result.Foreign, IsAtIndex: result.IsStateAtIndex(), Notes: append(notes, slices.Concat(result.Unused, result.Notes)...),
	}}
	r.source = m
	if options.Doubt != "" {
		r.Verdict.Doubt(options.Doubt)
	}
	return r.Recovered, use(r)
}

// recovery is a rebuilt db on its way to a backup.
type recovery struct {
	RecoverOptions
	*Recovered
	// member is the source with its log mended.
	source, member *datadir.Member
	result         *rebuild.Result
}

func refuseMoment(u *rebuild.Unreachable, options RecoverOptions) error {
	hints := u.Reasons
	if len(options.From) == 0 {
		hints = []string{"An earlier backup may reach further back."}
	}
	why := u.Describe(rebuild.Moment{Revision: options.ToRevision, Index: options.ToIndex}) + "."
	return refusal.New(refusal.OutOfReach, "%s", strings.Join(append([]string{why}, hints...), " "))
}

func (r *recovery) requireAccepted(v2Keys []snapdb.V2Key) error {
	switch isEmpty := r.result.Index == 0 && r.Revision <= 1 && len(v2Keys) == 0; {
	case r.Proof == Lossy && isEmpty:
		help := "`etcdmend history` shows the writes that the log still has"
		if len(r.From) == 0 {
			help = "A backup would do. " + help
		}
		return refusal.New(refusal.NeedsSource, "nothing was written, as there is nothing to apply the log to. %s", help)
	case r.Proof == Lossy && !r.AcceptLoss:
		return refusal.New(refusal.Lossy, "nothing was written, as the result would not be whole")
	case r.Proof == Unproved && !r.AcceptLoss && !r.AcceptUnproved:
		return refusal.New(refusal.Unproved, "nothing was written, as the result cannot be proved whole")
	}
	return nil
}

func (r *recovery) write() error {
	v2Keys, err := r.findV2Keys()
	if err := cmp.Or(err, r.planV2Export(v2Keys), r.readScratch(r.noteAlarms), r.planRestore(), r.requireAccepted(v2Keys)); err != nil || r.DryRun {
		return err
	}
	var rows []job.Row
	if r.Bump {
		rows = newdir.BumpRows(r.BumpedTo)
	}
	if r.Bump || !r.IsAtIndex {
		// Otherwise it would pass for the state at its index, and be built on.
		rows = append(rows, job.Row{Bucket: snapdb.MetaBucket, Key: snapdb.ConsistentIndexKey, After: snapdb.EncodeUint(0)})
	}
	if err := r.result.Scratch.Edit(rows); err != nil {
		return err
	}
	vet := func() error { return cmp.Or(r.readScratch(r.requireSound), r.readScratch(r.requireJudgedData)) }
	if err := draft.SaveBackup(r.member.Context(), r.result.Scratch, r.Recovered.Output, r.Hook, vet); err != nil {
		return err
	}
	r.Written = true
	return r.exportV2Keys(v2Keys)
}

// readScratch opens the rebuilt db for the length of a call.
func (r *recovery) readScratch(use func(*datadir.Backend) error) error {
	db, err := datadir.OpenBackend(r.result.Scratch.Path)
	if err != nil {
		return err
	}
	if db.DB == nil {
		return refusal.New(refusal.ReadBackFailed, "nothing was written, as the new db cannot be read: %v", db.Err)
	}
	return errors.Join(use(db.WithContext(r.member.Context())), db.DB.Close())
}

func (r *recovery) noteAlarms(db *datadir.Backend) error {
	for _, alarm := range db.Alarms {
		r.Notes = append(r.Notes, fmt.Sprintf("The alarm %s is in the backup. After the restore, clear it with `etcdctl alarm disarm`.", alarm.Type))
	}
	return nil
}

func (r *recovery) requireSound(db *datadir.Backend) error {
	findings, err := verify.Backend(r.member, db)
	for _, f := range findings.Errors() {
		if f.ID != verify.DBAlarm && err == nil { // which is carried over
			return refusal.New(refusal.ReadBackFailed, "nothing was written, as the new db is not sound: %s", f.Message)
		}
	}
	return err
}

// requireJudgedData stands in for the judge, which could say little of a db without its log.
func (r *recovery) requireJudgedData(db *datadir.Backend) error {
	isSame, err := r.result.HasDataOf(db.DB)
	if err == nil && (!isSame || (r.Bump && db.Revision != r.BumpedTo)) {
		return refusal.New(refusal.ReadBackFailed, "nothing was written, as the new db does not have the data that was judged")
	}
	return err
}

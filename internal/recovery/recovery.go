// Package recovery writes a new backup from a member's files: of the newest state
// that they hold, of an earlier one, or of what can be saved. It only reads them.
package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/repair"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// revisionMargin is what etcd's guide adds to the revision on a restore: a week
// of 1,500 writes a second, for those that the files do not show.
const revisionMargin = 1_000_000_000

// Options say what to recover.
type Options struct {
	Output string
	// ToRevision or ToIndex, if not 0, is the moment to go back to.
	ToRevision int64
	ToIndex    uint64
	// From are backups to replay from, and other members to take records from.
	From []*datadir.Member
	// AcceptLoss writes the backup even if it lacks something, or may be wrong.
	AcceptLoss bool
	DryRun     bool
	Hook       rewrite.Hook
}

// Result describes a recovered backup.
type Result struct {
	Output  string `json:"output"`
	Written bool   `json:"written"`
	// Base is what the state was built from.
	Base     string `json:"base"`
	Revision int64  `json:"revision"`
	// Replayed counts the log's writes that were applied to the base, and
	// Uncommitted those of them that were not known to be committed.
	Replayed    int `json:"replayed"`
	Uncommitted int `json:"uncommitted"`
	// Losses are what the backup lacks, or may have wrong.
	Losses []string `json:"losses"`
	Notes  []string `json:"notes"`
	// Restore is the command that makes a data dir from the backup.
	Restore []string `json:"restore_command"`
}

// job is one recovery in the making.
type job struct {
	*datadir.Member
	Options
	Result
	scratch *rewrite.Scratch
	// index is the last entry whose effect the scratch backend has.
	index uint64
	// rewound is set when its keys went back, so that it is the state at no index.
	rewound bool
}

// Run writes the backup. It returns the result also when it refuses for loss.
func Run(m *datadir.Member, options Options) (_ *Result, err error) {
	if err := cmp.Or(rewrite.RequireNew(options.Output), rewrite.RequireOutside(options.Output, m.Layout)); err != nil {
		return nil, err
	}
	j := &job{Member: m, Options: options, Result: Result{Output: options.Output, Losses: []string{}, Notes: []string{}}}
	defer func() { err = errors.Join(err, j.scratch.Remove()) }()
	if m.Log != nil && len(m.Log.Faults) > 0 && m.Form == datadir.Directory {
		draft, err := rewrite.NewDraft(m)
		if err != nil {
			return nil, err
		}
		defer draft.Discard() //nolint:errcheck // only temporary files
		notes, err := repair.MendRecords(draft, options.From)
		if err != nil {
			return nil, err
		}
		j.Member, j.Notes = draft.Member, append(j.Notes, notes...)
	}
	if err := j.build(); err != nil {
		return nil, err
	}
	if err := j.finish(); err != nil {
		return nil, err
	}
	j.Restore = j.restoreCommand(m)
	switch {
	case len(j.Losses) > 0 && !j.AcceptLoss:
		return &j.Result, rewrite.Refuse("nothing was written, as the backup would not be whole. To write it anyway, pass --accept-loss")
	case j.DryRun:
		return &j.Result, nil
	}
	if err := j.scratch.SaveBackup(options.Output, j.Hook); err != nil {
		return nil, err
	}
	j.Written = true
	return &j.Result, j.readBack()
}

// build starts from the newest base that reaches the moment asked for, and
// failing any, from what can be salvaged.
func (j *job) build() error {
	bases, err := repair.Bases(j.Member, j.From)
	if err != nil {
		return err
	}
	var sound []repair.Base
	var reasons []string
	applied := repair.AppliedByDB(j.Member)
	for _, base := range bases {
		switch err := base.Prove(j.Member); {
		case errors.Is(err, repair.ErrUnfit):
			reasons = append(reasons, err.Error())
			continue
		case err != nil:
			return err
		}
		// An older base that cannot get as far as a damaged db did would lose more than a salvage.
		if j.ToRevision == 0 && j.ToIndex == 0 && j.reach(base.ConsistentIndex) < applied {
			reasons = append(reasons, fmt.Sprintf("%s %v: the log does not lead from it to index %d", base.Name, repair.ErrUnfit, applied))
			continue
		}
		sound = append(sound, base)
		if reached, err := j.buildFrom(base); reached || err != nil {
			return err
		}
	}
	if len(sound) == 0 {
		j.Notes = append(j.Notes, reasons...)
		return j.salvage()
	}
	return j.unreachable(sound, reasons)
}

func (j *job) unreachable(bases []repair.Base, reasons []string) error {
	// The newest base goes furthest, and an older one further back.
	newest := bases[0]
	lowestRevision, lowestIndex := max(newest.Compacted(), 1), newest.ConsistentIndex
	for _, base := range bases {
		lowestRevision, lowestIndex = min(lowestRevision, max(base.Compacted(), 1)), min(lowestIndex, max(base.ConsistentIndex, 1))
	}
	hint := "An earlier backup may reach further back: see --from"
	if len(j.From) > 0 {
		hint = strings.Join(reasons, "; ")
	}
	if j.ToIndex != 0 {
		earliest, err := j.earliestIndex(newest)
		if err != nil {
			return err
		}
		return rewrite.Refuse("index %d cannot be reached; %d to %d can. %s", j.ToIndex, min(earliest, lowestIndex), j.reach(newest.ConsistentIndex), hint)
	}
	wanted := j.ToRevision
	j.ToRevision = 0
	if _, err := j.buildFrom(newest); err != nil {
		return err
	}
	return rewrite.Refuse("revision %d cannot be reached; %d to %d can. %s", wanted, lowestRevision, j.Revision, hint)
}

func (j *job) restoreCommand(source *datadir.Member) []string {
	// Each entry makes at most one revision, so no client has seen one above this.
	own := source.Current().Backend
	seen := max(own.Revision, j.Revision)
	if source.Log != nil {
		seen += int64(source.Log.Last() - min(own.ConsistentIndex, source.Log.Last()))
	}
	file := cmp.Or(j.Options.Output, "FILE") // a dry run need not name one
	args := []string{"etcdutl", "snapshot", "restore", file, "--data-dir", file + ".restored"}
	if source.Log != nil {
		if self, ok := j.ClusterAt(j.Committed()).Roster.Members[j.ID()]; ok && self.Name != "" && len(self.PeerURLs) > 0 {
			args = append(args, "--name", self.Name, "--initial-cluster", self.Name+"="+strings.Join(text.URLs(self.PeerURLs), ","+self.Name+"="),
				"--initial-advertise-peer-urls", strings.Join(text.URLs(self.PeerURLs), ","))
		}
	}
	return append(args, "--bump-revision", fmt.Sprint(seen-j.Revision+revisionMargin), "--mark-compacted")
}

func (j *job) readBack() error {
	m, err := datadir.Open(j.Options.Output, datadir.Options{})
	if err != nil {
		return err
	}
	defer m.Close()
	report, err := verify.Member(m, verify.Options{})
	if err != nil {
		return err
	}
	for _, f := range report.Findings.Errors() {
		// A salvage has holes in its history, and an alarm is carried over.
		if f.ID != verify.DBAlarm && (f.ID != verify.DBBadHistory || len(j.Losses) == 0) {
			return rewrite.Refuse("%s did not read back sound, so do not use it: %s", j.Options.Output, f.Message)
		}
	}
	return nil
}

func (j *job) lose(format string, args ...any) {
	j.Losses = append(j.Losses, fmt.Sprintf(format, args...))
}

func (j *job) note(format string, args ...any) {
	j.Notes = append(j.Notes, fmt.Sprintf(format, args...))
}

// use takes a new scratch backend in place of the last.
func (j *job) use(scratch *rewrite.Scratch, err error) error {
	if err == nil {
		err, j.scratch = j.scratch.Remove(), scratch
	}
	return err
}

// withScratch reads the scratch backend.
func (j *job) withScratch(read func(*snapdb.DB, *snapdb.State) error) error {
	backend, err := datadir.OpenBackend(j.scratch.Path)
	if err != nil {
		return err
	}
	if backend.DB == nil {
		return errors.New("the recovered db is unreadable")
	}
	return errors.Join(read(backend.DB, backend.State), backend.DB.Close())
}

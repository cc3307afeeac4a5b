package downgrade

import (
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/text"
)

type (
	// Request names the data dirs to change, and how.
	Request = change.Request
	// Plan is the change to one member.
	Plan = change.Plan
	// Refusal is the error for a change that was not made. Nothing was written.
	Refusal = change.Refusal
)

// Options adjust Run and Snapshot.
type Options struct {
	// DropV2 drops the keys of the v2 API, after exporting them as JSON.
	DropV2 bool
}

// Run lowers the stored versions to the target's, and forces a snapshot over
// the entries that it would die on. It keeps the IDs and every entry that is
// not in the db. The change is journalled, and safe under a crash.
func Run(request Request, target Target, options Options) ([]*Plan, error) {
	return change.Run(request, change.Each(func(m *datadir.Member) (*Plan, error) { return planDowngrade(m, target, options.DropV2) }))
}

// Snapshot is Run without a change of version. It corrects the db's members, and
// clears what would stop an upgrade.
func Snapshot(request Request, options Options) ([]*Plan, error) {
	return change.Run(request, change.Each(func(m *datadir.Member) (*Plan, error) { return planSnapshot(m, options.DropV2) }))
}

// Undo takes back the last change to each data dir, unless etcd has moved on since.
func Undo(request Request) ([]*Plan, error) { return change.Undo(request) }

// Backup writes a copy of a backup that the target restores and starts on. Of
// the request it uses only DryRun. It never overwrites output.
func Backup(m *datadir.Member, target Target, output string, request Request) (_ *Plan, err error) {
	if m.Form != datadir.BackendFile {
		return nil, fmt.Errorf("--output is for a backup file, and %s is none; a data dir is changed in place", m.Path)
	}
	if root := m.Enclosing(); root != "" {
		return nil, change.Refuse("%s is a member's own db, and its WAL may hold writes that it lacks. Downgrade the data dir, %s, in place", m.Path, root)
	}
	if err := change.RequireNew(output); err != nil {
		return nil, err
	}
	p := &planner{checker: newChecker(m, CheckOptions{})}
	if err := p.requireSound(); err != nil {
		return nil, err
	}
	want := *m.Backend.State
	rows, err := forcesnap.StateRows(m.Backend.DB, m.Backend.State, &want, lowerRows(&want, target.Series()))
	if err != nil {
		return nil, err
	}
	plan := &Plan{
		Member: m, Command: "downgrade --target " + target.String(),
		Steps: []change.Step{{Op: change.Put, File: change.File{Name: output}, What: "a copy with a new SHA-256 trailer, and " + text.Count(len(rows), "row") + " changed", Rows: rows}},
		Notes: []string{fmt.Sprintf("Restore it with the tools of etcd %s, into a new directory: etcdutl snapshot restore %s --data-dir NEW-DIR", target.Short(), text.Shell(output))},
	}
	if request.DryRun {
		return plan, nil
	}
	scratch, err := change.NewScratch(m.Backend.DB, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, scratch.Remove()) }()
	if err := scratch.Edit(rows); err != nil {
		return nil, err
	}
	if err := scratch.SaveBackup(output, request.Hook); err != nil {
		return nil, err
	}
	plan.Applied = true
	return plan, readBackBackup(output, target, m.Backend.Revision)
}

func readBackBackup(path string, target Target, revision int64) error {
	m, err := datadir.Open(path, datadir.Options{})
	if err != nil {
		return err
	}
	defer m.Close()
	report, err := Check(m, Target{Version: target.Version}, CheckOptions{})
	if err == nil && (report.Verdict != OK || m.Backend.Revision != revision) {
		err = change.Refuse("%s did not read back as planned; do not use it", path)
	}
	return err
}

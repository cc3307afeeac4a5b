// Package downgrade says whether an etcd release will start on a member's files,
// and changes the files so that it will.
//
// [CheckContext] follows the start of one exact release: the snapshot that it picks,
// where it takes the members and the version from, the entries that it replays,
// and each fatal check on the way. [RunContext] covers what it would die on with a
// forced snapshot.
package downgrade

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/launch"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// ParseTarget reads "3.5", "v3.5.21", a build such as "3.5.15-0", or an image with such a tag.
// A bare minor stands for its newest known patch.
func ParseTarget(text string) (version.Target, error) { return release.ParseTarget(text) }

// Verdict is about one member, given a quorum of compatible peers, and taking
// the tail of its log as committed.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Blocked means that etcd dies or hangs.
	Blocked Verdict = "blocked"
	// Unsafe means that etcd starts, but with the wrong members, lost data or the like.
	Unsafe Verdict = "unsafe"
)

// Report is the answer for one target.
type Report struct {
	Target   version.Version `json:"target"`
	Verdict  Verdict         `json:"verdict"`
	Findings verify.Findings `json:"findings"`
	// OtherPatches are the patches of a bare minor that get another verdict.
	OtherPatches []PatchVerdict `json:"other_patches,omitempty"`
}

// PatchVerdict is the verdict for a run of patch releases.
type PatchVerdict struct {
	First   version.Version `json:"first"`
	Last    version.Version `json:"last"`
	Verdict Verdict         `json:"verdict"`
}

// CheckOptions adjust [CheckContext].
type CheckOptions struct {
	// MaxLearners is --max-learners of 3.6 and later, or its like in a fork of 3.5. 0 means etcd's default, 1.
	MaxLearners int
	// Launch, if set, is how etcd will be started. Without it, the verdict is for a start
	// with default flags, as the user who owns the data dir.
	Launch *launch.Config
	// Exam, if set, is an exam of the same member, whose pass over the db is then shared.
	Exam *verify.Exam

	// mayBeCopy leaves out whether etcd would find the files where they lie.
	mayBeCopy bool
}

// CheckContext says whether a release will start on a data dir and keep running. For a
// backup it answers for the data dir that a restore would make. It includes
// package verify's checks.
func CheckContext(ctx context.Context, m *datadir.Member, target version.Target, options CheckOptions) (*Report, error) {
	return newChecker(m.WithContext(ctx), options).report(target)
}

// CheckAllContext is [CheckContext] for each known minor, oldest first.
func CheckAllContext(ctx context.Context, m *datadir.Member, options CheckOptions) ([]*Report, error) {
	c := newChecker(m.WithContext(ctx), options)
	var reports []*Report
	for _, newest := range release.Known() {
		report, err := c.report(version.Target{Version: newest, Bare: true})
		if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	return reports, nil
}

// EmptyReportFor is the answer for a directory that etcd has not yet used. It judges the flags.
func EmptyReportFor(ctx context.Context, target version.Target, path string, config *launch.Config) (*Report, error) {
	findings, err := checkFlags(ctx, config, target, true)
	place, isStranded := Stranded(path, config)
	if !isStranded {
		place = verify.Finding{ID: FirstBoot, Severity: verify.Info, File: path, Message: "There is no data yet, so etcd would start a new member.", Remedy: "Nothing to do."}
	}
	if change.HasStagedFiles(path) {
		place = verify.Finding{
			ID: Unfinished, Severity: verify.Error, Effect: verify.RunsWrong, File: path, Remedy: "Run that command again.",
			Message: "`restore` or `member replace` was interrupted here, and etcd would start a new member with no data.",
		}
	}
	findings = append(findings, place)
	own := config.List("initial-advertise-peer-urls")
	// The list has an item for each URL, and the others are taken to have no more than this member.
	others := (len(config.List("initial-cluster")) - 1) / max(len(own), 1)
	findings = append(findings, checkCertificates(config, own, others)...)
	if f, found := unwritable(path, config); found {
		findings = append(findings, f)
	}
	if others > 0 && config.Value("initial-cluster-state") != "existing" {
		findings = append(findings, verify.Finding{
			ID: Wiped, Severity: verify.Warning, File: path, EtcdSays: "has already been bootstrapped",
			Message: "If this member has run before and its files were wiped, the other members turn it away.", Remedy: RejoinWiped,
		})
	}
	return &Report{Target: target.Version, Verdict: verdictOf(findings), Findings: findings.Sorted()}, err
}

// RejoinWiped says how a member that has lost all its files gets back into its cluster.
const RejoinWiped = "While the others run, `etcdmend member replace` gives it new files, on which it starts with its old flags."

type checker struct {
	member  *datadir.Member
	options CheckOptions
	exam    *verify.Exam
}

func newChecker(m *datadir.Member, options CheckOptions) *checker {
	exam := cmp.Or(options.Exam, verify.NewExam(m))
	if options.Launch != nil {
		exam.RunsAs = options.Launch.User
	}
	return &checker{member: m, options: options, exam: exam}
}

func (c *checker) report(target version.Target) (*Report, error) {
	if err := release.RequireKnown(target.Version); err != nil {
		return nil, err
	}
	m := c.member
	if m.Form == datadir.Fragment {
		return nil, fmt.Errorf("%s is only a part of a data dir, and a start depends on all of it; give the data dir, or a backup", m.Path)
	}
	findings, err := c.findings(target.Version)
	if err != nil {
		return nil, err
	}
	c.prescribe(findings, target)
	report := &Report{Target: target.Version, Verdict: verdictOf(findings)}
	if target.Bare {
		if report.OtherPatches, err = c.otherPatches(target.Version, report.Verdict); err != nil {
			return nil, err
		}
	}
	report.Findings = verify.Conclude(m, append(findings, c.remarks(target, report.OtherPatches)...))
	if err := m.Context().Err(); err != nil {
		return nil, err
	}
	return report, nil
}

func (c *checker) findings(target release.Version) (verify.Findings, error) {
	damage, err := c.exam.Damage(target)
	if err != nil {
		return nil, err
	}
	surroundings, err := c.surroundings(target)
	start := c.simulate(target)
	if len(start.Errors()) == 0 { // the start is only as right as the rows that it is worked out from
		start = slices.Concat(start, c.exam.WrongVersions(target), c.exam.WrongMembers(target))
	}
	return slices.Concat(damage, start, surroundings), err
}

func (c *checker) simulate(target release.Version) verify.Findings {
	m := c.member
	if m.Form == datadir.BackendFile {
		return simulateStart(m, restored(m.Backend), target, c.options)
	}
	findings := simulateStart(m, originOf(m, target), target, c.options)
	if !startsOnWholeFiles(m, target) { // the members are then wrong because of the damage
		findings = slices.DeleteFunc(findings, func(f verify.Finding) bool {
			return f.ID == MembersWrong || f.ID == MembersStale || f.ID == MembersReplay
		})
	}
	return findings
}

func startsOnWholeFiles(m *datadir.Member, target release.Version) bool {
	if m.Log == nil {
		return false
	}
	start := m.Start(target)
	lostEntries := len(m.Log.Faults) > 0 && m.Log.Reach(start.Index) < m.Log.Last()
	logIsWhole := !lostEntries && start.Segment >= 0 && start.Gap == nil
	return logIsWhole && !start.Backend.Partial && start.Backend.ConsistentIndex >= start.Index
}

// restored is the start after `etcdutl snapshot restore`, which keeps the
// versions in the db, and replaces its members and the log.
func restored(backup *datadir.Backend) origin {
	state := *backup.State
	state.Roster = snapdb.NewRoster()
	return origin{store: snapdb.NewV2Store(), backend: &state, dbFile: backup.Path, db: backup.DB}
}

func verdictOf(findings verify.Findings) Verdict {
	verdict := OK
	for _, f := range findings.Errors() {
		if f.Effect != verify.RunsWrong {
			return Blocked
		}
		verdict = Unsafe
	}
	return verdict
}

func (c *checker) otherPatches(newest release.Version, verdict Verdict) ([]PatchVerdict, error) {
	var others []PatchVerdict
	for _, patches := range release.PatchRanges(newest) {
		findings, err := c.findings(patches.First)
		if err != nil {
			return nil, err
		}
		got := verdictOf(findings)
		last := len(others) - 1
		switch {
		case got == verdict:
		case last >= 0 && others[last].Verdict == got && others[last].Last.Patch+1 == patches.First.Patch:
			others[last].Last = patches.Last
		default:
			others = append(others, PatchVerdict{patches.First, patches.Last, got})
		}
	}
	return others, nil
}

// damage returns what a forced snapshot cannot put right. Lost .snap files it
// can, so then the files are judged for a release that reads none.
func (c *checker) damage() (verify.Findings, error) {
	findings, err := c.exam.Damage(c.member.LastRelease())
	if err == nil && findings.Errors().Has(verify.WALStartMissing, verify.SnapMissing) {
		findings, err = c.exam.Damage(release.Newest(release.V(7, 0)))
	}
	return slices.DeleteFunc(findings, func(f verify.Finding) bool { return f.ID == verify.DirWrongOwner }), err
}

// v2KeysInTheWay reports whether a snapshot would hold v2 keys that the release cannot keep.
func (c *checker) v2KeysInTheWay(target release.Version) bool {
	rules := release.RulesFor(target)
	if c.member.Log == nil || rules.KeepsV2Keys {
		return false
	}
	from := originOf(c.member, target)
	return len(from.store.UserKeys()) > 0 || from.store.HasCustomContent(rules.ToleratesEmptyV2Auth) ||
		slices.ContainsFunc(c.member.EventsIn(from.index, from.last), func(e datadir.Event) bool { return e.IsV2Write() })
}

// Package verify judges whether a member's files are sound: the WAL, the
// snapshots and the backend, each alone and against the others.
package verify

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
)

// Verdict is the outcome of verifying.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Damaged Verdict = "damaged"
)

// Report is the result of verifying one path.
type Report struct {
	Verdict Verdict `json:"verdict"`
	// Release is the minor that the report speaks for: the one that last ran.
	Release  string   `json:"release"`
	Findings Findings `json:"findings"`
	// Deep counts the values that were compared. It is nil if the db is too damaged for that.
	Deep *Comparison `json:"deep,omitempty"`
}

// Options adjust [MemberContext]. There are none at present.
type Options struct{}

// MemberContext verifies m for the release that last ran on it. It reads every page of
// the backend. Its error is for files that could not be read, never for damage.
func MemberContext(ctx context.Context, m *datadir.Member, _ Options) (*Report, error) {
	return NewExam(m.WithContext(ctx)).Report()
}

// Report is [MemberContext] for a caller that has other questions for the same exam.
func (e *Exam) Report() (*Report, error) {
	m := e.member
	version := m.LastRelease()
	findings, err := e.Damage(version)
	if err != nil {
		return nil, err
	}
	verdict := e.judged[m.Current().Backend]
	findings = slices.Concat(findings, verdict.ofVersions, verdict.ofMembers, viewsOfMembership(m))
	if len(findings.Errors()) == 0 {
		doubtFallback(m, findings)
	}
	report := &Report{Verdict: OK, Release: version.Short(), Deep: verdict.counts}
	if err := m.Context().Err(); err != nil {
		return nil, err
	}
	report.Findings = Conclude(m, findings)
	if len(report.Findings.Errors()) > 0 {
		report.Verdict = Damaged
	}
	return report, nil
}

// Conclude makes findings ready to show, worst first and with paths as the user knows them.
func Conclude(m *datadir.Member, findings Findings) Findings {
	findings = findings.Sorted()
	for i := range findings {
		f := &findings[i]
		f.File, f.Message = m.Display(f.File), m.Display(f.Message)
		if shown := m.Display(f.Remedy); shown != f.Remedy {
			f.Remedy = "Unpack the archive first. " + shown
		}
	}
	return findings
}

// Backend returns what is unsound in one backend file, which need not be m's own.
func Backend(m *datadir.Member, backend *datadir.Backend) (Findings, error) {
	ctx := m.Context()
	isCopiedOverDB := isCopiedBackup(m, backend) && backend.Path == m.Current().Backend.Path
	if backend.DB != nil && backend.DB.HasTrailer && !isCopiedOverDB {
		m = aloneWith(ctx, backend)
	}
	c := &backendChecker{checker: checker{Member: m}, backend: backend}
	err := c.run()
	return c.findings, cmp.Or(ctx.Err(), err) // a cancelled read may have passed for damage
}

// aloneWith returns a db as an input of its own.
func aloneWith(ctx context.Context, backend *datadir.Backend) *datadir.Member {
	alone := &datadir.Member{Layout: &datadir.Layout{Path: backend.Path, Form: datadir.BackendFile}, Backend: backend}
	return alone.WithContext(ctx)
}

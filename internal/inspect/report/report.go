// Package report describes a member or backup on one self-contained HTML page.
// The page names keys, but holds no values or secrets.
package report

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// rankingLength is how many prefixes, namespaces and keys the page lists.
const rankingLength = 8

// Report is what the page shows. Its text is as the files have it, unescaped.
type Report struct {
	Summary datadir.Summary `json:"summary"`
	// TimeSpan is the time that the files' clock covers.
	TimeSpan clock.Interval `json:"time_span,omitzero"`
	// Verdict is that of package verify.
	Verdict verify.Verdict `json:"verdict"`
	// Releases is empty for a part of a data dir, which no release can start on.
	Releases []Release `json:"releases"`
	Findings []Finding `json:"findings"`
	// Space is nil without a readable db.
	Space *inspect.Stats `json:"space"`
	// SpaceIncomplete is set when damage hid a part of the db.
	SpaceIncomplete bool `json:"space_incomplete"`

	Redacted bool `json:"redacted,omitempty"`

	log *logPicture
}

// Release is the verdict for the newest known patch of one minor.
type Release struct {
	Target       version.Version          `json:"target"`
	Verdict      downgrade.Verdict        `json:"verdict"`
	LastRan      bool                     `json:"last_ran"`
	OtherPatches []downgrade.PatchVerdict `json:"other_patches,omitempty"`
}

// Finding is a finding with the minors that it is about. One from package verify
// has none: it is about the files.
type Finding struct {
	verify.Finding
	Releases []string `json:"releases,omitempty"`
}

// Options adjust Build.
type Options struct {
	// Redact masks names and addresses.
	Redact bool
}

// Build examines m. Its error is for files that could not be read, never for damage.
func Build(m *datadir.Member, options Options) (*Report, error) {
	soundness, err := verify.NewExam(m).Report()
	if err != nil {
		return nil, err
	}
	r := &Report{Summary: m.Summarize(), Verdict: soundness.Verdict, Releases: []Release{}, Findings: []Finding{}}
	if r.TimeSpan, err = survey.Span(m); err != nil {
		return nil, err
	}
	for _, f := range soundness.Findings {
		r.Findings = append(r.Findings, Finding{Finding: f})
	}
	if m.Form != datadir.Fragment {
		checks, err := downgrade.CheckAllContext(m.Context(), m, downgrade.CheckOptions{})
		if err != nil {
			return nil, err
		}
		for i, check := range checks {
			r.Releases = append(r.Releases, Release{check.Target, check.Verdict, release.Known()[i] == m.LastRelease(), check.OtherPatches})
			for _, f := range check.Findings {
				r.addFinding(f, check.Target.Short())
			}
		}
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity.Rank(), b.Severity.Rank()) })
	if err := r.measure(m); err != nil {
		return nil, err
	}
	if options.Redact {
		r.redact()
	}
	if m.Log != nil && m.Log.Last() > 0 {
		r.log = drawLog(m.Log, r)
	}
	return r, nil
}

// addFinding lists once what several releases, or package verify, have in common.
func (r *Report) addFinding(f verify.Finding, minor string) {
	switch i := slices.IndexFunc(r.Findings, func(known Finding) bool { return reflect.DeepEqual(known.Finding, f) }); {
	case i < 0:
		r.Findings = append(r.Findings, Finding{f, []string{minor}})
	case r.Findings[i].Releases != nil:
		r.Findings[i].Releases = append(r.Findings[i].Releases, minor)
	}
}

func (r *Report) measure(m *datadir.Member) error {
	store, err := inspect.Open(m)
	if _, broken := errors.AsType[*snapdb.MetaError](err); broken || errors.Is(err, inspect.ErrNoBackend) {
		return nil // the findings say why
	} else if err != nil {
		return err
	}
	r.Space, err = store.Stats(rankingLength)
	r.SpaceIncomplete = len(store.Skipped.Places) > 0
	return err
}

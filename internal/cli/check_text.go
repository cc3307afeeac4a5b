package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

const nothingToDo = "Nothing to do."

// printCheck begins with the verdict, and ends with what to do.
func (a *app) printCheck(output checkOutput) {
	outcome := map[downgrade.Verdict]string{
		downgrade.OK: "will start on this", downgrade.Blocked: "will not run on this", downgrade.Unsafe: "will start on this, but wrongly",
	}[output.Verdict]
	if output.Verdict == downgrade.OK && output.Findings.Has(downgrade.MembersNeverStarted) {
		outcome += ", and then wait for a member that has never run"
	}
	a.printf("%s: etcd %s %s\n\n", paint(a, output.Verdict), output.Target, outcome)
	a.printFindings(shownFindings(output))
	if r := output.Rehearsal; r != nil {
		a.printf("rehearsal: %s\n", r.Outcome)
	}
	a.printOtherReleases(output)
	if len(output.NotCovered) > 0 {
		a.printf("not covered: %s\n", strings.Join(output.NotCovered, "; "))
	}
	a.printf("next: %s\n", text.Line(cmp.Or(nextStep(output.Findings), "Start etcd, unless it is running.")))
}

// shownFindings leaves out what an ok says in a few words, and what does not matter beside an error.
func shownFindings(output checkOutput) verify.Findings {
	return slices.DeleteFunc(slices.Clone(output.Findings), func(f verify.Finding) bool { return f.ID == downgrade.ClusterAssumed })
}

// nextStep returns the remedy of the worst finding that keeps etcd from serving, or "".
func nextStep(findings verify.Findings) string {
	for _, f := range findings {
		switch {
		case f.Severity == verify.Error && f.Command != nil:
			return text.Command(f.Command[1:]...)
		case f.Severity == verify.Error, f.ID == downgrade.MembersNeverStarted:
			return f.Remedy
		}
	}
	if i := slices.IndexFunc(findings, func(f verify.Finding) bool { return f.ID == downgrade.StartStopped }); i >= 0 {
		return findings[i].Remedy
	}
	return ""
}

// printOtherReleases gives the reasons only where another release is a way out.
func (a *app) printOtherReleases(output checkOutput) {
	var rows [][]string
	var failing []string
	for _, report := range output.Releases {
		rows = append(rows, []string{report.Target.String(), paint(a, report.Verdict), reasons(report)})
		if report.Verdict != downgrade.OK {
			failing = append(failing, report.Target.Short())
		}
	}
	switch {
	case len(failing) == 0 || len(failing) == len(rows):
	case output.Verdict == downgrade.OK:
		a.printf("other releases: not %s; --target says why\n", strings.Join(failing, ", "))
	default:
		a.printTable([]string{"ETCD", "VERDICT", "WHY"}, rows)
		a.printf("\n")
	}
}

func reasons(report *downgrade.Report) string {
	var parts []string
	for _, f := range report.Findings.Errors() {
		if !slices.Contains(parts, string(f.ID)) {
			parts = append(parts, string(f.ID))
		}
	}
	for _, other := range report.OtherPatches {
		parts = append(parts, fmt.Sprintf("(%s: %s)", release.PatchRange{First: other.First, Last: other.Last}, other.Verdict))
	}
	return text.Line(strings.Join(parts, " "))
}

// notCovered names what could still keep etcd from serving, after an ok.
func notCovered(s start, report *downgrade.Report) (parts []string) {
	switch {
	case report.Verdict != downgrade.OK:
		return nil
	case s.config == nil || len(s.config.Flags) <= 1:
		parts = append(parts, "etcd's settings and certificates (see --config)")
	case report.Findings.Has(downgrade.CertNotChecked):
		parts = append(parts, "the certificates")
	}
	if report.Findings.Has(downgrade.ClusterAssumed) {
		parts = append(parts, "the other members (give each as HOST:)")
	}
	if s.config != nil && s.config.Program != "" {
		parts = append(parts, "the unit's sandbox")
	}
	return append(parts, "the network and its ports")
}

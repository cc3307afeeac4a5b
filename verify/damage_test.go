package verify_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/verify"
)

func reportOn(t *testing.T, path string, open datadir.Options, options verify.Options) *verify.Report {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), path, open)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	report, err := verify.MemberContext(context.Background(), m, options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func listed(findings verify.Findings) string {
	var list strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&list, "\n%s %s %s: %s", f.Severity, f.ID, f.Effect, f.Message)
	}
	return list.String()
}

func findingOf(t *testing.T, report *verify.Report, id verify.ID) verify.Finding {
	t.Helper()
	i := slices.IndexFunc(report.Findings, func(f verify.Finding) bool { return f.ID == id })
	if i < 0 {
		t.Fatalf("no finding is %s:%s", id, listed(report.Findings))
	}
	return report.Findings[i]
}

// worstEffect is the one that shows, since a dead etcd cannot hang or serve.
func worstEffect(findings verify.Findings) verify.Effect {
	for _, effect := range []verify.Effect{verify.Dies, verify.Hangs, verify.RunsWrong} {
		if slices.ContainsFunc(findings, func(f verify.Finding) bool { return f.Effect == effect }) {
			return effect
		}
	}
	return ""
}

func TestNamedDamage(t *testing.T) {
	for _, c := range damage.Cases() {
		for _, minor := range damage.Minors {
			t.Run(c.Name+" on "+minor, func(t *testing.T) {
				t.Parallel()
				d, want := c.Make(t, minor)
				report := reportOn(t, d.Path, datadir.Options{}, verify.Options{})
				requireExpected(t, report, want)
			})
		}
	}
}

func requireExpected(t *testing.T, report *verify.Report, want damage.Expected) {
	t.Helper()
	f := findingOf(t, report, want.ID)
	got := want
	got.Severity, got.File, got.Offset, got.Index, got.EtcdSays = f.Severity, f.File, f.Offset, f.Index, f.EtcdSays
	verdict := verify.OK
	if want.Severity == verify.Error {
		verdict, got.Fate = verify.Damaged, damage.Fate(worstEffect(report.Findings))
	}
	if diff := cmp.Diff(want, got); diff != "" || report.Verdict != verdict {
		t.Fatalf("the verdict is %s, and the finding (-want +got):\n%s%s", report.Verdict, diff, listed(report.Findings))
	}
	if f.Remedy == "" {
		t.Fatalf("%s has no remedy", f.ID)
	}
}

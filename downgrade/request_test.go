package downgrade_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/version"
)

func TestRequestThatMakesNoSenseChangesNothing(t *testing.T) {
	dirs := threeMembers(t)
	want := contentsOf(t, dirs[0])
	withReport := func(edit func(*cluster.Report) *cluster.Report) job.Request {
		request := withReportOf(t, dirs)
		request.Reports[0] = edit(request.Reports[0])
		return request
	}
	known := target(t, "3.5")
	for words, c := range map[string]struct {
		request job.Request
		target  version.Target
	}{
		"etcd 0.0 is not known": {on(dirs...), version.Target{}},
		"etcd 3.3 is not known": {on(dirs...), version.Target{Version: version.Version{Major: 3, Minor: 3}}},
		"no data dir":           {on(), known},
		"a report is nil":       {withReport(func(*cluster.Report) *cluster.Report { return nil }), known},
		"but not a report":      {withReport(func(*cluster.Report) *cluster.Report { return &cluster.Report{} }), known},
		"report format 99": {withReport(func(r *cluster.Report) *cluster.Report {
			r.Format = 99
			return r
		}), known},
	} {
		if _, err := downgrade.RunContext(context.Background(), c.request, c.target, downgrade.Options{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	if report, err := downgrade.CheckContext(context.Background(), open(t, dirs[0]), version.Target{}, downgrade.CheckOptions{}); err == nil {
		t.Errorf("no release at all gets the verdict %s", report.Verdict)
	}
	equal(t, "the files", contentsOf(t, dirs[0]), want)
	mustDowngrade(t, withReportOf(t, dirs), "3.5", downgrade.Options{})
}

// interrupted returns three members, of which the first is half downgraded.
func interrupted(t *testing.T) []string {
	request := on(threeMembers(t)...)
	request.Hook = func(op, _ string) error {
		if op == "commit" {
			return syscall.EIO
		}
		return nil
	}
	_, err := downgrade.RunContext(context.Background(), request, target(t, "3.5"), downgrade.Options{})
	if _, ok := errors.AsType[*job.Interrupted](err); !ok {
		t.Fatalf("got %v", err)
	}
	return request.Dirs
}

func TestCancellingLeavesNoMemberChangedAlone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request := on(interrupted(t)...)
	request.Hook = func(string, string) error {
		cancel()
		return nil
	}
	_, err := downgrade.RunContext(ctx, request, target(t, "3.5"), downgrade.Options{})
	must(t, err)
	for _, dir := range request.Dirs {
		requireVerdict(t, dir, "3.5", downgrade.OK)
	}
}

func TestResumedChangeIsVettedAndOwnedUpTo(t *testing.T) {
	request := on(interrupted(t)[:2]...)
	request.Vet = func([]*job.Plan) error { return refusal.New(refusal.NotConfirmed, "not now") }
	requireRefused(t, request, "3.5", refusal.NotConfirmed)

	request.Vet = nil
	plans, err := downgrade.RunContext(context.Background(), request, target(t, "3.5"), downgrade.Options{})
	if refusal.CodeOf(err) != refusal.MembersMissing || !plans[0].Applied || !strings.Contains(err.Error(), "was made on "+request.Dirs[0]) {
		t.Errorf("got %v", err)
	}
}

func TestReportHasTheLastChangeOfAJournalElsewhere(t *testing.T) {
	request := on(fixtures.Copy(t, "v3.6"))
	request.JournalDir = t.TempDir()
	mustDowngrade(t, request, "3.5", downgrade.Options{})
	report, err := downgrade.Describe(t.Context(), open(t, request.Dirs[0]), downgrade.DescribeOptions{JournalDir: request.JournalDir})
	must(t, err)
	equal(t, "the last change", report.LastChange, &cluster.JournalEntry{Command: "downgrade --target 3.5"})
}

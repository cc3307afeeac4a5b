package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
)

// formatOne is m3 of the fixture v3.6-cluster, as the first build reported it. Never make it again.
const formatOne = "testdata/format-1.json"

func savedView(t *testing.T) *View {
	t.Helper()
	report, err := LoadReport(formatOne)
	must(t, err)
	return &View{Source: formatOne, Report: report}
}

func firstMember(t *testing.T) *View {
	t.Helper()
	m, err := datadir.Open(fixtures.Copy(t, "v3.6-cluster/m1"), datadir.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	view, err := ViewOf(t.Context(), m)
	must(t, err)
	return view
}

// A change to what is hashed would make every saved report look diverged.
func TestFormatOneStillAgreesWithTheFiles(t *testing.T) {
	t.Parallel()
	got, err := Compare(t.Context(), []*View{firstMember(t), savedView(t)}, Question{})
	must(t, err)
	if got.Verdict != OK || !got.Stable || value(got.Version) != "3.6" || got.Findings.Has(NotCompared, Unreadable) {
		t.Errorf("got %+v", got)
	}
}

func TestLoadReport(t *testing.T) {
	t.Parallel()
	content, err := os.ReadFile(formatOne)
	must(t, err)
	saved := string(content)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(saved)
	must(t, err)
	for name, c := range map[string]struct{ content, refusal string }{
		"with a BOM":          {content: "\ufeff" + saved},
		"in UTF-16":           {content: wide},
		"with stderr after":   {content: saved + "etcdmend: this may be incomplete\n"},
		"with a later field":  {content: `{"later":1,` + saved[1:]},
		"of a newer format":   {`{"format":2,"members":"changed"} and more`, "has report format 2, and this build knows up to 1; use a newer etcdmend"},
		"cut short":           {saved[:len(saved)/2], "was cut short or edited"},
		"of another command":  {`{"verdict":"ok"}`, "is JSON, but not a report"},
		"printed as a table":  {"path  m3 (data dir)\n", "is not a report"},
		"of a failed command": {"", "is not a report"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "report")
			must(t, os.WriteFile(path, []byte(c.content), 0o600))
			got, err := LoadReport(path)
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) {
					t.Errorf("got %v, want %q", err, c.refusal)
				}
				return
			}
			must(t, err)
			want := savedView(t).Report
			// This report has no time of its own, so it takes its file's.
			got.File, got.Time = want.File, want.Time
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("it reads differently (-want +got):\n%s", diff)
			}
		})
	}
}

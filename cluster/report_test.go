package cluster

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are m3 of the fixture v3.6-cluster, as the first build of each format reported it. Never make them again.
const (
	formatOne = "testdata/format-1.json"
	formatTwo = "testdata/format-2.json"
)

func savedView(t *testing.T, path string) *View {
	t.Helper()
	report, err := LoadReport(path)
	must(t, err)
	return &View{Source: path, Report: report}
}

func fixtureView(t *testing.T, name string) *View {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), fixtures.Copy(t, name), datadir.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	view, err := ViewOf(t.Context(), m)
	must(t, err)
	return view
}

// A change to what is hashed would make every saved report look diverged.
func TestSavedFormatsStillAgreeWithTheFiles(t *testing.T) {
	t.Parallel()
	// Format 1 has nothing on leases, so it cannot earn an ok.
	for path, want := range map[string]Verdict{formatOne: Unproved, formatTwo: OK} {
		views := []*View{fixtureView(t, "v3.6-cluster/m1"), fixtureView(t, "v3.6-cluster/m2"), savedView(t, path)}
		got, err := Compare(t.Context(), views, Question{})
		must(t, err)
		if got.Verdict != want || !got.Stable || value(got.Version) != "3.6" || len(got.Findings) > 1 {
			t.Errorf("%s: got %+v", path, got)
		}
		if _, err := Agree(t.Context(), []*datadir.Member{views[0].Files}, []*Report{views[2].Report}); err != nil {
			t.Errorf("%s does not serve for a change: %v", path, err)
		}
	}
}

// The report is of the fixture v3.7-upgraded, which has users and roles. Never make it again.
func TestSavedTablesStillAgreeWithTheFiles(t *testing.T) {
	t.Parallel()
	saved, files := savedView(t, "testdata/format-2-auth.json"), fixtureView(t, "v3.7-upgraded")
	must(t, files.AddDigests(t.Context(), files.Files))
	if got := compareAuth(pair{saved, files}, []*View{saved, files}); got != (outcome{}) || len(saved.tables().Auth) == 0 {
		t.Errorf("got %+v", got)
	}
}

// Reports hold the hashes of these names.
func TestRowNamesKeepTheirWording(t *testing.T) {
	t.Parallel()
	for name, want := range map[rowName]string{
		authSwitchRow:      "the switch that turns auth on",
		leaseRow(-1):       "lease ffffffffffffffff",
		passwordRow("é"):   `the password of user "\u00e9"`,
		grantRow("u", "r"): `the grant of role "r" to user "u"`,
		permissionRow("r", []byte("a"), []byte{0}):          `the permission of role "r" from "a" to "\x00"`,
		alarmRow(snapdb.Alarm{Member: 10, Type: "NOSPACE"}): `the alarm "NOSPACE" of member a`,
	} {
		if string(name) != want {
			t.Errorf("got %s, want %s", name, want)
		}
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
		"of a newer format":   {`{"format":3,"members":"changed"} and more`, "has report format 3, and this build knows up to 2; use a newer etcdmend"},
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
			want := savedView(t, formatOne).Report
			// This report has no time of its own, so it takes its file's.
			got.File, got.Time = want.File, want.Time
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("it reads differently (-want +got):\n%s", diff)
			}
		})
	}
}

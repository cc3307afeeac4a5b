package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// ReportFormat is the format of a report with digests, and the newest that opens.
// A report without digests has the format of its Summary.
const ReportFormat = 2

// maxReportSize is far above a report's, which has a few hundred kilobytes with digests, and 35 bytes for each lease.
const maxReportSize = 64 << 20

// Report is what `inspect -w json` prints: all that judging a cluster needs to
// know of one member, without its keys or values.
type Report struct {
	datadir.Summary
	// Time is when the digests were made. LoadReport gives any other report the time of its file.
	Time time.Time `json:"time,omitzero"`
	// Restored says whether the log began with a restore. It is nil once that start is purged.
	Restored *bool `json:"restored,omitempty"`
	// Damage has the errors that verify finds.
	Damage verify.Findings `json:"damage"`
	// Releases says what each known release does on the files.
	Releases []ReleaseVerdict `json:"releases"`
	// Terms are the stretches of the log that each leader wrote.
	Terms []Term `json:"terms"`
	// Pending are the changes of membership or version that the db does not have yet.
	Pending []Change `json:"pending"`
	// LastChange is the newest entry of the member's undo journal, or nil.
	LastChange *JournalEntry `json:"last_change,omitempty"`
	// Expired are the entries of that journal which can never be undone, and still keep old data.
	Expired []ExpiredEntry `json:"expired_changes,omitempty"`
	Digests *Digests       `json:"digests,omitempty"`

	// File is where LoadReport read it from.
	File string `json:"-"`
}

// ReleaseVerdict is check's verdict for a run of patch releases.
type ReleaseVerdict struct {
	First   version.Version `json:"first"`
	Last    version.Version `json:"last"`
	Verdict StartVerdict    `json:"verdict"`
	// Obstacle says why a rewrite could not make the verdict ok, or is empty.
	Obstacle string `json:"obstacle,omitempty"`
}

// StartVerdict has the values of package downgrade's Verdict.
type StartVerdict string

const (
	// Starts is the verdict for a release that starts and runs right.
	Starts StartVerdict = "ok"
	// fails is that for one that dies or hangs.
	fails StartVerdict = "blocked"
)

// Term is the entries of one term.
type Term struct {
	Term  uint64 `json:"term"`
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Change is a conf change, or a change of the version or the downgrade flag.
type Change struct {
	Index uint64       `json:"index"`
	Kind  entries.Kind `json:"kind"`
	// Member is set for a conf change.
	Member snapdb.ID `json:"member_id,omitempty"`
}

// JournalEntry is a change that this tool made.
type JournalEntry struct {
	Command string `json:"command"`
	// Obstacle says why it can no longer be undone, or is empty.
	Obstacle string `json:"obstacle,omitempty"`
}

// ExpiredEntry is a change that etcd has run over.
type ExpiredEntry struct {
	Command string `json:"command"`
	// Journal is the entry's folder, and Size the bytes in it.
	Journal string    `json:"journal"`
	Size    int64     `json:"size"`
	Time    time.Time `json:"time"`
}

// String gives the entry's place, size and age.
func (e ExpiredEntry) String() string {
	return fmt.Sprintf("%s keeps %s from `%s`, %s", e.Journal, text.Size(e.Size), e.Command, humanize.Time(e.Time))
}

// NewReport examines a member. An exam of it, if not nil, shares its pass over the db.
// Releases and LastChange are left to package downgrade's Describe.
func NewReport(ctx context.Context, m *datadir.Member, exam *verify.Exam) (*Report, error) {
	r := &Report{Summary: m.Summarize(), Releases: []ReleaseVerdict{}, Terms: []Term{}, Pending: []Change{}}
	exam = cmp.Or(exam, verify.NewExam(m.WithContext(ctx)))
	findings, err := exam.Report()
	if err != nil {
		return nil, err
	}
	r.Damage = findings.Findings.Errors()
	if m.Log == nil {
		return r, nil
	}
	if m.Restored() || m.Log.First() == 1 {
		r.Restored = new(m.Restored())
	}
	for _, t := range m.Log.Terms() {
		r.Terms = append(r.Terms, Term(t))
	}
	for _, e := range m.EventsIn(m.Current().Backend.ConsistentIndex, math.MaxUint64) {
		// 3.4 leaves its consistent index behind what it has applied.
		applied := m.LastRelease().Minor == 4 && e.Index <= m.Committed()
		changesCluster := e.Kind == entries.ConfChange || e.Kind == entries.ClusterVersionSet || e.Kind == entries.DowngradeInfoSet
		if changesCluster && !applied {
			r.Pending = append(r.Pending, Change{e.Index, e.Kind, e.Member.ID})
		}
	}
	return r, nil
}

// VerdictFor returns what a release does on the member's files. A patch newer
// than the report knows is taken for the newest that it does.
func (r *Report) VerdictFor(version version.Version) (ReleaseVerdict, bool) {
	for _, v := range slices.Backward(r.Releases) {
		if v.First.Series() == version.Series() && version.AtLeast(v.First) {
			return v, true
		}
	}
	return ReleaseVerdict{}, false
}

// ErrNotReport is wrapped by LoadReport for a file that is something else, such as a backup.
var ErrNotReport = errors.New("is not a report from `etcdmend inspect -w json`")

// LoadReport reads a saved report, also as a Windows shell or an editor saves it.
func LoadReport(path string) (*Report, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() || info.Size() > maxReportSize {
		return nil, fmt.Errorf("%s %w", path, ErrNotReport)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxReportSize), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(bytes.TrimSpace(content), []byte("{")) {
		return nil, fmt.Errorf("%s %w", path, ErrNotReport)
	}
	r, err := parseReport(path, content)
	if err == nil && r.Time.IsZero() {
		r.Time = info.ModTime()
	}
	return r, err
}

func parseReport(path string, content []byte) (*Report, error) {
	// A decoder stops at the object's end, where inspect's stderr may have been saved too.
	decode := func(into any) error { return json.NewDecoder(bytes.NewReader(content)).Decode(into) }
	var version struct{ Format int }
	if decode(&version) == nil && version.Format > ReportFormat {
		return nil, newerFormat(path, version.Format)
	}
	r := &Report{File: path}
	if err := decode(r); err != nil {
		return nil, fmt.Errorf("%s was cut short or edited, so save the report again: %w", path, err)
	}
	if err := r.validate(); err != nil {
		return nil, err
	}
	return r, nil
}

func newerFormat(name string, format int) error {
	return fmt.Errorf("%s has report format %d, and this build knows up to %d; use a newer etcdmend", name, format, ReportFormat)
}

// validate is for a report that has come as JSON. It may be called on nil.
func (r *Report) validate() error {
	if r == nil {
		return errors.New("a report is nil")
	}
	name := cmp.Or(r.File, r.Path, "a report")
	switch {
	case r.Format > ReportFormat:
		return newerFormat(name, r.Format)
	case r.Format < 1 || r.Damage == nil || r.Releases == nil:
		return fmt.Errorf("%s is JSON, but not a report from `etcdmend inspect -w json`", name)
	}
	return nil
}

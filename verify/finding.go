package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
)

// ID names a kind of finding. IDs never change; docs/findings.md lists them.
type ID string

// Severity says whether a finding changes the verdict. Only an Error does.
type Severity string

// The severities, worst first.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Rank is lower for a worse severity.
func (s Severity) Rank() int { return slices.Index([]Severity{Error, Warning, Info}, s) }

// Effect is what etcd does about an Error.
type Effect string

// The effects of an error.
const (
	// Dies means that etcd exits or panics.
	Dies Effect = "dies"
	// Hangs means that etcd runs, but cannot serve.
	Hangs Effect = "hangs"
	// RunsWrong means that etcd serves, with lost data or the wrong members.
	RunsWrong Effect = "runs-wrong"
)

// Finding is one thing that is wrong, or worth knowing.
type Finding struct {
	ID       ID       `json:"id"`
	Severity Severity `json:"severity"`
	Effect   Effect   `json:"effect,omitempty"`
	Message  string   `json:"message"`
	// Remedy says what to do next. Command is the same as arguments, where one
	// command does it.
	Remedy  string   `json:"remedy"`
	Command []string `json:"command,omitempty"`

	File   string `json:"file,omitempty"`
	Offset *int64 `json:"offset,omitempty"`
	Index  uint64 `json:"index,omitempty"`
	Term   uint64 `json:"term,omitempty"`
	// Value is the version at fault, and StoredAs whether its entry is "v2" or "v3".
	Value    string `json:"value,omitempty"`
	StoredAs string `json:"stored_as,omitempty"`
	// EtcdSays is text that etcd prints about it.
	EtcdSays string `json:"etcd_says,omitempty"`
	// Count is set when this is the first of several like findings.
	Count int `json:"count,omitempty"`
	// Keys are those of the Kubernetes objects that it is about, all of them.
	Keys []string `json:"keys,omitempty"`
}

// Run sets the remedy to a command, given without the program's name.
func (f *Finding) Run(args ...string) {
	f.Command = append([]string{"etcdmend"}, args...)
	f.Remedy = text.Command(args...)
}

// Place says where the finding applies, escaped for printing. It may be empty.
func (f *Finding) Place() string {
	var parts []string
	if f.File != "" {
		parts = append(parts, text.Line(f.File))
	}
	if f.Offset != nil {
		parts = append(parts, fmt.Sprintf("offset %d", *f.Offset))
	}
	if f.Index != 0 {
		parts = append(parts, fmt.Sprintf("index %d", f.Index))
	}
	if f.Term != 0 {
		parts = append(parts, fmt.Sprintf("term %d", f.Term))
	}
	if f.StoredAs != "" {
		parts = append(parts, "stored as "+f.StoredAs)
	}
	return strings.Join(parts, ", ")
}

// Findings is a list of findings.
type Findings []Finding

// foldAfter is how many findings of one ID stand alone before the rest fold.
const foldAfter = 3

// Add appends a finding. Once there are many of its ID, they fold into the
// first, which counts them.
func (list *Findings) Add(f Finding) {
	like := func(other Finding) bool {
		return other.ID == f.ID && other.Severity == f.Severity && other.Effect == f.Effect
	}
	alike := 0
	for _, other := range *list {
		if like(other) {
			alike += max(other.Count, 1)
		}
	}
	if alike < foldAfter {
		*list = append(*list, f)
		return
	}
	first := slices.IndexFunc(*list, like)
	(*list)[first].Count = alike + max(f.Count, 1)
	*list = append((*list)[:first+1], slices.DeleteFunc((*list)[first+1:], like)...)
}

// Errors returns the findings that change a verdict.
func (list Findings) Errors() Findings {
	return slices.DeleteFunc(slices.Clone(list), func(f Finding) bool { return f.Severity != Error })
}

// Has reports whether some finding has one of the IDs.
func (list Findings) Has(ids ...ID) bool {
	return slices.ContainsFunc(list, func(f Finding) bool { return slices.Contains(ids, f.ID) })
}

// Sorted returns the findings with the worst first. It is never nil.
func (list Findings) Sorted() Findings {
	sorted := append(Findings{}, list...)
	slices.SortStableFunc(sorted, func(a, b Finding) int { return cmp.Compare(a.Severity.Rank(), b.Severity.Rank()) })
	return sorted
}

// Digest sums up the errors in one sentence, and names the command that lists
// them. It is empty if there are none.
func (list Findings) Digest(m *datadir.Member) string {
	faults := list.Errors()
	if len(faults) == 0 {
		return ""
	}
	return fmt.Sprintf("the files are damaged (%s). %s For all findings, run: %s",
		faults[0].ID, faults[0].Message, text.Command(append([]string{"verify"}, m.Args()...)...))
}

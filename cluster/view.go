package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// View is one member as one source shows it.
type View struct {
	// Source is the path or URL as given.
	Source string
	// Report is nil, and Err says why, for a source that could not be read.
	*Report
	Err error
	// Live is set for a running member, whose Report has only what its API tells.
	Live *Status
	// Files, if they are at hand, let a difference be traced to its entry or key.
	Files *datadir.Member

	// locked is set for a member on another host that the same command has locked.
	locked bool
}

// ViewOf examines a member's files. The view lasts as long as m is open.
func ViewOf(ctx context.Context, m *datadir.Member) (*View, error) {
	report, err := NewReport(ctx, m, nil)
	if err != nil {
		return nil, err
	}
	return &View{Source: m.Path, Report: report, Files: m}, nil
}

// Status is what only a running member can say.
type Status struct {
	Release version.Version
	// Leader is 0 if the member has none.
	Leader snapdb.ID
	// CaughtUp is set if it has applied all that any member seen had committed.
	CaughtUp bool
	// Later is an entry that it has applied, and its revision at a later moment. It is zero if that was not asked.
	Later Reached
	// HashKV asks the member for its hash at a revision.
	HashKV func(ctx context.Context, revision int64) (keys.Hash, error)
	// Leases, and the users and roles, are nil if the member was not asked for them.
	Leases, Accounts *Listing
}

// Listing is what a running member lists, by names that are fit for a message.
type Listing struct {
	// Rows is nil if it gave no answer. Lasting are the rows that it had both before and after every member gave its Rows.
	Rows, Lasting Rows
}

// Rows is a set of leases, or of users, roles and permissions.
type Rows map[string]bool

// where returns the views that keep accepts, in a new slice.
func where(views []*View, keep func(*View) bool) []*View {
	return slices.DeleteFunc(slices.Clone(views), func(v *View) bool { return !keep(v) })
}

func (v *View) id() snapdb.ID { return value(v.MemberID) }

func (v *View) isSameMember(other *View) bool {
	return v.id() == other.id() && value(v.ClusterID) == value(other.ClusterID)
}

// isSaved reports whether the view shows only how a member was at some earlier time.
func (v *View) isSaved() bool { return v.Files == nil && v.Live == nil && !v.locked }

// isRunningLearner goes by the members, which only a learner refuses to list.
func (v *View) isRunningLearner() bool { return v.Live != nil && len(v.Members) == 0 }

// label names the member in a message.
func (v *View) label() string {
	if v.Report == nil || v.MemberID == nil {
		return text.Word(v.Source)
	}
	return fmt.Sprintf("member %s (%s)", v.id(), text.Word(v.Source))
}

// failure says why the source shows no member, and names it once.
func (v *View) failure() error {
	cause := v.Err
	switch {
	case cause == nil:
		return fmt.Errorf("%s has no WAL to say which member it is; give the whole data dir, or a report made with its WAL", v.label())
	case errors.Is(cause, datadir.ErrRunning) && strings.HasPrefix(cause.Error(), v.Source):
		return cause
	case errors.Is(cause, fs.ErrNotExist) && regexp.MustCompile(`^[^/]+:\d+$`).MatchString(v.Source):
		return fmt.Errorf("%s is no file, and a client URL starts with http:// or https://", v.label())
	}
	if pathError, ok := errors.AsType[*fs.PathError](cause); ok && pathError.Path == v.Source {
		cause = pathError.Err
	}
	if strings.HasPrefix(cause.Error(), v.Source+" ") {
		return cause
	}
	return fmt.Errorf("%s: %w", v.label(), cause)
}

func (v *View) roster() snapdb.Roster {
	roster := snapdb.NewRoster()
	for _, m := range v.Members {
		roster.Members[m.ID] = m
	}
	for _, id := range v.RemovedIDs {
		roster.Removed[id] = true
	}
	return roster
}

// knowsOf reports whether a member is, was or is about to be in the cluster.
func (v *View) knowsOf(id snapdb.ID) bool {
	roster := v.roster()
	return roster.Has(id) || roster.Removed[id] || slices.ContainsFunc(v.Pending, func(c Change) bool { return c.Kind == entries.ConfChange && c.Member == id })
}

// damage returns the findings that make what the member says unreliable.
func (v *View) damage() verify.Findings {
	// These are about the cluster or the next start, and the files that show them are sound.
	return slices.DeleteFunc(slices.Clone(v.Damage), func(f verify.Finding) bool {
		return f.ID == verify.DirWrongOwner || f.ID == verify.MemberRemoved || f.ID == verify.DBAlarm || f.ID == verify.MembersDiffer || verify.ConcernsReplay(f)
	})
}

func (v *View) sound() bool { return v.Report != nil && v.MemberID != nil && len(v.damage()) == 0 }

// Accuses reports whether this member has an alarm CORRUPT that may be about a member's db.
func (v *View) Accuses(member snapdb.ID) bool {
	return slices.ContainsFunc(v.Alarms, func(a snapdb.Alarm) bool { return a.MayAccuse(member) })
}

// IsURL reports whether a source is the client URL of a running member.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

// addDigests prepares the views of files for comparison, if there is anything to compare with.
func addDigests(views []*View) error {
	var reports []*Report
	for _, v := range views {
		if v.Report != nil && v.Live == nil {
			reports = append(reports, v.Report)
		}
	}
	for _, v := range views {
		if v.Files != nil && v.Report != nil && len(reports) > 1 {
			if err := v.AddDigests(v.Files.Context(), v.Files, reports...); err != nil {
				return err
			}
		}
	}
	return nil
}

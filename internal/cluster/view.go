package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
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

	// files is set for a PATH.
	files *datadir.Member
}

func (v *View) id() snapdb.ID { return value(v.MemberID) }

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
		return fmt.Errorf("%s has no WAL to say which member it is; give the whole data dir, or a report from `inspect --wal-dir`", v.label())
	case errors.Is(cause, datadir.ErrRunning):
		return fmt.Errorf("%w; give its client URL, or read anyway with --live", cause)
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
	// These are about the cluster, and the files that show them are sound.
	return slices.DeleteFunc(slices.Clone(v.Damage), func(f verify.Finding) bool {
		return f.ID == verify.MemberRemoved || f.ID == verify.DBAlarm || f.ID == verify.MembersDiffer
	})
}

func (v *View) sound() bool { return v.Report != nil && v.MemberID != nil && len(v.damage()) == 0 }

// Sources are opened members, saved reports and clients of running members.
type Sources struct {
	views   []*View
	clients map[int]*client // by index into views
}

// IsURL reports whether a source is the client URL of a running member.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

// Open reads each source that is a path. One that cannot be read becomes a view
// with an error: it must not keep the others from being judged.
func Open(sources []string, reading datadir.Options, access Access) (*Sources, error) {
	s := &Sources{clients: map[int]*client{}}
	for i, source := range splitURLs(sources) {
		if !IsURL(source) {
			s.views = append(s.views, openPath(source, reading))
			continue
		}
		c, err := newClient(source, access)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.views, s.clients[i] = append(s.views, &View{Source: c.url}), c
	}
	if err := addDigests(s.views); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// splitURLs takes apart lists of URLs, as etcdctl's --endpoints has them.
func splitURLs(sources []string) (split []string) {
	for _, source := range sources {
		if parts := strings.Split(source, ","); !slices.ContainsFunc(parts, func(part string) bool { return !IsURL(part) }) {
			split = append(split, parts...)
		} else {
			split = append(split, source)
		}
	}
	return split
}

func openPath(path string, reading datadir.Options) *View {
	v := &View{Source: path}
	if v.Report, v.Err = LoadReport(path); errors.Is(v.Err, errNotReport) {
		reading.WholeMember = true
		if v.files, v.Err = datadir.Open(path, reading); v.Err == nil {
			v.Report, v.Err = NewReport(v.files)
		}
	}
	return v
}

// addDigests prepares the views of files for comparison, if there is anything to compare with.
func addDigests(views []*View) error {
	var reports []*Report
	for _, v := range views {
		if v.Report != nil {
			reports = append(reports, v.Report)
		}
	}
	for _, v := range views {
		if v.files != nil && v.Report != nil && len(reports) > 1 {
			if err := v.AddDigests(v.files, reports...); err != nil {
				return err
			}
		}
	}
	return nil
}

// poll asks the running members, and returns a view for each source.
func (s *Sources) poll(ctx context.Context) []*View {
	views := slices.Clone(s.views)
	each := func(do func(i int, c *client)) {
		var polls sync.WaitGroup
		for i, c := range s.clients {
			polls.Go(func() { do(i, c) })
		}
		polls.Wait()
	}
	each(func(i int, c *client) { views[i] = c.view(ctx) })
	// The members are asked at slightly different times, so each gets a moment to reach the furthest.
	var furthest uint64
	for i := range s.clients {
		if views[i].Live != nil {
			furthest = max(furthest, views[i].committed())
		}
	}
	each(func(i int, c *client) {
		if live := views[i].Live; live != nil {
			live.CaughtUp = value(views[i].ConsistentIndex) >= furthest || c.reaches(ctx, furthest)
		}
	})
	return views
}

// Close releases the files and connections.
func (s *Sources) Close() error {
	var errs []error
	for _, v := range s.views {
		if v.files != nil {
			errs = append(errs, v.files.Close())
		}
	}
	for _, c := range s.clients {
		c.close()
	}
	return errors.Join(errs...)
}

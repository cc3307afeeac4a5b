package restore

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/change/supervisor"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/restart"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Members are the data dirs that get new files, and the means to change them.
type Members struct {
	// Hosts has one for each of the request's Dirs.
	Hosts   []site.Member
	Request job.Request
	// Command names the change in the journals. A second run with the same one finishes the first.
	Command string
	Change  func(job.Request, dispatch.Job) ([]*job.Plan, error)
	// Restart is nil if etcd is left to the user.
	Restart *restart.Restart
	// Say is told of what happens beside the plans.
	Say func(string)
}

// members is one run on them.
type members struct {
	Members
	sites []*site.Site
	plans []*job.Plan
}

func (m *members) survey(ctx context.Context) error {
	m.sites = nil
	for _, host := range m.Hosts {
		reply, err := host.Call(ctx, site.Call{Op: site.SurveyFiles})
		if err != nil {
			return err
		}
		m.sites = append(m.sites, reply.Site)
	}
	return nil
}

func (m *members) change(j dispatch.Job) error {
	plans, err := m.Change(m.Request, j)
	m.plans = append(m.plans, plans...)
	return err
}

// requireReplaceable refuses where etcd would not run on just the new files. It would apply an old log that is left beside them.
func (m *members) requireReplaceable(hasPeers bool) error {
	for i, s := range m.sites {
		name := m.Hosts[i].Name
		switch isNamed := s.WALDir != ""; {
		case s.Files.LacksMemberFolder:
			return refusal.New(refusal.UnfitHost, "nothing was changed, as snap and wal lie right in %s, where etcd does not look. Move them into a folder named member there", name)
		case s.Settings != nil && s.Settings.ForcesNewCluster && hasPeers:
			return refusal.New(refusal.UnfitHost, "nothing was changed, as the config of %s has force-new-cluster, with which it would drop the other members. Remove that setting", name)
		case s.Settings != nil && s.Settings.OtherWALDir != "":
			return refusal.New(refusal.NoWAL, "nothing was changed, as the config of %s keeps the WAL in %s", name, s.Settings.OtherWALDir)
		case s.Settings == nil && s.Files.LacksWALFolder && !isNamed:
			return refusal.New(refusal.NoWAL, "nothing was changed, as %s has no folder member/wal. If that is lost, make it anew", name)
		}
	}
	return nil
}

func (m *members) requireStopped() error {
	for i, s := range m.sites {
		if s.Locked != "" && m.Restart == nil && !m.Request.AsIfStopped {
			return fmt.Errorf("%s: %w", m.Hosts[i].Name, datadir.ErrRunning)
		}
	}
	return nil
}

// whileStopped gives a change the files as they are once etcd has stopped.
func (m *members) whileStopped(ctx context.Context, change func() error) error {
	if m.Restart == nil {
		return change()
	}
	return m.Restart.Around(ctx, func() error {
		if err := m.survey(ctx); err != nil {
			return err
		}
		return change()
	})
}

func (m *members) isUnfinished() bool {
	return slices.ContainsFunc(m.sites, func(s *site.Site) bool { return s.Replacement != nil && s.Replacement.Stage.IsUnfinished() })
}

// made returns the replacement that this command has made on all the members, or nil.
func (m *members) made() *site.Replacement {
	first := m.sites[0].Replacement
	for _, s := range m.sites {
		own := s.Replacement
		if own == nil || !own.Stage.HasNewFiles() || own.Command != m.Command || len(own.Members) != len(m.sites) || !slices.Equal(own.Members, first.Members) {
			return nil
		}
	}
	return first
}

// hasStarted reports whether etcd has run on the new files of any member.
func (m *members) hasStarted() bool {
	return slices.ContainsFunc(m.sites, func(s *site.Site) bool { return s.Replacement != nil && s.Replacement.Stage == change.Started })
}

func isSpoiled(s *site.Site) bool { return s.Replacement != nil && s.Replacement.IsSpoiled }

// isAsMade reports whether every member has this command's new files, whole, and has yet to run on them.
func (m *members) isAsMade() bool {
	return m.made() != nil && !m.hasStarted() && !slices.ContainsFunc(m.sites, isSpoiled)
}

// awaitsStart reports a run that was interrupted after its change, with etcd or its clients still to start.
func (m *members) awaitsStart() bool {
	isOwn := func(s *site.Site) bool {
		return s.Stop != nil && s.Stop.LastEntry != s.LastEntry
	}
	return m.Restart != nil && m.made() != nil && slices.ContainsFunc(m.sites, isOwn)
}

// isEtcdOn reports whether any member's supervisor is running it, or trying to.
func (m *members) isEtcdOn() bool {
	isOn := func(s supervisor.Service) bool { return s.IsEtcd() && s.WasOn }
	return slices.ContainsFunc(m.sites, func(s *site.Site) bool { return slices.ContainsFunc(s.Services, isOn) })
}

// endEarlierRun finishes an interrupted run of this command where it can, and takes back any other. It reports whether that is all.
func (m *members) endEarlierRun(ctx context.Context) (isDone bool, err error) {
	if !m.isUnfinished() {
		return false, nil
	}
	isOwn := slices.ContainsFunc(m.sites, func(s *site.Site) bool {
		return s.Replacement != nil && s.Replacement.Stage.IsUnfinished() && s.Replacement.Command == m.Command
	})
	err = m.change(dispatch.Job{FinishInstall: isOwn, Undo: !isOwn})
	// New files will do in place of those that can go neither on nor back.
	if code := refusal.CodeOf(err); code == refusal.MovedOn || code == refusal.JournalIncomplete {
		m.Say(text.Line("an interrupted change is left as it is: " + err.Error()))
		return false, nil
	}
	if err != nil || m.Request.DryRun {
		return true, err
	}
	if err := m.survey(ctx); err != nil {
		return true, err
	}
	return isOwn && m.made() != nil, nil
}

// reportMade stands in for the plans of a run that has nothing left to change.
func (m *members) reportMade() {
	for _, name := range m.Request.Dirs {
		member := &datadir.Member{Layout: &datadir.Layout{Path: name}}
		m.plans = append(m.plans, &job.Plan{Member: member, Command: m.Command, Notes: []string{"An earlier run has made this change."}})
	}
}

func (m *members) seat(i int, id snapdb.ID) newdir.Seat {
	seat := newdir.Seat{Name: m.Request.Dirs[i], ID: id, LastIndex: m.sites[i].Files.LastIndex}
	if settings := m.sites[i].Settings; settings != nil {
		seat.User = settings.User
	}
	return seat
}

// freshest returns the member with the newest log, or -1 if none has any files.
func (m *members) freshest() int {
	best := -1
	rank := func(f site.Files) []uint64 { return []uint64{f.LastTerm, f.LastIndex} }
	for i, s := range m.sites {
		if !s.Files.IsEmpty && (best < 0 || slices.Compare(rank(s.Files), rank(m.sites[best].Files)) > 0) {
			best = i
		}
	}
	return best
}

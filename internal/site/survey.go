package site

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/supervisor"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// Site is a member's files and settings, in brief.
type Site struct {
	Dir, WALDir string
	// Locked says who is running on the files, or is empty.
	Locked       string
	Distribution launch.Distribution

	// Settings is nil if no config of the host names the data dir.
	Settings *Settings
	Files    Files
	// LastEntry is the folder of the journal's last change, or is empty. Replacement is nil unless that change is one.
	LastEntry   string
	Replacement *Replacement
	// Stop and Intent are what an interrupted command has left, or nil.
	Stop   *Stop
	Intent *Intent

	// Services are the clients and then etcd. Unsupervised, unless it is empty, says why they cannot be restarted.
	Services     []supervisor.Service
	Unsupervised string
	// Rewrites are the changes that the manifest needs for the call's target.
	Rewrites []string
}

// Settings are a part of the host's config. Each is zero where that does not give it.
type Settings struct {
	Name     string
	PeerURLs []string
	// OtherWALDir is the config's, if the user has not named that folder.
	OtherWALDir string
	User        *int
	Release     version.Version
	// ForcesNewCluster is set if etcd would drop the other members at its start.
	ForcesNewCluster bool
}

// Files is what the data dir has. The IDs are 0 without a WAL.
type Files struct {
	IsEmpty bool
	// LacksWALFolder is set if it has other files of etcd's, and no folder for a WAL.
	LacksWALFolder bool
	// LacksMemberFolder is as in [datadir.Layout].
	LacksMemberFolder   bool
	ClusterID, MemberID snapdb.ID
	Members             []snapdb.Member
	LastTerm, LastIndex uint64
	// Revision is the db's.
	Revision int64
	// HighestRevision is as in package proof. It also covers what the journal has of earlier clusters.
	HighestRevision int64
}

// Self returns the member whose files they are, which is zero if they do not say.
func (f Files) Self() snapdb.Member {
	for _, m := range f.Members {
		if m.ID == f.MemberID {
			return m
		}
	}
	return snapdb.Member{}
}

// Replacement is one in a journal.
type Replacement struct {
	job.Replacement
	Command string
	Stage   change.Stage
	// OldFiles is the folder that has them, or is empty if there were none.
	OldFiles string
	// IsSpoiled is set if the new files were damaged before etcd could run on them.
	IsSpoiled bool
}

func (l *local) survey(ctx context.Context, call Call) (s *Site, err error) {
	m, err := l.open(ctx, true)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	s = &Site{Dir: l.Dir, WALDir: l.WALDir, Distribution: launch.DistributionOf(l.Dir), Settings: l.settings(ctx), Files: filesOf(m)}
	// etcd ignores the advertised URL after its first start, so that may be stale.
	if s.Settings != nil && l.listensAt(s.Files.Self().PeerURLs) && !l.listensAt(s.Settings.PeerURLs) {
		s.Settings.PeerURLs = nil
	}
	if m.Running {
		s.Locked = m.LockError().Error()
	}
	if call.Op == SurveyFiles {
		if s.Files.HighestRevision, err = proof.HighestRevision(m); err != nil {
			return nil, err
		}
	}
	last, err := l.readJournal(ctx, m, s)
	if err != nil {
		return nil, err
	}
	if call.Op == SurveyFiles && s.Replacement != nil && s.Replacement.Stage == change.Replaced && !m.Running {
		if s.Replacement.IsSpoiled, err = isSpoiled(m, last); err != nil {
			return nil, err
		}
	}
	if err := l.findServices(ctx, s, call.Target); err != nil {
		s.Unsupervised = err.Error()
	}
	return s, nil
}

func (l *local) settings(ctx context.Context) *Settings {
	config := l.config()
	if config == nil {
		return nil
	}
	s := &Settings{User: config.User, Release: config.Release(ctx)}
	s.ForcesNewCluster, _ = strconv.ParseBool(config.Value("force-new-cluster")) // etcd dies on any other value
	if own := l.found.WALDir; own != "" && filepath.Clean(own) != filepath.Clean(l.layout.WALDir) && !disk.SameFile(own, l.layout.WALDir) {
		s.OtherWALDir = own
	}
	if !config.IsUnresolved("name") {
		s.Name = config.Value("name")
	}
	if !config.IsUnresolved("initial-advertise-peer-urls") {
		s.PeerURLs = config.List("initial-advertise-peer-urls")
	}
	return s
}

// listensAt reports whether the config surely has a listener for one of some peer URLs.
func (l *local) listensAt(peerURLs []string) bool {
	for _, listener := range l.config().List("listen-peer-urls") {
		scheme, port, isAnyHost := strings.Cut(listener, "0.0.0.0")
		isServed := func(url string) bool {
			return url == listener || (isAnyHost && strings.HasPrefix(url, scheme) && strings.HasSuffix(url, port))
		}
		if slices.ContainsFunc(peerURLs, isServed) {
			return true
		}
	}
	return false
}

func filesOf(m *datadir.Member) Files {
	f := Files{IsEmpty: m.IsEmpty(), ClusterID: m.ClusterID(), MemberID: m.ID(), Revision: m.Current().Backend.Revision}
	_, err := os.Stat(m.WALDir)
	f.LacksWALFolder, f.LacksMemberFolder = !f.IsEmpty && err != nil, m.LacksMemberFolder()
	if m.Log != nil {
		f.LastIndex, f.LastTerm = m.Log.Last(), m.Log.LastTerm()
	}
	f.Members = m.ClusterAt(max(f.LastIndex, m.Committed())).Roster.List()
	return f
}

func isSpoiled(m *datadir.Member, replacement *change.Change) (bool, error) {
	if replacement.HasRottenDB(m) {
		return true, nil
	}
	findings, err := verify.NewExam(m).Damage(m.LastRelease())
	isDamage := func(f verify.Finding) bool { return f.ID != verify.DBAlarm && f.ID != verify.DirWrongOwner }
	return slices.ContainsFunc(findings.Errors(), isDamage), err
}

// readJournal returns its last change, or nil.
func (l *local) readJournal(ctx context.Context, m *datadir.Member, s *Site) (last *change.Change, err error) {
	changes, err := change.ListAny(m, l.JournalDir)
	if err != nil {
		return nil, err
	}
	for _, c := range changes {
		last = c.Change
		s.Files.HighestRevision = max(s.Files.HighestRevision, c.Before.DB.Revision)
		// The cluster that a restore made has used its revisions, though its db may be lost by now.
		if c.Expired || c.Stage == "" {
			s.Files.HighestRevision = max(s.Files.HighestRevision, c.After.DB.Revision)
		}
		s.LastEntry, s.Replacement = filepath.Base(c.Dir), nil
		if c.Stage != "" {
			s.Replacement = &Replacement{Replacement: *c.Replacement, Command: c.Command, Stage: c.Stage}
		}
		if c.Stage != "" && c.SavedDB() != "" {
			s.Replacement.OldFiles = c.Dir
		}
	}
	var stopErr error
	s.Stop, stopErr = l.pendingStop(ctx)
	s.Intent, err = l.intentMemo().Read()
	return last, errors.Join(stopErr, err)
}

func (l *local) findServices(ctx context.Context, s *Site, target string) error {
	etcd, err := supervisor.Etcd(ctx, l.found)
	if err != nil {
		return err
	}
	s.Services = append(supervisor.Clients(ctx), etcd)
	if target != "" && etcd.Kind == supervisor.Pod {
		_, s.Rewrites, err = supervisor.Retarget(l.found, target)
	}
	return err
}

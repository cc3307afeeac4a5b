// Package site is a member's side of a restore, a replacement or a restart: what its host can tell, and
// what it can do beside changing the data dir. A [Call] is data, so that host may be another one.
package site

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/launch"
)

// Member is one that the user has named, seen from the host of the command.
type Member struct {
	Name  string
	IsFar bool
	Call  func(context.Context, Call) (Reply, error)
}

// Op is what a call asks for.
type Op string

// The calls. Each may be repeated.
const (
	// Survey returns a [Site]. SurveyFiles also reads how far the revision has come.
	Survey      Op = "survey"
	SurveyFiles Op = "survey files"
	// CountLater returns the writes that follow Call.Mark.
	CountLater Op = "count later"
	// Intend writes Call.Intent, or with nil drops it.
	Intend Op = "intend"

	// StopClients writes Call.Stop first. The others act on what that has.
	StopClients Op = "stop clients"
	StopEtcd    Op = "stop etcd"
	// Prepare readies the manifest for Call.Target, and checks the start.
	Prepare   Op = "prepare"
	StartEtcd Op = "start etcd"
	// Await waits until etcd serves.
	Await        Op = "await"
	StartClients Op = "start clients"
	// PutBack starts what was on, in place of all that follows StopEtcd. Revert first takes back what Prepare wrote.
	PutBack Op = "put back"
	Revert  Op = "revert"
)

// Call has the fields that its Op names.
type Call struct {
	Op Op
	// Target is a release or an image that etcd is to start as, or is empty.
	Target string
	Mark   Mark
	Intent *Intent
	Stop   *Stop
	// Limit bounds a wait.
	Limit time.Duration
}

// Reply has the field that suits its call.
type Reply struct {
	Site  *Site
	Later *Later
	// Obstacle is the first error of a check, or is empty.
	Obstacle string
}

// Place is where a member's files are on its host. Without a Dir, it is the host's own etcd.
type Place struct {
	Dir, WALDir, JournalDir string
	Hook                    job.Hook
}

// local is a place, with its etcd looked up.
type local struct {
	Place
	layout *datadir.Layout
	// found is nil if no config of this host names the data dir.
	found *launch.Found
}

// Answer makes a call on this host.
func (p Place) Answer(ctx context.Context, call Call) (reply Reply, err error) {
	l, err := p.lookUp()
	if err != nil {
		return reply, err
	}
	switch call.Op {
	case Survey, SurveyFiles:
		reply.Site, err = l.survey(ctx, call)
	case CountLater:
		reply.Later, err = l.countLater(ctx, call.Mark)
	case Intend:
		err = l.intend(call.Intent)
	case Prepare:
		return l.prepare(ctx, call.Target)
	default:
		err = l.supervise(ctx, call)
	}
	return reply, err
}

func (p Place) lookUp() (l *local, err error) {
	l = &local{Place: p}
	if p.Dir != "" {
		l.found = launch.FindFor(p.Dir)
	} else if err := l.findOwn(); err != nil {
		return nil, err
	}
	l.layout, err = datadir.LocateDir(l.Dir, l.WALDir)
	if err == nil && l.layout.Form != datadir.Directory {
		err = fmt.Errorf("%s %w", l.Dir, change.ErrNotADataDir)
	}
	return l, err
}

func (l *local) findOwn() (err error) {
	if l.found, err = launch.Find(); err != nil {
		return err
	}
	l.Dir, l.WALDir = l.found.DataDir, cmp.Or(l.WALDir, l.found.WALDir)
	return l.found.RequireDataDir()
}

func (l *local) open(ctx context.Context, withoutKeys bool) (*datadir.Member, error) {
	m, err := datadir.OpenContext(ctx, l.Dir, datadir.Options{WALDir: l.WALDir, Live: true, WithoutKeys: withoutKeys, MayBeEmpty: true})
	if err != nil {
		return nil, err
	}
	return m.WithContext(ctx), nil
}

// config may return nil.
func (l *local) config() *launch.Config {
	if l.found == nil {
		return nil
	}
	return l.found.Config
}

func (l *local) user() *int {
	if l.found == nil {
		return nil
	}
	return l.found.Config.User
}

// Intent is a member that is being replaced. Once the cluster has removed it, only this has its address.
type Intent struct {
	Name     string   `json:"name"`
	PeerURLs []string `json:"peer_urls"`
}

func (l *local) intentMemo() change.Memo[Intent] {
	return change.MemoOf[Intent]("replacing", l.layout, l.JournalDir, l.Hook)
}

func (l *local) intend(intent *Intent) error {
	if intent == nil {
		return l.intentMemo().Drop()
	}
	return l.intentMemo().Write(intent, l.user())
}

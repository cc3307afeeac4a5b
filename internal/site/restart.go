package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/supervisor"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	pollEvery = 200 * time.Millisecond
	// stopLifetime is how long a stop counts as unfinished once all that it names is on again. After that, a hand has finished it.
	stopLifetime = time.Hour
)

// Stop is what a command has stopped on a host, and has yet to see running again.
type Stop struct {
	Command string    `json:"command"`
	Time    time.Time `json:"time"`
	IsUndo  bool      `json:"undo,omitempty"`
	// LastEntry is the [Site]'s from before the command.
	LastEntry       string               `json:"last_entry"`
	Services        []supervisor.Service `json:"services"`
	RestartsKubelet bool                 `json:"restarts_kubelet,omitempty"`
	// LogEnd is where the log ended before etcd was started again.
	LogEnd uint64 `json:"log_end,omitempty"`
}

func (l *local) stopMemo() change.Memo[Stop] {
	return change.MemoOf[Stop]("stopped", l.layout, l.JournalDir, l.Hook)
}

func (l *local) pendingStop(ctx context.Context) (*Stop, error) {
	stop, err := l.stopMemo().Read()
	if stop == nil || time.Since(stop.Time).Abs() < stopLifetime {
		return stop, err
	}
	for _, s := range stop.Services {
		if isOn, err := s.IsOn(ctx); !isOn || err != nil {
			return stop, err
		}
	}
	return nil, nil
}

func (l *local) supervise(ctx context.Context, call Call) error {
	if call.Op == StopClients {
		if err := l.stopMemo().Write(call.Stop, l.user()); err != nil {
			return err
		}
	}
	stop, err := l.stopMemo().Read()
	if stop == nil {
		return err
	}
	host := supervisor.NewHost(l.Hook)
	isEtcd := supervisor.Service.IsEtcd
	isClient := func(s supervisor.Service) bool { return !s.IsEtcd() }
	each := func(act func(context.Context, supervisor.Service) error, selects func(supervisor.Service) bool) (err error) {
		for _, s := range stop.Services {
			if selects(s) && err == nil {
				err = act(ctx, s)
			}
		}
		return err
	}
	switch call.Op {
	case StopClients:
		if err := each(host.Stop, isClient); err != nil {
			return err
		}
		return awaitEnd(ctx, call.Limit, func() string { return runningClient(stop) })
	case StopEtcd:
		if err := each(host.Stop, isEtcd); err != nil {
			return err
		}
		return awaitEnd(ctx, call.Limit, func() string { return l.holder(ctx) })
	case Await:
		return l.await(ctx, stop.LogEnd, call.Limit)
	case StartEtcd:
		return each(host.Start, isEtcd)
	case Revert:
		return host.Revert()
	case StartClients:
		if err = each(host.Start, isClient); err == nil && stop.RestartsKubelet {
			err = host.RestartKubelet(ctx)
		}
	case PutBack:
		err = each(host.Start, func(s supervisor.Service) bool { return s.WasOn })
	default:
		return fmt.Errorf("there is no call %q", call.Op)
	}
	if err == nil {
		err = host.Tidy()
	}
	if err != nil {
		return err
	}
	return l.stopMemo().Drop()
}

func runningClient(stop *Stop) string {
	if i := slices.IndexFunc(stop.Services, supervisor.Service.MayRun); i >= 0 {
		return stop.Services[i].String() + " is still running"
	}
	return ""
}

// holder says who has locked the files, or returns "".
func (l *local) holder(ctx context.Context) string {
	m, err := datadir.OpenContext(ctx, l.Dir, datadir.Options{WALDir: l.WALDir, MayBeEmpty: true})
	if err == nil {
		_ = m.Close() // read-only
	}
	if errors.Is(err, datadir.ErrRunning) {
		return err.Error()
	}
	return ""
}

func awaitEnd(ctx context.Context, limit time.Duration, running func() string) error {
	var still string
	err := poll(ctx, limit, func() bool {
		still = running()
		return still == ""
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return refusal.New(refusal.Unsupervised, "after %s, %s. A static pod ends only while the kubelet runs", limit, still)
	}
	return err
}

func poll(ctx context.Context, limit time.Duration, isDone func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !isDone() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollEvery):
		}
	}
	return nil
}

func (l *local) prepare(ctx context.Context, target string) (reply Reply, err error) {
	if l.found != nil && l.found.Manifest != "" {
		if l, err = l.prepareManifest(target); err != nil {
			return reply, err
		}
	}
	if l.found == nil {
		return reply, fmt.Errorf("no config of this host names %s any more", l.Dir)
	}
	m, err := l.open(ctx, false)
	if err != nil {
		return reply, err
	}
	defer m.Close()
	stop, err := l.stopMemo().Read()
	if wasStartedEarlier := m.Running || stop == nil; wasStartedEarlier || err != nil {
		return reply, err
	}
	if m.Log != nil {
		stop.LogEnd = m.Log.Last()
	}
	if err := l.stopMemo().Write(stop, l.user()); err != nil {
		return reply, err
	}
	runs := l.config().Release(ctx)
	if runs.IsZero() || release.RequireKnown(runs) != nil {
		runs = m.LastRelease()
	}
	report, err := downgrade.CheckContext(ctx, m, version.Target{Version: runs}, downgrade.CheckOptions{Launch: l.config()})
	if err == nil && report.Verdict != downgrade.OK {
		first := report.Findings.Errors()[0]
		reply.Obstacle = text.Line(fmt.Sprintf("%s: %s %s", first.ID, first.Message, first.Remedy))
	}
	return reply, err
}

// prepareManifest returns the place with its new config.
func (l *local) prepareManifest(target string) (*local, error) {
	host := supervisor.NewHost(l.Hook)
	if err := host.Adopt(l.found.Manifest); err != nil {
		return nil, err
	}
	l, err := l.lookUp()
	if err != nil || target == "" || l.found == nil {
		return l, err
	}
	content, changes, err := supervisor.Retarget(l.found, target)
	if err == nil && len(changes) > 0 {
		err = host.Rewrite(content)
	}
	if err != nil {
		return nil, err
	}
	return l.lookUp()
}

// await needs no client. As it starts, a member sends its name through the log, and it serves once that entry is applied.
func (l *local) await(ctx context.Context, after uint64, limit time.Duration) error {
	err := poll(ctx, limit, func() bool {
		m, err := l.open(ctx, true)
		if err != nil { // etcd may be changing the files as it starts
			return false
		}
		defer m.Close()
		return m.Running && m.Log != nil && hasJoined(m, after)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return refusal.New(refusal.NotStarted, "etcd was started on %s, but does not serve after %s. Its own log says why", l.Dir, limit)
	}
	return err
}

func hasJoined(m *datadir.Member, after uint64) bool {
	upTo := m.Committed()
	// An idle 3.4 writes neither its commit index nor its db. But only a leader can have logged the entry.
	if release.RulesFor(m.LastRelease()).RowsRunAhead() {
		upTo = m.Log.Last()
	}
	isOwnName := func(e datadir.Event) bool { return e.Kind == entries.ClusterMemberAttrSet && e.Member.ID == m.ID() }
	mayCoverIt := func(s wal.Snapshot) bool { return s.Index > after }
	return slices.ContainsFunc(m.EventsIn(after, upTo), isOwnName) || slices.ContainsFunc(m.Log.CommittedSnapshots(), mayCoverIt)
}

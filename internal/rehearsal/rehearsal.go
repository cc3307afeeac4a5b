// Package rehearsal starts the user's own etcd on a copy of a member, and says what
// became of it. The copy has a real member's ID and peers, so it runs only in a network
// namespace of its own, where nothing can be reached but its own loopback.
package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Outcome is what became of a start.
type Outcome string

// The outcomes, best first.
const (
	// Served means that etcd got an entry of its own committed and applied.
	Served Outcome = "served"
	// StayedUp means that it neither served nor died. One member of several can do no better.
	StayedUp Outcome = "stayed-up"
	Died     Outcome = "died"
)

// Result is the worse of two starts, one after the other.
type Result struct {
	Outcome Outcome `json:"outcome"`
	// EtcdSays is the line of etcd's log that best explains the outcome.
	EtcdSays string `json:"etcd_says"`
	// Start is 1 or 2.
	Start int `json:"start"`
}

// Run rehearses the start that config describes. It only reads m.
func Run(ctx context.Context, m *datadir.Member, config *launch.Config) (result Result, err error) {
	if m.Form != datadir.Directory || m.Running {
		return result, fmt.Errorf("only a whole data dir at rest can be rehearsed, and %s is not one", m.Path)
	}
	if hasSocketPeer(m) {
		return result, errors.New("a member has a Unix socket as its peer URL, and no network namespace would keep the copy from it")
	}
	binary, err := exec.LookPath(config.Binary)
	if err == nil {
		binary, err = filepath.Abs(binary)
	}
	if err != nil {
		return result, err
	}
	draft, err := draft.New(m.WithContext(ctx))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()
	if err := draft.Detach(); err != nil {
		return result, err
	}
	args, env, err := arguments(config, draft.Root)
	if err != nil {
		return result, err
	}
	// A first start can leave what the second dies on.
	for start := 1; start <= 2; start++ {
		server, err := isolated(binary, args, env)
		if err != nil {
			return result, err
		}
		server.Dir = draft.Root
		result, err = watch(ctx, server, patienceWith(m, config))
		result.Start = start
		hangs := result.Outcome == StayedUp && m.SoleVoter()
		if err != nil || result.Outcome == Died || hangs {
			return result, err
		}
	}
	return result, nil
}

func hasSocketPeer(m *datadir.Member) bool {
	members := m.Current().Backend.Roster.List()
	for _, e := range m.Events {
		members = append(members, e.Member)
	}
	for _, file := range m.SnapFiles {
		if file.V2 != nil {
			members = append(members, file.V2.Roster.List()...)
		}
	}
	isSocket := func(url string) bool { return strings.HasPrefix(strings.ToLower(url), "unix") }
	return slices.ContainsFunc(members, func(member snapdb.Member) bool { return slices.ContainsFunc(member.PeerURLs, isSocket) })
}

// patience is how long a start is watched.
type patience struct {
	// toLoad is the most that reading the files may take, and toReplay what applying the log then may.
	toLoad, toReplay time.Duration
}

func patienceWith(m *datadir.Member, config *launch.Config) patience {
	const slowDisk, slowApplier = 5 << 20, 5_000 // bytes and entries a second
	var entries uint64
	size := m.Current().Backend.Size
	if m.Log != nil {
		entries = m.Log.Last() - min(m.Current().Index, m.Log.Last())
		for _, segment := range m.Log.Segments {
			size += segment.End
		}
	}
	p := patience{toLoad: time.Minute + time.Duration(size/slowDisk)*time.Second, toReplay: time.Duration(3+entries/slowApplier) * time.Second}
	if m.SoleVoter() { // it is expected to serve, so waiting longer costs nothing
		electionMs, _ := strconv.Atoi(config.Value("election-timeout"))
		p.toReplay = 4*p.toReplay + 3*time.Duration(electionMs)*time.Millisecond
	}
	return p
}

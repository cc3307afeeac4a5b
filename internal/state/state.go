// Package state reads any input at any moment.
//
// An input is a data dir, a backup, an archive or a repo, with the sources that may fill its gaps.
// [Open] opens them all, and turns a time into a revision or an index. [Input.View] then gives
// the keys at that moment, [Input.History] the writes, and [Input.Clock] the time of each write.
// Nothing here writes to an input.
package state

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// Moment names a state by at most one of its fields. The zero value is the latest state.
type Moment struct {
	Revision int64
	Index    uint64
	Time     time.Time
}

// Options say what to open, and how. The zero value reads the latest state of the path alone.
type Options struct {
	At Moment
	// ReadsHistory also fetches from a repo what came after the moment. Since, in place of
	// a moment, says where that history may begin.
	ReadsHistory bool
	Since        time.Time
	// From are the paths of backups, folders of backups, repos and other members.
	From []string

	// Files is for the path. The sources share its Stdin and UnpackedSize, and are read even if they run.
	Files datadir.Options
	// WALDirs has the folder of each source that keeps its WAL apart.
	WALDirs map[string]string
	// Fetch, unless it is nil, returns the files of a member on another host, or nil for a local path.
	Fetch func(ctx context.Context, name, walDir string) (io.ReadCloser, error)
	Repo  repo.Options
	// IsForProof also opens other stretches of a repo, as sources.
	IsForProof bool
	// Span, unless it is 0, is the only span of a repo to read.
	Span int
	// Keys decrypt Kubernetes objects, such as the Leases that tell the time. It may be nil.
	Keys *object.Keys
	// Unlock, unless it is nil, returns further keys, which the opened files themselves hold.
	Unlock func(...*datadir.Member) (*object.Keys, error)

	// Note is told which part of a repo is read, and LeftOut of each file in a folder
	// of backups that cannot be opened. Either may be nil.
	Note    func(line string)
	LeftOut func(error)
	// Spoiled is told of each backup that fails its SHA-256. If it is nil, no backup is hashed.
	Spoiled func(path string)
}

// Input is a member and its sources, opened. The caller closes it.
type Input struct {
	// Member is what the path names, or else the part of a repo among the sources that has the moment.
	Member  *datadir.Member
	Sources []*datadir.Member
	Keys    *object.Keys
	// Moment has a revision or an index, also where a time was asked for. It is zero for the latest.
	Moment clock.Moment
	// Undecided is set if a time was asked for that the files cannot tell the moment of.
	Undecided *Undecided
	Unread    Unread

	options Options
	// window is set if Member is a part of a repo.
	window *repo.Window
	// repoStamps are those of each part of a repo. times has the Leases' too, and is made on first use.
	repoStamps map[*datadir.Member]clock.Stamps
	times      *clock.Clock
	opened     []*datadir.Member
	repos      []*repo.Repo
}

// Open opens a path and its sources. Of a repo it fetches only what the moment needs.
func Open(ctx context.Context, path string, options Options) (*Input, error) {
	in := newInput(options)
	err := in.openMember(ctx, path)
	if err == nil {
		err = in.openSources(ctx)
	}
	if err == nil && !options.At.Time.IsZero() {
		err = in.resolve(options.At.Time)
	}
	return in.unlessFailed(err)
}

// OpenAmong is Open with no path. Its Member is the source with the freshest log, or else the first.
func OpenAmong(ctx context.Context, options Options) (*Input, error) {
	in := newInput(options)
	var repos []string
	in.options.From = nil
	for _, path := range options.From {
		if repo.Is(path) {
			repos = append(repos, path)
		} else {
			in.options.From = append(in.options.From, path)
		}
	}
	if err := in.openSources(ctx); err != nil {
		return in.unlessFailed(err)
	}
	slices.SortStableFunc(in.Sources, freshestFirst)
	in.Member, in.Sources = in.Sources[0], in.Sources[1:]
	in.options.From = repos
	err := in.openSources(ctx)
	if err == nil && !options.At.Time.IsZero() {
		err = in.resolve(options.At.Time)
	}
	return in.unlessFailed(err)
}

// freshestFirst is raft's order of logs.
func freshestFirst(a, b *datadir.Member) int {
	end := func(m *datadir.Member) []uint64 {
		if m.Log == nil {
			return nil
		}
		return []uint64{m.Log.LastTerm(), m.Log.Last()}
	}
	return slices.Compare(end(b), end(a))
}

// OpenLatest is for a caller that reads the member's files as they are, without a [View].
// A repo then reads as a backup of its newest moment.
func OpenLatest(ctx context.Context, path string, options Options) (*Input, error) {
	in := newInput(options)
	if !repo.Is(path) {
		return in.unlessFailed(in.openMember(ctx, path))
	}
	w, err := in.fetch(ctx, path, repo.Want{Span: options.Span})
	if err == nil {
		err = replay(w, 0, false)
	}
	if err == nil {
		in.Member, err = w.Member, in.keepWindow(ctx, w)
	}
	return in.unlessFailed(err)
}

// OpenSources opens only the sources, for a data dir that a change is about to lock. Member is nil.
func OpenSources(ctx context.Context, dir string, options Options) (*Input, error) {
	in := newInput(options)
	if slices.ContainsFunc(options.From, repo.Is) {
		// The member's log says which part of a repo is needed. If it cannot be read, the change says why.
		if m, err := datadir.OpenContext(ctx, dir, datadir.Options{WALDir: options.Files.WALDir}); err == nil {
			defer m.Close() // an open db would look like an etcd that waits for its lock
			in.Member = m
		}
	}
	err := in.openSources(ctx)
	in.Member = nil
	return in.unlessFailed(err)
}

func newInput(options Options) *Input {
	moment := clock.Moment{Revision: options.At.Revision, Index: options.At.Index}
	return &Input{Keys: options.Keys, Moment: moment, options: options, repoStamps: map[*datadir.Member]clock.Stamps{}}
}

func (in *Input) unlessFailed(err error) (*Input, error) {
	if err == nil && in.options.Unlock != nil && in.Member != nil {
		var held *object.Keys
		held, err = in.options.Unlock(in.All()...)
		in.Keys = in.Keys.With(held)
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// Close releases the files, and removes what was fetched or unpacked.
func (in *Input) Close() {
	for _, m := range in.opened {
		_ = m.Close() // read-only
	}
}

// All returns the member, and then its sources.
func (in *Input) All() []*datadir.Member { return append([]*datadir.Member{in.Member}, in.Sources...) }

// HighestRevision returns one that no client of these files has seen the like of, in any timeline of a repo.
func (in *Input) HighestRevision(ctx context.Context) (highest int64, err error) {
	if highest, err = in.HighestInRepos(ctx); err != nil {
		return 0, err
	}
	for _, m := range in.opened {
		own, err := proof.HighestRevision(m)
		if err != nil {
			return 0, err
		}
		highest = max(highest, own)
	}
	return highest, nil
}

// HighestInRepos is HighestRevision for the repos alone.
func (in *Input) HighestInRepos(ctx context.Context) (highest int64, err error) {
	for _, r := range in.repos {
		own, err := r.HighestRevision(ctx)
		if err != nil {
			return 0, err
		}
		highest = max(highest, own)
	}
	return highest, nil
}

// LaterInRepo returns how many revisions follow one in the span that Member is a part of, or 0 if it is none.
func (in *Input) LaterInRepo(revision int64) int64 {
	if in.window == nil {
		return 0
	}
	return max(in.window.LastRevision-revision, 0)
}

// LastSeenInRepo returns when the cluster was last known to be at the end of the repo's span. It is zero for any other input.
func (in *Input) LastSeenInRepo() time.Time {
	if in.window == nil {
		return time.Time{}
	}
	return in.window.LastSeen
}

// History calls visit for each write to the selected keys in any of the files, oldest first.
func (in *Input) History(query history.Query, visit func(*history.Event) error) (history.Gaps, error) {
	if in.Member.Log == nil && in.Member.Backend == nil {
		return history.Gaps{}, fmt.Errorf("%s has neither a db nor a WAL", in.Member.Path)
	}
	return history.RunWith(in.Member, in.Sources, query, func(e *history.Event) error {
		if in.window != nil && e.Unapplied { // only the base is older: the cluster has applied all that a repo has
			e.Applied, e.Unapplied = true, false
		}
		return visit(e)
	})
}

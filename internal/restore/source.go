package restore

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// source is the state to restore, judged, with the files that it came from.
type source struct {
	*state.Input
	recovered *repair.Recovered
	// scratch holds the state, and db reads it as it was judged.
	scratch *job.Scratch
	db      *datadir.Backend
	mark    site.Mark

	series  version.Version
	members []snapdb.Member
	// highest is the last revision that any of the files shows.
	highest int64
	// isChosenBackup is set if it is the one of several backups that is to be restored. The others are only evidence.
	isChosenBackup bool
	// undated are those of the others that are not shown to be older than it.
	undated []string
	// origin tells this state from others that the same command could give.
	origin string
}

// close may be called on nil.
func (s *source) close() (err error) {
	if s == nil {
		return nil
	}
	if s.db != nil && s.db.DB != nil {
		err = s.db.DB.Close()
	}
	s.Close()
	return errors.Join(err, s.scratch.Remove())
}

// pathOf returns the name by which this host opens a member's files.
func (r *restore) pathOf(i int) string {
	if r.Hosts[i].IsFar {
		return r.Hosts[i].Name
	}
	return r.sites[i].Dir
}

// memberNamed returns the member that a source is, or -1.
func (r *restore) memberNamed(name string) int {
	for i, host := range r.Hosts {
		if host.Name == name || (!host.IsFar && disk.SameFile(name, r.sites[i].Dir)) {
			return i
		}
	}
	return -1
}

func (r *restore) readsOwnFiles() bool {
	return len(r.Input.From) == 0 || slices.ContainsFunc(r.Input.From, func(name string) bool { return r.memberNamed(name) >= 0 })
}

// sources returns the options with the paths and WAL folders of those that are members.
func (r *restore) sources() (state.Options, error) {
	options := r.Input
	options.From, options.WALDirs = nil, maps.Collect(maps.All(r.Input.WALDirs))
	addMember := func(i int) {
		options.From, options.WALDirs[r.pathOf(i)] = append(options.From, r.pathOf(i)), r.sites[i].WALDir
	}
	for _, name := range r.Input.From {
		if i := r.memberNamed(name); i >= 0 {
			addMember(i)
		} else {
			options.From = append(options.From, name)
		}
	}
	for i, s := range r.sites {
		if len(r.Input.From) == 0 && !s.Files.IsEmpty {
			addMember(i)
		}
	}
	if len(options.From) == 0 {
		return options, refusal.New(refusal.NeedsSource, "nothing was changed, as no member has any files to restore from")
	}
	return options, nil
}

// isBackups reports a local file, or a folder of them. Anything else is a repo, or a member here or elsewhere.
func isBackups(path string) bool {
	if repo.Is(path) {
		return false
	}
	info, err := os.Stat(path)
	layout, _ := datadir.Locate(path, "") // which gives an archive no form
	return datadir.Backups(path) != nil || (err == nil && info.Mode().IsRegular() && layout.Enclosing() == "")
}

func (r *restore) readSource(ctx context.Context) (err error) {
	options, err := r.sources()
	if err != nil {
		return err
	}
	for i, s := range r.sites {
		if isSpoiled(s) && slices.Contains(options.From, r.pathOf(i)) {
			r.pointToEarlierFiles()
			return refusal.New(refusal.Damaged, "nothing was changed, as the new files of %s were damaged before etcd ran on them", r.Hosts[i].Name)
		}
	}
	isRepoOrBackups := func(path string) bool { return repo.Is(path) || isBackups(path) }
	repos := slices.DeleteFunc(slices.Clone(options.From), func(path string) bool { return !repo.Is(path) })
	r.source = &source{Input: &state.Input{}}
	var in *state.Input
	var choice *choice
	var laterBackups []string
	switch hasMember := slices.ContainsFunc(options.From, func(path string) bool { return !isRepoOrBackups(path) }); {
	case hasMember:
		in, err = state.OpenAmong(ctx, options)
	case len(repos) > 1:
		err = refusal.New(refusal.SourceUnclear, "nothing was changed, as only one repo can be the source")
	case len(repos) == 1:
		options.From = slices.DeleteFunc(options.From, repo.Is)
		in, err = state.Open(ctx, repos[0], options)
	default:
		if choice, err = r.chooseBackup(ctx, options); err == nil {
			r.source.highest, r.source.isChosenBackup, r.source.undated = choice.highest, true, choice.undated
			options.At, options.From, laterBackups = choice.at, choice.earlier, choice.later
			in, err = state.Open(ctx, choice.path, options)
		}
	}
	if err != nil {
		return err
	}
	r.source.Input = in
	if choice != nil {
		in.Unread.Deltas = choice.deltas
	}
	if err := r.judge(ctx); err != nil {
		if refusal.CodeOf(err) == refusal.OutOfReach && r.readsOwnFiles() {
			r.pointToEarlierFiles()
		}
		return choice.withAdvice(err)
	}
	if err := r.compareGivenUp(ctx, options, laterBackups); err != nil {
		return err
	}
	return r.source.describe(ctx)
}

func (s *source) describe(ctx context.Context) (err error) {
	if s.db, err = datadir.OpenBackend(s.scratch.Path); err != nil {
		return err
	}
	if s.mark, err = site.MarkOf(s.db); err != nil {
		return err
	}
	highest, err := s.HighestRevision(ctx)
	s.highest = max(s.highest, highest, s.db.Revision)
	s.series, s.members = s.Member.LastRelease().Series(), s.Member.ClusterAt(s.Member.Committed()).Roster.List()
	s.origin = fmt.Sprintf("revision %d, index %d, key %08x, file time %d", s.db.Revision, s.db.ConsistentIndex, crc32.ChecksumIEEE(s.mark.Key), state.FileTime(s.Member.Path).Unix())
	return err
}

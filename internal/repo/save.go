package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/refusal"
)

const (
	// joinPatience is how long a member gets to catch up with another saver, before it begins a span of its own.
	joinPatience = 2 * time.Second
	longestPause = 10 * time.Second
)

// SaveOptions say what to save.
type SaveOptions struct {
	Dir, WALDir string
	// Follow goes on until the context is done, and outlasts a repo or a member that is out of reach.
	Follow bool
	// Interval is the time between two uploads. The default is a second, or ten for S3.
	Interval time.Duration
	// BaseEvery is the longest time between two bases. A busy cluster gets them sooner.
	BaseEvery time.Duration
	// Keep, unless it is zero, has the repo pruned after each base.
	Keep Retention
	// PackSize is how many chunks make a pack. A test may lower it.
	PackSize int
	// AfterRestore takes a member with another cluster ID for the same cluster.
	AfterRestore bool
	// Say gets a sentence on each thing that happens.
	Say func(string)
	// Failing, unless it is nil, is told when the saver ceases to save, and when it saves again.
	Failing func(bool)
}

type saver struct {
	SaveOptions
	repo *Repo
	// marker is the repo's, as it was last read.
	marker header
	// trouble is the last error that was told.
	trouble string
	// pause is the time until the next try.
	pause time.Duration
	// notes outlast an outage of the repo, and drill is the last that was read.
	notes timeNotes
	drill Drill
	// savedTo is the span that was last named.
	savedTo      int
	hasTakenBase bool
	// baseError is that of the last base, until there is a newer one.
	baseError    error
	baseFailedAt time.Time
	// status is the one last stored, and watched the time of the last look for a hole.
	status              Saver
	statusTime, watched time.Time
	watchedFrom         header
	// awaitedEnd is where the newest span has stood since awaitedSince, while the member could not join it.
	awaitedEnd   uint64
	awaitedSince time.Time
}

// Save brings the repo up to date from a member. It only reads the member's files, and takes no lock.
func (r *Repo) Save(ctx context.Context, options SaveOptions) error {
	s := &saver{SaveOptions: options, repo: r, watched: time.Now()}
	s.Interval, s.BaseEvery = cmp.Or(s.Interval, r.defaultInterval()), cmp.Or(s.BaseEvery, 24*time.Hour)
	s.PackSize = cmp.Or(s.PackSize, defaultPackSize)
	if err := s.requireDataDir(); err != nil {
		return err
	}
	for {
		switch err := s.run(ctx); {
		case ctx.Err() != nil:
			return ctx.Err()
		case isRoutine(err):
			sleep(ctx, min(s.pollPeriod(), joinPatience/4))
		case err == nil || !s.Follow || s.isMisconfigured(err):
			return err
		default:
			s.complain(err)
			s.backOff(ctx)
		}
	}
}

func isRoutine(err error) bool {
	return errors.Is(err, errTooSoon) || errors.Is(err, errLookAgain) || errors.Is(err, fs.ErrExist)
}

func (s *saver) backOff(ctx context.Context) {
	s.pause = min(2*max(s.pause, s.pollPeriod()), longestPause, 10*s.Interval)
	sleep(ctx, s.pause)
}

// isMisconfigured reports a refusal that no wait can end. Once a saver has saved, it outlasts any.
func (s *saver) isMisconfigured(err error) bool {
	code := refusal.CodeOf(err)
	return code != "" && code != refusal.BehindRepo && s.savedTo == 0
}

func (r *Repo) defaultInterval() time.Duration {
	if r.isBucket() { // each upload is billed
		return 10 * time.Second
	}
	return time.Second
}

func (s *saver) pollPeriod() time.Duration { return min(s.Interval, time.Second) }

func sleep(ctx context.Context, period time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(period):
	}
}

func (s *saver) complain(err error) {
	if err.Error() != s.trouble {
		s.trouble = err.Error()
		s.tellFailing(true)
		advice := ""
		if refusal.CodeOf(err) == refusal.OtherCluster {
			advice = ". If it is the same cluster after a restore, save it once with --after-restore"
		}
		s.Say(fmt.Sprintf("cannot save, and will keep trying: %v%s", err, advice))
	}
}

func (s *saver) recovered() {
	if s.trouble != "" {
		s.trouble, s.pause = "", 0
		s.tellFailing(false)
		s.Say("saving again")
	}
}

func (s *saver) tellFailing(isFailing bool) {
	if s.Failing != nil {
		s.Failing(isFailing)
	}
}

func (s *saver) requireDataDir() error {
	layout, err := datadir.Locate(s.Dir, s.WALDir)
	if s.Follow && errors.Is(err, datadir.ErrEmpty) { // etcd has yet to start
		return nil
	} else if err != nil {
		return err
	}
	if layout.Form != datadir.Directory {
		return fmt.Errorf("%s is no data dir", s.Dir)
	}
	repo, _ := filepath.Abs(s.repo.Location)
	for _, own := range []string{layout.Root, layout.WALDir} {
		if own, _ = filepath.Abs(own); strings.HasPrefix(repo+"/", own+"/") {
			return fmt.Errorf("%s is inside %s, and would be lost with it", s.repo.Location, own)
		}
	}
	return nil
}

func (s *saver) openMember(ctx context.Context, withoutKeys bool) (*datadir.Member, error) {
	m, err := datadir.OpenContext(ctx, s.Dir, datadir.Options{WALDir: s.WALDir, Live: true, WithoutKeys: withoutKeys})
	if err != nil {
		return nil, err
	}
	if m.Log == nil || m.ClusterID() == 0 {
		return nil, errors.Join(fmt.Errorf("%s has no WAL; if it is kept elsewhere, name its folder", s.Dir), m.Close())
	}
	return m.WithContext(ctx), nil
}

// run saves for as long as the member's log simply goes on.
func (s *saver) run(ctx context.Context) error {
	if err := s.attach(ctx); err != nil {
		return err
	}
	m, err := s.openMember(ctx, true)
	if err != nil {
		return err
	}
	defer m.Close()
	spans, err := s.repo.spans(ctx)
	if err == nil {
		s.drill, err = s.repo.lastDrill(ctx)
	}
	if err != nil {
		return err
	}
	joined, at, err := s.join(ctx, m, spans)
	if err != nil {
		return err
	}
	f := &follower{saver: s, span: joined, saved: at, wasRunning: m.Running, written: s.repo.lastWriteOf(m), witness: m.ID()}
	if isNew := joined.end.Name == ""; isNew {
		if err := f.begin(ctx); err != nil {
			return err
		}
		return errLookAgain
	}
	f.isReplaced = slices.MaxFunc(spans, byRecency).Timeline != joined.Timeline
	for _, other := range spans {
		if other.Timeline == joined.Timeline && !other.pruned && other.start.Request.Index > max(f.furthest.Index, committedIndex(m)) {
			f.furthest = other.start.Request
		}
	}
	if s.savedTo != joined.number {
		s.savedTo = joined.number
		s.Say(fmt.Sprintf("saving span %d of timeline %d, from entry %d on", joined.number, joined.Timeline, at.Index+1))
	}
	return f.follow(ctx, m)
}

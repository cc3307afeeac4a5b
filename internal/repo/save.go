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
	"github.com/etcdmend/etcdmend/internal/text"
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
	// AfterRestore takes a member with another cluster ID for the same cluster.
	AfterRestore bool
	// Say gets a sentence on each thing that happens.
	Say func(string)
}

type saver struct {
	SaveOptions
	repo *Repo
	// isMade is set once the repo is known to have existed, so that it is not made again on an empty mount point.
	isMade bool
	// trouble is the last error that was told.
	trouble string
	// savedTo is the span that was last named.
	savedTo int
	// ownSpan is the ID of the span that was just begun, whose start may have no request to be known by.
	ownSpan      string
	hasTakenBase bool
}

func now() time.Time { return time.Now().UTC() }

// Save brings the repo up to date from a member. It only reads the member's files, and takes no lock.
func (r *Repo) Save(ctx context.Context, options SaveOptions) error {
	s := &saver{SaveOptions: options, repo: r}
	s.Interval, s.BaseEvery = cmp.Or(s.Interval, r.defaultInterval()), cmp.Or(s.BaseEvery, 24*time.Hour)
	if err := s.requireDataDir(); err != nil {
		return err
	}
	waitingSince, pause := now(), s.pollPeriod()
	for {
		began := now()
		err := s.run(ctx, now().Sub(waitingSince) < joinPatience)
		if !errors.Is(err, errTooSoon) {
			waitingSince = now()
		}
		if now().Sub(began) > longestPause {
			pause = s.pollPeriod()
		}
		isRoutine := errors.Is(err, errTooSoon) || errors.Is(err, errLookAgain) || errors.Is(err, fs.ErrExist)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case isRoutine:
			pause = min(s.pollPeriod(), joinPatience/4)
		case err == nil || !s.Follow || (refusal.CodeOf(err) != "" && refusal.CodeOf(err) != refusal.BehindRepo):
			return err
		default:
			s.complain(err)
			pause = min(2*pause, longestPause)
		}
		sleep(ctx, pause)
	}
}

func (r *Repo) defaultInterval() time.Duration {
	if _, isBilled := r.store.(*bucket); isBilled {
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
		s.Say(fmt.Sprintf("cannot save, and will keep trying: %v", err))
	}
}

func (s *saver) recovered() {
	if s.trouble != "" {
		s.trouble = ""
		s.Say("saving again")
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
func (s *saver) run(ctx context.Context, mayWait bool) error {
	if err := s.requireRepo(ctx); err != nil {
		return err
	}
	m, err := s.openMember(ctx, true)
	if err != nil {
		return err
	}
	defer m.Close()
	joined, at, err := s.join(ctx, m, mayWait)
	if err != nil {
		return err
	}
	f := &follower{saver: s, span: joined, saved: at, wasRunning: m.Running, written: lastWriteOf(m)}
	if isNew := joined.end.Name == ""; isNew {
		if err := f.begin(ctx); err != nil {
			return err
		}
		return errLookAgain
	}
	if s.savedTo != joined.number {
		s.savedTo = joined.number
		s.Say(fmt.Sprintf("saving span %d of timeline %d, from entry %d on", joined.number, joined.Timeline, at.Index+1))
	}
	return f.follow(ctx, m)
}

// requireRepo makes the repo if there is none. A repo is encrypted throughout, or not at all.
func (s *saver) requireRepo(ctx context.Context) error {
	r := s.repo
	marker, err := r.readHeader(ctx, markerName, "")
	if piece, ok := errors.AsType[*pieceError](err); ok && piece.isMissing && s.isMade {
		return fmt.Errorf("%s is gone", r.Location)
	} else if ok {
		marker, err = r.create(ctx)
	}
	if err != nil {
		return err
	}
	switch encrypts := len(r.Recipients) > 0; {
	case marker.Encrypted && !encrypts:
		return refusal.New(refusal.OtherEncryption, "%s is encrypted, so saving to it needs a recipient", r.Location)
	case !marker.Encrypted && encrypts:
		return refusal.New(refusal.OtherEncryption, "%s is not encrypted; begin a new repo to encrypt", r.Location)
	}
	if !s.isMade {
		err := r.write(ctx, header{Name: markerName}, onlyIfAbsent, nil)
		if err == nil {
			s.Say("this server ignores If-None-Match, so run only one saver on the repo")
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	s.isMade = true
	return nil
}

// create writes the marker, in a new repo or in one that has lost it.
func (r *Repo) create(ctx context.Context) (header, error) {
	if err := r.store.prepare(); err != nil {
		return header{}, err
	}
	names, err := r.store.list(ctx, "")
	if err != nil {
		return header{}, err
	}
	marker := header{Name: markerName, Encrypted: len(r.Recipients) > 0}
	if slices.Contains(names, spanFolder(1)) {
		first, err := r.readHeader(ctx, spanFolder(1)+"/span", "")
		if err != nil || first.Encrypted != marker.Encrypted {
			return first, err
		}
	} else if len(names) > 0 && !slices.Contains(names, markerName) {
		return marker, refusal.New(refusal.OutputExists, "%s has other files in it, such as %s; a repo needs a folder of its own", r.Location, text.Word(names[0]))
	}
	return marker, r.write(ctx, marker, replacing, nil)
}

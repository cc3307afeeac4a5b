package repo

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

// A restore replays at most this much, or as much as the db itself holds.
const (
	maxReplayBytes   = 256 << 20
	maxReplayEntries = 500_000
)

// baseRetry is the pause after a base that failed. The log is still saved meanwhile.
const baseRetry = 5 * time.Minute

// baseTaker takes bases beside the follower, so that a large one does not hold up the log.
type baseTaker struct {
	newest header
	// neededFrom is the end of a hole, which no earlier base can get past.
	neededFrom uint64
	// done is nil unless a base is being taken.
	done chan takenBase
	// logged is the follower's last chunk.
	logged atomic.Pointer[header]
}

type takenBase struct {
	header
	err error
}

func (b *baseTaker) isBusy() bool { return b.done != nil }

func (b *baseTaker) wait() {
	if b.isBusy() {
		<-b.done
	}
}

func (f *follower) needsBase() bool {
	b, saved := &f.base.newest, f.saved
	switch {
	case f.hasTakenBase && !f.Follow, time.Since(f.baseFailedAt) < min(baseRetry, f.BaseEvery):
		return false
	case b.Name == "", f.drill.condemns(b):
		return true
	case f.Follow && !f.wasRunning:
		return false
	}
	// An idle cluster's base is stored again too, in case it is damaged, or a bucket lets it expire.
	isOld := f.repo.now().Sub(cmp.Or(b.Taken, b.Seen)).Abs() > f.BaseEvery
	return isOld || (saved.Index > b.Index && (saved.Logged-b.Logged > max(maxReplayBytes, b.Size) || saved.Index-b.Index > maxReplayEntries))
}

// tendBase begins a base that is due, and takes in one that is done.
func (f *follower) tendBase(ctx context.Context) error {
	b := &f.base
	select {
	case taken := <-b.done:
		b.done = nil
		if taken.err == nil {
			b.newest = taken.header
			f.Say(fmt.Sprintf("stored a base of %s at revision %d", text.Size(taken.Size), taken.Revision))
			f.hasTakenBase, f.baseError = true, nil
			if f.Follow && f.span.number > 1 { // an older span may have come within reach
				return errLookAgain
			}
			return nil
		}
		if !f.Follow || len(f.span.bases) == 0 || errors.Is(taken.err, errLookAgain) {
			return taken.err
		}
		f.baseFailedAt, f.baseError = time.Now(), taken.err
	default:
	}
	if b.isBusy() || !f.needsBase() {
		return nil
	}
	// Another saver may have taken it.
	if stored, err := f.repo.store.list(ctx, f.span.name(basesFolder)); err == nil && len(stored) > 0 {
		if theirs, err := f.repo.readHeader(ctx, f.span.name(basesFolder, stored[len(stored)-1]), f.span.ID); err == nil && theirs.Index >= f.base.neededFrom {
			b.newest = theirs
		}
	}
	if !f.needsBase() {
		f.baseError = nil
	} else {
		b.done = make(chan takenBase, 1)
		b.logged.Store(new(f.saved))
		go func(done chan<- takenBase, since header) {
			h, err := f.takeBase(ctx, since)
			done <- takenBase{h, err}
		}(b.done, f.saved)
	}
	return nil
}

// takeBase stores a base once the log has come to it, so that a span never has a base beyond a hole.
func (f *follower) takeBase(ctx context.Context, since header) (header, error) {
	sealed, h, err := f.sealBase(ctx, since)
	if err != nil {
		return h, err
	}
	defer sealed.Close()
	if h.Index < f.span.start.Index { // the db of a member that lags
		return h, errLookAgain
	}
	for f.base.logged.Load().Index < h.Index {
		if sleep(ctx, f.pollPeriod()/4); ctx.Err() != nil {
			return h, ctx.Err()
		}
	}
	if err := f.upload(ctx, h.Name, sealed); err != nil {
		return h, err
	}
	return h, f.afterBase(ctx)
}

// afterBase stores the small files again, so that none that a restore needs is older than a base, and then prunes.
func (f *follower) afterBase(ctx context.Context) error {
	start, err := f.repo.readHeader(ctx, f.span.name("span"), f.span.ID)
	if isBroken(err) {
		start, err = f.span.start, nil
		start.Name, start.origin = f.span.name("span"), f.span.origin
	}
	if err == nil {
		err = f.write(ctx, start, replacing, nil)
	}
	if err == nil {
		err = f.write(ctx, f.marker, replacing, nil)
	}
	if err == nil {
		f.prune(ctx)
	}
	return err
}

func (s *saver) prune(ctx context.Context) {
	if s.Keep == (Retention{}) {
		return
	}
	if _, err := s.repo.Prune(ctx, s.Keep, false); err != nil && ctx.Err() == nil {
		s.Say(fmt.Sprintf("cannot prune: %v", err))
	}
}

// begin stores a new span and its first base. A member that cannot give a base begins no span.
func (f *follower) begin(ctx context.Context) error {
	sealed, h, err := f.sealBase(ctx, f.saved)
	if err != nil {
		return err
	}
	defer sealed.Close()
	start := h
	start.Name, start.Size, start.Sample = f.span.name("span"), 0, nil
	if err := f.write(ctx, start, onlyIfAbsent, nil); err != nil {
		return err
	}
	if err := f.upload(ctx, h.Name, sealed); err != nil {
		return err
	}
	f.Say(fmt.Sprintf("began span %d of timeline %d, with a base of %s at revision %d", f.span.number, f.span.Timeline, text.Size(h.Size), h.Revision))
	return nil
}

func (f *follower) upload(ctx context.Context, name string, sealed *os.File) error {
	size, err := sealed.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := f.requireSameRepo(ctx); err != nil {
		return err
	}
	return f.repo.store.put(ctx, name, io.NewSectionReader(sealed, 0, size), replacing)
}

// sealBase reads the member's db at one moment, proves it, and returns it as a temporary file.
func (f *follower) sealBase(ctx context.Context, since header) (sealed *os.File, h header, err error) {
	// A stopped member is read in place, so a start meanwhile must not go unseen.
	layout, err := datadir.Locate(f.Dir, f.WALDir)
	if err != nil {
		return nil, h, err
	}
	written := modTime(layout.DB)
	m, err := f.openMember(ctx, false)
	if err != nil {
		return nil, h, err
	}
	defer m.Close()
	db := m.Current().Backend
	if m.ClusterID() != f.span.ClusterID || since.fitTo(m) == contradicted || isDBBesideLog(m) {
		return nil, h, errLookAgain
	}
	seen := f.repo.now()
	if !m.Running {
		seen = f.repo.lastWriteOf(m)
	}
	if err := prove(m); err != nil {
		return nil, h, err
	}
	h = header{Name: f.span.baseName(db.ConsistentIndex), origin: f.span.origin, Revision: db.Revision, Seen: seen, use: since.use, Size: db.DB.Allocated()}
	h.Taken, h.Sample, h.Encrypted, h.Witness = f.repo.now(), marksFrom(db.DB, 1, sampleSize), f.marker.Encrypted, m.ID()
	if same, err := f.repo.readHeader(ctx, h.Name, f.span.ID); err == nil { // which has stood for the times since
		h.Seen, h.use, h.Witness = same.Seen, same.use, same.Witness
	}
	h.Stamps = []stamp{{Index: db.ConsistentIndex, Seen: h.Seen.UnixMicro()}}
	if logged := f.base.logged.Load(); logged != nil {
		h.Logged, h.Renewed = logged.Logged, logged.Renewed
	}
	if h.position, err = positionIn(m, db.ConsistentIndex); err != nil {
		return nil, h, err
	}
	if sealed, err = disk.Spool(h.Size / 2); err != nil {
		return nil, h, err
	}
	buffered := bufio.NewWriterSize(sealed, 256<<10)
	err = errors.Join(seal(buffered, h, &body{f.marker.Recipients, db.DB.WriteUsed}), buffered.Flush())
	if !m.Running && !modTime(layout.DB).Equal(written) {
		err = errLookAgain
	}
	if err != nil {
		return nil, h, errors.Join(err, sealed.Close())
	}
	return sealed, h, nil
}

func modTime(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// prove walks every page of the db, and holds its values against the log. Damage to the log alone does not spoil a base.
func prove(m *datadir.Member) error {
	if m.Moving {
		return errors.New("there is no room for a copy of the db; set TMPDIR to a place with more")
	}
	report, err := verify.NewExam(m).Report()
	if err != nil {
		return err
	}
	spoils := slices.DeleteFunc(report.Findings, func(f verify.Finding) bool {
		return !strings.HasPrefix(string(f.ID), "db.") || f.ID == verify.DBAlarm || f.ID == verify.DBBadFreelist || verify.ConcernsReplay(f)
	})
	if digest := spoils.Digest(m); digest != "" {
		return errors.New(digest)
	}
	if m.Current().Backend.DB == nil {
		return fmt.Errorf("%s has no db", m.Path)
	}
	return nil
}

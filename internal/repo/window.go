package repo

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/wal"
)

// Window is a part of a repo as a member in the temporary directory: a base for its db, and
// the chunks after that for its log. All that reads or rebuilds a member thus works on a repo.
type Window struct {
	// Member is for the caller to close.
	Member *datadir.Member
	Stamps clock.Stamps
	// Notes say which span this is, and what was passed over.
	Notes []string
	// LastRevision is the one that the span ends at, which may be beyond the window.
	LastRevision int64
	// LastSeen is when the cluster was last known to be at that.
	LastSeen time.Time
	// IsNewest is set if the window goes on to the newest moment of the whole repo.
	IsNewest bool

	repo *Repo
	dir  string
	// holes has the index before each run of entries that could not be read.
	holes  []uint64
	hasEnd bool
	// usedByThen is when a client is last known to have written before the wanted time.
	usedByThen time.Time
	seen       testimony
	saved      *datadir.Saved
	span       *span
	base       header
}

// LacksWhatFollows reports whether the entries after an index are damaged or missing.
func (w *Window) LacksWhatFollows(index uint64) bool { return slices.Contains(w.holes, index) }

// Open fetches what is wanted.
func (r *Repo) Open(ctx context.Context, want Want) (w *Window, err error) {
	err = r.whileTidied(ctx, everyBase, func(_ holdings, spans []*span) (isSound bool, err error) {
		w.close()
		w, err = r.openAmong(ctx, spans, want)
		return err == nil && len(w.holes) == 0, err
	})
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// close may be called on nil.
func (w *Window) close() {
	if w != nil && w.Member != nil {
		_ = w.Member.Close() // only temporary files
	}
}

func (r *Repo) openAmong(ctx context.Context, spans []*span, want Want) (*Window, error) {
	if kept, err := r.keptSpan(ctx, spans, want); err != nil {
		return nil, err
	} else if kept != nil {
		return r.openSpan(ctx, kept, Want{}, nil)
	}
	s, notes, err := r.choose(spans, want)
	if err != nil {
		return nil, err
	}
	w, err := r.openSpan(ctx, s, want, notes)
	// A base at that very revision needs no log.
	exact := slices.IndexFunc(s.bases, func(base header) bool { return base.Revision == want.Revision })
	if err == nil && len(w.holes) > 0 && exact >= 0 && !want.ToTheEnd {
		w.close()
		return r.openSpan(ctx, s, Want{Index: s.bases[exact].Index}, notes)
	}
	if err != nil {
		return w, err
	}
	w.IsNewest = w.hasEnd && s == slices.MaxFunc(spans, byRecency)
	if want.Time.IsZero() || want.IsLoose || want.Span != 0 {
		return w, nil
	}
	begunByThen := slices.DeleteFunc(slices.Clone(spans), func(other *span) bool { return cmp.Or(other.Began, other.start.Seen).After(want.Time) })
	if rival := rivalOf(s, begunByThen, w.usedByThen); rival != nil {
		return w, r.refuseRivals(s, rival, "at that time")
	}
	return w, nil
}

// noteRevision takes what a saver saw since the base. An earlier sight is no fault of a replay from there.
func (w *Window) noteRevision(h header) {
	if h.Index > w.base.Index && (h.RevisionAfter == 0 || h.RevisionAfter >= w.base.Index) {
		w.saved.AtLeast[h.Index] = max(w.saved.AtLeast[h.Index], h.Revision)
	}
	if h.RevisionAfter > w.base.Index {
		w.saved.AtMost[h.RevisionAfter] = h.Revision
	}
}

func (r *Repo) openSpan(ctx context.Context, s *span, want Want, notes []string) (w *Window, err error) {
	defer progress.Begin(ctx, "fetching from the repo", 0)()
	w = &Window{Notes: notes, LastRevision: s.end.Revision, LastSeen: s.end.Seen, repo: r, seen: testimony{}}
	w.saved = &datadir.Saved{AtLeast: map[uint64]int64{}, AtMost: map[uint64]int64{}}
	if w.dir, err = disk.MakeTemp(); err != nil {
		return nil, err
	}
	err = errors.Join(os.Mkdir(filepath.Join(w.dir, "snap"), 0o700), os.Mkdir(filepath.Join(w.dir, "wal"), 0o700))
	if err == nil {
		err = r.fetch(ctx, s, want, w)
	}
	if err != nil {
		return nil, errors.Join(err, disk.RemoveTemp(w.dir))
	}
	w.Member, err = datadir.OpenUnpacked(ctx, r.Location, w.dir, w.dir, w.saved)
	return w, err
}

func (r *Repo) fetch(ctx context.Context, s *span, want Want, w *Window) error {
	isByTime := !want.Time.IsZero()
	if isByTime {
		if err := r.readNotes(ctx, s, 0, math.MaxUint64, w.seen); err != nil {
			return err
		}
		want = want.widenedBy(w.seen)
	}
	base, err := r.fetchBase(ctx, s, want, w)
	if err != nil {
		return err
	}
	if want.EndIfLastBase && base.Name == s.bases[len(s.bases)-1].Name {
		want.LogUpTo = math.MaxUint64
	}
	last, err := r.fetchLog(ctx, s, base, want, w)
	w.hasEnd = last >= s.end.Index
	if err == nil && !isByTime {
		err = r.readNotes(ctx, s, base.Index, last, w.seen)
	}
	w.Stamps.ByIndex = w.seen.agree(base.Index, last)
	return err
}

// fetchBase falls back on an earlier base if one is damaged.
func (r *Repo) fetchBase(ctx context.Context, s *span, want Want, w *Window) (header, error) {
	for _, base := range want.bases(s) {
		if err := disk.NeedScratch(w.dir, base.Size); err != nil {
			return base, refusal.New(refusal.NoSpace, "%v", err)
		}
		_, err := r.read(ctx, base.Name, s.ID, func(_ header, content io.Reader) error {
			return writeFile(filepath.Join(w.dir, "snap", "db"), func(out io.Writer) error {
				_, err := io.Copy(out, content)
				return err
			})
		})
		if !isBroken(err) {
			w.seen.add(base)
			w.span, w.base, w.usedByThen = s, base, base.Written
			return base, err
		}
		w.Notes = append(w.Notes, err.Error())
	}
	return header{}, refusal.New(refusal.Damaged, "%s has no sound base from before that moment (%s); run: %s",
		r.Location, strings.Join(w.Notes, "; "), r.verifyCommand())
}

func writeFile(path string, content func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	return errors.Join(content(buffered), buffered.Flush(), file.Close())
}

// fetchLog writes one segment, and returns its commit index. That is the window's end even if chunks are lost, so that a rebuild misses them.
func (r *Repo) fetchLog(ctx context.Context, s *span, base header, want Want, w *Window) (last uint64, err error) {
	metadata, err := proto.Marshal(&etcdserverpb.Metadata{NodeID: new(uint64(s.MemberID)), ClusterID: new(uint64(s.ClusterID))})
	if err != nil {
		return 0, err
	}
	err = writeFile(filepath.Join(w.dir, "wal", wal.SegmentName(0, 0)), func(out io.Writer) error {
		log := wal.NewWriter(out, 0, metadata)
		if base.Term > 1 { // a snapshot of term 1 would be taken for a restore whose backup must be found
			log.Snapshot(wal.Snapshot{Index: base.Index, Term: base.Term})
		}
		log.State(wal.HardState{Term: base.Term, Commit: base.Index})
		reached, err := r.copyChunks(ctx, s, base, want, w, log)
		if !want.isMetBy(reached) {
			w.seen.add(s.end)
			w.noteRevision(s.end)
			if s.end.Index > reached.Index {
				w.lose(reached.Index, s.end.Index)
				reached.Index, reached.Term = s.end.Index, max(s.end.Term, reached.Term)
			}
		}
		last = reached.Index
		log.State(wal.HardState{Term: reached.Term, Commit: last})
		return cmp.Or(err, log.Err())
	})
	return last, err
}

func (r *Repo) copyChunks(ctx context.Context, s *span, reached header, want Want, w *Window, log *wal.Writer) (header, error) {
	if want.isMetBy(reached) {
		return reached, nil
	}
	for c := range r.chain(ctx, s, reached.Index, opened) {
		if isBroken(c.err) {
			w.Notes = append(w.Notes, c.err.Error())
			continue
		} else if c.err != nil {
			return reached, c.err
		}
		if c.First > reached.Index+1 {
			w.lose(reached.Index, c.First-1)
		}
		w.seen.add(c.header)
		w.noteRevision(c.header)
		if !c.Written.After(want.Time) {
			w.usedByThen = latest(w.usedByThen, c.Written)
		}
		for _, raw := range c.entries[max(c.First, reached.Index+1)-c.First:] {
			log.Record(wal.EntryRecord, raw)
		}
		if reached = c.header; want.isMetBy(reached) {
			break
		}
	}
	return reached, nil
}

func (w *Window) lose(after, last uint64) {
	w.holes = append(w.holes, after)
	w.Notes = append(w.Notes, "the repo lacks "+text.Span("entry", after+1, last))
}

// Replay takes the window's db to an index, or with 0 to the end of its log. It refuses a result that is not proved.
// Without keepLog, the member is then that db alone, like a backup.
func (w *Window) Replay(index uint64, keepLog bool) error {
	m := w.Member
	if index >= m.Log.State.Commit {
		index = 0
	}
	result, err := rebuild.Run(m, rebuild.Options{Goal: proof.Goal{UpTo: proof.WholeLog}, Moment: rebuild.Moment{Index: index}})
	if err != nil {
		return err
	}
	defer result.Scratch.Remove() //nolint:errcheck // only temporary files
	if result.Proof() != proof.Proved {
		return refusal.New(refusal.Lossy, "%s cannot be replayed whole: %s Run: %s", m.Path, strings.Join(result.Sentences(), " "), w.repo.verifyCommand())
	}
	dir, err := disk.MakeTemp()
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "db")
	err = os.Rename(result.Scratch.Path, path)
	if keepLog {
		path = dir
		err = errors.Join(err, os.Rename(m.Segments[0].Path, filepath.Join(dir, filepath.Base(m.Segments[0].Path))))
	}
	if err != nil {
		return errors.Join(err, disk.RemoveTemp(dir))
	}
	replayed, err := datadir.OpenUnpacked(m.Context(), m.Path, dir, path, w.saved)
	if err != nil {
		return err
	}
	w.Member = replayed
	return m.Close()
}

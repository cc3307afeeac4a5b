package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// commitPatience is how long the log may be seen to lag before that means something.
const commitPatience = 2 * time.Second

// errLookAgain is something that the whole of the member's files must explain, such as a snapshot from the leader.
var errLookAgain = errors.New("the member's files have changed")

// follower carries one member's log on in one span.
type follower struct {
	*saver
	span *span
	// saved is the last header of the span that this member's log has come to, and awaited
	// a chunk after it that another saver has stored.
	saved   header
	awaited *header
	// entries come after saved. Those up to committed may be stored.
	entries   []entry
	committed uint64
	// revision is the db's. stamps are those since the last chunk.
	revision int64
	stamps   []stamp
	// stamped is the time of the last stamp, and written that of the log's last write.
	stamped, written time.Time
	// quiet is the start of the last poll, in Unix microseconds. Whatever is read next was written after that.
	quiet      int64
	wasRunning bool
	// dbAheadSince is set while the db shows entries that the tail cannot read.
	dbAheadSince time.Time

	ticksSinceHead int
	base           baseTaker
}

type entry struct {
	index, term uint64
	raw         []byte
	quiet       int64
}

func (f *follower) last() uint64 { return f.saved.Index + uint64(len(f.entries)) }

// follow returns nil only if it was not asked to go on.
func (f *follower) follow(ctx context.Context, m *datadir.Member) error {
	ctx, cancel := context.WithCancel(ctx)
	defer f.base.wait()
	defer cancel()
	if n := len(f.span.bases); n > 0 {
		f.base.newest = f.span.bases[n-1]
	}
	f.revision = max(f.saved.Revision, 1)
	if err := f.catchUp(ctx, m); err != nil {
		return err
	}
	tail, err := m.Log.TailFrom(f.committed + 1)
	if err != nil {
		return err
	}
	defer tail.Close()
	dbPath, target := m.DB, m.Log.Last()
	_ = m.Close() // read-only; held segments would outlast their purge
	began, ticks := now(), time.Tick(f.pollPeriod())
	for polls := 0; ; polls++ {
		pollErr := f.poll(ctx, tail, dbPath)
		// A write that was just acknowledged takes a moment to show as committed.
		isDone := !f.Follow && (f.committed >= target || !f.wasRunning || now().Sub(began) > commitPatience)
		if isDue := polls%int(f.Interval/f.pollPeriod()) == 0; isDue || !f.Follow || pollErr != nil {
			if err := f.store(ctx, pollErr == nil); err != nil || pollErr != nil {
				return cmp.Or(err, pollErr)
			}
			f.recovered()
		}
		if err := f.tendBase(ctx); err != nil {
			return err
		}
		if isDone && !f.base.isBusy() {
			return f.storeHead(ctx)
		}
		if !f.Follow {
			sleep(ctx, commitPatience/20)
		} else {
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// catchUp stores what is committed already. Only the whole log tells which of two entries with one index that is.
func (f *follower) catchUp(ctx context.Context, m *datadir.Member) error {
	f.committed = f.saved.Index
	size := 0
	for raw, err := range m.Log.Entries(f.saved.Index+1, committedIndex(m)) {
		if err != nil {
			return err
		}
		f.entries = append(f.entries, entry{index: raw.Index, term: raw.Term, raw: slices.Clone(raw.Raw)})
		f.committed = raw.Index
		if size += len(raw.Raw); size > maxChunkSize {
			size = 0
			if err := f.storeCommitted(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// poll reads what is new. The WAL's commit index lags until the next write, so the db's index counts too.
func (f *follower) poll(ctx context.Context, tail *wal.Tail, dbPath string) error {
	began := now()
	db := stateOf(dbPath) // first, so that the log then has all that the db has
	size := 0
	err := tail.Read(func(r *wal.Record) error {
		if size += len(r.Data); size > maxChunkSize {
			size = 0
			if err := f.storeCommitted(ctx); err != nil {
				return err
			}
		}
		return f.take(r)
	})
	if errors.Is(err, wal.ErrChanged) {
		return errLookAgain
	} else if err != nil {
		return err
	}
	if db.ConsistentIndex <= f.last() {
		f.committed, f.revision = max(f.committed, db.ConsistentIndex), max(f.revision, db.Revision)
		f.dbAheadSince = began
	} else if f.dbAheadSince.IsZero() {
		f.dbAheadSince = began
	}
	f.quiet = began.UnixMicro()
	isRunning, err := disk.SegmentLocked(tail.Path())
	f.written = lastWrite(tail.Path())
	if isRunning || f.committed > f.lastStamped() {
		f.addStamp()
	}
	// A sole voter that has stopped is sure to commit its tail, and one that starts may be another.
	if err != nil || isRunning != f.wasRunning || began.Sub(f.dbAheadSince) > commitPatience {
		return errLookAgain
	}
	return nil
}

// stateOf is empty for a db that cannot be read just now.
func stateOf(path string) *snapdb.State {
	db, err := snapdb.OpenLive(path)
	if err != nil {
		return &snapdb.State{}
	}
	defer db.Close()
	state, err := db.ReadState()
	if err != nil || state.Partial {
		return &snapdb.State{}
	}
	return state
}

// take follows raft's rules: an entry replaces those from its index on, and a leader's snapshot all of them.
func (f *follower) take(r *wal.Record) error {
	switch r.Type {
	case wal.EntryRecord:
		var e wal.Entry
		err := r.Entry(&e)
		switch {
		case err != nil:
			return fmt.Errorf("an entry at offset %d of the WAL does not decode: %w", r.Offset, err)
		case e.Index > f.last()+1, e.Index <= f.committed && !f.mayHave(e.Index, e.Term):
			return errLookAgain
		case e.Index > f.committed:
			f.entries = append(f.entries[:e.Index-f.saved.Index-1], entry{e.Index, e.Term, slices.Clone(e.Raw), f.quiet})
		}
	case wal.StateRecord:
		state, err := r.HardState()
		if err != nil || state.Commit > f.last() {
			return errLookAgain
		}
		f.committed = max(f.committed, state.Commit)
	case wal.SnapshotRecord:
		if snapshot, err := r.Snapshot(); err != nil || snapshot.Index > f.last() || !f.mayHave(snapshot.Index, snapshot.Term) {
			return errLookAgain
		}
	default:
	}
	return nil
}

// mayHave reports whether an entry up to the last fits those that were read.
func (f *follower) mayHave(index, term uint64) bool {
	if index <= f.saved.Index {
		return term <= f.saved.Term || f.saved.Term == 0
	}
	return f.entries[index-f.saved.Index-1].term == term
}

func (f *follower) seen() time.Time {
	if f.wasRunning {
		return now()
	}
	return slices.MaxFunc([]time.Time{f.written, f.saved.Seen}, time.Time.Compare)
}

func (f *follower) lastStamped() uint64 {
	if n := len(f.stamps); n > 0 {
		return f.stamps[n-1].Index
	}
	return f.saved.Index
}

// addStamp keeps the first and the last stamp of an index, since an idle log gets one for each poll.
func (f *follower) addStamp() {
	f.stamped = f.seen().Truncate(time.Microsecond)
	s := stamp{Index: f.committed, Quiet: min(f.quiet, f.stamped.UnixMicro()), Seen: f.stamped.UnixMicro()}
	if f.last() > f.committed {
		s.Quiet = f.entries[f.committed-f.saved.Index].quiet
	}
	if n := len(f.stamps); n >= 2 && f.stamps[n-2].Index == s.Index {
		f.stamps = f.stamps[:n-1]
	}
	f.stamps = append(f.stamps, s)
}

package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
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
	// term is the member's latest.
	term uint64
	// packedTo is the end of the packs, once they are known to reach past saved.
	packedTo uint64
	// revision is the db's, and revisionAfter is as in [header].
	revision      int64
	revisionAfter uint64
	witness       snapdb.ID
	// stamped is the time of the last stamp, and written that of the log's last write.
	stamped, written time.Time
	pulse            pulse
	wasRunning       bool
	// isReplaced is set if another timeline was the current one when the follower began. See [follower.lastUse].
	isReplaced bool
	// furthest is the request at which a later span of the timeline begins, or is zero. This span must lead to it.
	furthest request
	// dbAheadSince is set while the db shows entries that the tail cannot read.
	dbAheadSince time.Time

	// sample is that of the db, and lastDB its state at the last poll.
	sample []rowMark
	lastDB *snapdb.State
	// foreign is as in [datadir.Member.Foreign].
	foreign string
	// lostEntries are those that the member's log is seen to lack, and verifyCommand shows them.
	lostEntries   []proof.Loss
	verifyCommand string

	ticksSinceHead int
	// headSample is the sample that the head has, and chunkStored the time of this saver's last chunk.
	headSample  []rowMark
	chunkStored time.Time
	base        baseTaker
	// merging is nil, or is closed once the last merge has ended.
	merging chan struct{}
}

type entry struct {
	index, term uint64
	raw         []byte
	// The member lacked the entry at silent, and its cluster did at quiet.
	quiet, silent int64
}

func (f *follower) last() uint64 { return f.saved.Index + uint64(len(f.entries)) }

// follow returns nil only if it was not asked to go on.
func (f *follower) follow(ctx context.Context, m *datadir.Member) error {
	ctx, cancel := context.WithCancel(ctx)
	defer f.base.wait()
	defer f.awaitMerge()
	defer cancel()
	if n := len(f.span.bases); n > 0 {
		f.base.newest = f.span.bases[n-1]
	}
	f.revision, f.revisionAfter = max(f.saved.Revision, 1), f.saved.RevisionAfter
	f.lastDB, f.foreign, f.term = &snapdb.State{}, m.Foreign(), m.Log.State.Term
	f.notes.keepIfOf(f.span, m)
	f.verifyCommand = text.Command(append([]string{"verify"}, m.Args()...)...)
	f.lostEntries, _ = proof.LostEntries(m) // a leftover that cannot be read must not stop the saving, and fails the next base
	if err := f.mend(ctx, m); err != nil {
		return err
	}
	if err := f.readLog(ctx, m, committedIndex(m), f.storeCommitted); err != nil {
		return err
	}
	tail, err := m.Log.TailFrom(f.committed + 1)
	if errors.Is(err, wal.ErrChanged) {
		return errLookAgain
	} else if err != nil {
		return err
	}
	defer tail.Close()
	defer func() { f.notes.reached = f.positionAt(f.committed) }()
	live, target := liveFiles{tail, m.DB}, m.Log.Last()
	_ = m.Close() // read-only; held segments would outlast their purge
	err = f.keepSaving(ctx, live, target)
	switch {
	case ctx.Err() != nil:
		f.flush(ctx, live)
	case err != nil && f.Follow && !isRoutine(err):
		f.complain(err)
		return f.outlast(ctx, live)
	}
	return err
}

// liveFiles are what a poll reads.
type liveFiles struct {
	tail   *wal.Tail
	dbPath string
}

func (f *follower) keepSaving(ctx context.Context, live liveFiles, target uint64) error {
	period := f.pollPeriod()
	if !f.Follow {
		period = commitPatience / 20
	}
	began, ticks := time.Now(), time.Tick(period)
	for polls := 0; ; polls++ {
		pollErr := f.poll(ctx, live, f.storeCommitted)
		// A write that was just acknowledged takes a moment to show as committed.
		isDone := !f.Follow && (f.committed >= target || !f.wasRunning || time.Since(began) > commitPatience)
		if isDue := polls%int(f.Interval/f.pollPeriod()) == 0; isDue || !f.Follow || pollErr != nil {
			if err := f.store(ctx, pollErr == nil); err != nil || pollErr != nil {
				return cmp.Or(err, pollErr)
			}
			f.recovered()
		}
		if err := f.tendBase(ctx); err != nil {
			return err
		}
		if err := f.reportStatus(ctx, f.troubleNow()); err != nil {
			return err
		}
		if isDone && !f.base.isBusy() {
			return cmp.Or(errors.Join(f.storeHead(ctx), f.merge(ctx, f.span)), f.requireWholeLog())
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := f.watchRepo(ctx); err != nil {
			return err
		}
	}
}

// flushTime bounds the last upload of a saver that is told to end.
const flushTime = 10 * time.Second

// flush stores what is committed by now.
func (f *follower) flush(ctx context.Context, live liveFiles) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	_ = f.poll(ctx, live, f.storeCommitted) // what it has read before an error still holds
	if err := f.store(ctx, false); err != nil {
		f.Say(fmt.Sprintf("the last entries were not saved: %v", err))
	}
}

func (f *follower) troubleNow() string {
	if err := release.RequireKnown(f.lastDB.ClusterVersion); err != nil && f.lastDB.ClusterVersion.After(release.Known()[0]) {
		f.foreign = err.Error()
	}
	switch loss := f.requireWholeLog(); {
	case f.foreign != "":
		return "what it saves may not restore, as " + f.foreign + "; upgrade etcdmend"
	case f.baseError != nil:
		return fmt.Sprintf("it cannot take a base: %v", f.baseError)
	case loss != nil:
		return loss.Error()
	}
	return ""
}

// requireWholeLog passes once the user has moved the file that shows a loss out of the data dir.
func (f *follower) requireWholeLog() error {
	for _, loss := range f.lostEntries {
		if _, err := os.Stat(loss.File); err == nil {
			return refusal.New(refusal.Damaged, "the repo has only what is left of the member's log. %s Run: %s", loss, f.verifyCommand)
		}
	}
	return nil
}

// readLog takes in entries that are committed already, and stores each chunkful. Only the whole log tells which of two with one index that is.
func (f *follower) readLog(ctx context.Context, m *datadir.Member, last uint64, store func(context.Context) error) error {
	f.committed = f.saved.Index
	size := 0
	for raw, err := range m.Log.Entries(f.saved.Index+1, last) {
		if err != nil {
			return err
		}
		f.entries = append(f.entries, entry{index: raw.Index, term: raw.Term, raw: slices.Clone(raw.Raw)})
		f.committed = raw.Index
		if size += len(raw.Raw); size > maxChunkSize {
			size = 0
			if err := store(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// poll reads what is new, and calls store for each chunkful. The WAL's commit index lags until the next write, so the db's index counts too.
func (f *follower) poll(ctx context.Context, live liveFiles, store func(context.Context) error) error {
	began := time.Now()
	db := f.readDB(live.dbPath) // first, so that the log then has all that the db has
	size, before := 0, f.last()
	err := live.tail.Read(func(r *wal.Record) error {
		if err := f.take(r); err != nil {
			return err
		}
		if size += len(r.Data); size <= maxChunkSize {
			return nil
		}
		size = 0
		return store(ctx)
	})
	if errors.Is(err, wal.ErrChanged) {
		return errLookAgain
	} else if err != nil {
		return err
	}
	f.takePulse(began, db, f.last() > before)
	// 3.4 stores no term, so its db counts once the log has had the time of a poll to follow.
	settled := db
	if db.Term == 0 && db.ConsistentIndex > f.committed {
		settled = f.lastDB
	}
	f.lastDB = db
	if f.hasLogged(settled) {
		f.committed = max(f.committed, settled.ConsistentIndex)
		f.takeRevision(settled)
		f.dbAheadSince = began
	} else if f.dbAheadSince.IsZero() {
		f.dbAheadSince = began
	}
	isRunning, err := disk.SegmentLocked(live.tail.Path())
	f.written = f.repo.lastWrite(live.tail.Path())
	if isRunning || f.committed > f.lastStamped() {
		f.addStamp()
	}
	// A sole voter that has stopped is sure to commit its tail, and one that starts may be another.
	if err != nil || isRunning != f.wasRunning || began.Sub(f.dbAheadSince) > commitPatience {
		return errLookAgain
	}
	return nil
}

// takeRevision passes over a db that lags behind what another saver has seen, or that a restore has just put in place.
func (f *follower) takeRevision(db *snapdb.State) {
	if db.Revision < f.revision || db.ConsistentIndex < max(f.revisionAfter, 1) {
		return
	}
	f.revision, f.revisionAfter = db.Revision, db.ConsistentIndex
	if !db.ClusterVersion.AtLeast(release.V(6, 0)) { // early patches of 3.5 store an index before its rows
		f.revisionAfter--
	}
}

// hasLogged reports whether the log has the very entry that a db is at. etcd applies an entry before it logs it,
// so a deposed leader's log may still have another there, which was never committed.
func (f *follower) hasLogged(db *snapdb.State) bool {
	index := db.ConsistentIndex
	return index <= f.committed || (index <= f.last() && (db.Term == 0 || f.mayHave(index, db.Term)))
}

// readDB returns an empty state for a db that cannot be read just now. So it does for one that is behind
// the newest base: that has nothing to add, and may be of a restore that has yet to replace the log.
func (f *follower) readDB(path string) *snapdb.State {
	db, err := snapdb.OpenLive(path)
	if err != nil {
		return &snapdb.State{}
	}
	defer db.Close()
	state, err := db.ReadState()
	if err != nil || state.Partial || state.ConsistentIndex < f.base.newest.Index {
		return &snapdb.State{}
	}
	hasGrown := len(f.sample) < sampleSize && state.Revision != f.lastDB.Revision
	if hasGrown || state.Compacted() != f.lastDB.Compacted() {
		f.sample = marksFrom(db, 1, sampleSize)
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
			f.entries = append(f.entries[:e.Index-f.saved.Index-1], entry{e.Index, e.Term, slices.Clone(e.Raw), f.pulse.quiet, f.pulse.silent})
		}
	case wal.StateRecord:
		state, err := r.HardState()
		if err != nil || state.Commit > f.last() {
			return errLookAgain
		}
		f.committed, f.pulse.loggedCommit = max(f.committed, state.Commit), state.Commit
		f.term = max(f.term, state.Term)
		f.pulse.hasVotedForItself = snapdb.ID(state.Vote) == f.witness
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

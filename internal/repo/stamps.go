package repo

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// That a member has an entry shows that the cluster has. That it lacks one shows nothing, as it
// may hang or be cut off. So a saver claims that the cluster was quiet only for a sole voter,
// or for a time since which its member has kept up. A follower that gets all with the same delay seems to, so it allows for that.

// settleTime is enough for a member that wakes to log what had queued up for it.
const settleTime = 900 * time.Millisecond

// unseenLag is wider than a time may be and still be proved. So one follower's word never proves a time.
const unseenLag = 10 * time.Second

// pulse has what is known of the entries that the log does not have yet, as in [stamp].
type pulse struct {
	quiet, silent int64
	// voters is 0 for a learner.
	voters            int
	loggedCommit      uint64
	hasVotedForItself bool
	// keptUp is a time since which no entry has come late, or zero.
	keptUp   time.Time
	hasBegun bool
}

// takePulse follows each poll. A member that keeps up logs an entry before it learns that it is committed.
func (f *follower) takePulse(began time.Time, db *snapdb.State, hasGrown bool) {
	p := &f.pulse
	if voters := db.Roster.ConfState().Voters; len(voters) > 0 {
		if p.voters = len(voters); !slices.Contains(voters, f.witness) {
			p.voters = 0
		}
	}
	isLate, isFresh := hasGrown && p.loggedCommit >= f.last(), hasGrown && p.loggedCommit < f.last() && p.hasBegun
	p.silent, p.hasBegun = f.repo.onClock(began).UnixMicro(), true
	switch {
	case p.voters == 1:
		p.quiet = p.silent
	case isLate:
		p.keptUp, p.silent = time.Time{}, 0
		f.notes.withdrawSilence()
	case !p.keptUp.IsZero() && began.Sub(p.keptUp) >= settleTime:
		if mayFollow := !p.hasVotedForItself; mayFollow {
			p.keptUp = p.keptUp.Add(-unseenLag)
		}
		p.quiet, p.keptUp = f.repo.onClock(p.keptUp).UnixMicro(), time.Time{}
	}
	if isFresh && p.keptUp.IsZero() {
		p.keptUp = began
	}
}

func (f *follower) seen() time.Time {
	if f.wasRunning {
		return f.repo.now()
	}
	return latest(f.written, f.saved.Seen)
}

func (f *follower) lastStamped() uint64 {
	if n := len(f.notes.stamps); n > 0 {
		return f.notes.stamps[n-1].Index
	}
	return f.saved.Index
}

func (f *follower) addStamp() {
	f.stamped = f.seen().Truncate(time.Microsecond)
	quiet, silent := f.pulse.quiet, f.pulse.silent
	if f.last() > f.committed {
		next := f.entries[f.committed-f.saved.Index]
		quiet, silent = next.quiet, next.silent
	}
	s := stamp{Index: f.committed, Quiet: min(quiet, f.stamped.UnixMicro()), Seen: f.stamped.UnixMicro()}
	if f.pulse.voters > 1 && silent != 0 {
		s.Silent, s.Voters = min(silent, s.Seen), f.pulse.voters
	}
	f.notes.add(s)
}

const (
	// notesPerFile is an hour's stamps of a busy cluster. Beyond mostNotes, every other one is dropped.
	notesPerFile = 3600
	mostNotes    = 100_000
)

// timeNotes are a saver's recent stamps, in order of index.
type timeNotes struct {
	stamps []stamp
	// They are of the span with that ID, and of a log that has come to reached.
	spanID  string
	reached position
	// areUnstored is set if another saver has stored entries that they date.
	areUnstored bool
}

// keepIfOf drops the stamps unless they are of a member's history.
func (n *timeNotes) keepIfOf(s *span, m *datadir.Member) {
	if reached := (header{position: n.reached}); n.spanID != s.ID || reached.fitTo(m) != confirmed {
		*n = timeNotes{spanID: s.ID}
	}
	n.areUnstored = len(n.stamps) > 0 // another saver may have been the first to get through
}

// add keeps the first and the last stamp of an index, since an idle log gets one for each poll.
func (n *timeNotes) add(s stamp) {
	count := len(n.stamps)
	if count > 0 && n.stamps[count-1].Index > s.Index {
		return
	}
	if count >= 2 && n.stamps[count-2].Index == s.Index {
		s.Quiet, n.stamps = max(s.Quiet, n.stamps[count-1].Quiet), n.stamps[:count-1]
	}
	if n.stamps = append(n.stamps, s); len(n.stamps) > mostNotes {
		for i := range mostNotes/2 + 1 {
			n.stamps[i] = n.stamps[2*i]
		}
		n.stamps = n.stamps[:mostNotes/2+1]
	}
}

// withdrawSilence is for a member that turns out to have lagged. Its silence would only contradict the others.
func (n *timeNotes) withdrawSilence() {
	for i := len(n.stamps) - 1; i >= 0 && n.stamps[i].Index == n.stamps[len(n.stamps)-1].Index; i-- {
		n.stamps[i].Silent, n.stamps[i].Voters = 0, 0
	}
}

// firstFrom returns the place of the first stamp at or after an index.
func firstFrom(stamps []stamp, index uint64) int {
	place, _ := slices.BinarySearchFunc(stamps, index, func(s stamp, index uint64) int { return cmp.Compare(s.Index, index) })
	return place
}

func (n *timeNotes) between(first, last uint64) []stamp {
	return slices.Clone(n.stamps[firstFrom(n.stamps, first):firstFrom(n.stamps, last+1)])
}

// storeNotes is for the saver that has lost a race for a chunk, so that no time rests on one host. Its file grows until it is full.
func (f *follower) storeNotes(ctx context.Context) error {
	n := &f.notes
	if n.areUnstored && len(n.stamps) > 0 {
		content, err := json.Marshal(n.stamps)
		if err != nil {
			return err
		}
		h := header{Name: f.span.name(timesFolder, indexName(n.stamps[0].Index)+"-"+f.witness.String()), origin: f.span.origin, Witness: f.witness, Size: int64(len(content))}
		if err := f.requireSameRepo(ctx); err != nil {
			return err
		}
		if err := f.repo.write(ctx, h, replacing, bodyOf(content, nil)); err != nil {
			return err
		}
	}
	if n.areUnstored = false; len(n.stamps) > notesPerFile {
		n.stamps = slices.Clone(n.stamps[firstFrom(n.stamps, f.saved.Index):])
	}
	return nil
}

func bodyOf(content []byte, recipients []Recipient) *body {
	return &body{recipients, func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	}}
}

package repo

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/ahead"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/snapdb"
)

// testimony has the stamps of each member's saver. Any one of them may be by a wrong clock,
// so where two savers were looking, each end of an interval is the second best that they give.
type testimony map[snapdb.ID][]stamp

func (t testimony) add(h header) { t[h.Witness] = append(t[h.Witness], h.Stamps...) }

// noteFilesFor returns those that may date the entries after one index, up to another.
func (s *span) noteFilesFor(after, last uint64) (names []string) {
	hasLater := map[string]bool{}
	for _, name := range slices.Backward(s.noteFiles) {
		from, witness, _ := strings.Cut(name, "-")
		if first, ok := parseIndex(from); ok && first <= last && !hasLater[witness] {
			names, hasLater[witness] = append(names, name), first <= after
		}
	}
	return names
}

// readNotes passes over a damaged file, which only costs a witness.
func (r *Repo) readNotes(ctx context.Context, s *span, after, last uint64, into testimony) error {
	const largestFile = 16 << 20
	read := func(name string) (c chunk) {
		var content []byte
		c.header, c.err = r.read(ctx, s.name(timesFolder, name), s.ID, func(_ header, body io.Reader) (err error) {
			content, err = io.ReadAll(io.LimitReader(body, largestFile))
			return err
		})
		if c.err == nil && json.Unmarshal(content, &c.Stamps) != nil {
			c.err = damaged(c.Name, "it has no stamps")
		}
		return c
	}
	for c := range ahead.Map(slices.Values(s.noteFilesFor(after, last)), fetchWidth, read) {
		if c.err == nil {
			into.add(c.header)
		} else if !isBroken(c.err) {
			return c.err
		}
	}
	return nil
}

// account is one saver's stamps, one for each index, in order. Each has the first Seen of its index, and the last Quiet and Silent.
type account []stamp

func accountOf(stamps []stamp) (a account) {
	slices.SortFunc(stamps, func(a, b stamp) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Seen, b.Seen)) })
	for _, s := range stamps {
		if len(a) == 0 || a[len(a)-1].Index != s.Index {
			a = append(a, s)
			continue
		}
		last := &a[len(a)-1]
		last.Quiet, last.Silent, last.Voters = max(last.Quiet, s.Quiet), max(last.Silent, s.Silent), max(last.Voters, s.Voters)
	}
	return a
}

// on returns what the saver says of an entry: the Seen after it, with the rest from before it.
func (a account) on(index uint64) (said stamp, hasSeenIt bool) {
	place := firstFrom(a, index)
	if place == len(a) {
		return said, false
	}
	if place > 0 {
		said = a[place-1]
	}
	said.Seen = a[place].Seen
	return said, true
}

// together is how long after one saver another may see an entry, and still have been looking.
const together = 3 * time.Second

// weigh returns when an entry was written, from what each saver says of it. earliest may be 0.
func weigh(said []stamp) (earliest, latest int64) {
	slices.SortFunc(said, func(a, b stamp) int { return cmp.Compare(a.Seen, b.Seen) })
	first := said[0].Seen
	// A saver that was down, or whose member was, neither confirms the first nor denies it.
	looking := append(said[:1], slices.DeleteFunc(said[1:], func(s stamp) bool {
		confirms, denies := s.Index != 0 && s.Seen <= first+together.Microseconds(), max(s.Quiet, s.Silent) > first
		return !confirms && !denies
	})...)
	var quiet, silent []int64
	voters := 0
	for _, s := range looking {
		quiet, silent, voters = append(quiet, s.Quiet), append(silent, s.Silent), max(voters, s.Voters)
	}
	slices.Sort(quiet)
	slices.Sort(silent)
	second := min(1, len(looking)-1)
	earliest = quiet[len(quiet)-1-second]
	// What a quorum lacks is not committed.
	if quorum := voters/2 + 1; voters > 1 && quorum <= len(silent) {
		earliest = max(earliest, silent[len(silent)-quorum])
	}
	return earliest, looking[second].Seen
}

// agree returns the stamps of one clock, from an index to another.
func (t testimony) agree(first, last uint64) (agreed []clock.Stamp) {
	var accounts []account
	var indexes []uint64
	var reach int64 // the last time at which the log was seen to end with the last
	for _, stamps := range t {
		accounts = append(accounts, accountOf(stamps))
		for _, s := range stamps[firstFrom(stamps, first):firstFrom(stamps, last+1)] {
			indexes, reach = append(indexes, s.Index), max(reach, s.Seen)
		}
	}
	slices.Sort(indexes)
	add := func(index uint64, earliest, latest int64) {
		agreed = append(agreed, clock.Stamp{At: index, Earliest: earliest, Latest: latest, Source: "the repo"})
	}
	for _, index := range slices.Compact(indexes) {
		var said []stamp
		for _, a := range accounts {
			if s, hasSeenIt := a.on(index); hasSeenIt {
				said = append(said, s)
			}
		}
		earliest, latest := weigh(said)
		if n := len(agreed); n > 0 && earliest > agreed[n-1].Latest {
			add(agreed[n-1].At, earliest, earliest)
		} else if n > 0 {
			agreed[n-1].Earliest = earliest
		}
		add(index, 0, latest)
	}
	if n := len(agreed); n > 0 && reach > agreed[n-1].Latest {
		add(agreed[n-1].At, 0, reach)
	}
	if n := len(agreed); n > 0 {
		agreed[n-1].Earliest = quietAfter(accounts, agreed[n-1].At)
	}
	return agreed
}

// quietAfter returns a time before which no entry came after the last, or 0.
func quietAfter(accounts []account, last uint64) int64 {
	var said []stamp
	for _, a := range accounts {
		if place := firstFrom(a, last); place < len(a) && a[place].Index == last {
			said = append(said, a[place])
			said[len(said)-1].Seen = 0 // none has seen such an entry, so all count as looking
		}
	}
	if len(said) == 0 {
		return 0
	}
	earliest, _ := weigh(said)
	return earliest
}

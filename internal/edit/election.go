package edit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// batchSize bounds one message of entries to other hosts.
const batchSize = 4 << 20

// election is what the member with the freshest log decides for all.
type election struct {
	Leader snapdb.ID
	Term   uint64
	// Matches has, for each member, the last entry that it shares with the leader.
	Matches []match
	// Needed is false if every member has the edit already.
	Needed            bool
	Notes, Afterwards []string

	// entries run from the lowest match to the end of the edit.
	entries []entry
}

type match struct {
	Member snapdb.ID
	Index  uint64
}

// entry is a raft entry, in no release's encoding.
type entry struct {
	Index, Term uint64
	Type        wal.EntryType
	Data        []byte
}

func (won *election) members() (ids []snapdb.ID) {
	for _, m := range won.Matches {
		ids = append(ids, m.Member)
	}
	return ids
}

// entriesFor returns those that a member lacks.
func (won *election) entriesFor(id snapdb.ID) []entry {
	shared := won.Matches[slices.Index(won.members(), id)].Index
	return won.entries[shared+1-won.entries[0].Index:]
}

// elect lets the freshest member decide, on whichever host it is.
func elect(ctx context.Context, group *change.Group, e Edit) (*election, error) {
	agreement, err := group.Agreement()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(agreement.RequireSound(), agreement.RequireFaithfulReplay()); err != nil {
		return nil, err
	}
	reports := slices.SortedFunc(slices.Values(agreement.Reports()), freshestFirst)
	var leader *candidate
	if i := slices.IndexFunc(group.Members, func(m *datadir.Member) bool { return m.ID() == *reports[0].MemberID }); i >= 0 {
		leader = newCandidate(group.Members[i], e)
	}
	// Asking a member costs a pass over its db, and the leader's proposal mostly answers for all.
	isPending := leader.hasEntriesToAdd() || slices.ContainsFunc(group.Members, func(m *datadir.Member) bool { return !e.isSettledOn(m) })
	pending, err := change.Share(ctx, "pending", []bool{isPending})
	if err != nil {
		return nil, err
	}
	var decided []*election
	var toSend []entry
	if leader != nil {
		won, err := leader.lead(reports, slices.Contains(pending, true))
		if err != nil {
			return nil, err
		}
		decided, toSend = []*election{won}, won.entries
	}
	if decided, err = change.Share(ctx, "elected", decided); err != nil {
		return nil, err
	}
	decided[0].entries, err = shareEntries(ctx, toSend)
	return decided[0], err
}

// freshestFirst is raft's order of logs. Among equals it is the same on every host.
func freshestFirst(a, b *cluster.Report) int {
	return cmp.Or(cmp.Compare(*b.LastTerm, *a.LastTerm), cmp.Compare(*b.LastIndex, *a.LastIndex),
		byCommit(b, a), cmp.Compare(*a.MemberID, *b.MemberID))
}

func byCommit(a, b *cluster.Report) int { return cmp.Compare(committed(a), committed(b)) }

func committed(r *cluster.Report) uint64 {
	return max(*r.CommitIndex, *cmp.Or(r.ConsistentIndex, r.CommitIndex))
}

func shareEntries(ctx context.Context, own []entry) (all []entry, err error) {
	for {
		count := 0
		for size := 0; count < len(own) && size < batchSize; count++ {
			size += len(own[count].Data) + 64
		}
		batch, err := change.Share(ctx, "entries", own[:count])
		if err != nil || len(batch) == 0 {
			return all, err
		}
		all, own = append(all, batch...), own[count:]
	}
}

// candidate is the member with the freshest log.
type candidate struct {
	member  *datadir.Member
	without []string
	// propose works out the edit at the end of that log, once.
	propose func() (proposal, error)
}

func newCandidate(m *datadir.Member, e Edit) *candidate {
	return &candidate{m, e.Without, sync.OnceValues(func() (proposal, error) { return proposeAtEnd(m, e) })}
}

// hasEntriesToAdd may be called on nil, for a candidate on another host.
func (c *candidate) hasEntriesToAdd() bool {
	if c == nil {
		return false
	}
	p, err := c.propose()
	return err == nil && len(p.entries) > 0
}

// lead decides the election. The candidate's report comes first.
func (c *candidate) lead(reports []*cluster.Report, isPending bool) (*election, error) {
	m := c.member
	won, last := &election{Leader: m.ID()}, m.Log.Last()
	for _, r := range reports {
		won.Term = max(won.Term, *r.Term+1, *r.LastTerm+1)
		won.Matches = append(won.Matches, match{*r.MemberID, lastShared(r, reports[0])})
	}
	roster := m.ClusterAt(last).Roster
	absent, err := requireQuorum(m, won.members(), c.without)
	if err != nil {
		return nil, err
	}
	p, err := c.propose()
	if err != nil {
		return nil, err
	}
	won.Notes, won.Afterwards, won.Needed = p.notes, p.afterwards, isPending || len(p.entries) > 0
	if !won.Needed {
		return won, nil
	}
	from := last
	for i, shared := range won.Matches {
		if !canSend(m.Log, shared.Index) {
			name := nameOf(roster, shared.Member)
			return nil, refusal.New(refusal.TooFarBehind, "nothing was changed, as %s is too far behind: it needs the entries after %d, and the freshest log no longer has them. "+
				"Make the edit without %s. Once the others run, replace member %s with `etcdmend member replace`",
				reports[i].Path, shared.Index, name, shared.Member)
		}
		from = min(from, shared.Index)
	}
	for raw, err := range m.Log.Entries(from+1, last) {
		if err != nil {
			return nil, err
		}
		won.entries = append(won.entries, entry{raw.Index, raw.Term, raw.Type, slices.Clone(raw.Data)})
	}
	// A leader opens its term with an empty entry.
	for i, added := range append([]entry{{}}, p.entries...) {
		added.Index, added.Term = last+1+uint64(i), won.Term
		won.entries = append(won.entries, added)
	}
	if known := committed(slices.MaxFunc(reports, byCommit)); known < last && len(reports) > 1 {
		won.Notes = append(won.Notes, fmt.Sprintf("This also commits %s, such as a client's last write or an interrupted edit. To see them: %s",
			text.Span("entry", known+1, last), text.Command(append([]string{"wal", "entries", "--from-index", fmt.Sprint(known + 1)}, m.Args()...)...)))
	}
	if len(reports) > 1 {
		won.Notes = append(won.Notes, fmt.Sprintf("This member has the freshest log, and leads term %d.", won.Term))
	}
	for _, id := range absent {
		won.Afterwards = append(won.Afterwards, fmt.Sprintf("Member %s does not get this edit offline. If it cannot catch up, use `etcdmend member replace`.", nameOf(roster, id)))
	}
	return won, nil
}

// lastShared returns the last index at which two logs have one term. By raft's rule they are equal up to there.
func lastShared(follower, leader *cluster.Report) uint64 {
	shared := committed(follower)
	for _, a := range follower.Terms {
		for _, b := range leader.Terms {
			if a.Term == b.Term && max(a.First, b.First) <= min(a.Last, b.Last) {
				shared = max(shared, min(a.Last, b.Last))
			}
		}
	}
	return shared
}

// canSend reports whether a log has every entry after an index. Those below a snapshot
// from a leader may be left from an earlier term.
func canSend(log *wal.Log, after uint64) bool {
	replacesEntries := func(s wal.Snapshot) bool {
		term, _ := log.Term(s.Index)
		return s.Index > after && term != s.Term
	}
	return after <= log.Last() && log.Reach(after) >= log.Last() && !slices.ContainsFunc(log.CommittedSnapshots(), replacesEntries)
}

// requireQuorum requires every member, but for a sole voter's learners and those that the
// user has given up. It returns the members that are left out.
func requireQuorum(m *datadir.Member, given []snapdb.ID, without []string) (absent []snapdb.ID, err error) {
	final := m.ClusterAt(m.Log.Last())
	if final.Unsettled != "" {
		return nil, refusal.New(refusal.Damaged, "the files disagree on the members: %s", final.Unsettled)
	}
	lost, err := resolveAll(without, final.Roster.List())
	if err != nil {
		return nil, err
	}
	for _, id := range given {
		if !final.Roster.Has(id) || slices.Contains(lost, id) {
			return nil, refusal.New(refusal.NotAMember, "member %s is removed, or named as lost; leave its data dir out", id)
		}
	}
	var missing []string
	for _, id := range slices.Sorted(maps.Keys(final.Roster.Members)) {
		if slices.Contains(given, id) {
			continue
		}
		absent = append(absent, id)
		if !slices.Contains(lost, id) && len(final.ConfState.Voters) > 1 {
			missing = append(missing, nameOf(final.Roster, id))
		}
	}
	if len(missing) > 0 {
		return nil, refusal.New(refusal.DirsNeeded, "an edit needs every member at once, or they would diverge. Not given: %s", joinNames(missing))
	}
	// The tail's conf changes may or may not have committed, so each set of voters must agree.
	indexes := []uint64{m.Committed()}
	for _, e := range m.EventsIn(m.Committed(), m.Log.Last()) {
		if e.Kind == entries.ConfChange {
			indexes = append(indexes, e.Index)
		}
	}
	for _, index := range indexes {
		voters := m.ClusterAt(index).ConfState.Voters
		present := slices.DeleteFunc(slices.Clone(voters), func(id snapdb.ID) bool { return !slices.Contains(given, id) })
		if len(present) <= len(voters)/2 {
			return nil, refusal.New(refusal.NoQuorum, "only %d of %s are given, which is no quorum. If the others are lost for good, run `etcdmend member remove` first",
				len(present), text.Count(len(voters), "voter"))
		}
	}
	return absent, nil
}

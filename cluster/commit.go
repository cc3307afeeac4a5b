package cluster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/verify"
)

// Raft never lets a member that lacks a committed entry win an election. If one could,
// some voter has lost entries that it had stored, as when its disk is put back from a snapshot.

// checkCommitIsSafe lowers the verdict if the members, once started, may drop entries that one of them has committed.
func (j *judge) checkCommitIsSafe() {
	if j.isRunning() { // their logs move while they are read
		j.checkLeaderHasCommits()
		return
	}
	for _, holder := range j.own {
		lacking := where(j.sound, func(v *View) bool { return v.lacksCommitOf(holder) })
		surely := where(lacking, func(v *View) bool { return v.isNoEarlierThan(holder) })
		const risk = "%s has committed entry %d, and a quorum lacks it. They can elect %s, and lose acknowledged writes. A voter has gone back in time, unless these are copies from different times."
		if leader := electable(surely); leader != nil {
			j.lower(Degraded)
			j.add(verify.Warning, CommitAtRisk, j.keepCommitOf(holder), risk, holder.label(), holder.surelyCommitted(), leader.label())
			return
		}
		if leader := electable(lacking); leader != nil {
			j.lower(Unproved)
			j.add(verify.Warning, CommitAtRisk, "Stop every member, and judge their data dirs as they are now.", risk, holder.label(), holder.surelyCommitted(), leader.label())
			return
		}
	}
}

// checkLeaderHasCommits finds a stopped member that had come further than the leader is now.
func (j *judge) checkLeaderHasCommits() {
	led := where(j.sound, func(v *View) bool { return value(v.Live).Leader != 0 })
	if len(led) == 0 {
		return
	}
	furthest := slices.MaxFunc(led, func(a, b *View) int { return cmp.Compare(a.committed(), b.committed()) })
	for _, holder := range where(j.own, func(v *View) bool { return !v.Running && v.surelyCommitted() > furthest.committed() }) {
		j.lower(Degraded)
		j.add(verify.Warning, CommitAtRisk, "Keep its data dir. Give the leader's URL, and look again. If it is still so, stop every member and give them all to `etcdmend restore`.",
			"%s has committed entry %d, and the running members only entry %d. They may have lost acknowledged writes.", holder.label(), holder.surelyCommitted(), furthest.committed())
	}
}

// surelyCommitted takes only the log's word for a damaged member, as that has checksums.
func (v *View) surelyCommitted() uint64 {
	if v.sound() {
		return v.committed()
	}
	return value(v.CommitIndex)
}

// electable returns a member that some members can elect by themselves, or nil.
func electable(members []*View) *View {
	if i := slices.IndexFunc(members, func(v *View) bool { return v.isElectableBy(members) }); i >= 0 {
		return members[i]
	}
	return nil
}

func (j *judge) keepCommitOf(holder *View) string {
	if j.verdict == Diverged || !holder.sound() || !j.roster.ConfState().IsVoter(holder.id()) {
		return "Give all the members to `etcdmend restore`."
	}
	return fmt.Sprintf("Start member %s, and only as many other voters as make a quorum. Start the rest once those have caught up.", holder.id())
}

func (v *View) lacksCommitOf(holder *View) bool {
	index := holder.surelyCommitted()
	own, held := v.termAt(index), holder.termAt(index)
	hasOtherEntry := own != 0 && held != 0 && own != held
	return v.committed() < index && (value(v.LastIndex) < index || hasOtherEntry)
}

// termAt returns the term of the last entry that the log has up to an index, or 0.
func (v *View) termAt(index uint64) (term uint64) {
	for _, t := range v.Terms {
		if t.First <= index {
			term = t.Term
		}
	}
	return term
}

// isNoEarlierThan reports whether a view is known to show its member no earlier than another does.
func (v *View) isNoEarlierThan(other *View) bool {
	switch {
	case v.Files != nil:
		return !v.Files.Archived()
	case v.File == "": // another host has just made the report
		return true
	}
	return other.File != "" && v.Time.After(other.Time)
}

// isElectableBy goes by the voters that the member itself knows. A change counts only once it is committed.
func (v *View) isElectableBy(others []*View) bool {
	conf := v.roster().ConfState()
	votes := where(others, func(other *View) bool { return conf.IsVoter(other.id()) && byFreshness(other, v) <= 0 })
	return conf.IsVoter(v.id()) && len(votes) >= quorum(len(conf.Voters))
}

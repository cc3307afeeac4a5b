package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (v *View) tables() *Tables { return value(v.Digests).Tables }

// rowComparer compares a row that both members have.
type rowComparer func(key Sum, a, b RowDigest) outcome

func compareLeases(p pair) (outcome, error) {
	ttlsOf := func(v *View) (ttls model.TTLs[Sum]) {
		for key, lease := range value(v.tables()).Leases {
			ttls.Add(key, lease.TTL)
		}
		return ttls
	}
	first, second := ttlsOf(p.a), ttlsOf(p.b)
	return compareTables(p, func(t *Tables) Table { return t.Leases }, func(key Sum, a, b RowDigest) outcome {
		if p.mayRemove(key) { // to grant a lease that exists changes nothing
			return outcome{}
		}
		atSomeTime, atPresent := first.MayBeRaised(second, key)
		return compareTTLs(a, b, atSomeTime, atPresent)
	}), nil
}

func compareAlarms(p pair) (outcome, error) {
	return compareTables(p, func(t *Tables) Table { return t.Alarms }, func(Sum, RowDigest, RowDigest) outcome { return outcome{} }), nil
}

// compareAuth needs all the views, to tell the salts of 3.4 from a stale password.
func compareAuth(p pair, all []*View) outcome {
	byRow := compareTables(p, func(t *Tables) Table { return t.Auth }, func(key Sum, a, b RowDigest) outcome {
		switch sameSum, sameSalt := a.Sum == b.Sum, a.Salt == b.Salt; {
		case sameSum && sameSalt, p.mayChange(key):
			return outcome{}
		case sameSum || sameSalt || a.Salt == 0 || b.Salt == 0:
			return outcome{difference: "in " + nameOf(a, b)}
		}
		return compareSalted(p, a, b, countSalts(all, key))
	})
	if difference := differenceByAuthRevision(p); difference != "" && byRow.difference == "" {
		return outcome{difference: difference}
	}
	if a, b := value(value(p.a.Digests).Auth).At, value(value(p.b.Digests).Auth).At; max(a, 1) != max(b, 1) && byRow.agrees() && p.isSettled(authRevisionRow) {
		return outcome{
			isSuspect: true,
			unknown:   fmt.Sprintf("one is at auth revision %d and the other at %d. Once auth is on, the higher one refuses writes that the other applies", a, b),
			remedy:    "Before you turn auth on, replace the member that differs with `etcdmend member replace`.",
		}
	}
	return byRow
}

// mayChange reports whether an entry that only one of the members may have applied is about a row.
func (p pair) mayChange(key Sum) bool {
	a, b := p.a.tables(), p.b.tables()
	return max(a.Changes[key], b.Changes[key]) > min(a.Earliest, b.Earliest)
}

// mayRemove reports whether such an entry removes a lease, a user or a role.
func (p pair) mayRemove(key Sum) bool {
	a, b := p.a.tables(), p.b.tables()
	if a.Removals == nil || b.Removals == nil {
		return p.mayChange(key)
	}
	return max(a.Removals[key], b.Removals[key]) > min(a.Earliest, b.Earliest)
}

// mayAdd reports whether such an entry can have made a row that only one member has. A password comes with its user.
func (p pair) mayAdd(key Sum, row RowDigest) bool {
	return p.mayChange(key) || (row.SaltedBy != "" && slices.ContainsFunc(row.Owners, p.mayChange))
}

// compareTables holds two members to the rows, but for what the entries between their indexes can have done.
func compareTables(p pair, table func(*Tables) Table, compareRow rowComparer) outcome {
	a, b := p.a.tables(), p.b.tables()
	switch {
	case p.a.Digests == nil || p.b.Digests == nil:
		return needsDigests
	case a == nil || b == nil:
		return outcome{unknown: "a report of format 1 has no digests of them", remedy: needsDigests.remedy}
	case !a.bridges(b) && !b.bridges(a):
		return outcome{unknown: "the entries between their indexes are no longer at hand", remedy: letItRun}
	}
	both := Table{}
	maps.Copy(both, table(a))
	maps.Copy(both, table(b))
	var result outcome
	differing := 0
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if slices.ContainsFunc(both[key].Owners, p.mayRemove) {
			continue
		}
		rowA, inA := table(a)[key]
		rowB, inB := table(b)[key]
		var o outcome
		switch {
		case inA != inB && p.mayAdd(key, both[key]):
		case !inA:
			o.difference = "only the second has " + nameOf(rowA, rowB)
		case !inB:
			o.difference = "only the first has " + nameOf(rowA, rowB)
		default:
			o = compareRow(key, rowA, rowB)
		}
		if o.difference != "" {
			differing++
		}
		if o.weight() > result.weight() {
			result = o
		}
	}
	if differing > 1 {
		result.difference += ", and they differ in " + text.Count(differing-1, "more row")
	}
	return result
}

// isSettled reports whether no entry that only one of the members has applied is about a row.
// Nor may the last of the others be, as a kill can leave that half stored.
func (p pair) isSettled(name rowName) bool {
	a, b := p.a.tables(), p.b.tables()
	if a == nil || b == nil {
		return false
	}
	return (a.bridges(b) || b.bridges(a)) && max(a.Changes[name.hash()], b.Changes[name.hash()]) < min(a.Earliest, b.Earliest)
}

func (t *Tables) hasAuthOn() bool {
	_, isOn := t.Auth[authSwitchRow.hash()]
	return isOn
}

// compareCompactions finds a member that has dropped history which no client gave up, or that has missed a compaction.
func compareCompactions(p pair) (outcome, error) {
	a, b := value(p.a.CompactRevision), value(p.b.CompactRevision)
	// No entry lowers it.
	isHigherAndBehind := (a > b && p.a.isSurelyBehind(p.b)) || (b > a && p.b.isSurelyBehind(p.a))
	if a == b || (!p.isSettled(markRow) && !isHigherAndBehind) {
		return outcome{}, nil
	}
	return outcome{
		isSuspect: true,
		unknown:   fmt.Sprintf("one is compacted to revision %d and the other to %d, and no entry between them explains that", a, b),
		remedy:    "If you need the history between the two, back up the member that has it. The next compaction makes them alike.",
	}, nil
}

func (v *View) isSurelyBehind(other *View) bool {
	return v.tables() != nil && v.tables().Latest < value(other.tables()).Earliest
}

// bridges reports whether t is no less far on than other, and the two together
// list the changes of every entry that only one of them may have applied.
func (t *Tables) bridges(other *Tables) bool {
	listedSince := t.Since
	if other.Latest >= t.Since {
		listedSince = min(t.Since, other.Since)
	}
	return t.Latest >= other.Latest && listedSince <= min(t.Earliest, other.Earliest)
}

func nameOf(a, b RowDigest) string {
	return cmp.Or(a.name, b.name, "a row that reports do not name").String()
}

func compareTTLs(a, b RowDigest, mayBeRaised, isPresentMinimum bool) outcome {
	ttls := fmt.Sprintf("%s has a TTL of %d in the first and %d in the second", nameOf(a, b), a.TTL, b.TTL)
	switch {
	case a.TTL == b.TTL:
		return outcome{}
	case isPresentMinimum:
		return outcome{partly: true, unknown: ttls + ", as different election timeouts would cause. The rest agrees"}
	case mayBeRaised:
		return outcome{isSuspect: true, unknown: ttls + ", which only an election timeout that has since been lowered would cause", remedy: "Revoke the lease, or let it expire."}
	}
	return outcome{difference: ttls}
}

// compareSalted compares hashes with different salts, which do not show whether the
// password is the same. The hashes that 3.4 made stay so after an upgrade.
func compareSalted(p pair, a, b RowDigest, salts int) outcome {
	runs34 := !p.a.ClusterVersion.AtLeast(release.V(5, 0)) || !p.b.ClusterVersion.AtLeast(release.V(5, 0))
	isLoggedBy34 := a.SaltedBy == SaltedByMember || b.SaltedBy == SaltedByMember
	// One stale member makes two salts. A third would take a second one that is stale in another way.
	eachHasItsOwn := salts > 2
	switch {
	case a.SaltedBy == SaltedByProposer || b.SaltedBy == SaltedByProposer:
		return outcome{difference: "in " + nameOf(a, b)}
	case runs34 || isLoggedBy34 || eachHasItsOwn:
		return outcome{partly: true, unknown: "etcd 3.4 has salted passwords on each member. The rest agrees"}
	}
	return outcome{
		isSuspect: true,
		unknown:   "the hashes for " + nameOf(a, b) + " differ, so either etcd 3.4 set that password, or one member has an old one",
		remedy:    "Start the cluster, and set the password again with `etcdctl user passwd`. All members then store one hash.",
	}
}

func countSalts(views []*View, key Sum) int {
	salts := map[Sum]bool{}
	for _, v := range views {
		// A member that lags may rightly have an earlier password.
		if value(v.tables()).Changes[key] > lowestApplied(views) {
			return 0
		}
		if row, has := value(v.tables()).Auth[key]; has {
			salts[row.Salt] = true
		}
	}
	return len(salts)
}

func lowestApplied(views []*View) uint64 {
	return value(slices.MinFunc(views, byApplied).ConsistentIndex)
}

// differenceByAuthRevision needs no log, and works with a report of format 1.
func differenceByAuthRevision(p pair) string {
	a, b := value(p.a.Digests).Auth, value(p.b.Digests).Auth
	// Fewer changes after no less of the log is not lag. On 3.4 the rows may be ahead of their index.
	skipped := func(v, other *View) bool {
		return byApplied(v, other) >= 0 && v.Digests.Auth.At < other.Digests.Auth.At && other.ClusterVersion.AtLeast(release.V(5, 0))
	}
	switch {
	case a == nil || b == nil:
	case a.At != b.At && p.isSettled(authRevisionRow) && p.a.tables().hasAuthOn(): // the higher one refuses what the other applies
		return fmt.Sprintf("one is at auth revision %d and the other at %d, and no entry between them changes that", a.At, b.At)
	case a.Sum == b.Sum:
	case a.At == b.At:
		return fmt.Sprintf("at auth revision %d", a.At)
	case skipped(p.a, p.b) || skipped(p.b, p.a):
		return fmt.Sprintf("one is at auth revision %d after entry %d, and the other at %d after entry %d",
			a.At, value(p.a.ConsistentIndex), b.At, value(p.b.ConsistentIndex))
	}
	return ""
}

// listed compares the running members that were asked for a listing.
func listed(id verify.ID, noun string, views []*View, listing func(*Status) *Listing) aspect {
	hasListed := func(v *View) bool { return v.Live != nil && listing(v.Live) != nil }
	return aspect{id, noun, where(views, hasListed), func(p pair) (outcome, error) {
		a, b := listing(p.a.Live), listing(p.b.Live)
		if a.Rows == nil || b.Rows == nil {
			return outcome{unknown: "a member did not list them", remedy: "Try again. With auth on, that takes the role root."}, nil
		}
		if name := a.firstNotIn(b); name != "" {
			return outcome{difference: "only the first has " + name}, nil
		}
		if name := b.firstNotIn(a); name != "" {
			return outcome{difference: "only the second has " + name}, nil
		}
		return outcome{}, nil
	}}
}

func (l *Listing) firstNotIn(other *Listing) string {
	for _, name := range slices.Sorted(maps.Keys(l.Lasting)) {
		if !other.Rows[name] {
			return name
		}
	}
	return ""
}

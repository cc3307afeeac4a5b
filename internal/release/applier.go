package release

import (
	"slices"
	"strings"
)

// Differences is a set of ways in which a release, given the same entry and
// state, stores something other than the newest release does.
type Differences uint32

// Requests that these releases run, and the newest rejects.
const (
	// SkipsAuthUnderAlarm checks no permission from the entry that raises an
	// alarm until an alarm is cleared or the member restarts.
	SkipsAuthUnderAlarm Differences = 1 << iota
	// ObeysLastAlarm enforces only the type of alarm raised last, and none once
	// either type is cleared, until the member restarts.
	ObeysLastAlarm
	// AllowsNestedPuts lets a txn past the space alarm if all its puts are nested.
	AllowsNestedPuts
	// SkipsNestedAuth checks no permission inside a nested txn.
	SkipsNestedAuth
	// SkipsPutOptionAuth does not check prev_kv or the lease of a put in a txn.
	SkipsPutOptionAuth
	// DropsTxnReads removes a txn's top-level reads, and so their checks, unless
	// a client of this member awaits the answer.
	DropsTxnReads
	// GrantsInvalidRange stores a permission on an empty or reversed range.
	GrantsInvalidRange
	// AcceptsLongPassword takes a plain password of more than 72 bytes.
	AcceptsLongPassword
	// IgnoresHashedPassword stores the hash of an empty password instead.
	IgnoresHashedPassword
	// StoresAlarmNone stores an alarm of the type NONE.
	StoresAlarmNone
	// SeesDeletedAdmin honours a deleted admin until the next commit of the db.
	SeesDeletedAdmin

	// Requests that these releases reject, and the newest runs.

	// RejectsStaleRevoke denies an admin's revoke with an old auth revision.
	RejectsStaleRevoke
	// ForgetsNegativeLeases does not load a lease whose ID is negative or the
	// largest possible.
	ForgetsNegativeLeases
	// HashesUnusedPassword fails on a long password for a user who has none.
	HashesUnusedPassword
	// StartsWithoutPermissions denies all but root from a restart until the next
	// change of a user or role.
	StartsWithoutPermissions
	// KeepsStalePermissions judges by the permissions from before a leader's snapshot.
	KeepsStalePermissions

	// Requests that every release runs, with other rows.

	// DropsTombstonesAtMark lets a compaction remove the tombstones of its own revision.
	DropsTombstonesAtMark
	// NeverStoresCheckpoints keeps a lease's remaining TTL only in memory.
	NeverStoresCheckpoints
)

// applierTable lists the releases that have each difference.
var applierTable = map[Differences][]PatchRange{
	SkipsAuthUnderAlarm:      {every(4), before(5, 36)},
	ObeysLastAlarm:           {every(4), every(5)},
	AllowsNestedPuts:         {every(4), before(5, 33), before(6, 14), before(7, 1)},
	SkipsNestedAuth:          {before(4, 42), before(5, 28), before(6, 9)},
	SkipsPutOptionAuth:       {before(4, 44), before(5, 30), before(6, 11)},
	DropsTxnReads:            {every(4), every(5), every(6)},
	GrantsInvalidRange:       {before(4, 25), before(5, 8)},
	AcceptsLongPassword:      {before(4, 28), before(5, 10)},
	IgnoresHashedPassword:    {every(4)},
	StoresAlarmNone:          {every(4)},
	SeesDeletedAdmin:         {{V(5, 3), V(5, 11)}},
	RejectsStaleRevoke:       {before(4, 27), before(5, 10)},
	ForgetsNegativeLeases:    {before(4, 20), before(5, 3)},
	HashesUnusedPassword:     {{V(4, 28), Newest(V(4, 0))}},
	StartsWithoutPermissions: {{V(4, 20), V(4, 20)}},
	KeepsStalePermissions:    {before(4, 22), before(5, 6)},
	DropsTombstonesAtMark:    {before(4, 34), before(5, 16)},
	NeverStoresCheckpoints:   {before(4, 20), before(5, 2)},
}

func every(minor int) PatchRange         { return PatchRange{V(minor, 0), Newest(V(minor, 0))} }
func before(minor, patch int) PatchRange { return PatchRange{V(minor, 0), V(minor, patch-1)} }

func (r PatchRange) contains(v Version) bool { return v.AtLeast(r.First) && r.Last.AtLeast(v) }

// DifferencesOf returns the differences of a known release.
func DifferencesOf(v Version) Differences {
	var all Differences
	for difference, ranges := range applierTable {
		if slices.ContainsFunc(ranges, func(r PatchRange) bool { return r.contains(v) }) {
			all |= difference
		}
	}
	return all
}

// Has reports whether d holds any of others.
func (d Differences) Has(others Differences) bool { return d&others != 0 }

// Releases names the releases that have a single difference.
func (d Differences) Releases() string {
	var names []string
	for _, r := range applierTable[d] {
		if r == every(r.First.Minor) {
			names = append(names, r.First.Short())
		} else {
			names = append(names, r.String())
		}
	}
	return strings.Join(names, ", ")
}

var reasons = map[Differences]string{
	SkipsAuthUnderAlarm:   "it fails a permission check under an alarm, which some releases then skip",
	ObeysLastAlarm:        "it meets an alarm after the other type was raised or cleared, when some releases stop enforcing it",
	AllowsNestedPuts:      "its txn meets the space alarm with only nested puts, which some releases let through",
	SkipsNestedAuth:       "it fails a permission check in a nested txn, which some releases skip",
	SkipsPutOptionAuth:    "its txn fails a permission check on prev_kv or a lease, which some releases skip",
	DropsTxnReads:         "its txn has a denied read, or reads a revision that is not there, which some releases check only on the member that received it",
	GrantsInvalidRange:    "it grants an invalid range, which some releases accept",
	AcceptsLongPassword:   "it has a password of more than 72 bytes, which some releases accept",
	IgnoresHashedPassword: "it has a malformed password hash, which some releases ignore",
	StoresAlarmNone:       "it raises an alarm of no type, which some releases store",
	RejectsStaleRevoke:    "it revokes a lease with an old auth revision, which some releases deny even to an admin",
	ForgetsNegativeLeases: "it names a lease whose ID some releases forget at a restart",
	HashesUnusedPassword:  "it gives a password of more than 72 bytes to a user who has none, which some releases reject",
}

// Reason says why a single difference leaves the outcome of an entry open.
func (d Differences) Reason() string { return reasons[d] + " (" + d.Releases() + ")" }

// Minors is the minor releases from Oldest to Newest, with all their patches.
type Minors struct {
	Oldest, Newest int
}

// MinorsFrom returns the known minors from that of v on. It is never empty.
func MinorsFrom(v Version) Minors {
	return Minors{Newest(v).Minor, table[len(table)-1].newest.Minor}
}

// Appliers returns each set of differences that some patch of the minors has.
func (m Minors) Appliers() []Differences {
	var all []Differences
	for minor := m.Oldest; minor <= m.Newest; minor++ {
		all = append(all, appliersByMinor[minor]...)
	}
	return all
}

var appliersByMinor = func() map[int][]Differences {
	byMinor := map[int][]Differences{}
	for _, newest := range Known() {
		var sets []Differences
		for patch := range newest.Patch + 1 {
			sets = append(sets, DifferencesOf(V(newest.Minor, patch)))
		}
		byMinor[newest.Minor] = slices.Compact(sets)
	}
	return byMinor
}()

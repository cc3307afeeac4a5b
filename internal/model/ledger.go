package model

import (
	"context"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
)

// Ledger follows leases, auth and alarms forward through the log, and says which
// requests they let through. The log does not say whether a request was denied,
// so an entry that may have been leaves what it would have changed unknown.
type Ledger struct {
	beliefs map[fact]belief
	// allLeases and allAuth are set while a fact that is not in beliefs is not stored.
	allLeases, allAuth bool
	// dependents has, for each user and role, the facts that it may own.
	dependents map[fact]map[fact]bool
	// regranted has the permissions that were granted again with another type.
	// etcd may have kept the earlier type too; see listedTwice.
	regranted map[fact]bool
	// hashes has every password hash that was logged, by user.
	hashes map[string][]string
	// passwords has what 3.4 logged in place of a hash.
	passwords map[fact]plainPasswords
	// pasts follow the users and roles on each supposition, where the log leaves open which of them were there before it.
	pasts map[past]*Ledger
	// ctx ends an audit, which may take long.
	ctx context.Context

	// authRevisionBound is at least the auth revision, or is unbounded. So is
	// storedAuthRevision, until the ledger passes the entry storedAt.
	authRevisionBound, storedAuthRevision uint64
	storedAt                              uint64
	// copiedAuthRevision is at least the auth revision too, unless it is 0. It is a copy's, counted on from the entry copiedAt.
	copiedAuthRevision, copiedAt uint64
	// anonymousAdmitted is the assumption that auth is off for a request that names no user.
	anonymousAdmitted bool
	// skipsReads is set for a member that leaves out the reads of a txn, as no client waits for them.
	skipsReads bool
	// ownsLeases is the assumption that a sender may write each key of the leases that it names.
	ownsLeases bool

	noSpace, corrupt alarm
	rowsRunAhead     bool

	index uint64 // of the entry last passed
	// era is the last of those that may have changed auth or an alarm.
	era uint64
	// inDoubt is set while passing an entry that may not have been applied, and isLetThrough one that was surely admitted.
	inDoubt, isLetThrough bool
	// isAlarmFree is set while passing one that no alarm can have stopped.
	isAlarmFree bool
}

// unbounded is above any auth revision, and has room to be counted up from.
const unbounded = 1 << 63

// Forget is for a place where entries were missed.
func (l *Ledger) Forget() {
	*l = Ledger{
		beliefs: map[fact]belief{}, dependents: map[fact]map[fact]bool{}, regranted: map[fact]bool{}, hashes: l.hashes,
		passwords: map[fact]plainPasswords{}, ctx: l.ctx,
		authRevisionBound: unbounded, storedAuthRevision: l.storedAuthRevision, storedAt: l.storedAt,
		noSpace: unknownAlarm(), corrupt: unknownAlarm(), rowsRunAhead: l.rowsRunAhead, skipsReads: l.skipsReads, index: l.index, era: l.index,
	}
}

// AssumeUnrestricted takes alarms of which nothing is known to be off, and auth
// too for requests that name no user. That is a guess: it suits a listing, in
// which every line would otherwise be in doubt, and never a proof.
func (l *Ledger) AssumeUnrestricted() {
	l.anonymousAdmitted = true
	l.noSpace.assumeListed()
	l.corrupt.assumeListed()
}

// SkipReads is for entries that a release before 3.7 gets from another member. No read can then make a txn fail.
func (l *Ledger) SkipReads() { l.skipsReads = true }

// LearnAuthRevision takes that of a copy at an entry which the ledger has yet to pass.
func (l *Ledger) LearnAuthRevision(index, revision uint64) {
	l.copiedAt, l.copiedAuthRevision = index, max(revision, 1)
}

// MovesLedger reports whether entries of a kind matter to Pass. The others may
// be skipped, which saves decoding them.
func MovesLedger(kind entries.Kind) bool {
	switch kind {
	case entries.Put, entries.Txn, entries.DeleteRange, entries.Compaction, entries.Empty, entries.ConfChange, entries.V2:
		return false
	default:
		return true
	}
}

// Pass moves past an entry. A nil request is one that could not be decoded, and
// may have changed anything: do not pass an entry that holds no v3 request, such
// as a conf change. PassEntry tells the two apart.
func (l *Ledger) Pass(index uint64, request *etcdserverpb.InternalRaftRequest) {
	l.index = index
	switch {
	case request == nil:
		l.Forget()
	case request.GetAlarm() != nil:
		l.applyAlarm(request.GetAlarm())
	case request.GetLeaseGrant() != nil:
		l.grantLease(request)
	case request.GetLeaseRevoke() != nil:
		l.revokeLease(request)
	case request.GetAuthEnable() != nil || changesAuth(request):
		l.era = index
		l.applyAuth(request)
	}
}

// PassEntry is Pass for an entry of any kind.
func (l *Ledger) PassEntry(e *entries.Entry) {
	l.index = e.Index
	if MovesLedger(e.Kind) {
		l.Pass(e.Index, e.Request())
	}
}

// Unrestricted reports whether auth and all alarms are surely off.
func (l *Ledger) Unrestricted() bool { return l.alarmed() == No && l.has(authEnabled) == No }

// KnowsAll reports whether each lease, user and role is known, and the auth revision.
func (l *Ledger) KnowsAll() bool {
	for _, b := range l.beliefs {
		if !b.known {
			return false
		}
	}
	return l.allLeases && l.allAuth
}

// Admits says whether alarms, auth and reads of old revisions let the next
// entry's request through, whichever path it takes.
func (l *Ledger) Admits(request *etcdserverpb.InternalRaftRequest) Answer {
	if request == nil {
		return Maybe
	}
	if l.isLetThrough {
		return Yes
	}
	// A read of a revision that is not there fails the txn, but before 3.7 only on
	// the member that received it.
	return min(l.alarmsAdmit(request), l.Permits(request), OnlyIf(l.skipsReads || !readsRevision(request.GetTxn())))
}

// Accepts says whether the leases and keys that a path needs are there. keys may
// be nil if nothing is known of them.
func (l *Ledger) Accepts(path *Path, keys *Keys) Answer { return path.Accepted(l.HasLease, keys) }

// Accepted is Ledger.Accepts for a caller that has noted what HasLease said.
func (p *Path) Accepted(hasLease func(id int64) Answer, keys *Keys) Answer {
	result := Yes
	for _, w := range p.Writes {
		if w.Lease != 0 || w.Kind == Revoke {
			result = min(result, hasLease(w.Lease))
		}
		switch needsKey := w.NeedsKey(); {
		case needsKey && keys == nil:
			result = min(result, Maybe)
		case needsKey:
			result = min(result, keys.State(w.Key).Exists)
		}
	}
	return result
}

// readsRevision reports whether a txn reads at a revision, which may be compacted.
func readsRevision(txn *etcdserverpb.TxnRequest) bool {
	return anyOp(txn, func(op *etcdserverpb.RequestOp) bool { return op.GetRequestRange().GetRevision() != 0 })
}

// MayFailOnARead reports whether an entry is a txn that reads at a revision.
func MayFailOnARead(e *entries.Entry) bool {
	return e.Kind == entries.Txn && readsRevision(e.Request().GetTxn())
}

// anyOp reports whether an op of either branch matches, at any depth.
func anyOp(txn *etcdserverpb.TxnRequest, matches func(*etcdserverpb.RequestOp) bool) bool {
	within := func(op *etcdserverpb.RequestOp) bool { return matches(op) || anyOp(op.GetRequestTxn(), matches) }
	return slices.ContainsFunc(txn.GetSuccess(), within) || slices.ContainsFunc(txn.GetFailure(), within)
}

package model

import (
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
)

// Objection is a check that a request fails, and who makes that check.
type Objection struct {
	// Unless holds the differences that each skip the check, and Only, if set, is the one that makes it.
	Unless, Only release.Differences
}

// IsUpheldBy reports whether a release with some differences makes the check.
func (o Objection) IsUpheldBy(d release.Differences) bool {
	return !d.Has(o.Unless) && (o.Only == 0 || d.Has(o.Only))
}

// Store is what objections depend on, beside the ledger.
type Store struct {
	// Readable has every revision that a read may find.
	Readable Span
	// KeysOf returns the keys that may have a lease.
	KeysOf func(lease int64) []string
	// HasMixedAlarms is set if both types of alarm have been raised.
	HasMixedAlarms bool
}

// Objections returns those to the next entry's request. Unlike package apply, it needs no db to write to.
func (l *Ledger) Objections(r *etcdserverpb.InternalRaftRequest, store Store) []Objection {
	found := append(l.alarmObjections(r, store), l.authObjections(r, store)...)
	if writesBesideMissingRevision(r.GetTxn().GetSuccess(), store) || writesBesideMissingRevision(r.GetTxn().GetFailure(), store) {
		found = append(found, Objection{Unless: release.DropsTxnReads})
	}
	if IsGrantable(r.GetAuthRoleGrantPermission().GetPerm()) == Maybe {
		found = append(found, Objection{Unless: release.GrantsInvalidRange})
	}
	return found
}

func writesBesideMissingRevision(branch []*etcdserverpb.RequestOp, store Store) bool {
	isMissing := func(op *etcdserverpb.RequestOp) bool {
		revision := op.GetRequestRange().GetRevision()
		return revision > 0 && (revision < store.Readable.First || revision > store.Readable.Last)
	}
	isWrite := func(op *etcdserverpb.RequestOp) bool {
		return op.GetRequestPut() != nil || op.GetRequestDeleteRange() != nil
	}
	return slices.ContainsFunc(branch, isMissing) && anyOp(&etcdserverpb.TxnRequest{Success: branch}, isWrite)
}

func (l *Ledger) alarmObjections(r *etcdserverpb.InternalRaftRequest, store Store) (found []Objection) {
	var unless release.Differences
	if store.HasMixedAlarms {
		unless = release.ObeysLastAlarm
	}
	if len(l.corrupt.members) > 0 && UsesKeysOrLeases(r) {
		found = append(found, Objection{Unless: unless})
	}
	if NeedsSpace(r) == Maybe {
		unless |= release.AllowsNestedPuts
	}
	if len(l.noSpace.members) > 0 && NeedsSpace(r) != No {
		found = append(found, Objection{Unless: unless})
	}
	return found
}

func (l *Ledger) authObjections(r *etcdserverpb.InternalRaftRequest, store Store) (found []Objection) {
	if l.has(authEnabled) == No {
		return nil
	}
	s := sender{l, r.GetHeader()}
	var underAlarm release.Differences
	if len(l.noSpace.members)+len(l.corrupt.members) > 0 {
		underAlarm = release.SkipsAuthUnderAlarm
	}
	isAdmin := l.isAdmin(s.header.GetUsername()) != No
	switch lease := r.GetLeaseRevoke().GetID(); {
	case changesAuth(r) && !isAdmin, lease != 0 && !isAdmin && s.lacks(Right{Lease: lease}, store):
		return []Objection{{Unless: underAlarm}}
	case lease != 0 && s.isStale() && len(store.KeysOf(lease)) > 0:
		return []Objection{{Unless: underAlarm, Only: release.RejectsStaleRevoke}}
	}
	EachRight(r, func(right Right) {
		unless := right.Unless | underAlarm
		// A lease may have many keys, so they are looked at only where releases differ.
		if (right.Lease == 0 || (!isAdmin && unless != 0)) && s.lacks(right, store) {
			found = append(found, Objection{Unless: unless})
		}
	})
	return found
}

// lacks takes a doubt for a yes only where releases differ. Elsewhere all of them settle it alike.
func (s sender) lacks(right Right, store Store) bool {
	lacksRange := func(access authpb.Permission_Type, keys entries.KeyRange) bool {
		holds := s.holds(access, keys)
		return s.isStale() || holds == No || (holds == Maybe && right.Unless != 0)
	}
	if right.Lease == 0 {
		return lacksRange(right.Access, right.Keys)
	}
	return slices.ContainsFunc(store.KeysOf(right.Lease), func(key string) bool {
		return lacksRange(authpb.Permission_WRITE, entries.KeyRange{Key: []byte(key)})
	})
}

// isStale reports whether auth has surely changed since the sender logged in.
func (s sender) isStale() bool {
	revision, err := strconv.ParseUint(s.get(authRevision).value, 10, 64)
	return err == nil && s.header.GetAuthRevision() < revision
}

package survey

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// commitDelay is allowed between a holder's look at its clock and the commit of its Lease.
const commitDelay = 250 * time.Millisecond

// endReach is how many entries or rows at each end show the span: some seconds of the busiest cluster.
const endReach = 20_000

func isLeaseKey(key []byte) bool { return bytes.Contains(key, []byte("/leases/")) }

// IsClientsWrite reports an entry that may change data, other than by renewing a Lease.
func IsClientsWrite(raw *wal.Entry) bool {
	var e entries.Entry
	e.Decode(raw)
	isRenewal := false
	e.Ops(func(op entries.Op) { isRenewal = isRenewal || isLeaseKey(op.Key) })
	return e.Request() != nil && !isRenewal && !slices.Contains(leaveDataAlone, e.Kind)
}

// leaveDataAlone are the servers' own requests, and the reads that go through the log.
var leaveDataAlone = []entries.Kind{
	entries.ClusterMemberAttrSet, entries.ClusterVersionSet, entries.Compaction, entries.AuthStatus,
	"lease_checkpoint", entries.Alarm, "range", "authenticate", "auth_user_get", "auth_user_list", "auth_role_get", "auth_role_list",
}

// renewals turns the writes of Leases into stamps.
type renewals struct {
	keys   *object.Keys
	stamps []clock.Stamp
	// last has each Lease's latest stamp.
	last map[string]clock.Stamp
}

func newRenewals(keys *object.Keys) *renewals {
	return &renewals{keys: keys, last: map[string]clock.Stamp{}}
}

func (r *renewals) add(at uint64, key, value []byte) {
	plain, _ := r.keys.Decrypt(key, value)
	holder, renewed, ok := object.Renewal(plain)
	previous := r.last[string(key)]
	// An edit of a Lease's labels keeps its old time.
	if !ok || renewed.UnixMicro() == previous.Earliest {
		return
	}
	if holder == previous.Source {
		holder = previous.Source // one copy of each name
	}
	stamp := clock.Stamp{At: at, Earliest: renewed.UnixMicro(), Latest: renewed.Add(commitDelay).UnixMicro(), Source: holder}
	r.last[string(key)] = stamp
	r.stamps = append(r.stamps, stamp)
}

func (r *renewals) addRow(kv *snapdb.KeyValue) {
	if isLeaseKey(kv.Key) {
		r.add(uint64(kv.Main), kv.Key, kv.Value)
	}
}

// aboveMark leaves out what a compaction kept: the last renewal of a node that died a year ago dates nothing in reach.
func aboveMark(m *datadir.Member, backward bool) snapdb.Scan {
	return snapdb.Scan{From: snapdb.Revision{Main: m.Current().Backend.Compacted()}.Key(), Backward: backward}
}

// Stamps returns the renewals of Leases in a member's log and db. keys may be nil.
func Stamps(m *datadir.Member, keys *object.Keys) (clock.Stamps, error) {
	logged, stored := newRenewals(keys), newRenewals(keys)
	err := errors.Join(eachLoggedPut(m, 0, math.MaxUint64, isLeaseKey, logged.add), eachRow(m, aboveMark(m, false), math.MaxInt, stored.addRow))
	return clock.Stamps{ByIndex: logged.stamps, ByRevision: stored.stamps}, err
}

// Span returns the span of the clock that Stamps gives. It reads only the ends of the files.
func Span(m *datadir.Member) (clock.Interval, error) {
	logged, oldest, newest := newRenewals(nil), newRenewals(nil), newRenewals(nil)
	err := errors.Join(eachRow(m, aboveMark(m, false), endReach, oldest.addRow), eachRow(m, aboveMark(m, true), endReach, newest.addRow))
	if m.Log != nil {
		head, last := m.Log.First()+endReach, m.Log.Last()
		err = errors.Join(err, eachLoggedPut(m, 0, head, isLeaseKey, logged.add),
			eachLoggedPut(m, max(head+1, last-min(last, endReach)), last, isLeaseKey, logged.add))
	}
	return clock.New(clock.Stamps{ByIndex: logged.stamps, ByRevision: append(oldest.stamps, newest.stamps...)}).Span(), err
}

package verify

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// certainty is a truth value. The log does not say whether a request was
// denied, nor what its purged part did.
type certainty int8

const (
	no certainty = iota
	maybe
	yes
)

func surely(b bool) certainty {
	if b {
		return yes
	}
	return no
}

func (c certainty) not() certainty { return yes - c }

// aspect is a kind of thing that leases and auth store. It is also the format of
// a fact's name, given its subject and object.
type aspect string

// fact is one stored thing, such as that a user has a role.
type fact struct {
	aspect          aspect
	subject, object string
}

func (f fact) String() string { return fmt.Sprintf(string(f.aspect), text.Word(f.subject), f.object) }

// facts gives their values, which may be secret. One that is not stored is "".
type facts map[fact]string

// isSet is the value of a fact that has no other.
const isSet = "set"

// belief is what the log says of a fact, as of an entry.
type belief struct {
	value string
	known bool
	index uint64
}

// ledger is the leases and auth that the log's entries must have left.
type ledger struct {
	beliefs map[fact]belief
	// whole is set while a fact that no entry named is known not to be stored.
	whole bool
	index uint64 // of the entry at hand
	// inDoubt caps the certainty of that entry.
	inDoubt bool
	// alarmed is set once an alarm may be refusing requests.
	alarmed bool

	hashes      map[string][]string // all that were logged, by user
	compactions []compaction
}

func (l *ledger) get(f fact) belief {
	if b, ok := l.beliefs[f]; ok {
		return b
	}
	return belief{known: l.whole}
}

func (l *ledger) has(f fact) certainty {
	if b := l.get(f); b.known {
		return surely(b.value != "")
	}
	return maybe
}

// set gives a fact a value, if the entry took effect.
func (l *ledger) set(effective certainty, f fact, value string) {
	switch b := l.get(f); {
	case effective == yes && !l.inDoubt:
		l.beliefs[f] = belief{value, true, l.index}
	case b.value != value:
		l.forget(effective, f)
	}
}

func (l *ledger) forget(effective certainty, f fact) {
	if effective != no {
		l.beliefs[f] = belief{}
	}
}

// unset removes the facts that match, if the entry took effect.
func (l *ledger) unset(effective certainty, matches func(fact) bool) {
	for f := range l.beliefs {
		if matches(f) {
			l.set(effective, f, "")
		}
	}
}

func (c *deepChecker) readLedger() (*ledger, error) {
	l := &ledger{beliefs: map[fact]belief{}, whole: c.whole, hashes: map[string][]string{}}
	if c.whole {
		l.set(yes, authRevision, "1")
	} else if err := c.inferOpening(l); err != nil {
		return nil, err
	}
	last := c.applied
	if c.rowsRunAhead {
		last = c.Log.Reach(c.applied)
	}
	var e entries.Entry
	for raw, err := range c.Log.Entries(c.after+1, last) {
		if err != nil {
			return nil, err
		}
		l.index, l.inDoubt = raw.Index, raw.Index > c.applied
		switch e.Decode(raw); e.Kind {
		case entries.Put, entries.Txn, entries.DeleteRange, entries.Empty, entries.ConfChange, entries.V2:
		default:
			l.apply(e.Request())
		}
	}
	return l, nil
}

// inferOpening is for a log that lacks its start. An alarm or auth that is off in
// the backend was off all along, unless an entry turns it off.
func (c *deepChecker) inferOpening(l *ledger) error {
	l.alarmed = len(c.backend.Alarms) > 0
	authMayBeOn := c.backend.AuthEnabled
	var e entries.Entry
	for raw, err := range c.Log.Entries(c.after+1, c.Log.Last()) {
		if err != nil {
			return err
		}
		e.Decode(raw)
		l.alarmed = l.alarmed || e.Kind == "alarm" && e.Request().GetAlarm().GetAction() == etcdserverpb.AlarmRequest_DEACTIVATE
		authMayBeOn = authMayBeOn || e.Kind == "auth_disable"
	}
	l.set(surely(!authMayBeOn), authEnabled, "")
	return nil
}

func (l *ledger) apply(r *etcdserverpb.InternalRaftRequest) {
	switch {
	case r == nil: // it may have changed anything
		clear(l.beliefs)
		l.whole = false
	case r.GetAlarm() != nil:
		l.alarmed = l.alarmed || r.GetAlarm().GetAction() == etcdserverpb.AlarmRequest_ACTIVATE
	case r.GetCompaction() != nil:
		l.compactions = append(l.compactions, compaction{l.index, r.GetCompaction().GetRevision(), l.alarmed || l.inDoubt})
	case r.GetLeaseGrant() != nil:
		l.grantLease(r)
	case r.GetLeaseRevoke() != nil:
		l.revokeLease(r)
	default:
		l.applyAuth(r)
	}
}

// errUnsoundRow ends the comparison at damage that is reported without the log.
var errUnsoundRow = errors.New("unsound row")

func (c *deepChecker) checkLedger(l *ledger) error {
	stored := facts{}
	stored.addAuthState(c.backend.State)
	for bucket, add := range map[snapdb.Bucket]func(*snapdb.Item) error{
		snapdb.LeaseBucket:     stored.addLease,
		snapdb.AuthUsersBucket: stored.addUser,
		snapdb.AuthRolesBucket: stored.addRole,
	} {
		err := c.backend.DB.Scan(snapdb.Scan{Bucket: bucket}, add)
		if errors.Is(err, errUnsoundRow) || errors.As(err, new(*snapdb.PageError)) {
			return nil
		} else if err != nil {
			return err
		}
	}
	all := slices.AppendSeq(slices.Collect(maps.Keys(stored)), maps.Keys(l.beliefs))
	all = slices.DeleteFunc(all, func(f fact) bool { return c.admits(l, f, stored[f]) })
	slices.SortFunc(all, func(a, b fact) int { return cmp.Compare(a.String(), b.String()) })
	for _, f := range slices.Compact(all) {
		switch want := l.get(f); {
		case stored[f] == "":
			c.rowDiffers(want.index, "The db lacks %s, which the log set.", f)
		case want.known && want.value == "":
			c.rowDiffers(want.index, "The db has %s, which by the log it should not.", f)
		default:
			c.rowDiffers(want.index, "In the db, %s is not what the log set.", f)
		}
	}
	return nil
}

// admits reports whether the log allows a fact's stored value.
func (c *deepChecker) admits(l *ledger, f fact, stored string) bool {
	switch want := l.get(f); {
	case want.known && want.value == stored, stored == listedTwice:
		return true
	case c.rowsRunAhead && (f.aspect == password || f == authRevision): // 3.4 makes its own hashes, and counts otherwise
		return true
	case !want.known:
		return f.aspect != password || !isDamagedCopy(stored, l.hashes[f.subject])
	default:
		return f.aspect == leaseTTL && raisedToMinimum(want.value, stored)
	}
}

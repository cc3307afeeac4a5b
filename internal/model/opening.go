package model

import (
	"slices"
	"sort"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
)

// OpenLedger returns the ledger as of just after an entry. The entry must not be
// above the backend's consistent index, and the log must be unbroken in between.
//
// A cluster is born with no leases, auth or alarms. At any later entry, the state
// is worked out from the backend: what no entry in between can have changed was
// already as the backend has it. A lease in the backend was there all along unless
// an entry grants it, and one that is not there was missing unless an entry
// revokes it. What the backend cannot give is unknown.
func OpenLedger(m *datadir.Member, backend *datadir.Backend, after uint64) (*Ledger, error) {
	rows := RowsOf(m, backend)
	if m.Log == nil || after >= rows.Last || (after == 0 && StartsAtBirth(m)) {
		return Changes{}.OpenLedger(m, rows, after)
	}
	var between Changes
	if err := EachEntry(m.Log, after, rows.Last, between.Add); err != nil {
		return nil, err
	}
	return between.OpenLedger(m, rows, after)
}

// Change is an entry that moves a ledger. Its Request is nil if it cannot be decoded.
type Change struct {
	Index   uint64
	Request *etcdserverpb.InternalRaftRequest
	// IsLetThrough is set if its [Provisos] have been found to hold.
	IsLetThrough bool
	// IsAuthOff and IsAlarmFree are set if a put that ran shows so, with no switch and no alarm between the two.
	IsAuthOff, IsAlarmFree bool
}

// MaySwitchAuth reports whether it may turn auth on or off.
func (c Change) MaySwitchAuth() bool {
	return c.Request == nil || c.Request.GetAuthEnable() != nil || c.Request.GetAuthDisable() != nil
}

// MaySwitchAlarm reports whether it may raise or clear one.
func (c Change) MaySwitchAlarm() bool {
	return c.Request == nil || c.Request.GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET
}

// Changes are such entries in order, kept so that several ledgers need only one read of the log.
type Changes []Change

// Add keeps an entry if it moves a ledger.
func (list *Changes) Add(e *entries.Entry) {
	if MovesLedger(e.Kind) {
		*list = append(*list, Change{Index: e.Index, Request: e.Request()})
	}
}

// Between returns those with after < index <= upTo.
func (list Changes) Between(after, upTo uint64) Changes {
	above := func(index uint64) int {
		return sort.Search(len(list), func(i int) bool { return list[i].Index > index })
	}
	return list[above(after):above(max(after, upTo))]
}

// Follow returns the ledger that the changes make of a backend's, from one entry up to the
// consistent index of another backend, or of the same.
func (list Changes) Follow(m *datadir.Member, from Rows, after uint64, to Rows) (*Ledger, error) {
	l, err := list.OpenLedger(m, from, after)
	if err != nil {
		return nil, err
	}
	list.Continue(l, after, to)
	return l, nil
}

// Continue is Follow for a ledger that has passed an entry.
func (list Changes) Continue(l *Ledger, after uint64, to Rows) {
	for _, change := range list.Between(after, to.Last) {
		l.inDoubt, l.isLetThrough = change.Index > to.ConsistentIndex, change.IsLetThrough
		l.isAlarmFree = change.IsAlarmFree
		if change.IsAuthOff && l.has(authEnabled) == Maybe {
			l.believe(authEnabled, belief{known: true})
		}
		l.Pass(change.Index, change.Request)
	}
}

// OpenLedger is the function of that name, for a log whose changes these are.
func (list Changes) OpenLedger(m *datadir.Member, rows Rows, after uint64) (*Ledger, error) {
	backend := rows.Backend
	l := &Ledger{ctx: m.Context(), hashes: map[string][]string{}, index: after, rowsRunAhead: RowsRunAhead(m, backend)}
	l.Forget()
	if backend.DB != nil && !backend.Partial {
		l.storedAuthRevision, l.storedAt = max(backend.AuthRevision, 1), backend.ConsistentIndex
	}
	if after == 0 && StartsAtBirth(m) {
		l.openAtBirth()
		return l, nil
	}
	between := newEdits()
	for _, change := range list.Between(after, rows.Last) {
		between.add(change.Request)
	}
	if between.undecoded {
		return l, nil
	}
	s, err := readStored(backend)
	if err != nil {
		return nil, err
	}
	l.openLeases(s, between)
	if backend.DB != nil && !backend.Partial {
		l.openAuth(s, between)
		l.openPasts(s, between)
		l.authRevisionBound = l.storedAuthRevision
		l.openAlarms(backend.Alarms, between.alarms)
	}
	return l, nil
}

// StartsAtBirth reports whether the log begins with an empty store.
func StartsAtBirth(m *datadir.Member) bool {
	return m.Log != nil && m.Log.First() <= 1 && !m.Restored()
}

func (l *Ledger) openAtBirth() {
	l.allLeases, l.allAuth = true, true
	l.believe(authRevision, belief{value: "1", known: true})
	l.authRevisionBound = 1
	l.openAlarms(nil, nil)
}

// edits is what a stretch of the log may have changed.
type edits struct {
	granted, revoked []int64
	alarms           []*etcdserverpb.AlarmRequest
	// enablesAuth and disablesAuth are for the switch, and editsAuth for all else.
	enablesAuth, disablesAuth, editsAuth bool
	undecoded                            bool
	// edited has the facts that an entry names.
	edited map[fact]bool
	// regranted has the roles whose permissions an entry changes.
	regranted map[string]bool
}

func newEdits() *edits { return &edits{edited: map[fact]bool{}, regranted: map[string]bool{}} }

// names reports whether an entry names a fact of auth, or adds or deletes its owner.
func (c *edits) names(f fact) bool {
	return c.edited[f] || slices.ContainsFunc(f.owners(), func(owner fact) bool { return c.edited[owner] })
}

// mayEdit is names, but also leaves open the other permissions of a role that gains or loses one.
func (c *edits) mayEdit(f fact) bool {
	return c.names(f) || (f.aspect == permission && c.regranted[f.subject])
}

// addEdit notes what an auth request names. Those of other kinds add the empty name, which nothing has.
func (c *edits) addEdit(r *etcdserverpb.InternalRaftRequest) {
	grant, revoke := r.GetAuthRoleGrantPermission(), r.GetAuthRoleRevokePermission()
	for _, f := range []fact{
		authRevision,
		permissionOf(grant.GetName(), grant.GetPerm().GetKey(), grant.GetPerm().GetRangeEnd()),
		permissionOf(revoke.GetRole(), revoke.GetKey(), revoke.GetRangeEnd()),
		userOf(r.GetAuthUserAdd().GetName()), userOf(r.GetAuthUserDelete().GetName()),
		roleOf(r.GetAuthRoleAdd().GetName()), roleOf(r.GetAuthRoleDelete().GetRole()),
		{aspect: password, subject: r.GetAuthUserChangePassword().GetName()},
		membershipOf(r.GetAuthUserGrantRole().GetUser(), r.GetAuthUserGrantRole().GetRole()),
		membershipOf(r.GetAuthUserRevokeRole().GetName(), r.GetAuthUserRevokeRole().GetRole()),
	} {
		c.edited[f] = true
	}
	c.regranted[grant.GetName()] = true
	c.regranted[revoke.GetRole()] = true
}

func (c *edits) add(r *etcdserverpb.InternalRaftRequest) {
	switch {
	case r == nil:
		c.undecoded = true
	case r.GetLeaseGrant() != nil:
		c.granted = append(c.granted, r.GetLeaseGrant().GetID())
	case r.GetLeaseRevoke() != nil:
		c.revoked = append(c.revoked, r.GetLeaseRevoke().GetID())
	case r.GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET:
		c.alarms = append(c.alarms, r.GetAlarm())
	case r.GetAuthEnable() != nil:
		c.enablesAuth = true
	case changesAuth(r):
		c.editsAuth = true
		c.addEdit(r)
		c.disablesAuth = c.disablesAuth || r.GetAuthDisable() != nil
	}
}

func (l *Ledger) openLeases(s *stored, between *edits) {
	l.allLeases = s.allLeases
	for f, value := range s.facts {
		if f.isOfLease() {
			l.believe(f, belief{value: value, known: true})
		}
	}
	for _, id := range between.granted {
		if s.facts[leaseOf(id)] != "" {
			l.forgetLease(id)
		}
	}
	for _, id := range between.revoked {
		if s.facts[leaseOf(id)] == "" {
			l.forgetLease(id)
		}
	}
}

func (l *Ledger) openAuth(s *stored, between *edits) {
	l.allAuth = s.allAuth && !between.editsAuth
	for f, value := range s.facts {
		if f.isOfLease() || !s.allAuth {
			continue
		}
		if between.mayEdit(f) {
			l.believe(f, belief{}) // so that it goes with its owner
			continue
		}
		l.believeStored(s, f, value)
	}
	enabled := belief{value: s.facts[authEnabled], known: !between.disablesAuth}
	if enabled.value == isSet {
		enabled.known = !between.enablesAuth
	}
	if !enabled.known {
		enabled = belief{}
	}
	l.believe(authEnabled, enabled)
}

// believeStored takes a user with the option that is stored, as that is set once, when the user is added.
func (l *Ledger) believeStored(s *stored, f fact, value string) {
	l.believe(f, belief{value: value, known: true})
	if f.aspect == userRow {
		option := fact{aspect: noPassword, subject: f.subject}
		l.believe(option, belief{value: s.facts[option], known: true})
	}
}

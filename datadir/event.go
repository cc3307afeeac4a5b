package datadir

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// largeEntry is a little below the size that some releases cannot read back.
const largeEntry = 10<<20 - 64

// Event is an entry that some release treats differently from an ordinary
// write when it starts: a change of version or membership, a v2 request, or
// one that is too new, too large or malformed.
type Event struct {
	wal.Position
	Index, Term uint64
	Size        int
	Kind        entries.Kind

	Version   version.Version    // of a ClusterVersionSet
	Downgrade snapdb.Downgrade   // of a DowngradeInfoSet
	Member    snapdb.Member      // of a ConfChange or ClusterMemberAttrSet
	Change    entries.ChangeType // of a ConfChange

	// V2Method is set, with V2Path, for an entry stored as a v2 request.
	V2Method, V2Path string
	// A log can be all v2 requests, so like ones fold into the last of them.
	// Count is their number, and First the index of the first.
	Count int
	First uint64

	Needs                  entries.Requirement
	KindNeeds              version.Version
	Reason                 string
	Malformed, InvalidUTF8 bool
}

// StoredAsV2 reports whether the entry is a v2 request in the log.
func (e *Event) StoredAsV2() bool { return e.V2Method != "" }

// IsKnownTo reports whether a release has this kind of request. It dies on any other that it applies.
func (e *Event) IsKnownTo(v version.Version) bool {
	isBackported := e.Kind == entries.AuthStatus && release.RulesFor(v).KnowsAuthStatus
	return e.Kind != entries.Unknown && (v.AtLeast(e.KindNeeds) || isBackported)
}

// LosesPasswordOn reports whether a release knows the request, but not the field that has its password.
func (e *Event) LosesPasswordOn(v version.Version) bool {
	return e.Needs.Version.After(v) && v.AtLeast(e.KindNeeds)
}

// ResemblesV2Metadata is the loose test by which 3.7.4 and later drop a v2
// request instead of dying on it.
func (e *Event) ResemblesV2Metadata() bool {
	if e.V2Method != "PUT" {
		return false
	}
	if strings.Contains(e.V2Path, "/members/") {
		return strings.HasSuffix(e.V2Path, "/attributes")
	}
	return strings.HasSuffix(e.V2Path, "/version")
}

// IsV2Write reports whether the entry can add or change a user's v2 key.
func (e *Event) IsV2Write() bool {
	return e.Kind == entries.V2 && (e.V2Method == "PUT" || e.V2Method == "POST")
}

// collector gathers the events of one segment.
type collector struct {
	entry       entries.Entry
	events      []Event
	alarms      []alarmEntry
	folds       map[foldKey]int // index into events
	omitsType   bool
	_           [64]byte // collectors run on different cores
	sawAnyEntry bool
}

type foldKey struct {
	term      uint64
	method    string
	resembles bool
}

func (c *collector) observe(raw *wal.Entry) {
	c.sawAnyEntry = true
	c.omitsType = raw.TypeOmitted
	e := &c.entry
	e.Decode(raw)
	if e.Kind == entries.Alarm {
		c.observeAlarm(e)
	}
	isV3Request := e.V2 == nil && e.Kind != entries.ConfChange && e.Kind != entries.Unknown
	suitsEveryRelease := !e.InvalidUTF8 && e.Needs.Version.Minor <= 4 && len(raw.Raw) < largeEntry
	if isV3Request && suitsEveryRelease {
		return
	}
	event := newEvent(e)
	if event.Kind == entries.V2 && !event.Malformed && event.Size < largeEntry {
		key := foldKey{event.Term, event.V2Method, event.ResemblesV2Metadata()}
		if i, ok := c.folds[key]; ok && c.events[i].Index < event.Index {
			event.First = c.events[i].First
			event.Count = c.events[i].Count + 1
			c.events[i] = event
			return
		}
		if c.folds == nil {
			c.folds = map[foldKey]int{}
		}
		c.folds[key] = len(c.events)
	}
	c.events = append(c.events, event)
}

func newEvent(e *entries.Entry) Event {
	event := Event{
		Position: e.Position, Index: e.Index, Term: e.Term, Size: len(e.Raw), Kind: e.Kind, Count: 1, First: e.Index,
		Needs: e.Needs, KindNeeds: e.KindNeeds(), Reason: e.Reason, Malformed: e.Malformed, InvalidUTF8: e.InvalidUTF8,
	}
	if e.V2 != nil {
		event.V2Method, event.V2Path = e.V2.Method, e.V2.Path
	}
	switch e.Kind {
	case entries.ClusterVersionSet:
		event.Version = e.ClusterVersion()
	case entries.ClusterMemberAttrSet:
		set := e.Request().GetClusterMemberAttrSet()
		attributes := set.GetMemberAttributes()
		event.Member = snapdb.Member{ID: snapdb.ID(set.GetMember_ID()), Name: attributes.GetName(), ClientURLs: attributes.GetClientUrls()}
	case entries.DowngradeInfoSet:
		if set := e.Request().GetDowngradeInfoSet(); set.GetEnabled() {
			target, _ := release.ParseVersion(set.GetVer()) // no release matches a bad one
			event.Downgrade = snapdb.Downgrade{Enabled: true, Target: target}
		}
	case entries.ConfChange:
		c := e.Change
		event.Change = c.Type
		event.Member = snapdb.Member{
			ID: snapdb.ID(c.MemberID), Name: c.Name, PeerURLs: c.PeerURLs, ClientURLs: c.ClientURLs, IsLearner: c.Type == entries.AddLearner,
		}
	default:
	}
	return event
}

func (m *Member) readLog(ctx context.Context) (err error) {
	if len(m.Segments) == 0 {
		return nil
	}
	collectors := make([]collector, len(m.Segments))
	if m.Log, err = wal.ReadContext(ctx, m.Segments, func(e *wal.Entry) { collectors[e.Segment].observe(e) }); err != nil {
		return err
	}
	for i := range collectors {
		if collectors[i].sawAnyEntry {
			m.lastWriterOmitsType = collectors[i].omitsType
		}
		m.alarmEntries = append(m.alarmEntries, collectors[i].alarms...)
		for _, event := range collectors[i].events {
			if err := m.keepIfInForce(event); err != nil {
				return err
			}
		}
	}
	slices.SortStableFunc(m.Events, func(a, b Event) int { return cmp.Compare(a.Index, b.Index) })
	m.Events = slices.CompactFunc(m.Events, func(a, b Event) bool { return a.Index == b.Index })
	return nil
}

func (m *Member) keepIfInForce(event Event) error {
	if m.Log.InForce(event.Position, event.Index) {
		m.Events = append(m.Events, event)
		return nil
	}
	if event.Count == 1 {
		return nil
	}
	// The last of a fold was replaced, but earlier ones may stand.
	var again collector
	for entry, err := range m.Log.Entries(event.First, event.Index) {
		if err != nil {
			return err
		}
		again.observe(entry)
	}
	m.Events = append(m.Events, again.events...)
	return nil
}

// EventsIn returns the events with after < index <= upTo.
func (m *Member) EventsIn(after, upTo uint64) []Event {
	above := func(index uint64) int {
		return sort.Search(len(m.Events), func(i int) bool { return m.Events[i].Index > index })
	}
	return m.Events[above(after):above(max(after, upTo))]
}

func (m *Member) hasEvent(kind entries.Kind, after, upTo uint64) bool {
	return slices.ContainsFunc(m.EventsIn(after, upTo), func(e Event) bool { return e.Kind == kind })
}

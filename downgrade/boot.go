package downgrade

import (
	"fmt"
	"unicode/utf8"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// origin is what a release starts from: the files as they are, or as a plan
// would leave them.
type origin struct {
	index     uint64 // of the snapshot
	last      uint64
	store     *snapdb.V2Store // of the snapshot; never nil
	storeFile string
	confState snapdb.ConfState // of the snapshot
	backend   *snapdb.State
	dbFile    string
	db        *snapdb.DB // nil where it is not to be read
	swapped   bool
	// firstSegment is the oldest segment that is still there.
	firstSegment int
}

func originOf(m *datadir.Member, version release.Version) origin {
	start := m.Start(version)
	o := origin{
		index: start.Index, last: start.Last, store: snapdb.NewV2Store(),
		backend: start.Backend.State, dbFile: start.Backend.Path, db: start.Backend.DB, swapped: start.Swapped,
	}
	// A release that reads no .snap file still loses the v2 keys in it.
	snap := start.Snap
	if release.RulesFor(version).Snapshot == release.LastRecord {
		snap = m.RecordedSnap()
	}
	if snap != nil && snap.V2 != nil {
		o.store, o.storeFile, o.confState = snap.V2, snap.Path, snap.ConfState
	}
	return o
}

// boot is one simulated start of one release.
//
// Stored versions alone cannot say whether a release starts, because etcd replays
// every entry after its snapshot, applied or not. So boot takes the release's own
// steps: it reads the files, recovers the members and replays the log. Where the
// release would die, boot notes a finding and goes on, so that every blocker is found.
//
// For example, with a snapshot at index 20 and the cluster version set to 3.6 in
// entry 25, etcd 3.5 passes the snapshot and dies on entry 25. With a snapshot at 30
// that holds version 3.5, it never sees that entry.
//
// The simulation knows only the differences that [release.Rules] lists, and takes
// the tail of the log as committed.
type boot struct {
	origin
	member *datadir.Member
	target release.Version
	rules  release.Rules
	settings

	flag     snapdb.Downgrade
	members  membership
	findings verify.Findings
}

// simulateStart returns what goes wrong when the target starts from an origin.
func simulateStart(m *datadir.Member, from origin, target release.Version, options CheckOptions) verify.Findings {
	b := &boot{origin: from, member: m, target: target, rules: release.RulesFor(target), settings: options.settingsFor(target), flag: from.backend.Downgrade}
	if target.Series() == release.V(4, 0) { // a fork of 3.5 may have the flag, but none of 3.4
		b.maxLearners = 1
	}
	b.checkFiles()
	b.checkKnownBugs()
	b.checkRoleNames()
	b.checkV2Keys()
	b.checkStoredVersions()
	b.checkFirstVersion()
	b.recoverMembers()
	for _, e := range m.EventsIn(b.index, b.last) {
		b.replay(&e)
	}
	b.compareMembers()
	return b.findings
}

func (b *boot) fail(effect verify.Effect, f verify.Finding) {
	f.Severity, f.Effect = verify.Error, effect
	if f.ID == VersionEntry { // each one is listed
		b.findings = append(b.findings, f)
	} else {
		b.findings.Add(f)
	}
}

func (b *boot) at(id verify.ID, e *datadir.Event, says, format string, args ...any) verify.Finding {
	return verify.Finding{
		ID: id, File: b.member.SegmentPath(e.Position), Offset: new(e.Offset), Index: e.Index, Term: e.Term,
		EtcdSays: says, Message: fmt.Sprintf(format, args...),
	}
}

// unapplied reports whether the entry's effect is still to be made in the backend.
func (b *boot) unapplied(e *datadir.Event) bool { return e.Index > b.backend.ConsistentIndex }

func (b *boot) checkFiles() {
	if b.swapped && b.rules.DiesOnSwap {
		b.fail(verify.Dies, verify.Finding{ID: SwapCrash, File: b.dbFile, EtcdSays: "tx closed", Message: fmt.Sprintf(
			"This db must first be put in place of the older one, and etcd %s crashes as it does so.", b.target)})
	}
	if b.rules.RecordLimit == 0 || b.member.Log == nil {
		return
	}
	for _, segment := range b.member.Log.Segments[b.firstSegment:] {
		if segment.Largest-8 >= b.rules.RecordLimit {
			b.fail(verify.Dies, verify.Finding{
				ID: EntryTooLarge, File: segment.Path, Offset: &segment.LargestAt, EtcdSays: "max entry size limit exceeded",
				Message: fmt.Sprintf("This record has %d bytes, and etcd %s reads none of %d or more.", segment.Largest, b.target, b.rules.RecordLimit),
			})
		}
	}
}

func (b *boot) checkRoleNames() {
	if !b.rules.NeedsUTF8 || b.db == nil {
		return
	}
	// Package verify reports what cannot be read.
	_ = b.db.Scan(snapdb.Scan{Bucket: snapdb.AuthUsersBucket}, func(item *snapdb.Item) error {
		user, _ := snapdb.DecodeUser(item)
		for _, role := range user.Roles {
			if !utf8.ValidString(role) {
				b.fail(verify.Dies, verify.Finding{
					ID: EntryNotUTF8, File: b.dbFile, Offset: new(item.Offset), EtcdSays: "failed to unmarshal 'authpb.User'",
					Message: fmt.Sprintf("User %s has the role %s, whose name is not UTF-8, which etcd %s cannot decode.", text.Word(user.Name), text.Word(role), b.target.Short()),
					Remedy:  "Start the older release, delete the role with `etcdctl role delete " + text.Shell(role) + "`, and check again.",
				})
			}
		}
		return nil
	})
}

func (b *boot) checkV2Keys() {
	keys := b.store.UserKeys()
	f := verify.Finding{ID: V2Keys, File: b.storeFile, Message: "The snapshot holds what is left of v2 auth."}
	if len(keys) > 0 {
		f.Message = fmt.Sprintf("The snapshot holds %s of the v2 API, such as %s.", text.Count(len(keys), "key"), text.Word(keys[0].Path))
	}
	checksStore := b.rules.RefusesV2Keys || (b.refusesV2Keys && b.rules.KeepsV2Keys)
	switch {
	case b.skipsV2Check && !b.rules.KeepsV2Keys && len(keys) > 0:
		f.Severity = verify.Warning
		f.Message += fmt.Sprintf(" With %s, etcd %s starts and drops them.", skipsV2Check, b.target.Short())
		b.findings.Add(f)
	case b.skipsV2Check:
	case checksStore && b.store.HasCustomContent(b.rules.ToleratesEmptyV2Auth):
		f.EtcdSays = "detected disallowed custom content in v2store"
		b.fail(verify.Dies, f)
	case !b.rules.KeepsV2Keys && len(keys) > 0:
		f.Message += fmt.Sprintf(" etcd %s would drop them without a word.", b.target.Short())
		b.fail(verify.RunsWrong, f)
	}
}

func (b *boot) replay(e *datadir.Event) {
	if e.Malformed { // verify reports it
		return
	}
	if e.StoredAsV2() && !b.replayV2(e) {
		return
	}
	if b.rules.RecordLimit > 0 && int64(e.Size)+16 >= b.rules.RecordLimit && b.firstSegment > e.Segment {
		b.fail(verify.Dies, b.at(EntryTooLarge, e, "max entry size limit exceeded", "Entry %d is too large for etcd %s.", e.Index, b.target))
	}
	known := e.IsKnownTo(b.target)
	switch {
	case e.InvalidUTF8 && b.rules.NeedsUTF8:
		b.fail(verify.Dies, b.at(EntryNotUTF8, e, "", "Entry %d (%s) has a name that is not UTF-8, which etcd %s cannot decode.", e.Index, e.Kind, b.target.Short()))
	case !known && b.unapplied(e):
		what := string(e.Kind) + " request, which needs " + e.KindNeeds.Short()
		if e.Kind == entries.Unknown {
			what = "request of no known kind"
		}
		b.fail(verify.Dies, b.at(EntryUnknown, e, "not implemented", "Entry %d is not yet applied, and is a %s.", e.Index, what))
	case !known:
	case e.Kind == entries.ClusterVersionSet:
		b.replayVersion(e)
	case e.Kind == entries.DowngradeInfoSet:
		b.flag = e.Downgrade
		b.checkNewFlag(e)
	case e.Kind == entries.ClusterMemberAttrSet:
		b.replayAttributes(e)
	case e.Kind == entries.ConfChange:
		b.replayConfChange(e)
	case e.LosesPasswordOn(b.target) && b.unapplied(e):
		b.fail(verify.RunsWrong, b.at(EntryPassword, e, "", "Entry %d is not yet applied, and etcd %s does not know its field %s. "+
			"It would give the user an empty password.", e.Index, b.target.Short(), e.Needs.Field))
	}
}

// replayV2 reports whether the release goes on to apply a v2 request.
func (b *boot) replayV2(e *datadir.Event) bool {
	what := fmt.Sprintf("Entry %d is a v2 request, %s %s,", e.Index, e.V2Method, text.Word(e.V2Path))
	fail := func(effect verify.Effect, says, outcome string) {
		f := b.at(V2Request, e, says, "%s %s.", what, outcome)
		f.StoredAs = "v2"
		if e.Count > 1 && e.First > b.index {
			f.Count = e.Count
		}
		b.fail(effect, f)
	}
	dies := "on which etcd " + b.target.String() + " dies"
	switch handling := b.rules.V2; {
	case handling == release.V2Applied, handling == release.V2Translated && e.Kind != entries.V2:
		return true
	case handling == release.V2Translated:
		fail(verify.Dies, "detected disallowed v2 WAL", dies)
	case e.V2Path == "": // 3.7 takes it for an empty read
	case handling == release.V2Fatal:
		fail(verify.Dies, "unmarshal should never fail", dies)
	case !e.ResemblesV2Metadata():
		fail(verify.Dies, "unexpected non-metadata legacy v2 request", dies)
	case e.Kind == entries.V2:
		fail(verify.RunsWrong, "dropping legacy v2 WAL request", "whose key etcd "+b.target.Short()+" would drop")
	}
	return false
}

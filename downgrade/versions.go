package downgrade

import (
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/verify"
)

const saysFlagForbids = "invalid downgrade; server version is not allowed to join when downgrade is enabled"

func (b *boot) tooNew(version release.Version) bool {
	newest := b.rules.Series
	if b.takesNextMinor {
		newest.Minor++
	}
	return version.Series().After(newest)
}

func (b *boot) flagApplies() bool { return b.rules.ObeysDowngradeFlag && b.flag.Enabled }

func (b *boot) flagForbids() bool { return b.flagApplies() && b.flag.Target != b.rules.Series }

func (b *boot) checkStoredVersions() {
	storage := b.backend.StorageVersion
	f := verify.Finding{ID: VersionStorage, File: b.dbFile, Value: storage.String(), Message: fmt.Sprintf("The db has storage version %s.", storage)}
	switch {
	case b.rules.Storage == release.StorageNotNewer && (b.tooNew(storage) || !release.IsStorageVersion(storage)):
		f.EtcdSays = "Failed to validate schema"
		b.fail(verify.Dies, f)
	case b.rules.Storage == release.StorageUpTo35 && storage.After(release.V(5, 0)):
		f.EtcdSays = "unsupported storage version"
		b.fail(verify.Dies, f)
	case b.tooNew(storage):
		b.unread(f)
	}
	if b.flagForbids() {
		b.fail(verify.Dies, verify.Finding{
			ID: VersionFlag, File: b.dbFile, Value: b.flag.Target.String(), EtcdSays: saysFlagForbids,
			Message: fmt.Sprintf("The db has a downgrade to %s switched on, and then only that release may start.", b.flag.Target.Short()),
		})
	}
	b.checkStoredVersion(VersionSnapshot, "snapshot", b.storeFile, b.store.Version, b.rules.State == release.V2Store)
	b.checkStoredVersion(VersionBackend, "db", b.dbFile, b.backend.ClusterVersion, b.rules.State == release.Backend)
}

func (b *boot) checkStoredVersion(id verify.ID, place, file string, version release.Version, read bool) {
	f := verify.Finding{ID: id, File: file, Value: version.String(), Message: fmt.Sprintf("The %s has cluster version %s.", place, version)}
	switch {
	case !b.tooNew(version):
	case read:
		b.failOnVersion(f)
	default:
		b.unread(f)
	}
}

// checkFirstVersion finds a log from etcd 2. The first version that a process meets
// decides which APIs it has, and only one of the same major can change that.
func (b *boot) checkFirstVersion() {
	first := verify.Finding{File: b.storeFile}
	version := b.store.Version
	if b.rules.State == release.Backend {
		first.File, version = b.dbFile, b.backend.ClusterVersion
	}
	for _, e := range b.member.EventsIn(b.index, b.last) {
		if version.IsZero() && e.Kind == entries.ClusterVersionSet {
			first, version = b.at("", &e, "", ""), e.Version
		}
	}
	if b.rules.NeedsVersion3 && !version.IsZero() && version.Major < 3 {
		first.ID, first.Value = VersionTooOld, version.String()
		first.Message = fmt.Sprintf("The first cluster version that etcd %s meets is %s. It then answers every v3 request with \"not capable\".", b.target, version)
		b.fail(verify.Hangs, first)
	}
}

// unread reports a version that is too new, in a place that this release does not read.
func (b *boot) unread(f verify.Finding) {
	f.Severity = verify.Warning
	f.Message += fmt.Sprintf(" etcd %s does not read it there, but other releases do.", b.target)
	b.findings.Add(f)
}

func (b *boot) failOnVersion(f verify.Finding) {
	if b.flagApplies() && !b.flagForbids() {
		f.Message += " The downgrade flag lets this start pass, but the leader then clears the flag, and the next start dies."
		b.fail(verify.RunsWrong, f)
		return
	}
	f.EtcdSays = b.rules.TooNewMessage
	b.fail(verify.Dies, f)
}

func (b *boot) replayVersion(e *datadir.Event) {
	f := b.at(VersionEntry, e, "", "Entry %d sets the cluster version to %s, and is replayed at every start.", e.Index, e.Version)
	f.Value = e.Version.String()
	f.StoredAs = "v3"
	if e.StoredAsV2() {
		f.StoredAs = "v2"
	}
	switch {
	case b.tooNew(e.Version):
		b.failOnVersion(f)
	case b.flagForbids() && !b.findings.Has(VersionFlag):
		f.ID, f.EtcdSays = VersionFlag, saysFlagForbids
		f.Message = fmt.Sprintf("Entry %d sets the cluster version while a downgrade to %s is switched on.", e.Index, b.flag.Target.Short())
		b.fail(verify.Dies, f)
	}
}

// checkNewFlag catches a flag that this start stores, and the next one dies on.
func (b *boot) checkNewFlag(e *datadir.Event) {
	if b.flagForbids() && b.unapplied(e) {
		b.fail(verify.RunsWrong, b.at(VersionFlag, e, "", "Entry %d switches on a downgrade to %s. Once it is applied, etcd %s cannot restart.",
			e.Index, e.Downgrade.Target.Short(), b.target.Short()))
	}
}

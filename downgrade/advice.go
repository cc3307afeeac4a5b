package downgrade

import (
	"fmt"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// prescribe gives one command to all findings that a forced snapshot clears.
func (c *checker) prescribe(findings verify.Findings, target version.Target) {
	m := c.member
	args := []string{"snapshot"}
	if findings.Has(VersionEntry, VersionSnapshot, VersionBackend, VersionStorage, VersionFlag, EntryTooLarge) ||
		m.LastRelease().Series().After(target.Series()) {
		args = []string{"downgrade", "--target", target.String()}
	}
	if c.v2KeysInTheWay(target.Version) {
		args = append(args, "--drop-v2")
	}
	if m.Form == datadir.BackendFile {
		args = append(args, "--output", m.Path+".for-"+target.Short())
	}
	args = append(args, m.Args()...)
	damage, _ := c.damage() // the backend is already examined
	damaged := len(damage.Errors()) > 0
	for i := range findings {
		f := &findings[i]
		onlyLostSnapshot := f.ID == verify.WALStartMissing && !damaged
		switch {
		case f.Remedy != "" && !onlyLostSnapshot: // it keeps its own
		case damaged:
			f.Remedy = "Deal with the damage first, then check again."
		case m.Archived() && m.Form == datadir.Directory:
			f.Remedy = "Unpack the archive, and check the data dir in it for the command that clears this."
		default:
			f.Run(args...)
		}
	}
}

// remarks are the findings that change no verdict.
func (c *checker) remarks(target version.Target, others []PatchVerdict) (findings verify.Findings) {
	m := c.member
	add := func(severity verify.Severity, id verify.ID, remedy, format string, args ...any) {
		findings = append(findings, verify.Finding{ID: id, Severity: severity, Message: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	cluster := m.ClusterAt(m.Committed())
	switch stored := cluster.Version; {
	case !stored.Decided():
		add(verify.Info, VersionUndecided, "Nothing to do.", "The cluster version is undecided: the cluster was still forming, or this member stopped early.")
	case target.Minor > stored.Minor+1:
		add(verify.Warning, VersionSkipped, fmt.Sprintf("Run 3.%d first.", stored.Minor+1),
			"The cluster is at %s, and etcd supports upgrades by one minor at a time.", stored.Short())
	}
	if newest := release.Newest(target.Version); target.After(newest) {
		add(verify.Warning, VersionUnknown, "Use a newer etcdmend, if there is one.", "etcd %s is newer than this build knows, so the answer is that for %s.", target, newest)
	}
	for _, other := range others {
		add(verify.Info, VersionPatches, "For the reasons, check with --target "+other.Last.String()+".",
			"For etcd %s the verdict is %s.", release.PatchRange{First: other.First, Last: other.Last}, other.Verdict)
	}
	if m.Form == datadir.BackendFile {
		add(verify.Info, AsRestored, "Nothing to do.", "This verdict is for the data dir that `etcdutl snapshot restore` makes from this file.")
	}
	if m.Form != datadir.Directory || m.Log == nil {
		return findings
	}
	if others := cluster.Others(m.ID()); len(others) > 0 {
		add(verify.Info, ClusterAssumed, "Check every member. A downgrade needs them all: give it their data dirs, --peer reports of them, or --all-stopped.", "This verdict is for member %s alone. It assumes a quorum of compatible peers "+
			"among the %s, and that the tail of its log commits.", m.ID(), text.Count(len(others), "other member"))
	}
	if last := lastChange(m, ""); last != nil && !last.Finished() && last.Obstacle == "" {
		add(verify.Warning, Unfinished, "Run it again to finish it, or undo it.", "`%s` was interrupted on this data dir.", last.Command)
	}
	for _, entry := range expiredChanges(m, "") {
		remedy := "To delete the journal, also while etcd runs: " + text.Command(append([]string{"undo", "--discard"}, m.Args()...)...)
		add(verify.Warning, Expired, remedy, "%s. That can no longer be undone, and may hold data that has since been deleted.", entry)
	}
	return findings
}

// lastChange returns the newest change in a data dir's journal, or nil. An
// unreadable journal does not bear on a start, and undo reports it.
func lastChange(m *datadir.Member, journalDir string) *change.Listed {
	changes, _ := change.List(m, journalDir)
	if len(changes) == 0 || m.Form != datadir.Directory {
		return nil
	}
	return &changes[len(changes)-1]
}

func expiredChanges(m *datadir.Member, journalDir string) (expired []cluster.ExpiredEntry) {
	changes, _ := change.List(m, journalDir) // as in lastChange
	for _, c := range changes {
		if c.Expired && m.Form == datadir.Directory {
			expired = append(expired, cluster.ExpiredEntry{Command: c.Command, Journal: c.Dir, Size: c.Size(), Time: c.Time})
		}
	}
	return expired
}

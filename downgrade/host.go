package downgrade

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// surroundings are the findings about what is not in the files: the flags, the disk
// and the other members. No snapshot clears them.
func (c *checker) surroundings(target release.Version) (verify.Findings, error) {
	m := c.member
	findings, err := checkFlags(m.Context(), c.options.Launch, version.Target{Version: target}, m.Form == datadir.Directory && m.Log == nil)
	if f, found := Stranded(c.dirWithoutMemberFolder(), c.options.Launch); found {
		findings = append(findings, f)
	}
	if m.Form != datadir.Directory || m.Log == nil {
		return findings, err
	}
	if f, found := neverStarted(m); found {
		findings = append(findings, f)
	}
	stored := againstFiles(m, c.options.Launch)
	findings = slices.DeleteFunc(findings, func(f verify.Finding) bool { return stored.Has(f.ID) })
	return slices.Concat(findings, stored, diskFaults(m, target)), err
}

// diskFaults are those of the room and the mode that the data dir has.
func diskFaults(m *datadir.Member, target release.Version) (findings verify.Findings) {
	if m.Archived() {
		return nil
	}
	fail := func(f verify.Finding) {
		f.Severity, f.Effect = verify.Error, verify.Dies
		findings = append(findings, f)
	}
	if room, known := roomForSegment(m); known && room < wal.SegmentSize && !m.Running {
		fail(verify.Finding{
			ID: DiskFull, File: m.WALDir, EtcdSays: "no space left on device",
			Message: fmt.Sprintf("etcd has %s for the WAL, and its next segment needs %s. It dies when the current one is full, or sooner.%s", text.Size(room), text.Size(wal.SegmentSize), whatFills(m)),
			Remedy:  "Free some space, or move the data dir to a larger disk. Do not delete WAL segments.",
		})
	}
	if info, statErr := os.Stat(m.Root); statErr == nil && release.RulesFor(target).NeedsPrivateDir && info.Mode().Perm() != 0o700 {
		fail(verify.Finding{
			ID: DirMode, File: m.Root, EtcdSays: "cannot access data directory",
			Message: fmt.Sprintf("The data dir has mode %04o, and etcd %s needs 0700.", info.Mode().Perm(), target),
			Remedy:  "chmod 700 " + text.Shell(m.Root),
		})
	}
	return findings
}

// unwritable finds an empty data dir that root made and did not give away. Without a pod,
// etcd is taken to run as the caller, as it does behind a start-up gate.
func unwritable(path string, config *launch.Config) (verify.Finding, bool) {
	user := disk.User{UID: os.Geteuid(), GID: os.Getegid()}
	if config != nil && config.User != nil {
		user.UID = *config.User
	}
	owner, _ := disk.OwnerOf(path)
	return verify.Finding{
		ID: verify.DirWrongOwner, Severity: verify.Error, Effect: verify.Dies, File: path, EtcdSays: "permission denied",
		Message: fmt.Sprintf("This belongs to root, and user %d cannot write to it.", user.UID), Remedy: fmt.Sprintf("chown %d %s", user.UID, text.Shell(path)),
	}, owner.UID == 0 && user.IsShutOut(path)
}

// roomForSegment counts what an earlier run had reserved, as etcd takes that over.
func roomForSegment(m *datadir.Member) (room int64, known bool) {
	room, known = disk.RoomFor(m.WALDir)
	return room + disk.Allocated(filepath.Join(m.WALDir, "0.tmp")), known
}

// whatFills names the largest things in the data dir, and how much of the disk is not etcd's.
func whatFills(m *datadir.Member) string {
	sizes := map[string]int64{}
	var own int64
	for _, dir := range []string{m.Root, m.GivenWALDir} {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // what cannot be listed counts as not etcd's
			if err == nil && !entry.IsDir() && disk.SameDevice(path, m.WALDir) {
				sizes[kindOfFile(m, path)] += disk.Allocated(path)
				own += disk.Allocated(path)
			}
			return nil
		})
	}
	sizes["files outside the data dir"] = disk.Used(m.WALDir) - own
	var parts []string
	for _, kind := range slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) }) {
		if sizes[kind] >= 1<<20 {
			parts = append(parts, text.Size(sizes[kind])+" of "+kind)
		}
	}
	return " The disk holds " + cmp.Or(strings.Join(parts, ", "), "next to nothing") + "."
}

func kindOfFile(m *datadir.Member, path string) string {
	switch {
	case path == m.DB:
		return "the db"
	case strings.HasSuffix(path, ".wal"):
		return "the WAL"
	case strings.HasSuffix(path, ".snap.db") || slices.Contains(m.Leftovers, path):
		return "leftover copies"
	case strings.HasPrefix(path, filepath.Join(m.Root, datadir.JournalFolder)):
		return "the undo journal"
	}
	return "other files in the data dir"
}

// neverStarted finds voters that were added and never ran, where there is no quorum without them.
// A member gets its name when it first runs, unless it was one of the first members.
func neverStarted(m *datadir.Member) (verify.Finding, bool) {
	cluster := m.ClusterAt(m.Log.Last())
	var absent []snapdb.ID
	for _, other := range cluster.Others(m.ID()) {
		if other.Name == "" && len(other.ClientURLs) == 0 && cluster.ConfState.IsVoter(other.ID) {
			absent = append(absent, other.ID)
		}
	}
	voters := len(cluster.ConfState.Voters)
	// A member that is catching up does not have the others' names yet.
	hasRunItself := len(cluster.Roster.Members[m.ID()].ClientURLs) > 0
	if len(absent) == 0 || !hasRunItself || voters-len(absent) > voters/2 {
		return verify.Finding{}, false
	}
	f := verify.Finding{ID: MembersNeverStarted, Severity: verify.Warning, Message: fmt.Sprintf(
		"Member %s was added as a voter and has never started. Of %s, too few are left to elect a leader.", snapdb.JoinIDs(absent), text.Count(voters, "voter"))}
	f.Run(append([]string{"member", "remove", strings.ReplaceAll(snapdb.JoinIDs(absent), " ", "")}, m.Args()...)...)
	f.Remedy = "Start this member all the same, and then that one. If it will never run: " + f.Remedy
	return f, true
}

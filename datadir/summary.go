package datadir

import (
	"fmt"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// summaryFormat is the version of Summary as JSON. A saved summary of any
// earlier version keeps opening.
const summaryFormat = 1

// Summary is a member on one screen. It holds no keys, values or secrets. A
// field is null where the part that it comes from was not seen.
type Summary struct {
	Format int    `json:"format"`
	Path   string `json:"path"`
	Form   Form   `json:"form"`
	// Unseen lists the parts that are absent or unreadable.
	Unseen  []string `json:"unseen"`
	Running bool     `json:"running"`

	ClusterID *snapdb.ID `json:"cluster_id"`
	MemberID  *snapdb.ID `json:"member_id"`

	// ClusterVersion is the one in force at the commit index.
	ClusterVersion version.Version  `json:"cluster_version"`
	StorageVersion version.Version  `json:"storage_version"`
	Downgrade      snapdb.Downgrade `json:"downgrade"`
	// LastRelease is the minor that last ran, as inferred.
	LastRelease string `json:"last_release"`
	// OldestRelease is the oldest minor that understands the stored versions and
	// the entries after the snapshot, and OldestReleaseReason what sets it.
	OldestRelease       string `json:"oldest_release"`
	OldestReleaseReason string `json:"oldest_release_reason,omitempty"`

	FirstIndex      *uint64 `json:"first_index"`
	SnapshotIndex   *uint64 `json:"snapshot_index"`
	ConsistentIndex *uint64 `json:"consistent_index"`
	CommitIndex     *uint64 `json:"commit_index"`
	LastIndex       *uint64 `json:"last_index"`
	LastTerm        *uint64 `json:"last_term"`
	Term            *uint64 `json:"term"`

	Revision        *int64         `json:"revision"`
	CompactRevision *int64         `json:"compact_revision"`
	AuthEnabled     *bool          `json:"auth_enabled"`
	Alarms          []snapdb.Alarm `json:"alarms"`

	Members    []snapdb.Member `json:"members"`
	RemovedIDs []snapdb.ID     `json:"removed_ids"`

	DBSize      *int64 `json:"db_size"`
	WALSize     *int64 `json:"wal_size"`
	WALSegments int    `json:"wal_segments"`
	SnapFiles   int    `json:"snap_files"`
}

// Summarize describes the member.
func (m *Member) Summarize() Summary {
	start, cluster := m.Current(), m.ClusterAt(m.Committed())
	s := Summary{
		Format: summaryFormat, Path: m.Path, Form: m.Form, Unseen: []string{}, Running: m.Running,
		ClusterVersion: cluster.Version, StorageVersion: start.Backend.StorageVersion, Downgrade: cluster.Downgrade,
		LastRelease: m.LastRelease().Short(),
		Alarms:      append([]snapdb.Alarm{}, m.Alarms(start.Backend)...),
		Members:     cluster.Roster.List(), RemovedIDs: append([]snapdb.ID{}, cluster.Roster.RemovedIDs()...),
		WALSegments: len(m.Segments), SnapFiles: len(m.SnapFiles),
	}
	for i, member := range s.Members {
		s.Members[i].PeerURLs, s.Members[i].ClientURLs = text.URLs(member.PeerURLs), text.URLs(member.ClientURLs)
	}
	s.OldestRelease, s.OldestReleaseReason = m.oldestRelease(cluster.Version, start)
	if backend := start.Backend; backend.DB == nil {
		s.Unseen = append(s.Unseen, "db")
	} else {
		s.ConsistentIndex, s.Revision, s.CompactRevision = &backend.ConsistentIndex, &backend.Revision, new(backend.Compacted())
		s.AuthEnabled = &backend.AuthEnabled
		s.DBSize = &backend.Size
	}
	if m.Log == nil {
		s.Unseen = append(s.Unseen, "wal")
		if snap := m.RecordedSnap(); snap != nil {
			s.SnapshotIndex = &snap.Index
		}
		return s
	}
	s.summarizeLog(m, start)
	return s
}

func (s *Summary) summarizeLog(m *Member, start Start) {
	log := m.Log
	if log.Metadata != nil {
		s.ClusterID, s.MemberID = new(m.ClusterID()), new(m.ID())
	}
	if records := log.CommittedSnapshots(); m.Form != Directory && len(records) > 0 {
		start.Index = records[len(records)-1].Index
	}
	s.FirstIndex, s.SnapshotIndex, s.LastIndex = new(log.First()), &start.Index, new(log.Last())
	s.CommitIndex, s.Term = &log.State.Commit, &log.State.Term
	s.LastTerm = new(log.LastTerm())
	s.WALSize = new(int64(0))
	for _, segment := range log.Segments {
		*s.WALSize += segment.End
	}
}

func (m *Member) oldestRelease(version version.Version, start Start) (minor, reason string) {
	oldest := release.Known()[0].Series()
	need := func(v release.Version, why string) {
		if v.After(oldest) {
			oldest, reason = v, why
		}
	}
	need(version, "the cluster version")
	need(start.Backend.StorageVersion, "the storage version")
	for _, e := range m.EventsIn(start.Index, start.Last) {
		if e.Kind == entries.ClusterVersionSet {
			need(e.Version, fmt.Sprintf("the cluster version in entry %d", e.Index))
		}
		need(e.Needs.Version, fmt.Sprintf("%s in entry %d", e.Needs.Field, e.Index))
	}
	return oldest.Short(), reason
}

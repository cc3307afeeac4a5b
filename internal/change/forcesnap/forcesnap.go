// Package forcesnap plans a raft snapshot that etcd did not take: the .snap
// file, the backend rows that go with it, and a WAL segment that makes it count.
//
// The steps are in that order, and etcd can serve after any prefix of them. Until
// the segment appears, etcd ignores the .snap file and starts as it did before.
//
// For example, take a db at index 40, a log that ends at 50, and a snapshot wanted at
// 45. The .snap file is written for 45. Entries 41 to 45 are applied to a copy of the
// db, which replaces it. The new segment holds the snapshot's record and entries 46 to
// 50 again, so no entry is lost. Where releases would apply one of 41 to 45 differently,
// the files cannot say what the peers did, and the plan is refused.
package forcesnap

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Snapshot is a snapshot to force. New fills it with what is true at its index;
// the caller then changes what it means to change.
type Snapshot struct {
	// Cluster has the index and the rows. The members are those of Store.
	*clusterrows.Cluster
	// Store has the members, the cluster version and any v2 keys, for the .snap file.
	Store *snapdb.V2Store
	// DropSegments is how many of the oldest segments to move to the journal.
	DropSegments int
	// OmitNewerRows deletes the rows that 3.4 does not know.
	OmitNewerRows bool
	// Defragmented is set by AddTo if the plan writes the db anew, with no free pages to speak of.
	Defragmented bool

	member  *datadir.Member
	start   datadir.Start
	inexact error
	dropped []snapdb.V2Key
}

// New describes a snapshot at index, which is the consistent index or a later
// one that is sure to commit. others are as for [apply.V2Store].
func New(m *datadir.Member, index uint64, others ...*datadir.Member) (*Snapshot, error) {
	cluster, err := clusterrows.At(m, index)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Cluster: cluster, member: m, start: m.Current()}
	if s.Store, err = apply.V2Store(m, index, others...); errors.Is(err, apply.ErrV2Inexact) {
		s.inexact = err
	} else if err != nil {
		return nil, err
	}
	s.Store.Roster, s.Store.Version = cluster.Rows.Roster, cluster.Version
	return s, nil
}

// DropV2 empties the store of all that v2 clients put there. The plan exports it first.
func (s *Snapshot) DropV2() {
	s.dropped = s.Store.UserKeys()
	if len(s.dropped) > 0 || s.Store.HasCustomContent(false) {
		s.Store.DropUserContent()
	}
	s.inexact = nil
}

// AddTo adds the steps to a plan.
func (s *Snapshot) AddTo(plan *job.Plan) error {
	if s.inexact != nil {
		return refusal.New(refusal.V2Keys, "%v", s.inexact)
	}
	if err := s.addExport(plan); err != nil {
		return err
	}
	if err := s.addSnapFile(plan); err != nil {
		return err
	}
	if err := s.addBackend(plan); err != nil {
		return err
	}
	return s.addLog(plan)
}

func (s *Snapshot) addExport(plan *job.Plan) error {
	if len(s.dropped) == 0 {
		return nil
	}
	content, err := EncodeV2Keys(s.dropped)
	name := fmt.Sprintf("v2-keys-%s-%d.json", s.member.ID(), s.Index)
	plan.Exports = append(plan.Exports, job.Export{Name: name, Content: content})
	plan.Notes = append(plan.Notes, fmt.Sprintf("This drops %s of the v2 API, after saving them as %s in the journal's folder.", text.Count(len(s.dropped), "key"), name))
	return err
}

// EncodeV2Keys returns the file that keys of the v2 API are exported as.
func EncodeV2Keys(keys []snapdb.V2Key) ([]byte, error) {
	content, err := json.MarshalIndent(keys, "", "  ")
	return append(content, '\n'), err
}

func (s *Snapshot) addSnapFile(plan *job.Plan) error {
	store, err := s.Store.Encode()
	if err != nil {
		return err
	}
	snap := &snapdb.Snap{Index: s.Index, Term: s.Term, ConfState: s.ConfState, Store: store}
	content, err := snap.Encode()
	if err != nil {
		return err
	}
	// A later name would be tried first, now or once the commit has passed its record.
	for _, file := range s.member.SnapFiles {
		switch name := change.SnapFile(file.Path); {
		case name.Name <= snap.Name():
		case file == s.member.RecordedSnap():
			return refusal.New(refusal.Damaged, "etcd would prefer %s to the new snapshot; give it its proper name, %s", file.Path, file.Name())
		default:
			plan.Steps = append(plan.Steps, job.Step{Op: job.Remove, File: name, What: "an unused snapshot that etcd would try before the new one"})
		}
	}
	version := "no cluster version"
	if !s.Store.Version.IsZero() {
		version = "cluster version " + s.Store.Version.String()
	}
	what := fmt.Sprintf("a snapshot at index %d, with %s and %s", s.Index, version, text.Count(len(s.Store.Roster.Members), "member"))
	plan.Steps = append(plan.Steps, change.PutBytes(change.SnapFile(snap.Name()), what, content))
	return nil
}

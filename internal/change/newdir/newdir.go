// Package newdir plans the data dir of a member that has yet to run: one of a restored
// cluster, or one that joins with a peer's db.
//
// It has what etcd leaves after a snapshot: the db, a .snap file with the members, and a log that
// begins at that snapshot. With a log, etcd reads none of its --initial-* flags, so any will do.
package newdir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// Order is the new files of some members. It can be sent to other hosts.
type Order struct {
	// Command names the change in the journals, and Origin is as in [job.Replacement].
	Command, Origin string
	ClusterID       snapdb.ID
	Members         []snapdb.Member
	Removed         []snapdb.ID
	// Index and Term are those of the snapshot, and Version is its cluster version.
	Index, Term uint64
	Version     version.Version
	// IsFounding is set for a new cluster. Its log opens with an entry for each member, as after etcdutl's restore.
	IsFounding bool
	DB         DB
	Seats      []Seat
}

// DB is a file on the host of the user's command. It is the same for every member.
type DB struct {
	Path, Checksum string
	Size, Revision int64
	TxID           uint64
}

// Seat is a data dir, and the member that it is for.
type Seat struct {
	// Name is the user's name for the data dir.
	Name string
	ID   snapdb.ID
	// User is as in [job.Replacement].
	User *int
	// LastIndex is where the old log ended when the order was made, or 0 without one.
	LastIndex uint64
}

// Install puts the new files in place of whatever the data dirs have.
func Install(ctx context.Context, request job.Request, o Order) ([]*job.Plan, error) {
	return change.Replace(ctx, request, func(old *datadir.Member) (*job.Plan, error) {
		i := slices.IndexFunc(o.Seats, func(s Seat) bool { return s.Name == change.NameOf(ctx, old.Path) })
		if i < 0 {
			return nil, fmt.Errorf("%s is not among the members", old.Path)
		}
		if hasRun := old.Log != nil && old.Log.Last() != o.Seats[i].LastIndex; hasRun && !request.AsIfStopped {
			return nil, refusal.New(refusal.MovedOn, "nothing was changed, as etcd has run on %s since its files were read. Stop whatever restarts it, and run this again", old.Path)
		}
		return o.plan(ctx, old, o.Seats[i])
	})
}

// Roster returns the members of the cluster.
func (o Order) Roster() snapdb.Roster {
	roster := snapdb.NewRoster()
	for _, m := range o.Members {
		roster.Members[m.ID] = m
	}
	for _, id := range o.Removed {
		roster.Removed[id] = true
	}
	return roster
}

func (o Order) plan(ctx context.Context, old *datadir.Member, seat Seat) (*job.Plan, error) {
	replacement := &job.Replacement{ClusterID: o.ClusterID, MemberID: seat.ID, Origin: o.Origin, TxID: o.DB.TxID, User: seat.User}
	for _, each := range o.Seats {
		replacement.Members = append(replacement.Members, each.ID)
	}
	segment, segmentErr := o.segment(seat.ID)
	snap, snapErr := o.snapFile()
	if err := errors.Join(segmentErr, snapErr); err != nil {
		return nil, err
	}
	self := o.Roster().Members[seat.ID]
	db := job.Step{Op: job.Put, File: change.DB, What: fmt.Sprintf("the data, at revision %d", o.DB.Revision), Size: o.DB.Size, Checksum: o.DB.Checksum}
	db.Content = o.DB.content(ctx)
	if isFirstHere := change.PartyOf(ctx) == nil && seat.ID == o.Seats[0].ID; isFirstHere { // only one can have the file itself
		db.Source = o.DB.Path
	}
	return &job.Plan{
		Member: old, Command: o.Command, Replacement: replacement, Steps: []job.Step{segment, snap, db}, ReadBack: o.isHeldBy(seat.ID),
		Notes: []string{fmt.Sprintf("It becomes member %s of cluster %s, at %s.", seat.ID, o.ClusterID, text.List(text.URLs(self.PeerURLs)))},
	}, nil
}

func (db DB) content(ctx context.Context) func(io.Writer) error {
	party := change.PartyOf(ctx)
	if party == nil {
		return change.PutCopy(ctx, change.DB, "", db.Path, db.Size).Content
	}
	return func(w io.Writer) error {
		_, err := io.Copy(w, party.Fetch(db.Path))
		return err
	}
}

// Open is for the host that has the file.
func (db DB) Open() (io.ReadCloser, error) { return os.Open(db.Path) }

func (o Order) snapFile() (job.Step, error) {
	store := snapdb.NewV2Store()
	store.Roster, store.Version = o.Roster(), o.Version
	encoded, err := store.Encode()
	if err != nil {
		return job.Step{}, err
	}
	snap := &snapdb.Snap{Index: o.Index, Term: o.Term, ConfState: store.Roster.ConfState(), Store: encoded}
	content, err := snap.Encode()
	return change.PutBytes(change.SnapFile(snap.Name()), "a snapshot with "+text.Count(len(o.Members), "member"), content), err
}

func (o Order) segment(self snapdb.ID) (job.Step, error) {
	confState, err := proto.Marshal(o.Roster().ConfState().Proto())
	if err != nil {
		return job.Step{}, err
	}
	var content bytes.Buffer
	log := wal.NewWriter(&content, 0, wal.Identity{MemberID: uint64(self), ClusterID: uint64(o.ClusterID)}.Encode())
	log.Snapshot(wal.Snapshot{})
	for i := 0; o.IsFounding && i < len(o.Members); i++ {
		m := o.Members[i]
		added, err := proto.Marshal(&raftpb.ConfChange{Id: new(uint64(0)), Type: raftpb.ConfChangeAddNode.Enum(), NodeId: new(uint64(m.ID)), Context: m.Encode()})
		if err != nil {
			return job.Step{}, err
		}
		log.Entry(wal.Entry{Index: uint64(i + 1), Term: o.Term, Type: wal.ConfChangeEntry, Data: added})
	}
	state := wal.HardState{Term: o.Term, Commit: o.Index}
	if o.IsFounding { // as etcdutl has it, and [wal.Log.BegunByRestore] reads it
		state.Vote = uint64(o.Members[0].ID)
	}
	log.State(state)
	log.Snapshot(wal.Snapshot{Index: o.Index, Term: o.Term, ConfState: confState})
	step := change.PutBytes(change.WALFile(wal.SegmentName(0, 0)), fmt.Sprintf("a new log, from index %d", o.Index), content.Bytes())
	step.Size = wal.SegmentSize
	return step, log.Err()
}

// isHeldBy returns the read-back. The db's bytes were judged on the host that made it, and have come here with their checksum.
func (o Order) isHeldBy(self snapdb.ID) func(*datadir.Member) error {
	return func(m *datadir.Member) error {
		start := m.Current()
		switch {
		case m.ID() != self || m.ClusterID() != o.ClusterID || len(m.Segments) != 1 || len(m.Log.Faults) > 0:
			return errors.New("the log is not the new member's alone")
		case start.Index != o.Index || start.Gap != nil || m.RecordedSnap() == nil:
			return fmt.Errorf("etcd would start from index %d, not from the new snapshot", start.Index)
		case start.Backend.ConsistentIndex != o.Index || start.Backend.Revision != o.DB.Revision:
			return fmt.Errorf("the db is at index %d and revision %d", start.Backend.ConsistentIndex, start.Backend.Revision)
		case len(m.ClusterAt(o.Index).Differences(o.Roster())) > 0 || !start.Backend.Roster.ConfState().Equal(o.Roster().ConfState()):
			return errors.New("the files have other members than the cluster")
		}
		return nil
	}
}

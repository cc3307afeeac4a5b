package e2e

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/wal"
)

// crashPlan is one kind of plan for the crash tests to break, and to undo.
type crashPlan struct {
	name string
	// make leaves a sole voter, which from must serve whatever happens.
	make recipe
	// to must serve once the command has finished.
	from, to etcdtest.Release
	command  []string
	// shows are words of the printed plan, which prove that it is of this kind.
	shows string
	// damaged is set when no release serves until enough of the plan is done.
	damaged bool
	// lacksQuorum is set when the member is one of several, so that it cannot be tried alone.
	lacksQuorum bool
	// compacts is set when the history may be gone, though the keys stay.
	compacts bool
	// onceChanged, if set, must hold whenever etcd's files differ from the original.
	onceChanged func(t *testing.T, dir string)
}

func downgradePlan(name string, life recipe, from, to etcdtest.Release, shows string) crashPlan {
	return crashPlan{name: name, make: life, from: from, to: to, command: []string{"downgrade", "--target", to.Minor()}, shows: shows}
}

var (
	editPlan    = downgradePlan("no snapshot", noSnapshot, etcdtest.V36, etcdtest.V35, "edit snap/db")
	replayPlan  = downgradePlan("replayed entries", versionAboveConsistentIndex, etcdtest.V37, etcdtest.V36, "write snap/db: a copy with entries")
	pendingPlan = downgradePlan("pending snap.db", pendingSnapDB, etcdtest.V36, etcdtest.V35, "write snap/db: the db that came with")
	dropV2Plan  = crashPlan{
		name: "dropped v2 keys", make: v2KeysInLog, from: etcdtest.V35, to: etcdtest.V36,
		command: []string{"snapshot", "--drop-v2"}, shows: "of the v2 API, after saving them",
		onceChanged: func(t *testing.T, dir string) {
			if !hasJSONFileWith(t, dir, v2Value) {
				t.Error("the v2 keys were not exported first")
			}
		},
	}

	crashPlans = []crashPlan{
		editPlan, replayPlan, pendingPlan, dropV2Plan, removalPlan,
		downgradePlan("snapshot at the consistent index", snapshotAtConsistentIndex, etcdtest.V37, etcdtest.V35, "edit snap/db"),
		downgradePlan("torn tail", tornLastWrite, etcdtest.V37, etcdtest.V36, "cut the torn write"),
		replacedDBPlan, droppedSegmentsPlan, reclaimPlan,
	}
)

// snapshotAtConsistentIndex has a .snap file of the name that a forced one gets.
func snapshotAtConsistentIndex(t *testing.T, release etcdtest.Release) specimen {
	s := noSnapshot(t, release)
	mustExit(t, exitFine, on(s.first(), "snapshot", "--yes")...)
	mustExit(t, exitFine, on(s.first(), "undo", "--discard", "--yes")...)
	return s
}

// tornLastWrite ends in the first bytes of a record.
func tornLastWrite(t *testing.T, release etcdtest.Release) specimen {
	s := noSnapshot(t, release)
	s.cluster = s.cluster.Clone(t) // a copy ends at its last record
	path := firstSegment(s.first())
	segment, err := os.ReadFile(path)
	must(t, err)
	const promised, written, allocated = 1024, 20, 4096
	segment = binary.LittleEndian.AppendUint64(segment, promised)
	must(t, os.WriteFile(path, slices.Concat(segment, bytes.Repeat([]byte("x"), written), make([]byte, allocated)), 0o600))
	return s
}

func firstSegment(m *etcdtest.Member) string {
	return filepath.Join(m.Dir, "member", "wal", wal.SegmentName(0, 0))
}

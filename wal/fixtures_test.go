package wal

import (
	"math"
	"path/filepath"
	"testing"

	upstream "go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdmend/etcdmend/fixtures"
)

func TestRealLogsReadAsUpstreamReadsThem(t *testing.T) {
	for _, name := range []string{"v3.5", "v3.6", "v3.7", "v3.7-upgraded", "v3.6-cluster/m2"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(fixtures.Copy(t, name), "member", "wal")
			log := readDir(t, dir)
			_, entries, err := readUpstream(t, dir, 0, 0)
			must(t, err)
			equal(t, "faults", log.Faults, nil)
			equal(t, "entries", collect(t, log.Entries(0, math.MaxUint64)), entries)
			equal(t, "metadata", metadataOf(log.Identity), log.Metadata)

			snapshots, err := upstream.ValidSnapshotEntries(zap.NewNop(), dir)
			must(t, err)
			equal(t, "number of snapshots", len(log.CommittedSnapshots()), len(snapshots))
			for i, s := range log.CommittedSnapshots() {
				equal(t, "snapshot", []uint64{s.Index, s.Term}, []uint64{snapshots[i].GetIndex(), snapshots[i].GetTerm()})
				checkRestart(t, dir, log, s.Index, s.Term)
			}
		})
	}
}

package downgrade

import (
	"fmt"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// checkKnownBugs finds files that old patches mishandle. No rewrite helps, but a later patch does.
func (b *boot) checkKnownBugs() {
	fail := func(effect verify.Effect, says, format string, args ...any) {
		b.fail(effect, verify.Finding{
			ID: PatchBug, EtcdSays: says, Message: fmt.Sprintf("etcd %s ", b.target) + fmt.Sprintf(format, args...),
			Remedy: fmt.Sprintf("Start a later patch, such as %s.", release.Newest(b.target)),
		})
	}
	if segments := b.member.Segments; b.rules.DiesAfterPurge && len(segments) > 0 && segments[0].Seq > 0 {
		fail(verify.Dies, "walpb: crc mismatch", "takes a WAL for damaged once its first segment has been purged.")
	}
	if b.db == nil {
		return
	}
	// Package verify reports what cannot be read.
	if scheduled := b.backend.ScheduledCompaction; b.rules.ForgetsCompactedRevision && scheduled > b.backend.FinishedCompaction {
		stored := max(b.backend.FinishedCompaction, 1)
		_ = b.db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Backward: true}, func(item *snapdb.Item) error {
			last, _ := snapdb.ParseRevision(item.Key)
			stored = max(stored, last.Main)
			return snapdb.ErrStop
		})
		if stored < scheduled {
			fail(verify.RunsWrong, "", "would go back from revision %d to %d, as a compaction was under way.", scheduled, stored)
		}
	}
	if b.rules.ForgetsNegativeLeases {
		_ = b.db.Scan(snapdb.Scan{Bucket: snapdb.LeaseBucket, Backward: true}, func(item *snapdb.Item) error {
			if lease, err := snapdb.DecodeLease(item); err == nil && model.SurvivesRestart(lease.ID) != model.Yes {
				fail(verify.RunsWrong, "", "does not load a lease whose ID is negative or the largest, such as %x. Its keys would never expire.", item.Key)
			}
			return snapdb.ErrStop
		})
	}
}

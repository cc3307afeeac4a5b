package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var targets = []etcdtest.Release{etcdtest.V350, etcdtest.V35, etcdtest.V360, etcdtest.V36, etcdtest.V371, etcdtest.V37}

// row is one kind of directory.
type row struct {
	name   string
	source etcdtest.Release
	make   recipe
	// troubles is a target that must not be ok, which proves that the recipe
	// still makes what it is named for. It is empty where none is troubled.
	troubles etcdtest.Release
}

var rows = []row{
	{"no snapshot", etcdtest.V350, noSnapshot, etcdtest.V371},
	{"no snapshot", etcdtest.V35, noSnapshot, etcdtest.V371},
	{"no snapshot", etcdtest.V36, noSnapshot, etcdtest.V35},
	{"no snapshot", etcdtest.V37, noSnapshot, etcdtest.V36},
	{"snapshots", etcdtest.V35, withSnapshots, ""},
	{"snapshots", etcdtest.V360, withSnapshots, etcdtest.V35},
	{"snapshots", etcdtest.V371, withSnapshots, etcdtest.V36},
	{"upgraded from 3.5", etcdtest.V36, upgradedFrom(etcdtest.V35), etcdtest.V371},
	{"upgraded from 3.5", etcdtest.V37, upgradedFrom(etcdtest.V35), etcdtest.V371},
	{"upgraded with snapshots", etcdtest.V36, upgradedFrom(etcdtest.V359, frequentSnapshots), etcdtest.V35},
	{"auth", etcdtest.V36, withAuth, etcdtest.V35},
	{"killed under writes", etcdtest.V37, killedUnderWrites, etcdtest.V36},

	{"v2 keys in the snapshot", etcdtest.V35, v2KeysInSnapshot, etcdtest.V37},
	{"v2 keys in the log", etcdtest.V35, v2KeysInLog, etcdtest.V36},
	{"v2 key with a TTL", etcdtest.V35, v2KeyWithTTL, etcdtest.V37},
	{"v2 quorum read", etcdtest.V35, v2QuorumRead, etcdtest.V37},
	{"v2 auth leftovers", etcdtest.V35, v2AuthLeftovers, etcdtest.V360},

	{"moved peer", etcdtest.V359, movedPeer(), etcdtest.V360},
	{"moved peer in the snapshot", etcdtest.V359, movedPeer(frequentSnapshots), etcdtest.V36},
	{"promotion", etcdtest.V359, promotedLearner(), etcdtest.V37},
	{"promotion in the snapshot", etcdtest.V359, promotedLearner(frequentSnapshots), etcdtest.V37},
	{"zombie member", etcdtest.V359, zombieMember, etcdtest.V37},
	{"learner and removed member", etcdtest.V35, learnerAndRemovedMember, etcdtest.V371},
	{"updated then removed member", etcdtest.V36, updatedThenRemovedMember, etcdtest.V360},
	{"two learners", etcdtest.V36, twoLearners, etcdtest.V36},

	{"downgraded online", etcdtest.V36, downgradedOnline, ""},
	{"downgraded online", etcdtest.V37, downgradedOnline, etcdtest.V35},
	{"downgrade flag only", etcdtest.V35, downgradeFlagOnly, etcdtest.V35},
	{"migrated", etcdtest.V37, migrated, etcdtest.V36},

	{"pending snap.db", etcdtest.V35, pendingSnapDB, etcdtest.V350},
	{"pending snap.db", etcdtest.V37, pendingSnapDB, etcdtest.V36},
	{"newest snap file missing", etcdtest.V36, newestSnapFileMissing, etcdtest.V35},
	{"snap files missing", etcdtest.V35, snapFilesMissing, ""},
	{"snap files missing after a purge", etcdtest.V36, snapFilesMissingAfterPurge, etcdtest.V36},

	{"version above the consistent index", etcdtest.V36, versionAboveConsistentIndex, etcdtest.V35},
	{"version above the consistent index", etcdtest.V37, versionAboveConsistentIndex, etcdtest.V36},
	{"v2 request above the consistent index", etcdtest.V35, v2RequestAboveConsistentIndex, etcdtest.V36},
	{"users above the consistent index", etcdtest.V35, usersAboveConsistentIndex, etcdtest.V371},

	{"undecided", etcdtest.V36, undecided, ""},
	{"restored", etcdtest.V37, restored, etcdtest.V36},
	{"restored and run", etcdtest.V36, restoredAndRun, etcdtest.V350},
}

func TestMatrix(t *testing.T) {
	t.Parallel()
	runMatrix(t, rows, targets)
}

func runMatrix(t *testing.T, rows []row, targets []etcdtest.Release) {
	for _, row := range rows {
		t.Run(string(row.source)+" "+row.name, func(t *testing.T) {
			t.Parallel()
			s := row.make(t, row.source)
			if !s.damaged {
				requireSound(t, s.cluster)
			}
			// One after the other, since the copies have the same addresses.
			for _, target := range targets {
				t.Run(string(target), func(t *testing.T) {
					if holdToStandard(t, s, target) && target == row.troubles {
						t.Errorf("%s is ok, so the directory lacks the trouble that it is made for", target)
					}
				})
			}
		})
	}
}

package rebuild

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
)

// candidate is a db as of some entry, which the log is to take further.
type candidate struct {
	// base describes it to the user.
	base    string
	scratch *job.Scratch
	index   uint64
	// members is the db from which the log leads to the cluster's members and versions.
	members *datadir.Backend
	// isCopy is set for the member's db as it is, and assembled for one made row by row.
	isCopy, assembled bool
	// isShortcut is set for one that counts only if it is proved. An assembly names a loss better.
	isShortcut bool

	// whole is the base if that is a whole db which has applied a part of the log. The witness places the other entries.
	whole *datadir.Backend
	proof.Witness
	defects
	notes []string
	// verdict is nil until it has been judged. sequel is as in [proof.Claim].
	verdict, sequel *proof.Verdict
}

func (c *candidate) noteRowsFromLog(count int) {
	if count > 0 {
		c.notes = append(c.notes, fmt.Sprintf("Taken from the log: %s of the key bucket.", text.Count(count, "row")))
	}
}

// lacksOnlyRowsUpTo reports whether its one fault is missing rows, of which none is above a revision.
func (c *candidate) lacksOnlyRowsUpTo(revision int64) bool {
	if c == nil || c.verdict == nil || len(c.holes) == 0 || len(c.stateLosses) > 0 {
		return false
	}
	// A hole breaks the history too, but an older commit may keep rows that this one drops.
	keepsAllStored := !c.verdict.Has(proof.RowsDropped, proof.OtherHistory)
	return keepsAllStored && c.holes[len(c.holes)-1].Last <= min(revision, model.Endless-1)
}

// defects are what the search knows to be missing or guessed. It tells the judge, which
// would refuse the result in any case, but cannot always name the keys.
type defects struct {
	// holes are the revisions whose rows may be missing.
	holes  model.Spans
	doubts []timeline.Doubt
	// miscounted are the keys whose rows skip a version, or may. etcd counts the next
	// version from the rows that it finds, so it gets that wrong.
	miscounted []string
	// stateLosses concern the other buckets, and lateLosses the entries that were applied to the base.
	stateLosses, lateLosses []proof.Loss
}

// isLossy reports whether rows of the key bucket are known to be missing or guessed.
func (d *defects) isLossy() bool {
	return len(d.holes) > 0 || slices.ContainsFunc(d.doubts, func(doubt timeline.Doubt) bool { return doubt.Reason != timeline.MayBeGone })
}

func (d *defects) lose(format string, args ...any) {
	d.stateLosses = append(d.stateLosses, proof.Loss{Kind: proof.StateLost, Detail: fmt.Sprintf(format, args...)})
}

var doubtKinds = map[timeline.Reason]proof.Kind{timeline.MayBeGone: proof.KeyMayBeGone, timeline.Unplaced: proof.KeyGuessed, timeline.Lost: proof.KeyLost}

// losses returns those of the base.
func (d *defects) losses() []proof.Loss {
	losses := slices.Clone(d.stateLosses)
	if len(d.holes) > 0 {
		losses = append(losses, proof.Loss{Kind: proof.RowsLost, Revisions: d.holes})
	}
	for _, doubt := range d.doubts {
		if d.isLossy() { // otherwise the judge may know better
			losses = append(losses, proof.Loss{Kind: doubtKinds[doubt.Reason], Keys: []string{doubt.Key}})
		}
	}
	if d.isLossy() && len(d.miscounted) > 0 {
		losses = append(losses, proof.Loss{Kind: proof.VersionUnknown, Keys: d.miscounted})
	}
	return losses
}

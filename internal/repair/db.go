package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/forcesnap"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/verify"
)

// concernsDB reports whether a finding is one that another copy of the db clears.
func concernsDB(f verify.Finding) bool {
	switch f.ID {
	case verify.DBAheadOfLog, verify.DBAlarm: // those are about the log, and the cluster
		return false
	}
	return strings.HasPrefix(string(f.ID), "db.") && callsForRepair(f)
}

// correctMemberRows edits rows that differ from raft's members. Unlike a
// rebuild, that needs no base and no old entries.
func (j *job) correctMemberRows() error {
	beyondRows := func(f verify.Finding) bool { return concernsDB(f) && f.ID != verify.DBRowDiffers }
	if !j.findings.Has(verify.MembersDiffer) || slices.ContainsFunc(j.findings, beyondRows) {
		return nil
	}
	return j.stoppedBy(j.snapshotAt(j.Current().Backend.ConsistentIndex, nil))
}

// rebuildDB puts the newest base that can be proved in place of the db, and
// replays the log over it. Rolling the db back breaks none of raft's promises,
// so long as the log has every entry after it.
func (j *job) rebuildDB() error {
	if !slices.ContainsFunc(j.findings, concernsDB) {
		return nil
	}
	if applied := AppliedByDB(j.Member); applied > j.Log.Last() && !j.findings.Has(verify.DBOtherCluster) {
		j.obstacles = append(j.obstacles, fmt.Sprintf("the db has applied up to index %d, and no base can reach that, as the log ends at %d", applied, j.Log.Last()))
		return nil
	}
	bases, err := Bases(j.Member, j.From)
	if err != nil {
		return err
	}
	var reasons []string
	for _, base := range bases {
		err := j.prove(base)
		if err == nil {
			return j.rebuildFrom(base)
		}
		if !errors.Is(err, ErrUnfit) {
			return err
		}
		reasons = append(reasons, err.Error())
	}
	j.obstacles = append(j.obstacles, reasons...)
	return nil
}

func (j *job) prove(base Base) error {
	if base.DB != nil && base.Path == j.DB && j.findings.Has(verify.DBOtherCluster) {
		return base.unfit("it comes from another cluster")
	}
	if err := base.Prove(j.Member); err != nil {
		return err
	}
	switch reach, last := j.Log.Reach(base.ConsistentIndex), j.Log.Last(); {
	case base.ConsistentIndex > last && base.Backend != j.Backend:
		return base.unfit("it is at index %d, but the log ends at %d", base.ConsistentIndex, last)
	case reach < last:
		return base.unfit("it is at index %d, and the log lacks entry %d", base.ConsistentIndex, reach+1)
	}
	return nil
}

func (j *job) rebuildFrom(base Base) (err error) {
	scratch, err := rewrite.NewScratch(base.DB, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, scratch.Remove()) }()
	what := fmt.Sprintf("start from %s, at index %d", base.Name, base.ConsistentIndex)
	if base.Backend == j.Backend {
		what = "the same data, with new meta pages and no stored freelist"
	}
	step, err := scratch.AsDB(what)
	if err != nil {
		return err
	}
	steps := []rewrite.Step{step}
	// etcd would put this in place of the base, and it was passed over.
	if start := j.Current(); start.Swapped && start.Backend != base.Backend {
		steps = append(steps, rewrite.Step{Op: rewrite.Remove, File: rewrite.SnapFile(start.Backend.Path), What: "a damaged db that came with a leader's snapshot"})
	}
	behind := base.Backend != j.Backend || base.ConsistentIndex < j.Current().Index
	if err := j.apply(steps...); err != nil || !behind {
		return err
	}
	if err := j.catchUp(); err != nil || j.Backend.DB != nil {
		return j.stoppedBy(err)
	}
	// All of the log is left to etcd, but a file without pages cannot be journalled.
	if err := scratch.Edit(nil); err != nil {
		return err
	}
	if step, err = scratch.AsDB("give it its first pages"); err != nil {
		return err
	}
	return j.apply(step)
}

// catchUp replays the log over a base. If some entry can only be judged by etcd,
// it goes no further than the snapshot, after which etcd applies the log itself.
func (j *job) catchUp() error {
	committed, start := min(j.Committed(), j.Log.Last()), j.Current()
	err := j.snapshotAt(committed, followClusterVersion)
	needed := max(start.Index, start.Backend.ConsistentIndex)
	if reasonOf(err) == "" || needed >= committed {
		return err
	}
	if start.Backend.ConsistentIndex < needed {
		if err := j.snapshotAt(needed, followClusterVersion); err != nil {
			return err
		}
	}
	j.bypassed = append(j.bypassed, reasonOf(err))
	j.notes = append(j.notes, fmt.Sprintf("The entries after %d are left for etcd to apply. Start the release that last ran, %s, as another might judge them differently.",
		needed, j.LastRelease().Short()))
	return nil
}

// followClusterVersion sets the storage version as a running etcd does.
func followClusterVersion(s *forcesnap.Snapshot) {
	if s.Rows.StorageVersion = s.Rows.ClusterVersion; !s.Rows.ClusterVersion.AtLeast(release.V(6, 0)) {
		s.Rows.StorageVersion = release.Version{}
	}
}

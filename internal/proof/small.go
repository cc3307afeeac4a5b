package proof

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Leases, users, roles and alarms change in place, so a copy of their bucket is right only for
// its own time. But a row that the log names follows from the log, and any other is the same
// in every copy from a time that the log covers. So a bucket is proved by one whole copy that
// the log joins to the db, and contradicted by any.
//
// Say a backup at entry 40 has the leases A and B, and entries 41 to 50 revoke A and grant C.
// A db at entry 50 must then have B and C, and no other.

// smallBuckets are in the order of checking.
var smallBuckets = []snapdb.Bucket{snapdb.AuthBucket, snapdb.AuthUsersBucket, snapdb.AuthRolesBucket, snapdb.LeaseBucket, snapdb.AlarmBucket}

var bucketNouns = map[snapdb.Bucket]string{
	snapdb.AuthBucket: "auth settings", snapdb.AuthUsersBucket: "users", snapdb.AuthRolesBucket: "roles",
	snapdb.LeaseBucket: "leases", snapdb.AlarmBucket: "alarms",
}

// commit is a copy of the small buckets, as of an entry.
type commit struct {
	*datadir.Backend
	name string
	// isOwn is set for one of the member's db, whose pages may be stale. Those of an
	// older one, isOld, may also be in use again, so that it lacks rows.
	isOwn, isOld bool
	// mayBeForeign is set for an old one that may be of the cluster before a restore.
	mayBeForeign bool
	// predatesRestore is set for a backup that may be the restore's. Another at the same revision can have other small rows.
	predatesRestore bool
	// isLoose is set for a backup that may be of an abandoned history. It can contradict a bucket, but shows none.
	isLoose bool
	// dated says up to which entry its rows can be from.
	dated model.Rows
	// ownLog is set for a peer of 3.4, whose rows can be from entries that the member has yet to get.
	ownLog *Logged
	// againstLog is where the log up to it contradicts it, and againstDB where the log from it on contradicts the db.
	againstLog, againstDB func() ([]model.Mismatch, error)
}

func (c *checker) checkSmallBuckets() error {
	if c.KeysOnly || c.DB.DB == nil {
		return nil
	}
	if c.Past && c.DB.ConsistentIndex == 0 {
		c.Add(Loss{Kind: StateUnknown, Detail: "leases, users, roles and alarms"})
		return nil
	}
	mismatches, err := c.audit(c.rowsOfDB(), c.logStart(c.DB.ConsistentIndex), c.rowsOfDB())
	if err != nil {
		return err
	}
	for _, m := range mismatches {
		c.Add(mismatchLoss(m, "the log"))
	}
	c.checkAlarms()
	c.checkMembers()
	commits, err := c.commits()
	if err != nil {
		return err
	}
	var unknown []string
	for _, bucket := range smallBuckets {
		isShown := c.BeginsEmpty() && c.joins(0)
		for _, other := range commits {
			shows, err := c.checkAgainst(other, bucket)
			if err != nil {
				return err
			}
			isShown = isShown || (shows && !other.isLoose)
		}
		if !isShown {
			unknown = append(unknown, bucketNouns[bucket])
		}
	}
	if err := cmp.Or(c.checkFounded(), c.checkTTLs(), c.checkCheckpoints(), c.checkUnjoinedSources(), c.checkReruns(commits)); err != nil {
		return err
	}
	if len(unknown) > 0 && (c.DB.ConsistentIndex > 0 || c.UpTo > 0) {
		c.Add(Loss{Kind: StateUnknown, Detail: strings.Join(unknown, ", ")})
	}
	c.checkAuthRevision()
	err = cmp.Or(c.checkAccounts(), c.checkLogins(), c.checkAnonymous(), c.checkLoggedUsers())
	c.reportDenial()
	return cmp.Or(err, c.checkCatchUps())
}

func (c *checker) logStart(index uint64) uint64 {
	if c.Member.Log == nil {
		return index
	}
	return c.Member.Log.UnbrokenFrom(index)
}

// audit follows the log from one db, as of an entry, and compares what that gives with another.
func (c *checker) audit(from model.Rows, after uint64, to model.Rows) ([]model.Mismatch, error) {
	ledger, err := c.settled.Follow(c.Member.WithBackend(c.DB), from, after, to)
	if err != nil {
		return nil, err
	}
	return ledger.Audit(to.Backend)
}

func mismatchLoss(m model.Mismatch, by string) Loss {
	loss := Loss{Kind: StateDiffers, Index: m.Index}
	switch {
	case m.Missing:
		loss.Detail = fmt.Sprintf("The db lacks %s, which %s set", m.What, by)
	case m.Extra:
		loss.Detail = fmt.Sprintf("The db has %s, which by %s it should not", m.What, by)
	default:
		loss.Detail = fmt.Sprintf("In the db, %s is not what %s set", m.What, by)
	}
	return loss
}

func (c *checker) commits() (all []commit, err error) {
	add := func(other commit, index uint64) {
		backend, state := *other.Backend, *other.State
		state.ConsistentIndex, backend.State = index, &state
		other.Backend = &backend
		dated, readErr := c.rowsOfCopy(other)
		other.dated, err = dated, cmp.Or(err, readErr)
		other.againstLog = sync.OnceValues(func() ([]model.Mismatch, error) { return c.audit(dated, c.logStart(index), dated) })
		other.againstDB = sync.OnceValues(func() ([]model.Mismatch, error) { return c.audit(dated, index, c.rowsOfDB()) })
		all = append(all, other)
	}
	for i, r := range c.Own.Roots {
		isCited := r.DB.Meta.Root == c.Tree
		if !c.PredatesRestore {
			own := commit{Backend: r.Backend, name: "the member's db", isOwn: true, isOld: i > 0 && !isCited, mayBeForeign: c.mayBeOldClusters(r)}
			if own.isOld {
				own.name = "an earlier commit"
			}
			add(own, r.ConsistentIndex)
		}
	}
	for _, s := range c.admitted {
		// Only the backup of the restore itself has the rows that the log began with.
		endsAtOpening := s.Backend.Revision >= c.opening || (slices.Contains(c.bumps, c.opening) && s.Backend.Revision >= c.lastUnlogged)
		if s.Backend.DB != nil && (!s.PredatesRestore || (c.drawsOn(s) && endsAtOpening)) {
			ownLog, readErr := c.logAheadOf(s)
			tie, tieErr := s.tie()
			err = cmp.Or(err, readErr, tieErr)
			add(commit{Backend: s.Backend, name: s.Name, predatesRestore: s.PredatesRestore, isLoose: tie == loose, ownLog: ownLog}, s.Index)
		}
	}
	return all, err
}

// checkAgainst holds a bucket of the db against one copy, and reports whether that shows all of it.
func (c *checker) checkAgainst(other commit, bucket snapdb.Bucket) (shows bool, err error) {
	index, target := other.ConsistentIndex, c.DB.ConsistentIndex
	// Each change to a user or a role raises the auth revision.
	isAccounts := bucket == snapdb.AuthUsersBucket || bucket == snapdb.AuthRolesBucket
	isSameAuth := isAccounts && !other.isOwn && !other.Partial && other.AuthRevision == c.DB.AuthRevision
	if !c.joins(index) && !isSameAuth {
		return false, nil
	}
	rows, isWhole, err := pages.ReadBucket(other.DB, bucket)
	if err != nil {
		return false, err
	}
	isStale := false
	if other.isOwn && isWhole {
		mismatches, err := other.againstLog()
		if err != nil {
			return false, err
		}
		isStale = len(inBucket(mismatches, bucket)) > 0
	}
	after, upTo := min(index, target), max(other.dated.Last, target)
	if isStale || other.isOld || c.rowsRunAhead() {
		upTo = math.MaxUint64
	}
	top, _ := other.DB.RootOf(bucket) // a list that cannot be read has no whole bucket
	isInline := top == 0
	// A bucket inside the list of buckets is of the same commit as the index beside it.
	if isStale || (other.isOld && !isInline) || !isWhole {
		after = 0
	} else if other.isOld {
		after -= min(after, 1) // early patches of 3.5 store the index first
	}
	isExcused := func(part rowPart) bool {
		mayBeAhead := other.ownLog != nil && other.ownLog.mayChangePart(part, index, WholeLog)
		return !isSameAuth && (mayBeAhead || c.Logged.mayChangePart(part, after, upTo))
	}
	differences, err := c.differingRows(other, bucket, isExcused)
	if err != nil {
		return false, err
	}
	if isStale && !c.isOfLogsTime(other, bucket, rows) {
		isWhole = false
	}
	for _, d := range differences {
		if kind, contradicts := c.contradicts(other, d, isWhole, isInline); contradicts {
			c.Add(Loss{Kind: kind, File: other.name, Detail: d.describe(other.name)})
		}
	}
	if len(differences) > 0 || !isWhole {
		return false, nil
	}
	isSure := !other.predatesRestore || (isSameAuth && c.Own.Newest() != nil)
	reach := c.reachOf(other)
	switch {
	case isSameAuth, isStale, index == target:
		// A rewound db has the auth revision of its base, and not that of the moment.
		isDatedByAuth := isSameAuth && !c.Past
		if !isSure || reach <= target || isDatedByAuth {
			return isSure, nil
		}
		return c.goesBack(bucket, reach)
	case reach > target:
		return c.goesBack(bucket, reach)
	}
	mismatches, err := other.againstDB()
	mismatches = inBucket(mismatches, bucket)
	for _, m := range mismatches {
		if !other.isOld {
			c.Add(mismatchLoss(m, other.name+" and the log"))
		}
	}
	return isSure && len(mismatches) == 0, err
}

func inBucket(mismatches []model.Mismatch, bucket snapdb.Bucket) []model.Mismatch {
	return slices.DeleteFunc(slices.Clone(mismatches), func(m model.Mismatch) bool { return m.Bucket != bucket })
}

// contradicts reports whether a difference from a copy is one that no reuse of its pages explains.
func (c *checker) contradicts(other commit, d difference, isWhole, isInline bool) (Kind, bool) {
	switch {
	case d.mayDifferByMember:
		return StateCopiesDiffer, true
	case other.predatesRestore:
		return StateCopiesDiffer, isWhole || d.inOther
	case !other.isOld:
		return StateDiffers, isWhole || d.inOther
	case other.mayBeForeign:
		return StateDiffers, false
	case d.inDB: // the free page may be the damaged one
		return StateCopiesDiffer, d.inOther || (isInline && isWhole)
	}
	return StateDiffers, true
}

// isOfLogsTime reports whether a stale bucket is one leaf, with a row that the log made. It then lacks only what the log has.
func (c *checker) isOfLogsTime(other commit, bucket snapdb.Bucket, rows []pages.SmallRow) bool {
	isOneLeaf := other.DB.IsOneLeaf(bucket) && (bucket != snapdb.LeaseBucket || !c.Own.HasLeaseBranch)
	return isOneLeaf && slices.ContainsFunc(rows, func(row pages.SmallRow) bool {
		changes := c.Logged.ChangesOf(row.RowName)
		if len(changes) == 0 {
			return false
		}
		first := changes[0].Request
		return first.GetLeaseGrant() != nil || first.GetAuthUserAdd() != nil || first.GetAuthRoleAdd() != nil
	})
}

package proof

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// checkFounded requires that each TTL and each password of the db is in some file, even if the log leaves open which one is right.
func (c *checker) checkFounded() error {
	if c.Has(StateLost, StateDiffers) {
		return nil
	}
	for _, bucket := range []snapdb.Bucket{snapdb.LeaseBucket, snapdb.AuthUsersBucket} {
		rows, _, err := pages.ReadBucket(c.DB.DB, bucket)
		if err != nil {
			return err
		}
		isStored := c.storedSettings(bucket)
		for _, row := range rows {
			gives := func(change model.Change) bool { return givesSetting(change.Request, row) }
			if !isStored[settingOf(row)] && !slices.ContainsFunc(c.Logged.ChangesOf(row.RowName), gives) {
				c.Add(Loss{Kind: StateUnknown, Detail: bucketNouns[bucket]})
			}
		}
	}
	return nil
}

// checkCheckpoints requires that the time left of a lease is one that the log gives it, if that has the lease's whole life.
// Any of those will do, and so will none: members store checkpoints by their own flags.
func (c *checker) checkCheckpoints() error {
	rows, _, err := pages.ReadBucket(c.DB.DB, snapdb.LeaseBucket)
	// A moment that was rewound keeps the checkpoints of its base.
	if c.Member.Log == nil || c.Past || c.DB.ConsistentIndex > c.Member.Log.Last() || err != nil {
		return err
	}
	type checkpoint struct{ lease, remaining int64 }
	isLogged, isNew := map[checkpoint]bool{}, map[int64]bool{}
	for _, change := range c.Logged.Changes.Between(c.logStart(c.DB.ConsistentIndex), WholeLog) {
		for _, logged := range change.Request.GetLeaseCheckpoint().GetCheckpoints() {
			isLogged[checkpoint{logged.GetID(), logged.GetRemaining_TTL()}] = true
		}
		if grant := change.Request.GetLeaseGrant(); grant != nil && change.Index <= c.DB.ConsistentIndex && model.ServerChoseID(change.Request) {
			isNew[grant.GetID()] = true
		}
	}
	hasEveryLife := c.BeginsEmpty() && c.joins(0)
	for _, row := range rows {
		lease := row.Lease()
		if lease.RemainingTTL != 0 && (hasEveryLife || isNew[lease.ID]) && !isLogged[checkpoint{lease.ID, lease.RemainingTTL}] {
			c.Add(mismatchLoss(model.Mismatch{What: fmt.Sprintf("the remaining TTL of lease %x", uint64(lease.ID))}, "the log"))
		}
	}
	return nil
}

// setting is the TTL of a lease, or the password hash of a user.
type setting struct {
	pages.RowName
	value string
}

func settingOf(row pages.SmallRow) setting {
	if row.Bucket == snapdb.LeaseBucket {
		return setting{row.RowName, strconv.FormatInt(row.Lease().TTL, 10)}
	}
	var user authpb.User
	_ = proto.Unmarshal(row.Value, &user) // the row is sound
	return setting{row.RowName, string(user.GetPassword())}
}

func (c *checker) storedSettings(bucket snapdb.Bucket) map[setting]bool {
	files := []*pages.File{c.Own}
	for _, s := range c.admitted {
		files = append(files, s.File)
	}
	isStored := map[setting]bool{}
	for _, f := range files {
		rows := append(slices.Concat(f.LeaseLeaves...), f.LooseAccounts...)
		for _, r := range f.Roots {
			inCommit, _, _ := pages.ReadBucket(r.DB, bucket) // what cannot be read founds nothing
			rows = append(rows, inCommit...)
		}
		for _, row := range rows {
			if row.Bucket == bucket {
				isStored[settingOf(row)] = true
			}
		}
	}
	return isStored
}

func givesSetting(r *etcdserverpb.InternalRaftRequest, row pages.SmallRow) bool {
	if grant := r.GetLeaseGrant(); grant != nil {
		return grant.GetTTL() == row.Lease().TTL || (grant.GetTTL() < row.Lease().TTL && row.Lease().TTL <= model.MaxMinimumTTL)
	}
	hash := r.GetAuthUserAdd().GetHashedPassword() + r.GetAuthUserChangePassword().GetHashedPassword()
	isHashedByMember := hash == "" && (r.GetAuthUserAdd() != nil || r.GetAuthUserChangePassword() != nil)
	stored := settingOf(row).value
	return isHashedByMember || stored == "" || hash == base64.StdEncoding.EncodeToString([]byte(stored))
}

// StoredLeases returns every lease that some file of this history has a row of, however old.
func (e *Evidence) StoredLeases() map[int64]pages.SmallRow {
	if e.leases != nil {
		return e.leases
	}
	rows := slices.Concat(e.Own.LeaseLeaves...)
	roots := slices.Clone(e.Own.Roots)
	for _, s := range e.Sources {
		if s.Standing == Confirmed {
			roots = append(roots, s.Roots...)
		}
	}
	for _, r := range slices.Backward(roots) {
		stored, _, _ := pages.ReadBucket(r.DB, snapdb.LeaseBucket) // what cannot be read is not known
		rows = append(rows, stored...)
	}
	e.leases = map[int64]pages.SmallRow{}
	for _, row := range rows {
		e.leases[row.Lease().ID] = row
	}
	return e.leases
}

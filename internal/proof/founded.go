package proof

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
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

// checkTTLs holds each to its lease's only grant. One that is above that must be the least that the same run of etcd gave any lease.
func (c *checker) checkTTLs() error {
	if c.Member.Log == nil {
		return nil
	}
	rows, _, err := pages.ReadBucket(c.DB.DB, snapdb.LeaseBucket)
	starts := slices.DeleteFunc(slices.Clone(c.Member.EventsIn(0, WholeLog)), func(e datadir.Event) bool {
		return e.Kind != entries.ClusterMemberAttrSet || e.Member.ID != c.Member.ID()
	})
	// Both are by the number of starts before the grant.
	shortest, raised := map[int]int64{}, map[int]snapdb.Lease{}
	for _, row := range rows {
		changes := c.Logged.ChangesOf(row.RowName)
		if len(changes) != 1 || changes[0].Request.GetLeaseGrant() == nil {
			continue
		}
		lease, grant := row.Lease(), changes[0]
		asked := grant.Request.GetLeaseGrant().GetTTL()
		if !model.MayStoreTTL(asked, lease.TTL) {
			// A grant of an ID that a client chose may have failed on an older lease.
			if model.ServerMayHaveChosenID(grant.Request) && !c.Has(StateDiffers) {
				const detail = "In the db, lease %x has a TTL of %d, but entry %d grants it with %d"
				c.Add(Loss{Kind: StateCopiesDiffer, Detail: fmt.Sprintf(detail, lease.ID, lease.TTL, grant.Index, asked)})
			}
			continue
		}
		if grant.Index <= c.logStart(c.DB.ConsistentIndex) || grant.Index >= cmp.Or(c.Replayed, WholeLog) {
			continue // a leader's etcd may have run it, or our applier has
		}
		run := sort.Search(len(starts), func(i int) bool { return starts[i].Index > grant.Index })
		shortest[run] = min(cmp.Or(shortest[run], lease.TTL), lease.TTL)
		if lease.TTL > max(asked, model.DefaultMinimumTTL, raised[run].TTL) {
			raised[run] = lease
		}
	}
	for _, run := range slices.Sorted(maps.Keys(raised)) {
		if lease := raised[run]; lease.TTL > shortest[run] && !c.Has(StateDiffers) {
			const detail = "In the db, lease %x has a TTL of %d, above that of its grant, though the same etcd let another have %d"
			c.Add(Loss{Kind: StateCopiesDiffer, Detail: fmt.Sprintf(detail, lease.ID, lease.TTL, shortest[run])})
		}
	}
	return err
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
		return model.MayStoreTTL(grant.GetTTL(), row.Lease().TTL)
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

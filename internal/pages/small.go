package pages

import (
	"bytes"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/snapdb"
)

// RowName is a row of a bucket other than the key bucket.
type RowName struct {
	Bucket snapdb.Bucket
	Key    string
}

// SmallRow is such a row with its value. It changes in place, so a copy is right only for its own time.
type SmallRow struct {
	RowName
	Value []byte
}

// ReadBucket returns the sound rows of a small bucket, and whether those are all.
func ReadBucket(db *snapdb.DB, bucket snapdb.Bucket) (rows []SmallRow, whole bool, err error) {
	buckets, err := db.Buckets()
	if errors.As(err, new(*snapdb.PageError)) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	whole = slices.Contains(buckets, bucket)
	err = db.Scan(snapdb.Scan{Bucket: bucket, Damaged: func(*snapdb.PageError) { whole = false }}, func(item *snapdb.Item) error {
		if bucket.Known() && snapdb.CheckRow(bucket, item) != nil {
			whole = false
		} else {
			rows = append(rows, SmallRow{RowName{bucket, string(item.Key)}, bytes.Clone(item.Value)})
		}
		return nil
	})
	return rows, whole, err
}

// readLeaseLeaf returns the rows of a loose page of leases, or none if one of them is unsound.
func readLeaseLeaf(page *snapdb.Page) (rows []SmallRow) {
	const bucket = snapdb.LeaseBucket
	for i := range page.Items {
		item := &page.Items[i]
		if !page.Regular || snapdb.CheckRow(bucket, item) != nil {
			return nil
		}
		rows = append(rows, SmallRow{RowName{bucket, string(item.Key)}, bytes.Clone(item.Value)})
	}
	return rows
}

const leaseKeySize = 8

// LeaseName returns the row of a lease.
func LeaseName(id int64) RowName {
	return RowName{snapdb.LeaseBucket, string(snapdb.EncodeUint(uint64(id)))}
}

// Lease decodes a sound row of the lease bucket.
func (r SmallRow) Lease() snapdb.Lease {
	lease, _ := snapdb.DecodeLease(&snapdb.Item{Key: []byte(r.Key), Value: r.Value})
	return lease
}

func (f *File) addLeasePage(page *snapdb.Page) {
	f.HasLeaseBranch = f.HasLeaseBranch || len(page.Children) > 0
	if rows := readLeaseLeaf(page); len(rows) > 0 {
		f.LeaseLeaves = append(f.LeaseLeaves, rows)
	}
}

// accountRows returns the sound rows of a leaf of users or of roles.
func accountRows(page *snapdb.Page) (rows []SmallRow) {
	bucket := snapdb.AuthRolesBucket
	if slices.ContainsFunc(page.Items, isUserAlone) {
		bucket = snapdb.AuthUsersBucket
	}
	for i := range page.Items {
		if item := &page.Items[i]; len(item.Key) > 0 && snapdb.CheckRow(bucket, item) == nil {
			rows = append(rows, SmallRow{RowName{bucket, string(item.Key)}, bytes.Clone(item.Value)})
		}
	}
	return rows
}

// hasAccount reports whether a leaf has a row with its own key as a name, as users and roles do.
func hasAccount(page *snapdb.Page) bool {
	if _, err := snapdb.ParseRevision(page.FirstKey()); err == nil {
		return false
	}
	return slices.ContainsFunc(page.Items, func(item snapdb.Item) bool {
		_, err := snapdb.DecodeUser(&item)
		return err == nil && len(item.Key) > 0 && !bytes.ContainsRune(item.Key, 0)
	})
}

// IsOfOtherBucket reports whether a row of the users may be a role, or one of the roles is a user.
func (r SmallRow) IsOfOtherBucket() bool {
	isUser := isUserAlone(snapdb.Item{Value: r.Value})
	return (r.Bucket == snapdb.AuthUsersBucket && !isUser) || (r.Bucket == snapdb.AuthRolesBucket && isUser)
}

// isUserAlone reports whether a row cannot be a role. A role's permission decodes as a password.
func isUserAlone(item snapdb.Item) bool {
	var user authpb.User
	const bcryptPrefix = "$2"
	return proto.Unmarshal(item.Value, &user) == nil &&
		(bytes.HasPrefix(user.GetPassword(), []byte(bcryptPrefix)) || len(user.GetRoles()) > 0 || user.GetOptions() != nil)
}

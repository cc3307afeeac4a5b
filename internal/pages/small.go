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

// readSmallLeaf returns the rows of a loose page of a bucket, or none if one of them is unsound.
func readSmallLeaf(page *snapdb.Page, bucket snapdb.Bucket) (rows []SmallRow) {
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
	if rows := readSmallLeaf(page, snapdb.LeaseBucket); len(rows) > 0 {
		f.LeaseLeaves = append(f.LeaseLeaves, rows)
	}
}

// accountRows returns the rows of a leaf of users or of roles, and nil for any other page.
func accountRows(page *snapdb.Page) []SmallRow {
	if slices.ContainsFunc(page.Items, isUserAlone) {
		return readSmallLeaf(page, snapdb.AuthUsersBucket)
	}
	return readSmallLeaf(page, snapdb.AuthRolesBucket)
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

// beginsWithAccount reports whether a leaf's first row has its own key as a name, as users and roles do.
func beginsWithAccount(page *snapdb.Page) bool {
	if len(page.Items) == 0 || len(page.Items[0].Key) == 0 {
		return false
	}
	if _, err := snapdb.ParseRevision(page.Items[0].Key); err == nil {
		return false
	}
	_, err := snapdb.DecodeUser(&page.Items[0])
	return err == nil
}

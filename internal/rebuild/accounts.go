package rebuild

// Users and roles change in place, so a copy of one is right only for its own time.

import (
	"bytes"
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// accountRows returns the rows of a leaf of users or of roles, and nil for any other page.
func accountRows(page *snapdb.Page) []smallRow {
	bucket := snapdb.AuthRolesBucket
	if slices.ContainsFunc(page.Items, isUserAlone) {
		bucket = snapdb.AuthUsersBucket
	}
	rows, _ := readSmallPage(page, bucket)
	return rows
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

// mendAccounts returns the users or the roles of a root that has lost some. Any other root with the
// same auth revision has them exactly, since each change raises it. Failing that, the readable
// ones are joined by old copies of the lost ones, which serve an operator better than none.
func (a *assembly) mendAccounts(c *candidate, r *root, bucket snapdb.Bucket, readable []smallRow) (rows []smallRow, whole bool, err error) {
	others := a.roots()
	slices.SortStableFunc(others, func(x, y *root) int { return cmp.Compare(y.AuthRevision, x.AuthRevision) })
	var ofRoots []smallRow
	for _, other := range others {
		theirs, whole, err := readBucket(other, bucket)
		if err != nil || (whole && other.AuthRevision == r.AuthRevision) {
			return theirs, whole, err
		}
		ofRoots = append(ofRoots, theirs...)
	}
	var damage []*snapdb.PageError
	scan := snapdb.Scan{Bucket: bucket, Damaged: func(e *snapdb.PageError) { damage = append(damage, e) }}
	if err := r.DB.Scan(scan, func(*snapdb.Item) error { return nil }); err != nil {
		return nil, false, err
	}
	taken := map[string]bool{}
	for _, row := range readable {
		taken[row.key] = true
	}
	rows = readable
	for _, row := range slices.Concat(ofRoots, a.own.looseAccounts) {
		wasThere := func(e *snapdb.PageError) bool {
			return row.key >= string(e.Low) && (e.High == nil || row.key < string(e.High))
		}
		if row.bucket == bucket && !taken[row.key] && !a.logged.removed[row.rowName] && slices.ContainsFunc(damage, wasThere) {
			taken[row.key] = true
			rows = append(rows, row)
		}
	}
	if old := len(rows) - len(readable); old > 0 {
		c.lose("Taken from old copies: %s of the bucket %s. They may have old passwords or rights, or be back after their deletion.", text.Count(old, "row"), text.Word(bucket))
	}
	slices.SortFunc(rows, func(x, y smallRow) int { return cmp.Compare(x.key, y.key) })
	return rows, false, nil
}

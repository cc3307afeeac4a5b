package proof

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Auth that was set up before the log often has no second copy. Its rows must still fit
// each other, and what the log shows of its use.

// rootName is that of the user and the role that may do anything. The role needs no row.
const rootName = "root"

// checkAccounts holds the users to the roles. etcd grants only a role that exists, takes
// a deleted one from each user, and keeps root in its role while auth is on.
func (c *checker) checkAccounts() error {
	users, hasAllUsers, usersErr := pages.ReadBucket(c.DB.DB, snapdb.AuthUsersBucket)
	roles, hasAllRoles, rolesErr := pages.ReadBucket(c.DB.DB, snapdb.AuthRolesBucket)
	if err := cmp.Or(usersErr, rolesErr); err != nil || !hasAllUsers || !hasAllRoles || c.Has(StateLost, StateDiffers, StateUnknown) {
		return err
	}
	exists := map[string]bool{rootName: true}
	for _, role := range roles {
		exists[role.Key] = true
	}
	hasRoot := false
	for _, row := range users {
		user, _ := snapdb.DecodeUser(&snapdb.Item{Key: []byte(row.Key), Value: row.Value}) // the row is sound
		hasRoot = hasRoot || (user.Name == rootName && slices.Contains(user.Roles, rootName))
		// The name is not shown: damage may have made it of a password hash.
		if slices.ContainsFunc(user.Roles, func(role string) bool { return !exists[role] }) {
			c.Add(Loss{Kind: StateDiffers, Detail: fmt.Sprintf("In the db, user %s has a role that does not exist", text.Word(user.Name))})
		}
	}
	if c.DB.AuthEnabled && !hasRoot {
		c.Add(Loss{Kind: StateDiffers, Detail: "In the db, auth is on, but there is no user root with the role root"})
	}
	return nil
}

// checkLogins requires that auth is on if the log shows it in use, and never switches it.
//
// Neither sign is enough alone. etcd logs a login only while auth is on, but one may be under way
// as auth is switched off, just before the log begins. A request has a user's name with auth off too,
// from a client's certificate. So it takes a login, and then a request of that user at the db's own
// auth revision, which switching off would have raised.
func (c *checker) checkLogins() error {
	if c.DB.AuthEnabled || c.DB.Partial || c.Member.Log == nil || c.Has(StateLost, StateDiffers) {
		return nil
	}
	index := c.DB.ConsistentIndex
	changes := c.Logged.Changes.Between(c.logStart(index), WholeLog)
	first := slices.IndexFunc(changes, func(change model.Change) bool { return change.Request.GetAuthenticate() != nil })
	if first < 0 || slices.ContainsFunc(changes, model.Change.MaySwitchAuth) {
		return nil
	}
	hasLoggedIn := map[string]bool{}
	var shownAt uint64
	err := model.EachEntry(c.Member.Log, changes[first].Index-1, c.Member.Log.Reach(index), func(e *entries.Entry) {
		if shownAt != 0 {
			return
		}
		switch r := e.Request(); {
		case r.GetAuthenticate() != nil:
			hasLoggedIn[r.GetAuthenticate().GetName()] = true
		case hasLoggedIn[r.GetHeader().GetUsername()] && r.GetHeader().GetAuthRevision() == c.DB.AuthRevision:
			shownAt = e.Index
		}
	})
	if shownAt != 0 {
		const detail = "In the db, auth is off, but entry %d is of a user who had logged in, and no entry switches it off"
		c.Add(Loss{Kind: StateDiffers, Index: shownAt, Detail: fmt.Sprintf(detail, shownAt)})
	}
	return err
}

// checkAnonymous requires that auth is off if the log never switches it, names no user, and has the db's last puts.
// With auth on, etcd would have refused them all. A few may be a client's vain repeats of older ones.
func (c *checker) checkAnonymous() error {
	const mostRepeats = 2
	if !c.DB.AuthEnabled || c.loggedInARow <= mostRepeats || c.lastPut.AuthRevision() != 0 {
		return nil
	}
	if log := c.Member.Log; len(log.Faults) > 0 || !c.joins(log.First()-1) || slices.ContainsFunc(c.Logged.Changes, model.Change.MaySwitchAuth) {
		return nil
	}
	namesUser := false
	err := model.EachEntry(c.Member.Log, 0, WholeLog, func(e *entries.Entry) {
		namesUser = namesUser || e.Request().GetHeader().GetUsername() != "" || e.Request().GetAuthenticate() != nil
	})
	if !namesUser {
		c.Add(Loss{Kind: StateDiffers, Detail: "In the db, auth is on, but its last puts were made by no user, and no entry switches it on"})
	}
	return err
}

// checkLoggedUsers requires the users that log in, and that no entry adds or deletes. etcd logs a login only once the
// password is found right. It takes two, as one may be under way while its user is deleted, just before the log begins.
func (c *checker) checkLoggedUsers() error {
	if c.Member.Log == nil || c.Has(StateLost, StateDiffers, StateUnknown) {
		return nil
	}
	index, logins := c.DB.ConsistentIndex, map[string]int{}
	for _, change := range c.Logged.Changes.Between(c.logStart(index), c.Member.Log.Reach(index)) {
		if change.Request == nil {
			return nil
		}
		if login := change.Request.GetAuthenticate(); login != nil {
			logins[login.GetName()]++
		}
	}
	addsOrDeletes := func(change model.Change) bool {
		return change.Request.GetAuthUserAdd() != nil || change.Request.GetAuthUserDelete() != nil
	}
	users, isWhole, err := pages.ReadBucket(c.DB.DB, snapdb.AuthUsersBucket)
	for _, user := range users {
		delete(logins, user.Key)
	}
	for _, name := range slices.Sorted(maps.Keys(logins)) {
		changes := c.Logged.ChangesOf(pages.RowName{Bucket: snapdb.AuthUsersBucket, Key: name})
		if isWhole && logins[name] > 1 && !slices.ContainsFunc(changes, addsOrDeletes) {
			c.Add(Loss{Kind: StateDiffers, Detail: fmt.Sprintf("The db lacks user %s, who logs in, and whom no entry deletes", text.Word(name))})
		}
	}
	return err
}

// checkAuthRevision holds it to the last put that surely ran. With a higher one etcd would have refused that, and will
// refuse the next. With a lower one it takes tokens again that a change has ended.
func (c *checker) checkAuthRevision() {
	sent, after := c.lastPut.AuthRevision(), c.lastPutAt
	// Another member may count otherwise, and a token may be from before a restore, or from an earlier cluster with the same key. A whole log says more.
	isOwnCount := len(c.DB.Roster.Members) == 1 && len(c.DB.Roster.Removed) == 0 && !c.Member.Restored() && !c.BeginsEmpty()
	if sent > c.DB.AuthRevision && c.DB.AuthEnabled && isOwnCount && !c.Has(StateLost, StateUnknown) {
		c.Add(Loss{Kind: StateDiffers, Index: after, Detail: fmt.Sprintf("The db has auth revision %d, but entry %d ran at %d", c.DB.AuthRevision, after, sent)})
	}
	if sent == 0 || sent >= c.DB.AuthRevision || !c.DB.AuthEnabled || len(c.DB.Alarms) > 0 || !c.joins(after) {
		return
	}
	// An upgrade may show that 3.4 ran it, which lets refused writes through in a replay.
	isUpgrade := func(e datadir.Event) bool { return e.Kind == entries.ClusterVersionSet }
	mayHaveChanged := c.Logged.MayChangeBucket(snapdb.AuthBucket, after, WholeLog) || c.Logged.MayChangeBucket(snapdb.AlarmBucket, 0, WholeLog)
	if !mayHaveChanged && !slices.ContainsFunc(c.Member.EventsIn(after, WholeLog), isUpgrade) {
		const detail = "The db has auth revision %d, but entry %d ran at %d, and no entry changes auth since"
		c.Add(Loss{Kind: StateDiffers, Index: after, Detail: fmt.Sprintf(detail, c.DB.AuthRevision, after, sent)})
	}
}

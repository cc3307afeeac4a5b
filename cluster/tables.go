package cluster

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/wire"
	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	// changesSpan is how many entries a report looks back, unless it knows of a member further behind.
	changesSpan = 100_000
	// A bcrypt hash opens with its version, cost and salt.
	bcryptSaltEnd, bcryptLength = 29, 60
	userPasswordField           = 2
)

// Tables are the digests of what a db holds without a history: the leases, the
// users and roles, and the alarms.
//
// A db has these rows only as they were at its own index, and members stop at different
// indexes. So the digests also name the rows that the log's entries are about. Every
// other row must be the same in both members.
//
// For example, A has applied entry 40 and B entry 50, and entry 45 revokes lease 7. That
// only A has lease 7 is lag. That only A has lease 8 is divergence. An entry excuses only
// what it can do: to add a role again leaves the role's permissions as they were.
//
// Users and roles are cut into rows that one entry sets as a whole, such as one
// permission. A new grant to a role thus hides no difference in its other grants.
type Tables struct {
	// The rows are as they were at some index from Earliest to Latest. The two differ
	// for 3.4, whose rows run ahead of its consistent index.
	Earliest uint64 `json:"earliest"`
	Latest   uint64 `json:"latest"`

	Leases Table `json:"leases"`
	Auth   Table `json:"auth"`
	Alarms Table `json:"alarms"`

	// Changes has the last entry about each row, of those after Since and up to Latest.
	Changes map[Sum]uint64 `json:"changes"`
	Since   uint64         `json:"since"`
	// Removals has the last that revokes each lease, or deletes each user or role. Where it is nil, any of the Changes may.
	Removals map[Sum]uint64 `json:"removals"`
}

// Table has rows by the hash of their name.
type Table map[Sum]RowDigest

// RowDigest stands for one row of a Table.
type RowDigest struct {
	Sum Sum `json:"sum,omitempty"`
	// TTL is a lease's, as granted. The remaining TTL is left out, as members store checkpoints by their own flags.
	TTL int64 `json:"ttl,omitempty"`
	// Salt is the hash of a password's random salt. Without the salt itself, Sum confirms no guess.
	Salt     Sum      `json:"salt,omitempty"`
	SaltedBy SaltedBy `json:"salted_by,omitempty"`
	// Owners are the user and the role whose deletion takes this row along.
	Owners []Sum `json:"owners,omitempty"`

	// name is known only where the files are at hand.
	name rowName
}

// SaltedBy says who made a password's hash. It is empty where the log no longer shows that.
type SaltedBy string

const (
	// SaltedByProposer is the way since 3.5: the entry has the hash, and all members store it.
	SaltedByProposer SaltedBy = "proposer"
	// SaltedByMember is the way of 3.4: the entry has the password, and each member hashes it.
	SaltedByMember SaltedBy = "member"
)

// rowName names a row in a message. Reports hold its hash, so its wording is part of their format.
type rowName string

const (
	authSwitchRow rowName = "the switch that turns auth on"
	// The rest are only in the Changes. A report has the values of these two elsewhere.
	authRevisionRow rowName = "the auth revision"
	markRow         rowName = "the compaction mark"
	// anyAlarmRow is for each entry about an alarm, and olderLeaseRow for one that a lease from before the log may have decided, and that is then granted or revoked.
	anyAlarmRow   rowName = "any alarm"
	olderLeaseRow rowName = "a lease from before the log"
)

func leaseRow(id int64) rowName       { return rowName(fmt.Sprintf("lease %016x", uint64(id))) }
func userRow(user string) rowName     { return rowName(fmt.Sprintf("user %+q", user)) }
func roleRow(role string) rowName     { return rowName(fmt.Sprintf("role %+q", role)) }
func passwordRow(user string) rowName { return "the password of " + userRow(user) }
func grantRow(user, role string) rowName {
	return "the grant of " + roleRow(role) + " to " + userRow(user)
}

func permissionRow(role string, key, rangeEnd []byte) rowName {
	return rowName(fmt.Sprintf("the permission of %s from %+q to %+q", roleRow(role), key, rangeEnd))
}

func alarmRow(alarm snapdb.Alarm) rowName {
	return rowName(fmt.Sprintf("the alarm %+q of member %s", alarm.Type, alarm.Member))
}

func (n rowName) hash() Sum { return hashOf([]byte(n)) }

func (n rowName) String() string { return text.Line(string(n)) }

func hashOf(data []byte) Sum { return new(hasher).sum(data, nil) }

func (t Table) add(name rowName, row RowDigest, owners ...rowName) {
	row.name = name
	row.Sum += t[name.hash()].Sum // a role can hold one range twice
	for _, owner := range owners {
		row.Owners = append(row.Owners, owner.hash())
	}
	t[name.hash()] = row
}

// addTables lists the changes at least since the lowest index that another member has applied.
func (d *Digests) addTables(m *datadir.Member, othersApplied uint64) error {
	backend := m.Current().Backend
	if backend.DB == nil || m.Log == nil {
		return nil
	}
	t := &Tables{
		Earliest: backend.ConsistentIndex, Latest: backend.ConsistentIndex,
		Leases: Table{}, Auth: Table{}, Alarms: Table{}, Changes: map[Sum]uint64{}, Removals: map[Sum]uint64{},
	}
	indexIsExact := backend.ClusterVersion.AtLeast(release.V(5, 0)) && m.LastRelease().AtLeast(release.V(5, 0))
	if !indexIsExact {
		t.Latest = max(t.Latest, m.Log.Last())
	}
	d.Tables = t
	passwords, err := t.readLog(m, min(othersApplied, t.Earliest-min(t.Earliest, changesSpan)))
	if err != nil {
		return err
	}
	for _, alarm := range backend.Alarms {
		t.Alarms.add(alarmRow(alarm), RowDigest{})
	}
	if backend.AuthEnabled {
		t.Auth.add(authSwitchRow, RowDigest{})
	}
	return errors.Join(
		eachRow(backend.DB, snapdb.LeaseBucket, t.addLease),
		eachRow(backend.DB, snapdb.AuthRolesBucket, t.addRole),
		eachRow(backend.DB, snapdb.AuthUsersBucket, func(item *snapdb.Item) { t.addUser(item, passwords) }),
	)
}

func (t *Tables) addLease(item *snapdb.Item) {
	lease, _ := snapdb.DecodeLease(item)
	t.Leases.add(leaseRow(lease.ID), RowDigest{TTL: lease.TTL})
}

func (t *Tables) addRole(item *snapdb.Item) {
	role, _ := snapdb.DecodeRole(item)
	t.Auth.add(roleRow(role.Name), RowDigest{})
	for _, p := range role.Permissions {
		t.Auth.add(permissionRow(role.Name, p.Key, p.RangeEnd), RowDigest{Sum: hashOf([]byte(p.Type))}, roleRow(role.Name))
	}
}

func (t *Tables) addUser(item *snapdb.Item, passwords loggedPasswords) {
	user, _ := snapdb.DecodeUser(item)
	t.Auth.add(userRow(user.Name), RowDigest{})
	for _, role := range user.Roles {
		t.Auth.add(grantRow(user.Name, role), RowDigest{}, userRow(user.Name), roleRow(role))
	}
	if user.NoPassword {
		return
	}
	var stored []byte
	for f := wire.Over(item.Value); f.Next(); {
		if f.Number == userPasswordField {
			stored = f.Bytes
		}
	}
	// A client can store any bytes as a hash. Those could be guessed, and no password matches them.
	row := RowDigest{SaltedBy: passwords.saltedBy(user.Name, stored)}
	if len(stored) == bcryptLength && bytes.HasPrefix(stored, []byte("$")) {
		row.Salt, row.Sum = hashOf(stored[:bcryptSaltEnd]), hashOf(stored[bcryptSaltEnd:])
	}
	t.Auth.add(passwordRow(user.Name), row, userRow(user.Name))
}

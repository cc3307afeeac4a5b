package model

import (
	"errors"
	"strconv"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/wire"
	"github.com/etcdmend/etcdmend/snapdb"
)

// stored is the leases and auth of a backend, as facts. One that is not stored is "".
type stored struct {
	facts map[fact]string
	// allLeases and allAuth are set when no row of that kind was unreadable.
	allLeases, allAuth bool
}

func readStored(backend *datadir.Backend) (*stored, error) {
	s := &stored{facts: map[fact]string{}}
	if backend.DB == nil {
		return s, nil
	}
	if backend.AuthEnabled {
		s.facts[authEnabled] = isSet
	}
	// etcd takes a missing revision for its first.
	s.facts[authRevision] = strconv.FormatUint(max(backend.AuthRevision, 1), 10)
	allLeases, leaseErr := scanRows(backend.DB, snapdb.LeaseBucket, s.addLease)
	allUsers, userErr := scanRows(backend.DB, snapdb.AuthUsersBucket, s.addUser)
	allRoles, roleErr := scanRows(backend.DB, snapdb.AuthRolesBucket, s.addRole)
	s.allLeases = allLeases
	s.allAuth = allUsers && allRoles && !backend.Partial
	return s, errors.Join(leaseErr, userErr, roleErr)
}

// scanRows passes over bad pages and rows, and reports whether there were none.
func scanRows(db *snapdb.DB, bucket snapdb.Bucket, add func(*snapdb.Item) error) (sound bool, err error) {
	sound = true
	scan := snapdb.Scan{Bucket: bucket, Damaged: func(*snapdb.PageError) { sound = false }}
	err = db.Scan(scan, func(item *snapdb.Item) error {
		if add(item) != nil {
			sound = false
		}
		return nil
	})
	return sound, err
}

func (s *stored) addLease(item *snapdb.Item) error {
	lease, err := snapdb.DecodeLease(item)
	if err != nil {
		return err
	}
	s.facts[leaseOf(lease.ID)] = isSet
	s.facts[ttlOf(lease.ID)] = strconv.FormatInt(lease.TTL, 10)
	return nil
}

func (s *stored) addUser(item *snapdb.Item) error {
	user, err := snapdb.DecodeUser(item)
	if err != nil {
		return err
	}
	s.facts[userOf(user.Name)] = isSet
	s.facts[fact{aspect: password, subject: user.Name}] = storedHash(item)
	if user.NoPassword {
		s.facts[fact{aspect: noPassword, subject: user.Name}] = isSet
	}
	for _, role := range user.Roles {
		s.facts[membershipOf(user.Name, role)] = isSet
	}
	return nil
}

// storedHash reads the field that package snapdb does not hand out.
func storedHash(user *snapdb.Item) (hash string) {
	const passwordField = 2
	for f := wire.Over(user.Value); f.Next(); {
		if f.Number == passwordField {
			hash = string(f.Bytes)
		}
	}
	return hash
}

func (s *stored) addRole(item *snapdb.Item) error {
	role, err := snapdb.DecodeRole(item)
	if err != nil {
		return err
	}
	s.facts[roleOf(role.Name)] = isSet
	for _, p := range role.Permissions {
		f := permissionOf(role.Name, p.Key, p.RangeEnd)
		if s.facts[f] == "" {
			s.facts[f] = p.Type
		} else {
			s.facts[f] = listedTwice
		}
	}
	return nil
}

func (s *stored) hasAllLike(f fact) bool {
	if f.isOfLease() {
		return s.allLeases
	}
	return s.allAuth
}

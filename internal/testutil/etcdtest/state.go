package etcdtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// State is what a server serves, less what a restart or another release may
// rightly change. Compare two with go-cmp.
type State struct {
	ClusterID, MemberID uint64
	Members             []Peer
	Data
}

// Data is the part of a State that a backup keeps.
type Data struct {
	Revision        int64
	CompactRevision int64
	Hash            uint32 // HashKV, which covers the history too
	Keys            []Key
	LeaseTTLs       map[int64]int64 // as granted, by ID
	AuthEnabled     bool
	Users           map[string]User
	Permissions     map[string][]string // by role
}

// Peer is a row of the member list.
type Peer struct {
	ID        uint64
	Name      string
	PeerURLs  []string
	IsLearner bool
}

// Key is the current version of a key.
type Key struct {
	Key, Value                  string
	CreateRevision, ModRevision int64
	Version, Lease              int64
}

// User is an account.
type User struct {
	Roles []string
	// LogsIn is set when auth is on and the user's Password is accepted.
	LogsIn bool
}

// ServedBy returns the state that the named member of the same cluster should serve.
func (s State) ServedBy(name string) State {
	s.MemberID = 0
	for _, peer := range s.Members {
		if peer.Name == name {
			s.MemberID = peer.ID
		}
	}
	return s
}

// State reads all that the member serves. Nothing may be writing meanwhile.
func (m *Member) State() State {
	m.t.Helper()
	var s State
	for _, listed := range m.members() {
		s.Members = append(s.Members, Peer{listed.ID, listed.Name, listed.PeerURLs, listed.IsLearner})
	}
	slices.SortFunc(s.Members, func(a, b Peer) int { return cmp.Compare(a.ID, b.ID) })
	m.Do("read the keys", s.readKeys)
	m.Do("hash the keys", s.readHash)
	s.LeaseTTLs = map[int64]int64{}
	for _, lease := range m.leases() {
		s.LeaseTTLs[int64(lease.ID)] = Call(m, "read a lease", func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseTimeToLiveResponse, error) {
			return client.TimeToLive(ctx, lease.ID)
		}).GrantedTTL
	}
	m.Do("read the users", s.readUsers)
	m.Do("read the roles", s.readRoles)
	return s
}

func (s *State) readKeys(ctx context.Context, client *clientv3.Client) error {
	response, err := client.Get(ctx, "", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	s.ClusterID, s.MemberID = response.Header.ClusterId, response.Header.MemberId
	s.Revision = response.Header.Revision
	for _, kv := range response.Kvs {
		s.Keys = append(s.Keys, Key{string(kv.Key), string(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease})
	}
	return nil
}

func (s *State) readHash(ctx context.Context, client *clientv3.Client) error {
	response, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).HashKV(ctx, &etcdserverpb.HashKVRequest{})
	s.Hash, s.CompactRevision = response.GetHash(), response.GetCompactRevision()
	return err
}

func (s *State) readUsers(ctx context.Context, client *clientv3.Client) error {
	response, err := client.UserList(ctx)
	if err != nil {
		return err
	}
	s.Users = map[string]User{}
	for _, name := range response.Users {
		user, err := client.UserGet(ctx, name)
		if err != nil {
			return err
		}
		// 3.4 has no AuthStatus, but every release tells by how it refuses a login.
		_, err = client.Authenticate(ctx, name, Password(name))
		if err != nil && !isOneOf(err, rpctypes.ErrAuthNotEnabled, rpctypes.ErrAuthFailed) {
			return err
		}
		s.AuthEnabled = !errors.Is(err, rpctypes.ErrAuthNotEnabled)
		s.Users[name] = User{Roles: user.Roles, LogsIn: err == nil}
	}
	return nil
}

func (s *State) readRoles(ctx context.Context, client *clientv3.Client) error {
	response, err := client.RoleList(ctx)
	if err != nil {
		return err
	}
	s.Permissions = map[string][]string{}
	for _, name := range response.Roles {
		// Newer releases report a fixed permission for root instead of the stored ones.
		if name == Root {
			continue
		}
		role, err := client.RoleGet(ctx, name)
		if err != nil {
			return err
		}
		s.Permissions[name] = nil
		for _, p := range role.Perm {
			s.Permissions[name] = append(s.Permissions[name], fmt.Sprintf("%s [%q, %q)", p.PermType, p.Key, p.RangeEnd))
		}
	}
	return nil
}

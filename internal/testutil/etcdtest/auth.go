package etcdtest

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Root is the user that this package works as once auth is on.
const Root = "root"

// Password returns the password that AddUser gives a user.
func Password(user string) string { return user + "-secret" }

// AddUser adds a user, with a role of the same name that may read and write
// the keys under prefix.
func (m *Member) AddUser(name, prefix string) {
	m.t.Helper()
	m.Do("add a user", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserAdd(ctx, name, Password(name))
		return err
	})
	m.Do("add a role", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.RoleAdd(ctx, name)
		return err
	})
	m.Do("grant a permission", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.RoleGrantPermission(ctx, name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))
		return err
	})
	m.Do("grant a role", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserGrantRole(ctx, name, name)
		return err
	})
}

// EnableAuth adds Root and turns auth on. The other members' clients log in
// when they are first refused.
func (m *Member) EnableAuth() {
	m.t.Helper()
	m.AddUser(Root, "/")
	m.Do("enable auth", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.AuthEnable(ctx)
		return err
	})
	m.disconnect()
}

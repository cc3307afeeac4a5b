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
	Call(m, "add a user", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.UserAdd(ctx, name, Password(name))
	})
	Call(m, "add a role", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.RoleAdd(ctx, name)
	})
	Call(m, "grant a permission", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.RoleGrantPermission(ctx, name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))
	})
	Call(m, "grant a role", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.UserGrantRole(ctx, name, name)
	})
}

// EnableAuth adds Root and turns auth on. The other members' clients log in
// when they are first refused.
func (m *Member) EnableAuth() {
	m.t.Helper()
	m.AddUser(Root, "/")
	Call(m, "enable auth", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.AuthEnable(ctx)
	})
	m.disconnect()
}

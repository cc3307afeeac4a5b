package live

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/release"
)

// A running member lists its leases, users and roles only as they are now, and they may be changing.
// But a row that one member has in a first and a third listing was there all along, so every member
// that has caught up with the first listing must have it in its second.

// list returns a listing for each voter that has caught up. Mostly they agree at once, and are asked only once.
func (p *Poller) list(ctx context.Context, views []*cluster.View, ask func(*client, context.Context) (cluster.Rows, error)) []*cluster.Listing {
	round := func() []cluster.Rows {
		rows := make([]cluster.Rows, len(views))
		p.eachVoter(ctx, views, func(ctx context.Context, i int, c *client) {
			rows[i], _ = ask(c, ctx) // no rows say that there was no answer
		})
		return rows
	}
	first := round()
	second, third, isLevel := first, first, true
	answers := slices.DeleteFunc(slices.Clone(first), func(rows cluster.Rows) bool { return rows == nil })
	if slices.ContainsFunc(answers, func(rows cluster.Rows) bool { return !maps.Equal(rows, answers[0]) }) {
		isLevel = p.level(ctx, views)
		second = round()
		isLevel = isLevel && p.level(ctx, views)
		third = round()
	}
	listings := make([]*cluster.Listing, len(views))
	p.eachVoter(ctx, views, func(_ context.Context, i int, _ *client) {
		listings[i] = &cluster.Listing{}
		if isLevel && first[i] != nil && third[i] != nil {
			listings[i] = &cluster.Listing{Rows: second[i], Lasting: maps.Clone(first[i])}
			maps.DeleteFunc(listings[i].Lasting, func(name string, _ bool) bool { return !third[i][name] })
		}
	})
	return listings
}

// eachVoter passes over one that is behind, and over a learner, which lists nothing.
func (p *Poller) eachVoter(ctx context.Context, views []*cluster.View, do func(ctx context.Context, i int, c *client)) {
	p.each(func(i int, c *client) {
		if v := views[i]; v.Live != nil && v.Live.CaughtUp && v.Live.Leader != 0 && len(v.Members) > 0 {
			ctx, cancel := context.WithTimeout(ctx, c.access.Timeout)
			defer cancel()
			do(ctx, i, c)
		}
	})
}

// level reports whether each of the voters comes to apply all that any of them has committed by now.
func (p *Poller) level(ctx context.Context, views []*cluster.View) bool {
	commits, isBehind := make([]uint64, len(views)), make([]bool, len(views))
	p.eachVoter(ctx, views, func(ctx context.Context, i int, c *client) {
		status, err := c.maintenance.Status(ctx, c.url)
		if isBehind[i] = err != nil; err == nil {
			commits[i] = status.RaftIndex
		}
	})
	p.eachVoter(ctx, views, func(ctx context.Context, i int, c *client) {
		isBehind[i] = isBehind[i] || !c.reaches(ctx, slices.Max(commits))
	})
	return !slices.Contains(isBehind, true)
}

// addListings asks for the users and roles only with a login. Each such question is an entry in the log, as that is.
func (p *Poller) addListings(ctx context.Context, views []*cluster.View) {
	leases, accounts := p.list(ctx, views, (*client).leases), make([]*cluster.Listing, len(views))
	if p.hasLogin {
		// A member of 3.4 dies on the entry that asks for the auth revision.
		mayHave34 := slices.ContainsFunc(views, func(v *cluster.View) bool { return v.Live != nil && !v.ClusterVersion.AtLeast(release.V(5, 0)) })
		accounts = p.list(ctx, views, func(c *client, ctx context.Context) (cluster.Rows, error) {
			rows, err := c.accounts(ctx)
			if err != nil || mayHave34 {
				return rows, err
			}
			return c.withAuthRevision(ctx, rows)
		})
	}
	for i, v := range views {
		if v.Live != nil {
			v.Live.Leases, v.Live.Accounts = leases[i], accounts[i]
		}
	}
}

func (c *client) leases(ctx context.Context) (cluster.Rows, error) {
	list, err := c.etcd.Leases(ctx)
	if err != nil {
		return nil, err
	}
	rows := cluster.Rows{}
	for _, lease := range list.Leases {
		rows[fmt.Sprintf("lease %016x", uint64(lease.ID))] = true
	}
	return rows, nil
}

// withAuthRevision adds that if auth is on. The member with the higher one then refuses writes that the others apply.
func (c *client) withAuthRevision(ctx context.Context, rows cluster.Rows) (cluster.Rows, error) {
	status, err := c.etcd.AuthStatus(ctx)
	if err != nil {
		return nil, err
	}
	if status.Enabled {
		rows[fmt.Sprintf("auth on, at auth revision %d", status.AuthRevision)] = true
	}
	return rows, nil
}

func (c *client) accounts(ctx context.Context) (cluster.Rows, error) {
	users, err := c.etcd.UserList(ctx)
	if err != nil {
		return nil, err
	}
	rows := cluster.Rows{}
	for _, name := range users.Users {
		user, err := c.etcd.UserGet(ctx, name)
		if err != nil {
			return nil, err
		}
		rows[fmt.Sprintf("user %+q with the roles %+q", name, user.Roles)] = true
	}
	roles, err := c.etcd.RoleList(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range roles.Roles {
		role, err := c.etcd.RoleGet(ctx, name)
		if err != nil {
			return nil, err
		}
		rows[fmt.Sprintf("role %+q", name)] = true
		for _, p := range role.Perm {
			rows[fmt.Sprintf("the permission %s of role %+q from %+q to %+q", p.GetPermType(), name, p.GetKey(), p.GetRangeEnd())] = true
		}
	}
	return rows, nil
}

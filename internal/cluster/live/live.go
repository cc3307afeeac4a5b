// Package live asks running members what package cluster needs to know of them, and one of them to replace another.
// It is the only network client, and dials only the URLs that it is given.
package live

import (
	"context"
	"slices"
	"sync"

	"github.com/etcdmend/etcdmend/cluster"
)

// Poller keeps the views of running members up to date.
type Poller struct {
	views    []*cluster.View
	clients  map[int]*client // by index into views
	hasLogin bool
}

// NewPoller takes views in the user's order. One whose Source is a URL needs nothing else.
func NewPoller(views []*cluster.View, access Access) (*Poller, error) {
	p := &Poller{views: views, clients: map[int]*client{}, hasLogin: access.User != ""}
	for i, v := range views {
		if !cluster.IsURL(v.Source) {
			continue
		}
		c, err := newClient(v.Source, access)
		if err != nil {
			return nil, err
		}
		p.clients[i] = c
	}
	return p, nil
}

// Poll asks the running members, and returns a view for each source.
func (p *Poller) Poll(ctx context.Context) []*cluster.View {
	views := slices.Clone(p.views)
	p.each(func(i int, c *client) { views[i] = c.view(ctx) })
	// The members are asked at slightly different times, so each gets a moment to reach the furthest.
	var furthest uint64
	for _, v := range views {
		if v.Live != nil {
			furthest = max(furthest, *v.CommitIndex, *v.ConsistentIndex)
		}
	}
	p.each(func(i int, c *client) {
		if v := views[i]; v.Live != nil {
			v.Live.CaughtUp = *v.ConsistentIndex >= furthest || c.reaches(ctx, furthest)
			if v.Live.CaughtUp {
				v.Live.Later, v.Live.CaughtUp = c.revisionAfter(ctx, furthest)
			}
		}
	})
	if len(p.clients) > 1 {
		p.addListings(ctx, views)
	}
	return views
}

func (p *Poller) each(do func(i int, c *client)) {
	var polls sync.WaitGroup
	for i, c := range p.clients {
		polls.Go(func() { do(i, c) })
	}
	polls.Wait()
}

// Close drops the connections.
func (p *Poller) Close() {
	for _, c := range p.clients {
		c.close()
	}
}

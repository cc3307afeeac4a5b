package remote

import (
	"context"

	"github.com/etcdmend/etcdmend/internal/site"
)

// Member returns the way to call a member's host. The place's Dir is the address's.
func (d Dialer) Member(address Address, place site.Place) site.Member {
	place.Dir = address.Dir
	if !address.IsRemote() {
		return site.Member{Name: address.Name, Call: place.Answer}
	}
	return site.Member{Name: address.Name, IsFar: true, Call: func(ctx context.Context, call site.Call) (site.Reply, error) {
		l, err := d.dial(ctx, address, nil)
		if err != nil {
			return site.Reply{}, err
		}
		defer l.close()
		l.start(task{WALDir: []byte(place.WALDir), JournalDir: []byte(place.JournalDir), Call: &call})
		e := l.receive()
		if e.Failure != nil {
			return site.Reply{}, l.blame(e.Failure)
		}
		return *e.Reply, nil
	}}
}

package live

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/snapdb"
)

// settleLimit outlasts the five seconds for which etcd refuses a change of members after a peer has connected.
const settleLimit = 20 * time.Second

// Peer is a running member that gives its db, and changes its cluster's members. The caller closes it.
type Peer struct{ client *client }

// Dial returns the member at a client URL, once that has answered.
func Dial(ctx context.Context, url string, access Access) (*Peer, error) {
	c, err := newClient(url, access)
	if err != nil {
		return nil, err
	}
	p := &Peer{c}
	if _, err := p.View(ctx); err != nil {
		c.close()
		return nil, err
	}
	return p, nil
}

// Close drops the connection.
func (p *Peer) Close() { p.client.close() }

// View returns its status and its members.
func (p *Peer) View(ctx context.Context) (*cluster.View, error) {
	v := p.client.view(ctx)
	return v, p.named(v.Err)
}

func (p *Peer) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", p.client.url, err)
}

// Snapshot returns the backup that `etcdctl snapshot save` would write.
func (p *Peer) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	stream, err := p.client.maintenance.Snapshot(ctx)
	return stream, p.named(err)
}

// CatchUp returns once the member has applied all that is committed, which takes a quorum.
func (p *Peer) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.client.access.Timeout)
	defer cancel()
	_, err := p.client.etcd.Get(ctx, "health")
	if errors.Is(err, rpctypes.ErrPermissionDenied) { // which it says only after the wait
		return nil
	}
	return p.named(err)
}

var activePeer = regexp.MustCompile(`^etcd_network_active_peers\{.*Remote="([0-9a-f]+)".*\} 1$`)

// Connected returns the other members that it has a connection to, by its metrics. isKnown is false if it serves none.
func (p *Peer) Connected(ctx context.Context) (ids []snapdb.ID, isKnown bool) {
	isKnown = p.get(ctx, "/metrics", func(body io.Reader) error {
		lines := bufio.NewScanner(body)
		for lines.Scan() {
			if match := activePeer.FindSubmatch(lines.Bytes()); match != nil {
				id, _ := snapdb.ParseID(string(match[1])) // 0 is no member's
				ids = append(ids, id)
			}
		}
		return lines.Err()
	})
	return ids, isKnown
}

// HasV2Keys reports whether it serves keys through the v2 API, which no backup has.
func (p *Peer) HasV2Keys(ctx context.Context) bool {
	var listing struct {
		Node struct{ Nodes []json.RawMessage }
	}
	p.get(ctx, "/v2/keys", func(body io.Reader) error { return json.NewDecoder(body).Decode(&listing) })
	return len(listing.Node.Nodes) > 0
}

// get reports whether a path was served and read.
func (p *Peer) get(ctx context.Context, path string, read func(io.Reader) error) bool {
	const maxBody = 64 << 20
	ctx, cancel := context.WithTimeout(ctx, p.client.access.Timeout)
	defer cancel()
	response, err := p.client.get(ctx, path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK && read(io.LimitReader(response.Body, maxBody)) == nil
}

// Remove takes a member out of the cluster.
func (p *Peer) Remove(ctx context.Context, id snapdb.ID) error {
	return p.retrying(ctx, []error{rpctypes.ErrUnhealthy}, func(ctx context.Context) error {
		_, err := p.client.etcd.MemberRemove(ctx, uint64(id))
		return err
	})
}

// Add announces a new member, and returns its ID.
func (p *Peer) Add(ctx context.Context, peerURLs []string, isLearner bool) (id snapdb.ID, err error) {
	add := p.client.etcd.MemberAdd
	if isLearner {
		add = p.client.etcd.MemberAddAsLearner
	}
	// etcd makes the ID from the URLs and the second, and does not find one that it has just removed.
	err = p.retrying(ctx, []error{rpctypes.ErrUnhealthy, rpctypes.ErrMemberNotFound}, func(ctx context.Context) error {
		added, err := add(ctx, peerURLs)
		if err == nil {
			id = snapdb.ID(added.Member.GetID())
		}
		return err
	})
	return id, err
}

func (p *Peer) retrying(ctx context.Context, passing []error, change func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	for {
		err := change(ctx)
		if !slices.Contains(passing, err) {
			return p.named(err)
		}
		select {
		case <-ctx.Done():
			return p.named(err)
		case <-time.After(time.Second):
		}
	}
}

// Download is Snapshot on a connection of its own, which ends with the stream.
func Download(ctx context.Context, url string, access Access) (io.ReadCloser, error) {
	p, err := Dial(ctx, url, access)
	if err != nil {
		return nil, err
	}
	stream, err := p.Snapshot(ctx)
	if err != nil {
		p.Close()
		return nil, err
	}
	return download{stream, p}, nil
}

type download struct {
	io.ReadCloser
	peer *Peer
}

func (d download) Close() error {
	defer d.peer.Close()
	return d.ReadCloser.Close()
}

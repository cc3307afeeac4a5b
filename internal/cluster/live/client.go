package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/snapdb"
)

// catchUpGrace is how long a member may take to apply what another has committed.
const catchUpGrace = time.Second

// keepAlive ends the download of a db from a member that has gone silent.
const keepAlive = 30 * time.Second

// alarmInStatus saves asking for the alarms, which would add an entry to the log.
var alarmInStatus = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?alarm:\s*([A-Z]+)`)

// Access is how to reach running members, as with etcdctl's flags.
type Access struct {
	CACert, Cert, Key string
	User, Password    string
	Timeout           time.Duration
}

// client talks to one URL that the user typed, and never to one that a member names.
type client struct {
	url    string
	access Access
	tls    *tls.Config
	etcd   *clientv3.Client
	// maintenance shares etcd's connection. The client's own dials and logs in
	// for each call, and every login is an entry in the log.
	maintenance clientv3.Maintenance
}

func newClient(source string, access Access) (*client, error) {
	parsed, err := url.Parse(source)
	if err != nil || parsed.Host == "" || parsed.User != nil {
		return nil, errors.New("a URL must be like https://host:2379, with any user given by --user")
	}
	c := &client{url: parsed.Scheme + "://" + parsed.Host, access: access}
	if parsed.Scheme == "https" {
		c.tls, err = transport.TLSInfo{TrustedCAFile: access.CACert, CertFile: access.Cert, KeyFile: access.Key, Logger: zap.NewNop()}.ClientConfig()
	}
	return c, err
}

func (c *client) close() {
	if c.etcd != nil {
		_ = c.etcd.Close() // it wrote nothing
	}
}

func (c *client) view(ctx context.Context) *cluster.View {
	ctx, cancel := context.WithTimeout(ctx, c.access.Timeout)
	defer cancel()
	v := &cluster.View{Source: c.url}
	v.Report, v.Live, v.Err = c.ask(ctx)
	switch {
	case errors.Is(v.Err, context.DeadlineExceeded):
		v.Err = fmt.Errorf("no answer within %s", c.access.Timeout)
	case errors.Is(v.Err, rpctypes.ErrUserEmpty):
		v.Err = errors.New("it has auth on, so give --user")
	}
	return v
}

func (c *client) ask(ctx context.Context) (*cluster.Report, *cluster.Status, error) {
	// Plain HTTP comes first: it fails at once, and says why, where gRPC would retry.
	version, err := c.versionByHTTP(ctx)
	onlyGRPC := errors.Is(err, errNoHTTP)
	if err != nil && !onlyGRPC {
		return nil, nil, err
	}
	if err := c.connect(); err != nil {
		return nil, nil, err
	}
	status, err := c.maintenance.Status(ctx, c.url)
	if err != nil {
		return nil, nil, err
	}
	r := &cluster.Report{Summary: datadir.Summary{
		Running: true, ClusterID: new(snapdb.ID(status.Header.GetClusterId())), MemberID: new(snapdb.ID(status.Header.GetMemberId())),
		ClusterVersion: version, Revision: new(status.Header.GetRevision()),
		CommitIndex: &status.RaftIndex, LastIndex: &status.RaftIndex, ConsistentIndex: &status.RaftAppliedIndex, LastTerm: &status.RaftTerm,
	}}
	// Older releases leave these empty.
	r.StorageVersion, _ = release.ParseVersion(status.StorageVersion)
	r.Downgrade.Target, _ = release.ParseVersion(status.DowngradeInfo.GetTargetVersion())
	r.Downgrade.Enabled = status.DowngradeInfo.GetEnabled()
	live := &cluster.Status{Leader: snapdb.ID(status.Leader), HashKV: c.hash}
	if live.Release, err = release.ParseVersion(status.Version); err != nil {
		return nil, nil, err
	}
	if onlyGRPC {
		r.ClusterVersion = c.versionByGRPC(ctx, r, live)
	}
	for _, match := range alarmInStatus.FindAllStringSubmatch(strings.Join(status.Errors, "\n"), -1) {
		member, _ := strconv.ParseUint(match[1], 10, 64)
		r.Alarms = append(r.Alarms, snapdb.Alarm{Member: snapdb.ID(member), Type: match[2]})
	}
	if status.IsLearner { // a learner refuses to list the members
		return r, live, nil
	}
	list, err := c.etcd.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil, nil, err
	}
	for _, m := range list.Members {
		r.Members = append(r.Members, snapdb.Member{
			ID: snapdb.ID(m.GetID()), Name: m.GetName(), PeerURLs: m.GetPeerURLs(), ClientURLs: m.GetClientURLs(), IsLearner: m.GetIsLearner(),
		})
	}
	slices.SortFunc(r.Members, func(a, b snapdb.Member) int { return cmp.Compare(a.ID, b.ID) })
	return r, live, nil
}

func (c *client) connect() error {
	if c.etcd != nil {
		return nil
	}
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints: []string{c.url}, TLS: c.tls, DialTimeout: c.access.Timeout, Logger: zap.NewNop(),
		DialKeepAliveTime: keepAlive, DialKeepAliveTimeout: keepAlive,
		Username: c.access.User, Password: c.access.Password, DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	})
	if err != nil {
		return err
	}
	c.etcd = etcd
	c.maintenance = clientv3.NewMaintenanceFromMaintenanceClient(clientv3.RetryMaintenanceClient(etcd, etcd.ActiveConnection()), etcd)
	return nil
}

// reaches reports whether the member applies an entry within the grace.
func (c *client) reaches(ctx context.Context, index uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpGrace)
	defer cancel()
	for {
		if status, err := c.maintenance.Status(ctx, c.url); err != nil || status.RaftAppliedIndex >= index {
			return err == nil
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(catchUpGrace / 20):
		}
	}
}

// revisionAfter asks anew once an entry is applied, as a status may have its revision from before its index.
func (c *client) revisionAfter(ctx context.Context, index uint64) (_ cluster.Reached, answers bool) {
	ctx, cancel := context.WithTimeout(ctx, c.access.Timeout)
	defer cancel()
	status, err := c.maintenance.Status(ctx, c.url)
	if err != nil {
		return cluster.Reached{}, false
	}
	return cluster.Reached{Index: index, Revision: status.Header.GetRevision()}, true
}

// hash is HashKV, which reads the member's whole db.
func (c *client) hash(ctx context.Context, revision int64) (keys.Hash, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*c.access.Timeout)
	defer cancel()
	status, err := c.maintenance.Status(ctx, c.url)
	if err != nil {
		return keys.Hash{}, err
	}
	// A member that is idle since a compaction is asked for its newest revision, and not by number. 3.4 refuses
	// that number. Later releases answer from a cache, but only between the compaction's end and a restart.
	asked := revision
	if status.Header.GetRevision() == revision {
		asked = 0
	}
	response, err := c.maintenance.HashKV(ctx, c.url, asked)
	if err == nil && asked == 0 && response.Header.GetRevision() != revision {
		response, err = c.maintenance.HashKV(ctx, c.url, revision)
	}
	if err != nil {
		return keys.Hash{}, err
	}
	return keys.Hash{Hash: response.Hash, Revision: revision, CompactRevision: response.CompactRevision}, nil
}

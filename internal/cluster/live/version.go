package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/release"
)

// errNoHTTP is a port that takes a connection and no HTTP, as with --listen-client-http-urls.
var errNoHTTP = errors.New("it does not speak HTTP")

// versionByHTTP asks /version for the cluster version, which is zero while undecided.
func (c *client) versionByHTTP(ctx context.Context) (release.Version, error) {
	response, err := c.get(ctx, "/version")
	if err != nil {
		if ctx.Err() == nil && !stopsGRPCToo(err) {
			err = errNoHTTP
		}
		return release.Version{}, err
	}
	defer response.Body.Close()
	var versions struct {
		Cluster string `json:"etcdcluster"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&versions); err != nil || versions.Cluster == "" {
		return release.Version{}, fmt.Errorf("it does not answer like etcd (%s)", response.Status)
	}
	version, _ := release.ParseVersion(versions.Cluster) // or "not_decided"
	return version, nil
}

func (c *client) get(ctx context.Context, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+path, nil)
	if err != nil {
		return nil, err
	}
	// A bare transport uses no proxy, and follows no redirect.
	return (&http.Transport{TLSClientConfig: c.tls.Clone(), DisableKeepAlives: true}).RoundTrip(request)
}

func stopsGRPCToo(err error) bool {
	failed, isNetwork := errors.AsType[*net.OpError](err)
	isRefused := isNetwork && (failed.Op == "dial" || failed.Op == "remote error")
	return isRefused || errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError))
}

// versionByGRPC asks which downgrade would be valid. That changes nothing, and only the minor below
// the cluster version is. Where the member cannot answer, its storage version or its release stands in.
func (c *client) versionByGRPC(ctx context.Context, r *cluster.Report, status *cluster.Status) release.Version {
	nearest := cmp.Or(r.StorageVersion, status.Release.Series())
	if status.Leader == 0 {
		return nearest
	}
	for _, minor := range []int{status.Release.Minor, status.Release.Minor - 1} {
		_, err := c.maintenance.Downgrade(ctx, clientv3.DowngradeValidate, release.V(minor-1, 0).Short())
		switch {
		case err == nil, errors.Is(err, rpctypes.ErrDowngradeInProcess):
			return release.V(minor, 0)
		case !errors.Is(err, rpctypes.ErrInvalidDowngradeTargetVersion):
			return nearest
		}
	}
	return release.Version{}
}

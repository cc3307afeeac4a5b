// Package metrics serves a saver's state and that of its repo to Prometheus.
package metrics

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/etcdmend/etcdmend/internal/repo"
)

// patience is below Prometheus' own for a scrape.
const patience = 8 * time.Second

// Server answers each scrape from a listing of the repo, so it says what `repo list` says.
type Server struct {
	repo      *repo.Repo
	maxAge    time.Duration
	isFailing atomic.Bool
	// listing has a token while one goes on. A dead mount can hang it beyond any deadline.
	listing chan struct{}
	http    *http.Server
}

// Listen serves /metrics until Close. A repo that is further behind than maxAge has a problem.
func Listen(address string, r *repo.Repo, maxAge time.Duration) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s := &Server{repo: r, maxAge: maxAge, listing: make(chan struct{}, 1)}
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(s)
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s.http = &http.Server{Handler: routes, ReadHeaderTimeout: patience, IdleTimeout: 10 * time.Minute}
	go s.http.Serve(listener) //nolint:errcheck // Prometheus sees that it has ended
	return s, nil
}

// Close ends the server.
func (s *Server) Close() error { return s.http.Close() }

// SetFailing is for [repo.SaveOptions.Failing].
func (s *Server) SetFailing(isFailing bool) { s.isFailing.Store(isFailing) }

// list returns nil for a repo that is out of reach.
func (s *Server) list() *repo.Listing {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	select {
	case s.listing <- struct{}{}:
	case <-ctx.Done():
		return nil
	}
	result := make(chan *repo.Listing, 1)
	go func() {
		listing, err := s.repo.List(ctx, s.maxAge)
		if err != nil {
			listing = nil
		}
		result <- listing
		<-s.listing
	}()
	select {
	case listing := <-result:
		return listing
	case <-ctx.Done():
		return nil
	}
}

// Describe names nothing, as what there is to tell depends on the repo.
func (*Server) Describe(chan<- *prometheus.Desc) {}

// Collect answers a scrape.
func (s *Server) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("etcdmend_"+name, help, nil, nil), prometheus.GaugeValue, value)
	}
	listing := s.list()
	gauge("saver_failing", "1 while this saver cannot save.", oneIf(s.isFailing.Load()))
	gauge("repo_reachable", "1 if the repo could be listed.", oneIf(listing != nil))
	if listing == nil {
		return
	}
	gauge("repo_problems", "How many reasons `repo list --max-age` has to fail.", float64(len(listing.Problems)))
	if n := len(listing.Spans); n > 0 {
		newest := listing.Spans[n-1]
		gauge("repo_newest_moment_timestamp_seconds", "When a saver last saw the cluster.", seconds(newest.To))
		gauge("repo_oldest_moment_timestamp_seconds", "Where the oldest span begins.", seconds(listing.Spans[0].From))
		gauge("repo_newest_base_timestamp_seconds", "When a copy of the db was last stored.", seconds(newest.LastBase))
		gauge("repo_revision", "The newest revision in the repo.", float64(newest.LastRevision))
	}
	if drill := listing.Drill; drill != nil {
		gauge("drill_timestamp_seconds", "When the last drill ended.", seconds(drill.Time))
		gauge("drill_success", "1 if the last drill restored the newest moment.", oneIf(drill.Trouble == ""))
	}
}

func seconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

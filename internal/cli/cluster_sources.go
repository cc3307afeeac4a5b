package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/remote"
)

// clusterSources are the arguments of the cluster command, opened. An error in one is
// kept in its view, since it must not keep the others from being judged.
type clusterSources struct {
	views []*cluster.View
	far   map[*cluster.View]*remote.Reading
	// walDirs has the --wal-dir of each data dir.
	walDirs map[*cluster.View]string
}

func (a *app) openSources(c *cli.Context) (*clusterSources, error) {
	s := &clusterSources{far: map[*cluster.View]*remote.Reading{}, walDirs: map[*cluster.View]string{}}
	var dirs []*cluster.View
	var addresses []remote.Address
	var names []string
	for _, source := range splitURLs(c.Args().Slice()) {
		v := &cluster.View{Source: source}
		s.views = append(s.views, v)
		address, err := remote.Parse(source)
		if err != nil {
			return nil, err
		}
		if !cluster.IsURL(source) && !address.IsRemote() && source != thisHost {
			v.Report, v.Err = cluster.LoadReport(source)
		}
		if address.IsRemote() || source == thisHost || errors.Is(v.Err, cluster.ErrNotReport) {
			dirs, addresses, names = append(dirs, v), append(addresses, address), append(names, source)
		}
	}
	dialer, dialerErr := a.dialerOf(c)
	walDirs, err := walDirsOf(c, names)
	if err := errors.Join(err, dialerErr); err != nil {
		return nil, err
	}
	for i, v := range dirs {
		s.walDirs[v] = walDirs[i]
		s.open(c, v, dialer, addresses[i], datadir.Options{WALDir: walDirs[i], Live: c.Bool("live"), WholeMember: true})
	}
	s.addFarDigests()
	return s, nil
}

func (s *clusterSources) open(c *cli.Context, v *cluster.View, dialer remote.Dialer, address remote.Address, options datadir.Options) {
	if address.IsRemote() || address.Dir == "" {
		reading, err := dialer.Read(c.Context, address, options)
		if v.Err = withRemoteAdvice(err); err == nil {
			v.Report, s.far[v] = reading.Report, reading
		}
	} else if v.Files, v.Err = datadir.OpenContext(c.Context, address.Dir, options); v.Err == nil {
		v.Report, v.Err = downgrade.Describe(c.Context, v.Files, downgrade.DescribeOptions{})
	}
	if errors.Is(v.Err, datadir.ErrRunning) {
		v.Err = fmt.Errorf("%w; give its client URL, or read anyway with --live", v.Err)
	}
}

func (s *clusterSources) addFarDigests() {
	var ends []*cluster.Report
	for _, v := range s.views {
		if v.Report != nil {
			ends = append(ends, &cluster.Report{Summary: v.Summary})
		}
	}
	var hosts sync.WaitGroup
	for v, reading := range s.far {
		hosts.Go(func() { v.Err = reading.AddDigests(ends) })
	}
	hosts.Wait()
}

func (s *clusterSources) close() {
	for _, v := range s.views {
		if v.Files != nil {
			_ = v.Files.Close() // read-only
		}
	}
	for _, reading := range s.far {
		reading.Close()
	}
}

// splitURLs takes apart lists of URLs, as etcdctl's --endpoints has them.
func splitURLs(sources []string) (split []string) {
	for _, source := range sources {
		parts := strings.Split(source, ",")
		if slices.ContainsFunc(parts, func(part string) bool { return !cluster.IsURL(part) }) {
			parts = []string{source} // a path may have commas
		}
		split = append(split, parts...)
	}
	return split
}

package cli

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/version"
)

// startFlags describe the start that check and downgrade are about.
func startFlags(own ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		targetFlag(),
		&cli.StringFlag{Name: "config", Usage: "take etcd's flags, and unless given the target and the data dir, from `FILE`: a static pod manifest, a systemd unit, a YAML config, flags or ETCD_* variables"},
		&cli.StringFlag{Name: "etcd-flags", Usage: "the `FLAGS` that etcd will be given, as one string"},
		&cli.StringFlag{Name: "etcd", Usage: "the target is the version of this `BINARY`, which is also asked about the flags"},
	}, own...)
}

// start is what the command line says of the start.
type start struct {
	// config and target are nil where nothing gives them. With a binary, the target may be an unknown release.
	config *launch.Config
	target *version.Target
	paths  []string
	// walDir is the config's, unless the command line has its own.
	walDir string
	// otherDir is the config's data dir, if PATH is not that.
	otherDir string
	// noPath is why the config gives no path, if it has a data dir that is not on this host.
	noPath error
	// isFound is set if the command line named neither a PATH nor a config.
	isFound bool
}

func (a *app) startOf(c *cli.Context) (s start, err error) {
	s.paths = c.Args().Slice()
	if err := a.loadConfig(c, &s); err != nil {
		return s, err
	}
	if s.target, err = targetOf(c, s); err != nil {
		return s, err
	}
	dataDir, noPath := s.config.DataDir()
	if len(s.paths) == 0 && dataDir != "" {
		s.paths = []string{dataDir}
	}
	if len(s.paths) == 0 {
		s.noPath = noPath
		return s, nil
	}
	// Another PATH is a copy or a backup, which the config's WAL does not belong to.
	if address, _ := remote.Parse(s.paths[0]); dataDir != "" && address.Dir != dataDir && !disk.SameFile(s.paths[0], dataDir) {
		s.otherDir = dataDir
	}
	if info, statErr := os.Stat(s.paths[0]); s.otherDir == "" && (statErr != nil || info.IsDir()) && !c.IsSet("wal-dir") {
		s.walDir, err = s.config.HostPath("wal-dir")
		return s, err
	}
	return s, nil
}

func (a *app) loadConfig(c *cli.Context, s *start) (err error) {
	input := launch.Input{File: c.String("config"), Flags: c.String("etcd-flags"), Binary: c.String("etcd")}
	if s.isFound = meansThisHost(s.paths) && input.File+input.Flags == ""; s.isFound {
		found, err := a.find()
		if err != nil {
			return err
		}
		s.paths, s.config = nil, found.Config
		s.config.Binary = input.Binary
	} else if input != (launch.Input{}) {
		if s.config, err = launch.Load(input); err != nil {
			return err
		}
	}
	if s.config != nil && s.config.Binary == "" && !c.IsSet("target") {
		s.config.Binary, _ = exec.LookPath(s.config.Program) // a unit from another host names one that is not here
	}
	return nil
}

func targetOf(c *cli.Context, s start) (*version.Target, error) {
	var target version.Target
	var err error
	hasBinary := s.config != nil && s.config.Binary != ""
	switch {
	case c.IsSet("target"):
		target, err = downgrade.ParseTarget(c.String("target"))
	case hasBinary:
	case s.config == nil || s.config.Image == "":
		return nil, nil
	default:
		if target, err = downgrade.ParseTarget(s.config.Image); err != nil && s.isFound {
			return nil, nil
		} else if err != nil {
			err = fmt.Errorf("the pod's image: %w; name the release with --target", err)
		}
	}
	if err != nil || !hasBinary {
		return &target, err
	}
	own, err := launch.BinaryVersion(c.Context, s.config.Binary)
	matches := target.Version == own || (target.Bare && target.Series() == own.Series())
	if err == nil && c.IsSet("target") && !matches {
		err = usageError(c, "--target is %s, but the binary is %s", target, own)
	}
	return &version.Target{Version: own}, err
}

package cli

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/verify"
)

// liveAttempts is how often files that etcd is writing are read before what
// looks like damage is reported as inconclusive.
const liveAttempts = 3

// readFlags are the flags of every command that only reads.
func readFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "wal-dir", Usage: "the WAL is in `DIR`, as with etcd's flag of this name"},
		liveFlag(),
		formatFlag(),
	)
}

func liveFlag() cli.Flag {
	return &cli.BoolFlag{Name: "live", Usage: "read even while etcd is running; the files may change underfoot", DisableDefaultText: true}
}

func valuesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "values", Usage: "show values, not just their sizes", DisableDefaultText: true}
}

func topFlag() cli.Flag {
	return &cli.IntFlag{Name: "top", Value: 10, Usage: "show the first `N` of each ranking",
		Action: func(c *cli.Context, top int) error {
			if top < 0 {
				return usageError(c, "--top cannot be negative")
			}
			return nil
		},
	}
}

func readOptions(c *cli.Context) datadir.Options {
	return datadir.Options{WALDir: c.String("wal-dir"), Live: c.Bool("live")}
}

// open reads a path for a command that only reads.
func open(c *cli.Context, path string, options datadir.Options) (*datadir.Member, error) {
	m, err := datadir.OpenContext(c.Context, path, options)
	for attempt := 1; options.Live && attempt < liveAttempts && (err != nil || m.Running && m.Log != nil && len(m.Log.Faults) > 0); attempt++ {
		if err == nil {
			_ = m.Close() // read-only
		}
		m, err = datadir.OpenContext(c.Context, path, options)
	}
	if errors.Is(err, datadir.ErrRunning) {
		return nil, fmt.Errorf("%w; stop it, or read anyway with --live", err)
	}
	if err != nil {
		return nil, withAccessAdvice(err)
	}
	return m.WithContext(c.Context), nil
}

func withAccessAdvice(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run as the user that etcd runs as, or as root", err)
	}
	return err
}

// withMember runs a command whose one argument is PATH.
func withMember(run func(*cli.Context, *datadir.Member) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		args, err := exactArgs(c, "PATH")
		if err != nil {
			return err
		}
		m, err := open(c, args[0], readOptions(c))
		if err != nil {
			return err
		}
		defer m.Close()
		return run(c, m)
	}
}

// judge runs an examination of PATH, again if a running etcd made it inconclusive.
func judge(c *cli.Context, options datadir.Options, examine func(*datadir.Member) (verify.Findings, error)) error {
	args, err := exactArgs(c, "PATH")
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		m, err := open(c, args[0], options)
		if err != nil {
			return err
		}
		findings, err := examine(m)
		_ = m.Close() // read-only
		if !m.Running || attempt == liveAttempts || err == nil && !findings.Has(verify.DirInconclusive) {
			return err
		}
	}
}

package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/text"
)

func readOptions(c *cli.Context) datadir.Options {
	return datadir.Options{WALDir: c.String("wal-dir"), Live: c.Bool("live")}
}

// wholeMemberOptions are readOptions for a command that needs all of a member's files.
func wholeMemberOptions(c *cli.Context) datadir.Options {
	options := readOptions(c)
	options.WholeMember = true
	return options
}

// open reads a path for a command that only reads.
// A repo reads as a backup of its newest moment.
func (a *app) open(c *cli.Context, path string, options datadir.Options) (*datadir.Member, error) {
	if repo.Is(path) {
		w, err := a.openReplayed(c, path, repo.Want{}, false)
		if err != nil {
			return nil, err
		}
		return w.Member, nil
	}
	m, err := datadir.OpenContext(c.Context, path, options)
	switch {
	case errors.Is(err, datadir.ErrRunning):
		return nil, fmt.Errorf("%w; stop it, or read anyway with --live", err)
	case errors.Is(err, datadir.ErrEmpty):
		return nil, fmt.Errorf("%w. If this member of a cluster was wiped: %s", err, downgrade.RejoinWiped)
	case errors.Is(err, fs.ErrNotExist) && isRemote(path):
		return nil, fmt.Errorf("%w; this command reads only local files, so run it on that host", err)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; %s", err, adviceOnAccess(path))
	case err != nil:
		return nil, err
	}
	return m.WithContext(c.Context), nil
}

func adviceOnAccess(path string) string {
	if owner, exists := disk.OwnerOf(path); exists && owner.UID == os.Geteuid() {
		return fmt.Sprintf("etcd cannot open it either, if it runs as this user. As root, run: chown -R %d %s", owner.UID, text.Shell(path))
	}
	return "run as the user that etcd runs as, or as root"
}

// withPath keeps a path open while run runs.
func (a *app) withPath(c *cli.Context, path string, options datadir.Options, run func(*datadir.Member) error) error {
	m, err := a.open(c, path, options)
	if err != nil {
		return err
	}
	defer m.Close()
	return run(m)
}

// withMember runs a command whose one argument is PATH.
func (a *app) withMember(run func(*cli.Context, *datadir.Member) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		args, err := exactArgs(c, "PATH")
		if err != nil {
			return err
		}
		return a.withPath(c, args[0], readOptions(c), func(m *datadir.Member) error { return run(c, m) })
	}
}

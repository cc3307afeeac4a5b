package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/dustin/go-humanize"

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
	options.Stdin = a.In
	if c.IsSet("max-unpacked-size") {
		size, err := humanize.ParseBytes(c.String("max-unpacked-size"))
		if options.UnpackedSize = int64(min(size, datadir.MaxUnpackedSize)); err != nil || size == 0 {
			return nil, usageError(c, "--max-unpacked-size takes a size, such as 100GiB")
		}
	}
	if path == "-" && isTerminal(a.In) {
		return nil, usageError(c, "- reads standard input, which is a terminal")
	}
	m, err := datadir.OpenContext(c.Context, path, options)
	switch {
	case errors.Is(err, datadir.ErrTooLarge):
		return nil, fmt.Errorf("%w; if you trust it, raise --max-unpacked-size", err)
	case errors.Is(err, datadir.ErrNotEtcd) && datadir.Backups(path) != nil:
		return nil, fmt.Errorf("%s is a folder of backups; name one of them. `etcdmend inspect` on the folder lists them", path)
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
	m = m.WithContext(c.Context)
	if err := a.checkHash(c, m); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// judgeTheHash are the commands that have a finding or a verdict for a backup that fails its hash.
var judgeTheHash = []string{"check", "cluster", "inspect", "recover", "repair", "report", "verify"}

// checkHash lets any other command go on, but makes it exit 1.
func (a *app) checkHash(c *cli.Context, m *datadir.Member) error {
	if m.Form != datadir.BackendFile || m.Backend.DB == nil || !m.Backend.DB.HasTrailer || slices.Contains(judgeTheHash, c.Command.Name) {
		return nil
	}
	matches, err := m.Backend.DB.TrailerMatches()
	if !matches && err == nil {
		a.spoiled = errors.Join(a.spoiled, problem(m.Path+" fails its SHA-256, so any key or value read from it may be wrong"))
	}
	return err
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

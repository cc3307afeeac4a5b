package cli

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
)

// thisHost names the etcd of this host in a list of members.
const thisHost = ":"

const foundHelp = "With no PATH it finds this host's etcd. [USER@]HOST: does the same on another host, with your own ssh."

func meansThisHost(names []string) bool {
	return len(names) == 0 || slices.Equal(names, []string{thisHost})
}

func orThisHost(names []string) []string {
	if len(names) == 0 {
		return []string{thisHost}
	}
	return names
}

// find returns this host's etcd, and says what that is.
func (a *app) find() (*launch.Found, error) {
	found, err := launch.Find()
	if err == nil {
		a.notef("%s", text.Line(found.String()))
	}
	return found, err
}

// findDir is find for a command that needs the files.
func (a *app) findDir() (*launch.Found, error) {
	found, err := a.find()
	if err != nil {
		return nil, err
	}
	return found, found.RequireDataDir()
}

// onePath returns the PATH of a command that reads one, and how to read it. A member that was found is read even if it runs.
func (a *app) onePath(c *cli.Context) (path string, options datadir.Options, err error) {
	options = readOptions(c)
	if !meansThisHost(c.Args().Slice()) {
		_, err = exactArgs(c, "PATH")
		return c.Args().First(), options, err
	}
	found, err := a.findDir()
	if err != nil {
		return "", options, err
	}
	options.Live, options.WALDir = true, cmp.Or(options.WALDir, found.WALDir)
	return found.DataDir, options, nil
}

// members returns some data dirs and their WAL folders, with this host's etcd in place of ":" or of none.
func (a *app) members(c *cli.Context, names []string) (dirs, walDirs []string, err error) {
	names = orThisHost(names)
	i := slices.Index(names, thisHost)
	if i < 0 {
		return names, c.StringSlice("wal-dir"), nil
	}
	found, err := a.findDir()
	if err != nil {
		return nil, nil, err
	}
	if walDirs, err = walDirsOf(c, names); err != nil {
		return nil, nil, err
	}
	dirs = slices.Clone(names)
	dirs[i], walDirs[i] = found.DataDir, cmp.Or(walDirs[i], found.WALDir)
	return dirs, walDirs, nil
}

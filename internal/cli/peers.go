package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/state"
)

// clientFlags are those of every command that takes a running member's client URL.
func clientFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "cacert", Usage: "trust servers signed by the CA in `FILE`"},
		&cli.StringFlag{Name: "cert", Usage: "the client certificate `FILE`"},
		&cli.StringFlag{Name: "key", Usage: "the client key `FILE`"},
		&cli.StringFlag{Name: "user", Usage: "`NAME[:PASSWORD]`; without a password it is asked for", EnvVars: []string{"ETCDCTL_USER"}},
		&cli.DurationFlag{Name: "timeout", Value: 3 * time.Second, Usage: "give a running member `DURATION` to answer"},
	}
}

// accessOf asks for a password only if one of the names is a URL.
func (a *app) accessOf(c *cli.Context, names []string) (live.Access, error) {
	access := live.Access{CACert: c.String("cacert"), Cert: c.String("cert"), Key: c.String("key"), Timeout: c.Duration("timeout")}
	user, password, hasPassword := strings.Cut(c.String("user"), ":")
	access.User, access.Password = user, password
	logsIn := user != "" && slices.ContainsFunc(names, cluster.IsURL)
	if hasPassword || !logsIn {
		return access, nil
	}
	if !isTerminal(a.In) {
		return access, usageError(c, "there is no terminal to ask for the password on; give --user NAME:PASSWORD, or set ETCDCTL_USER")
	}
	fmt.Fprint(a.Err, "Password: ")
	typed, err := term.ReadPassword(int(a.In.(*os.File).Fd()))
	fmt.Fprintln(a.Err)
	access.Password = string(typed)
	return access, err
}

func farSourcesFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "from", Usage: "a `SOURCE`: a backup, a folder of backups, a repo, or a member by its path, HOST:[DIR] or client URL; may be repeated"}
}

func isFar(name string) bool { return cluster.IsURL(name) || isRemote(name) }

// allowFarSources lets each --from be a member on another host, or this host's etcd.
func (a *app) allowFarSources(c *cli.Context, options *state.Options) error {
	access, accessErr := a.accessOf(c, options.From)
	dialer, err := a.dialerOf(c)
	if err := errors.Join(accessErr, err); err != nil {
		return err
	}
	if i := slices.Index(options.From, thisHost); i >= 0 {
		found, err := a.findDir()
		if err != nil {
			return err
		}
		options.From[i], options.WALDirs = found.DataDir, map[string]string{found.DataDir: found.WALDir}
	}
	options.Fetch = func(ctx context.Context, name, walDir string) (io.ReadCloser, error) {
		if cluster.IsURL(name) {
			return live.Download(ctx, name, access)
		}
		address, err := remote.Parse(name)
		if err != nil || !address.IsRemote() {
			return nil, err
		}
		files, err := dialer.Files(ctx, address, walDir)
		return files, withRemoteAdvice(err)
	}
	return nil
}

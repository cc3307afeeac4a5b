package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/restart"
	"github.com/etcdmend/etcdmend/job"
)

const remoteHelp = "With no DIR it finds this host's etcd. [USER@]HOST: and [USER@]HOST:DIR are reached with your own ssh."

// sshFlags are the flags of every command that takes members on other hosts.
func sshFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.StringFlag{Name: "ssh", Value: "ssh", Usage: "reach other hosts with `COMMAND`"},
		&cli.StringFlag{Name: "remote-etcdmend", Value: "etcdmend", Usage: "run `COMMAND` as etcdmend on other hosts, such as 'sudo /opt/etcdmend'"},
	)
}

func (a *app) dialerOf(c *cli.Context) (remote.Dialer, error) {
	words, err := shellquote.Split(c.String("ssh"))
	if err != nil || len(words) == 0 {
		return remote.Dialer{}, usageError(c, "--ssh takes a command, as a shell would")
	}
	dialer := remote.Dialer{SSH: words, Program: c.String("remote-etcdmend"), Build: buildID, Pool: &a.connections}
	if a.meter != nil {
		dialer.Progress = a.meter.set
	}
	return dialer, nil
}

// changeMembers is change for a job whose members may be on other hosts.
func (a *app) changeMembers(c *cli.Context, dirs []string, j dispatch.Job) error {
	return a.change(c, dirs, nil, func(request job.Request) ([]*job.Plan, error) { return a.runOnMembers(c, request, j) })
}

func (a *app) runOnMembers(c *cli.Context, request job.Request, j dispatch.Job) (plans []*job.Plan, err error) {
	r, err := a.restartOf(c, request, restart.Request{Command: c.Command.FullName(), IsUndo: j.Undo, Target: targetToStart(c, j)})
	if err != nil {
		return nil, err
	}
	if r == nil {
		return a.runJob(c, request, j)
	}
	err = r.Around(c.Context, func() (err error) {
		plans, err = a.runJob(c, request, j)
		return err
	})
	return plans, err
}

func (a *app) runJob(c *cli.Context, request job.Request, j dispatch.Job) ([]*job.Plan, error) {
	if !slices.ContainsFunc(request.Dirs, isRemote) {
		return j.Run(c.Context, request)
	}
	dialer, err := a.dialerOf(c)
	if err != nil {
		return nil, err
	}
	plans, err := dialer.Run(c.Context, request, j)
	return plans, withRemoteAdvice(err)
}

func withRemoteAdvice(err error) error {
	if errors.Is(err, remote.ErrNoProgram) {
		return fmt.Errorf("%w, or name it with --remote-etcdmend", err)
	}
	return err
}

func isRemote(name string) bool {
	address, err := remote.Parse(name)
	return err != nil || address.IsRemote()
}

func (a *app) farEndCommand() *cli.Command {
	return &cli.Command{
		Name: remote.ServeCommand, Hidden: true, Usage: "serve another etcdmend over ssh",
		Action: func(c *cli.Context) error {
			return remote.Serve(c.Context, a.In, a.Out, buildID(), a.hook, runCaptured)
		},
	}
}

// walDirsOf returns the --wal-dir of each of some data dirs. An empty one is the usual place.
func walDirsOf(c *cli.Context, dirs []string) ([]string, error) {
	given := c.StringSlice("wal-dir")
	if slices.ContainsFunc(dirs, isRemote) {
		return remote.WALDirsFor(len(dirs), given)
	}
	if len(given) > len(dirs) {
		return nil, usageError(c, "give one --wal-dir for each data dir, in the same order: there are %d for %d", len(given), len(dirs))
	}
	return append(slices.Clone(given), make([]string, len(dirs)-len(given))...), nil
}

// targetToStart is the release or the image that a downgrade is for, as it was typed.
func targetToStart(c *cli.Context, j dispatch.Job) string {
	if j.DowngradeTo == "" {
		return ""
	}
	return cmp.Or(c.String("target"), j.DowngradeTo)
}

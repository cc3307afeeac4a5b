package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/restart"
	"github.com/etcdmend/etcdmend/internal/restore"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

func (a *app) restoreCommand() *cli.Command {
	return &cli.Command{
		Name:      "restore",
		Usage:     "make the members one new cluster, from a backup, a repo or their own files",
		UsageText: "etcdmend restore [--from SOURCE]... [flags] MEMBER...",
		Description: "Give every member, as DIR, [USER@]HOST: or [USER@]HOST:DIR. Each then starts with its flags unchanged.\n" +
			"With no --from, the source is their own files. The old files stay in the journal.\n\n" +
			"Examples:\n  etcdmend restore --from /backup/etcd --to-time 14:05 --restart cp1: cp2: cp3:\n  etcdmend restore --from backup.db /var/lib/etcd",
		Flags: changeFlags(sshFlags(slices.Concat([]cli.Flag{
			farSourcesFlag(), targetFlag(),
			&cli.StringSliceFlag{Name: "peer-urls", Usage: "the name and peer URL of each MEMBER in order, as a `LIST` like that of --initial-cluster"},
			&cli.StringSliceFlag{Name: "without", Usage: "leave the voter `MEMBER` out of the new cluster, by name or ID"},
			&cli.StringFlag{Name: "output", Usage: "for a distribution with a restore of its own, write the backup to `FILE`", DefaultText: "etcd-restore-REVISION.db"},
		}, goBackFlags(), inputFlags(), clientFlags())...)...),
		Action: a.restore,
	}
}

func (a *app) restoreOptions(c *cli.Context) (options restore.Options, err error) {
	options = restore.Options{
		AcceptUnproved: c.Bool("accept-unproved"), AcceptLoss: c.Bool("accept-loss"),
		Without: splitNames(strings.Join(c.StringSlice("without"), ",")), Output: c.String("output"),
	}
	if options.Input, err = a.inputOptions(c, "", datadir.Options{WholeMember: true}); err != nil {
		return options, err
	}
	if options.Input.At, err = goBackMoment.parse(c); err != nil {
		return options, err
	}
	if c.IsSet("target") {
		target, err := downgrade.ParseTarget(c.String("target"))
		if err != nil {
			return options, err
		}
		options.Target = &target
	}
	if c.IsSet("peer-urls") {
		if options.PeerURLs, err = edit.ParseMoves(strings.Join(c.StringSlice("peer-urls"), ",")); err != nil {
			return options, usageError(c, "--peer-urls: %v", err)
		}
	}
	return options, nil
}

func (a *app) restore(c *cli.Context) error {
	options, err := a.restoreOptions(c)
	if err != nil {
		return err
	}
	details := &changeDetails{}
	options.Show = func(summary *restore.Summary) {
		details.Verdict, details.Restore = &summary.Recovered.Verdict, newRestoreOutput(summary)
		a.tell(c, func(to *app) { to.printRestore(summary) })
	}
	command := commandOf(c, "restore", "from", "span", "to-revision", "to-index", "to-time", "peer-urls", "without", "target")
	return a.change(c, c.Args().Slice(), details, func(request job.Request) ([]*job.Plan, error) {
		members, err := a.membersToMake(c, request, restart.Request{Command: command, WithClients: true, Target: c.String("target")})
		if err != nil {
			return nil, err
		}
		plans, err := restore.Run(c.Context, members, options)
		if unopened, ok := errors.AsType[*state.OpenError](err); ok && len(plans) == 0 {
			return nil, fmt.Errorf("nothing was changed: %w", withInputAdvice(withRemoteAdvice(unopened)))
		}
		return plans, withInputAdvice(withRemoteAdvice(err))
	})
}

// commandOf names a change by the flags that decide its result.
func commandOf(c *cli.Context, name string, flags ...string) string {
	words := []string{name}
	for _, flag := range flags {
		for _, value := range valuesOf(c, flag) {
			words = append(words, "--"+flag, text.Shell(text.NoUserinfo(value)))
		}
	}
	return strings.Join(words, " ")
}

func (a *app) membersToMake(c *cli.Context, request job.Request, wanted restart.Request) (m restore.Members, err error) {
	m = restore.Members{Request: request, Command: wanted.Command, Say: a.step}
	m.Change = func(request job.Request, j dispatch.Job) ([]*job.Plan, error) { return a.runJob(c, request, j) }
	if m.Hosts, err = a.hostsOf(c, request); err == nil {
		m.Restart, err = a.restartOf(c, request, wanted)
	}
	return m, err
}

func (a *app) memberReplaceCommand() *cli.Command {
	return &cli.Command{
		Name:      "replace",
		Usage:     "swap a dead member for a new one, while the others run",
		UsageText: "etcdmend member replace --endpoint URL [flags] NAME [MEMBER]",
		Description: "Removes NAME from the cluster, adds a new member, and writes its data dir from a peer's snapshot.\n" +
			"It then starts with the old flags. MEMBER is DIR, [USER@]HOST: or [USER@]HOST:DIR, or else this host's etcd.\n\n" +
			"Example:\n  etcdmend member replace --endpoint https://cp1:2379 --restart cp3 cp3:",
		Flags: changeFlags(sshFlags(append(clientFlags(),
			&cli.StringSliceFlag{Name: "endpoint", Usage: "the client `URL` of another voter, which gives the snapshot; may be repeated"},
			&cli.StringSliceFlag{Name: "peer-urls", Usage: "the new member's address, as NAME=`URL`, if that is neither the old one's nor in its host's config"},
		)...)...),
		Action: a.memberReplace,
	}
}

func (a *app) memberReplace(c *cli.Context) error {
	endpoints := splitURLs(c.StringSlice("endpoint"))
	switch {
	case c.NArg() < 1 || c.NArg() > 2:
		return usageError(c, "give the dead member's NAME, and then the one MEMBER that takes its place")
	case len(endpoints) == 0 || slices.ContainsFunc(endpoints, func(url string) bool { return !cluster.IsURL(url) }):
		return usageError(c, "--endpoint takes the client URL of another member, like https://host:2379")
	}
	options := restore.ReplaceOptions{Name: c.Args().First()}
	if c.IsSet("peer-urls") {
		moves, err := edit.ParseMoves(strings.Join(c.StringSlice("peer-urls"), ","))
		if err != nil || len(moves) != 1 {
			return usageError(c, "--peer-urls: %v", cmp.Or(err, errOneAddress))
		}
		options.PeerURLs = moves[0].URLs
	}
	access, err := a.accessOf(c, endpoints)
	if err != nil {
		return err
	}
	for _, url := range endpoints {
		peer, err := live.Dial(c.Context, url, access)
		if err != nil {
			return err
		}
		defer peer.Close()
		options.Peers = append(options.Peers, peer)
	}
	command := commandOf(c, "member replace", "peer-urls") + " " + text.Shell(options.Name)
	return a.change(c, c.Args().Tail(), nil, func(request job.Request) ([]*job.Plan, error) {
		members, err := a.membersToMake(c, request, restart.Request{Command: command})
		if err != nil {
			return nil, err
		}
		plans, err := restore.Replace(c.Context, members, options)
		return plans, withRemoteAdvice(err)
	})
}

var errOneAddress = errors.New("it takes the address of one member")

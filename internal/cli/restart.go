package cli

import (
	"cmp"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/restart"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

func (a *app) hostsOf(c *cli.Context, request job.Request) (hosts []site.Member, err error) {
	dialer, err := a.dialerOf(c)
	if err != nil {
		return nil, err
	}
	walDirs, err := remote.WALDirsFor(len(request.Dirs), request.WALDirs)
	if err != nil {
		return nil, err
	}
	for i, name := range request.Dirs {
		address, err := remote.Parse(name)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, dialer.Member(address, site.Place{WALDir: walDirs[i], JournalDir: request.JournalDir, Hook: request.Hook}))
	}
	return hosts, nil
}

// restartOf completes a request from the flags. It returns nil without --restart, unless an undo finds that an earlier command has left etcd stopped.
func (a *app) restartOf(c *cli.Context, request job.Request, wanted restart.Request) (r *restart.Restart, err error) {
	if !c.Bool("restart") && !wanted.IsUndo {
		return nil, nil
	}
	wanted.Wait, wanted.DryRun = c.Duration("wait"), request.DryRun
	wanted.Confirm = func(plans []restart.Plan) error { return a.confirmRestart(c, plans) }
	wanted.Say = a.step
	if wanted.Members, err = a.hostsOf(c, request); err == nil {
		r, err = restart.New(c.Context, wanted)
	}
	if !c.Bool("restart") && (err != nil || !r.IsPending()) { // the undo itself says what is wrong
		return nil, nil
	}
	return r, withRemoteAdvice(err)
}

// step comes after all that has been printed.
func (a *app) step(line string) {
	_ = a.out.Flush() // the last flush reports it
	a.notef("%s", line)
}

func (a *app) confirmRestart(c *cli.Context, plans []restart.Plan) error {
	a.restarts = plans
	show := func(to *app) {
		for _, plan := range plans {
			verb := "stop, and afterwards start again"
			if plan.IsResumed {
				verb = "start again what an earlier run has stopped"
			}
			to.printf("%s: %s: %s\n", text.Line(plan.Member), verb, text.Line(strings.Join(plan.Stops, ", ")))
			for _, rewrite := range plan.Rewrites {
				to.printf("  In etcd's manifest, %s\n", text.Line(rewrite))
			}
		}
		to.printf("\n")
	}
	if c.Bool("dry-run") {
		a.tell(c, show)
		return nil
	}
	if ok, err := a.confirm(c, "Stop and start these?", show); !ok {
		return cmp.Or(err, refusal.New(refusal.NotConfirmed, "not confirmed, so nothing was stopped"))
	}
	return nil
}

package cli

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

func (a *app) repairCommand() *cli.Command {
	return &cli.Command{
		Name:      "repair",
		Usage:     "mend in place what can be mended without loss",
		UsageText: "etcdmend repair [flags] [DIR]\netcdmend repair --reclaim [flags] DIR...",
		Description: "Where there is no such repair it changes nothing, exits 1 and says what to do.\n" +
			"To reclaim space in a cluster, give every member at once, with all stopped. " + remoteHelp + "\n\n" +
			"Examples:\n  etcdmend repair /var/lib/etcd\n  etcdmend repair --from backup.db /var/lib/etcd\n  etcdmend repair --from cp2: /var/lib/etcd\n  etcdmend repair --reclaim /var/lib/etcd",
		Flags: editFlags(append(append(inputFlags(), clientFlags()...), farSourcesFlag(),
			boolFlag("accept-unproved", "on a sole voter, mend if nothing contradicts the result, though the files cannot prove it"),
			boolFlag("reclaim", "drop all history, clear the space alarm and defragment; one member of several is only defragmented"))...),
		Action: a.repair,
	}
}

func (a *app) repair(c *cli.Context) error {
	hasRemote := slices.ContainsFunc(c.Args().Slice(), isRemote)
	switch isWholeCluster := hasRemote || c.NArg() > 1 || c.IsSet("without"); {
	case isWholeCluster && c.Bool("reclaim") && !c.IsSet("from"):
		return a.edit(c, edit.Edit{Reclaim: true})
	case c.NArg() > 1 || c.IsSet("without"):
		return usageError(c, "several members are only for --reclaim. To mend damage, repair one member at a time")
	}
	isLocalOnly := func(flag cli.Flag) bool { return hasRemote && c.IsSet(flag.Names()[0]) }
	if i := slices.IndexFunc(inputFlags(), isLocalOnly); i >= 0 {
		return usageError(c, "--%s is not sent to another host; run the repair there", inputFlags()[i].Names()[0])
	}
	options, err := a.inputOptions(c, "", datadir.Options{})
	if err != nil {
		return err
	}
	mend := &dispatch.Repair{From: options.From, AcceptUnproved: c.Bool("accept-unproved"), Reclaim: c.Bool("reclaim"), Input: options}
	mend.RepoArgs = flagsGiven(c, "identity", "span", "s3-endpoint")
	mend.Fetched = slices.DeleteFunc(slices.Clone(options.From), func(name string) bool { return !isFar(name) })
	return a.change(c, c.Args().Slice(), &changeDetails{Verdict: &mend.Verdict}, func(request job.Request) ([]*job.Plan, error) {
		plans, err := a.runOnMembers(c, request, dispatch.Job{Repair: mend})
		for _, note := range mend.Notes {
			a.notef("%s", text.Line(note))
		}
		return plans, withInputAdvice(err)
	})
}

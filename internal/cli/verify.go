package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "say whether the WAL, snapshots and db are sound",
		UsageText: "etcdmend verify [flags] PATH",
		Description: "Checks each file, and the files against each other, for the release that last ran.\nExits 1 if they are damaged.\n\n" +
			"Examples:\n  etcdmend verify /var/lib/etcd\n  etcdmend verify backup.db.gz",
		Flags:  readFlags(boolFlag("deep", "also compare the db's values with the writes still in the WAL")),
		Action: a.verify,
	}
}

func (a *app) verify(c *cli.Context) error {
	if c.Bool("deep") {
		keepHeapTight()
	}
	var result *verify.Report
	err := judge(c, readOptions(c), func(m *datadir.Member) (_ verify.Findings, err error) {
		if result, err = verify.Member(m, verify.Options{Deep: c.Bool("deep")}); err != nil {
			return nil, err
		}
		return result.Findings, nil
	})
	if err != nil {
		return err
	}
	return a.renderVerdict(c, result, result.Verdict == verify.OK, func() {
		a.printFindings(result.Findings)
		if deep := result.Deep; deep != nil {
			a.printf("Compared %s with the WAL, and could not compare %d.\n", text.Count(deep.Compared, "value"), deep.NotCompared)
		}
		a.printf("%s: %s, judged for etcd %s\n", paint(a, result.Verdict), text.Count(len(result.Findings.Errors()), "error"), result.Release)
	})
}

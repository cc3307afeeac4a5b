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
		Flags:  readFlags(&cli.BoolFlag{Name: "deep", Usage: "also compare the db's values with the writes still in the WAL", DisableDefaultText: true}),
		Action: a.verify,
	}
}

func (a *app) verify(c *cli.Context) error {
	if c.Bool("deep") {
		keepHeapTight()
	}
	var report *verify.Report
	err := judge(c, readOptions(c), func(m *datadir.Member) (_ verify.Findings, err error) {
		if report, err = verify.Member(m, verify.Options{Deep: c.Bool("deep")}); err != nil {
			return nil, err
		}
		return report.Findings, nil
	})
	switch {
	case err != nil:
		return err
	case wantsJSON(c):
		err = printJSON(a, report)
	default:
		a.printFindings(report.Findings)
		if deep := report.Deep; deep != nil {
			a.printf("Compared %s with the WAL, and could not compare %d.\n", text.Count(deep.Compared, "value"), deep.NotCompared)
		}
		a.printf("%s: %s, judged for etcd %s\n", paint(a, report.Verdict), text.Count(len(report.Findings.Errors()), "error"), report.Release)
	}
	if report.Verdict != verify.OK {
		return errReported
	}
	return err
}

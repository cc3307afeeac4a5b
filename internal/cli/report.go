package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/change/newfile"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/inspect/report"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) reportCommand() *cli.Command {
	return &cli.Command{
		Name:      "report",
		Usage:     "write one self-contained HTML page to attach to a ticket",
		UsageText: "etcdmend report --output FILE [flags] PATH",
		Description: "The page says what is wrong and what to do, and then shows the members, the log and the use of space.\n" +
			"It names keys, but holds no values or secrets. Exits 1 if the files are damaged.\n\n" +
			"Example:\n  etcdmend report --output etcd.html /var/lib/etcd",
		Flags:  readFlags(&cli.StringFlag{Name: "output", Usage: "the new HTML `FILE`"}, boolFlag("redact", "mask paths, addresses, and the names of keys and members")),
		Action: a.withRefusalJSON(a.report),
	}
}

type reportOutput struct {
	Output string `json:"output"`
	*report.Report
}

func (a *app) report(c *cli.Context) error {
	output := c.String("output")
	if output == "" {
		return usageError(c, "--output is missing")
	}
	if err := newfile.RequireNew(output); err != nil {
		return err
	}
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	files.WholeMember = true
	var page *report.Report
	err = a.withPath(c, path, files, func(m *datadir.Member) (err error) {
		if err = newfile.RequireOutside(output, m.Layout); err == nil {
			page, err = report.Build(m, report.Options{Redact: c.Bool("redact")})
		}
		return err
	})
	if err == nil {
		err = page.Save(output, a.hook)
	}
	if err != nil {
		return err
	}
	return a.renderVerdict(c, reportOutput{output, page}, page.Verdict == verify.OK, func() {
		a.printf("Wrote %s. The files are %s.\n", text.Line(output), paint(a, page.Verdict))
	})
}

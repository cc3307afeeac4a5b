package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) verifyRepo(c *cli.Context, location string) error {
	r, err := a.repoAt(c, location)
	if err != nil {
		return err
	}
	report, err := r.Verify(c.Context, c.Bool("deep"))
	if err != nil {
		return withInputAdvice(err)
	}
	output := struct {
		*repo.Report
		Objects   *int  `json:"objects,omitempty"`
		TokenFits *bool `json:"token_fits,omitempty"`
	}{Report: report}
	if (wantsObjects(c) || c.IsSet("token-file")) && report.Verdict == verify.OK {
		newest, err := a.verifyNewest(c, location)
		if err != nil {
			return err
		}
		output.Objects, output.TokenFits = newest.Objects, newest.TokenFits
		report.Verdict, report.Findings = newest.Verdict, append(report.Findings, newest.Findings...).Sorted()
	}
	return a.renderVerdict(c, output, report.Verdict == verify.OK, func() {
		a.printFindings(report.Findings)
		a.printTokenFit(output.TokenFits)
		if output.Objects != nil {
			a.printf("Decoded %s of the newest moment.\n", text.Count(*output.Objects, "object"))
		}
		if report.Restored > 0 {
			a.printf("Restored the newest moment of %s, and proved it whole.\n", text.Count(report.Restored, "span"))
		}
		a.printf("%s: %s, and %s sound\n", paint(a, report.Verdict), text.Count(len(report.Findings.Errors()), "error"), text.Count(report.Files, "file"))
	})
}

// verifyNewest examines the newest moment of a repo as a backup.
func (a *app) verifyNewest(c *cli.Context, location string) (output verifyOutput, err error) {
	err = a.withLatest(c, location, readOptions(c), func(in *state.Input) error {
		output, err = verifyInputs(c, in)
		return err
	})
	return output, err
}

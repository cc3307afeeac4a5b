package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "say whether the WAL, snapshots and db are sound",
		UsageText: "etcdmend verify [flags] [PATH...]",
		Description: "Checks each file, and the files against each other, for the release that last ran.\nExits 1 if they are damaged. For several paths, or a folder of backups, it prints one row for each.\n" + foundHelp + "\n\n" +
			"Examples:\n  etcdmend verify /var/lib/etcd\n  etcdmend verify backup.db.gz",
		Flags: readFlags(sshFlags(
			boolFlag("deep", "for a repo, also try a restore"),
			boolFlag("objects", "also decode every Kubernetes object, and name each that fails"),
			boolFlag("strict", "fail on warnings too, such as a backup with no hash"),
			keysFlag(), etcdPrefixFlag(),
		)...),
		Action: a.verify,
	}
}

type verifyOutput struct {
	// Path is set in a list.
	Path string `json:"path,omitempty"`
	*verify.Report
	// Objects counts those that decoded.
	Objects *int `json:"objects,omitempty"`
}

func (a *app) verify(c *cli.Context) error {
	if namesHosts(c) {
		return a.relay(c)
	}
	if paths, isList := a.pathsOf(c.Args().Slice()); isList {
		return a.list(c, paths, nil, func(path string) (listed, error) { return a.verifyListed(c, path) })
	}
	path, options, err := a.onePath(c)
	if err != nil {
		return err
	}
	if repo.Is(path) {
		return a.verifyRepo(c, path)
	}
	return a.withInput(c, path, options, momentNames{}, func(in *state.Input) error {
		output, err := verifyInputs(c, in)
		if err != nil {
			return err
		}
		return a.renderVerdict(c, output, output.Verdict == verify.OK, func() { a.printVerify(output) })
	})
}

func (a *app) verifyListed(c *cli.Context, path string) (row listed, err error) {
	if repo.Is(path) {
		return row, fmt.Errorf("%s is a repo; verify it by itself", path)
	}
	err = a.withInput(c, path, readOptions(c), momentNames{}, func(in *state.Input) error {
		output, err := verifyInputs(c, in)
		if err == nil {
			output.Path = text.UTF8(path)
			row = listed{verdict: output.Verdict, problem: firstProblem(output.Findings), output: output}
		}
		return err
	})
	return row, err
}

func verifyInputs(c *cli.Context, in *state.Input) (verifyOutput, error) {
	output, err := examine(c, in)
	for i := 0; err == nil && c.Bool("strict") && i < len(output.Findings); i++ {
		if f := &output.Findings[i]; f.Severity == verify.Warning {
			f.Severity, output.Verdict = verify.Error, verify.Damaged
		}
	}
	return output, err
}

func examine(c *cli.Context, in *state.Input) (output verifyOutput, err error) {
	if output.Report, err = verify.NewExam(in.Member).Report(); err != nil || !c.Bool("objects") {
		return output, err
	}
	roots, err := rootsOf(c, in)
	if err != nil {
		return output, err
	}
	decoded, findings, err := survey.Objects(in.Member, roots, in.Keys)
	for i, f := range findings {
		if f.Remedy == survey.GiveKeys {
			findings[i].Remedy = "Give the API server's file with --encryption-provider-config."
		}
	}
	output.Objects, output.Findings = &decoded, append(output.Findings, findings...).Sorted()
	if len(findings.Errors()) > 0 {
		output.Verdict = verify.Damaged
	}
	return output, err
}

func describeValues(values verify.Comparison) string {
	return fmt.Sprintf("Compared %s with a second copy. Another %d had none.", text.Count(values.Compared, "value"), values.NotCompared)
}

func (a *app) printVerify(output verifyOutput) {
	a.printFindings(output.Findings)
	if output.Deep != nil {
		a.printf("%s\n", describeValues(*output.Deep))
	}
	if output.Objects != nil {
		a.printf("Decoded %s.\n", text.Count(*output.Objects, "Kubernetes object"))
	}
	a.printf("%s: %s, judged for etcd %s\n", paint(a, output.Verdict), text.Count(len(output.Findings.Errors()), "error"), output.Release)
}

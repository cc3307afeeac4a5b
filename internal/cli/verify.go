package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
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
	Objects   *int  `json:"objects,omitempty"`
	TokenFits *bool `json:"token_fits,omitempty"`
}

func (a *app) verify(c *cli.Context) error {
	if namesHosts(c) {
		return a.relay(c)
	}
	if paths, isList := a.pathsOf(c.Args().Slice()); isList {
		if !slices.ContainsFunc(paths, isNoFolder) {
			a.notef("whether these are one cluster that can serve is for `etcdmend cluster` to say")
		}
		isMember := map[string]bool{}
		if err := a.list(c, paths, nil, func(path string) (listed, error) { return a.verifyListed(c, path, isMember) }); err != nil {
			return err
		}
		return a.comparePaths(c, isMember)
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

func isNoFolder(path string) bool {
	info, err := os.Stat(path)
	return err != nil || !info.IsDir()
}

// verifyListed also notes whether the path has a whole member.
func (a *app) verifyListed(c *cli.Context, path string, isMember map[string]bool) (row listed, err error) {
	if repo.Is(path) {
		return row, fmt.Errorf("%s is a repo; verify it by itself", path)
	}
	err = a.withInput(c, path, readOptions(c), momentNames{}, func(in *state.Input) error {
		isMember[path] = in.Member.Form == datadir.Directory
		output, err := verifyInputs(c, in)
		if err == nil {
			output.Path = text.UTF8(path)
			row = listed{verdict: output.Verdict, problem: firstProblem(output.Findings), output: output}
		}
		return err
	})
	return row, err
}

// comparePaths holds each data dir that was typed against the other paths that were. That cannot say which of two is wrong.
func (a *app) comparePaths(c *cli.Context, isMember map[string]bool) (err error) {
	typed := slices.DeleteFunc(c.Args().Slice(), func(path string) bool {
		isPipe := isNoFolder(path) && state.FileTime(path).IsZero() // which can be read only once
		return isPipe || datadir.Backups(path) != nil
	})
	for i, path := range typed {
		for _, other := range typed[i+1:] {
			if !isMember[path] && !isMember[other] {
				continue
			}
			err = errors.Join(err, a.withPath(c, path, readOptions(c), func(first *datadir.Member) error {
				return a.withPath(c, other, readOptions(c), func(second *datadir.Member) error { return requireNoDispute(first, second) })
			}))
		}
	}
	return err
}

func requireNoDispute(m, other *datadir.Member) error {
	if m.Form != datadir.Directory || m.Current().Backend.DB == nil {
		m, other = other, m
	}
	if m.Current().Backend.DB == nil {
		return nil
	}
	disputes, err := timeline.Disputes(proof.Hearing{Member: m, GivenUp: []*datadir.Member{other}})
	if err != nil || len(disputes.Losses) == 0 {
		return err
	}
	return problem(fmt.Sprintf("%s and %s are each sound alone, but one of them is wrong. Held against the first: %s", m.Path, other.Path, disputes.Losses[0]))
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

// wantsObjects is true for keys too, since "ok" would seem to speak of them.
func wantsObjects(c *cli.Context) bool {
	return c.Bool("objects") || c.IsSet("encryption-provider-config")
}

func examine(c *cli.Context, in *state.Input) (output verifyOutput, err error) {
	output.Report, err = verify.NewExam(in.Member).Report()
	if err == nil && c.IsSet("token-file") {
		err = output.tryToken(c, in)
	}
	if err == nil && wantsObjects(c) {
		err = output.decodeObjects(c, in)
	}
	return output, err
}

func (output *verifyOutput) add(findings ...verify.Finding) {
	output.Findings = append(output.Findings, findings...).Sorted()
	if len(verify.Findings(findings).Errors()) > 0 {
		output.Verdict = verify.Damaged
	}
}

// tryToken adds the keys that the token opens to the input's.
func (output *verifyOutput) tryToken(c *cli.Context, in *state.Input) error {
	token, err := tokenOf(c)
	if err != nil {
		return err
	}
	keys, err := survey.CurrentKeys(token, in.Member)
	output.TokenFits, in.Keys = new(err == nil), in.Keys.With(keys)
	if misfit, ok := errors.AsType[*survey.Misfit](err); ok {
		output.add(verify.Finding{
			ID: verify.ObjectToken, Severity: verify.Error, Message: fmt.Sprintf("The token does not fit: %v.", misfit.Why), Remedy: misfitAdvice(err) + ".",
		})
		return nil
	}
	return err
}

func (output *verifyOutput) decodeObjects(c *cli.Context, in *state.Input) error {
	roots, err := rootsOf(c, in)
	if err != nil {
		return err
	}
	decoded, findings, err := survey.Objects(in.Member, roots, in.Keys)
	for i, f := range findings {
		if f.Remedy == survey.GiveKeys {
			findings[i].Remedy = "Give the API server's file with --encryption-provider-config."
		}
	}
	output.Objects = &decoded
	output.add(findings...)
	return err
}

func (a *app) printTokenFit(fits *bool) {
	if fits != nil && *fits {
		a.printf("The token fits.\n")
	}
}

func describeValues(values verify.Comparison) string {
	return fmt.Sprintf("Compared %s with a second copy. Another %d had none.", text.Count(values.Compared, "value"), values.NotCompared)
}

func (a *app) printVerify(output verifyOutput) {
	a.printFindings(output.Findings)
	if output.Deep != nil {
		a.printf("%s\n", describeValues(*output.Deep))
	}
	a.printTokenFit(output.TokenFits)
	if output.Objects != nil {
		a.printf("Decoded %s.\n", text.Count(*output.Objects, "Kubernetes object"))
	}
	a.printf("%s: %s, judged for etcd %s\n", paint(a, output.Verdict), text.Count(len(output.Findings.Errors()), "error"), output.Release)
}

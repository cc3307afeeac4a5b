package cli

import (
	"errors"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
)

func readOptions(c *cli.Context) datadir.Options {
	return datadir.Options{WALDir: c.String("wal-dir"), Live: c.Bool("live")}
}

// judgeTheHash are the commands that have a finding or a verdict for a backup that fails its hash.
// Any other command goes on, but exits 1.
var judgeTheHash = []string{"check", "cluster", "inspect", "recover", "repair", "report", "restore", "verify"}

// proveAState are the commands that act on a verdict, but for repair, which opens its own sources.
var proveAState = []string{"recover", "restore", "undelete"}

// inputOptions reads the flags that say how to open a path and each --from.
func (a *app) inputOptions(c *cli.Context, path string, files datadir.Options) (options state.Options, err error) {
	options = state.Options{
		From: c.StringSlice("from"), Files: files, Span: c.Int("span"), IsForProof: slices.Contains(proveAState, c.Command.Name),
		Note:    func(line string) { a.notef("%s", text.Line(line)) },
		LeftOut: func(err error) { a.notef("left out: %s", text.Line(withInputAdvice(err).Error())) },
	}
	if !slices.Contains(judgeTheHash, c.Command.Name) {
		options.Spoiled = func(path string) {
			a.spoiled = errors.Join(a.spoiled, problem(path+" fails its SHA-256, so any key or value read from it may be wrong"))
		}
	}
	if readsStdin := path == "-" || slices.Contains(options.From, "-"); readsStdin && isTerminal(a.In) {
		return options, usageError(c, "- reads standard input, which is a terminal")
	}
	options.Files.Stdin = a.In
	if c.IsSet("max-unpacked-size") {
		size, err := humanize.ParseBytes(c.String("max-unpacked-size"))
		if err != nil || size == 0 {
			return options, usageError(c, "--max-unpacked-size takes a size, such as 100GiB")
		}
		options.Files.UnpackedSize = int64(min(size, datadir.MaxUnpackedSize))
	}
	if options.Keys, err = keysOfFlag(c); err != nil {
		return options, err
	}
	if c.Command.Name != "verify" { // which has a finding for a token that does not fit
		if options.Unlock, err = unlockerOf(c); err != nil {
			return options, err
		}
	}
	if findFlag(c.Command, "cacert") != nil && findFlag(c.Command, "ssh") != nil {
		if err := a.allowFarSources(c, &options); err != nil {
			return options, err
		}
	}
	options.Repo, err = a.repoOptions(c)
	return options, err
}

// withInput keeps a path and each --from open while run runs. It says which moment a time stands for.
func (a *app) withInput(c *cli.Context, path string, files datadir.Options, names momentNames, run func(*state.Input) error) error {
	at, err := names.parse(c)
	if err != nil {
		return err
	}
	options, err := a.inputOptions(c, path, files)
	if err != nil {
		return err
	}
	options.At, options.ReadsHistory = at, names.readsHistory
	if options.Since, err = timeOf(c, "since"); err != nil {
		return err
	}
	in, err := state.Open(c.Context, path, options)
	if err != nil {
		return withInputAdvice(err)
	}
	defer in.Close()
	if !at.Time.IsZero() {
		a.notef("the last moment that is surely before %s is %s", clock.Format(at.Time), in.Moment)
	}
	return run(in)
}

// withPath is withLatest for a command that decrypts nothing.
func (a *app) withPath(c *cli.Context, path string, files datadir.Options, run func(*datadir.Member) error) error {
	return a.withLatest(c, path, files, func(in *state.Input) error { return run(in.Member) })
}

// withLatest keeps a path open while run runs. A repo reads as a backup of its newest moment.
func (a *app) withLatest(c *cli.Context, path string, files datadir.Options, run func(*state.Input) error) error {
	options, err := a.inputOptions(c, path, files)
	if err != nil {
		return err
	}
	in, err := state.OpenLatest(c.Context, path, options)
	if err != nil {
		return withInputAdvice(err)
	}
	defer in.Close()
	return run(in)
}

// withMember runs a command whose one argument is PATH.
func (a *app) withMember(run func(*cli.Context, *datadir.Member) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		path, options, err := a.onePath(c)
		if err != nil {
			return err
		}
		return a.withPath(c, path, options, func(m *datadir.Member) error { return run(c, m) })
	}
}

// Package cli is etcdmend's command line: flags in, rendering out. Each command
// has a file, and the logic lives in the packages that it calls.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/refusal"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/restart"
	"github.com/etcdmend/etcdmend/internal/text"
)

// The exit codes.
const (
	exitOK      = 0
	exitProblem = 1
	exitCannot  = 2
	exitRunning = 3
)

const exitCodeHelp = `Exit codes:
  0  fine, or done
  1  a problem was found, or the change was refused
  2  could not run: usage, an unreadable path, not etcd data
  3  etcd is running on it, or another process has locked it`

// Streams are a command's standard streams.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Option adjusts Run.
type Option func(*app)

// BeforeWriteForTesting calls hook before each write to a data dir or journal.
func BeforeWriteForTesting(hook job.Hook) Option { return func(a *app) { a.hook = hook } }

// app is one run of the program.
type app struct {
	Streams
	// out buffers Out and keeps its first error, so rendering need not check each write.
	out  *bufio.Writer
	hook job.Hook
	// hasPrintedJSON is set once the command's result is out.
	hasPrintedJSON bool
	// meter is nil unless Err is a terminal.
	meter *meter
	// spoiled names the backups that were read though they fail their hash.
	spoiled error
	// connections are those to other hosts.
	connections remote.Pool
	// restarts are the plans of --restart, once they have been shown.
	restarts []restart.Plan
}

// problem is a result that exits 1. Its text, if any, goes to stderr.
type problem string

func (p problem) Error() string { return string(p) }

// errReported is a problem that the output already shows.
const errReported = problem("")

// Run runs one command line, given without the program's name, and returns its exit code.
func Run(args []string, streams Streams, options ...Option) int {
	limitHeapGrowth(usualGrowth)
	a := &app{Streams: streams, out: bufio.NewWriterSize(streams.Out, 256<<10)}
	for _, option := range options {
		option(a)
	}
	defer a.connections.Close()
	ctx := context.Background()
	if isTerminal(a.Err) && os.Getenv("TERM") != "dumb" {
		a.showProgress()
		defer a.meter.stop()
		ctx = progress.Watch(ctx, func(phase progress.Phase) { a.meter.set("", phase) })
	}
	root := a.root()
	args, err := flagsFirst(root, args)
	if err == nil {
		err = root.RunContext(ctx, append([]string{root.Name}, args...))
	}
	if err = cmp.Or(err, a.out.Flush()); errors.Is(err, syscall.EPIPE) {
		err = nil
	}
	if err == nil && a.spoiled == nil {
		return exitOK
	}
	a.printError(errors.Join(err, a.spoiled))
	err = cmp.Or(err, a.spoiled)
	return exitCode(err)
}

// printError gives each of several joined errors a line.
func (a *app) printError(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && err.Error() == errors.Join(joined.Unwrap()...).Error() {
		for _, part := range joined.Unwrap() {
			a.printError(part)
		}
	} else if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.Lines {
		a.notef("%s", refused.Reason)
	} else if err.Error() != "" {
		a.notef("%s", text.Line(err.Error()))
	}
}

func exitCode(err error) int {
	relayed, isRelayed := errors.AsType[exited](err)
	switch {
	case isRelayed:
		return int(relayed)
	case errors.As(err, new(problem)), errors.As(err, new(*refusal.Error)), errors.As(err, new(*job.Interrupted)):
		return exitProblem
	case errors.Is(err, datadir.ErrRunning):
		return exitRunning
	}
	return exitCannot
}

func (a *app) root() *cli.App {
	root := &cli.App{
		Name:        "etcdmend",
		HelpName:    "etcdmend",
		Usage:       "check, explain, repair and back up an etcd member's files",
		UsageText:   "etcdmend COMMAND [flags] PATH",
		Description: "PATH is a data dir, a part of one, a backup, an archive of those, - for standard input, or a repo.\n\n" + exitCodeHelp,
		Commands: []*cli.Command{
			a.inspectCommand(),
			a.checkCommand(),
			a.verifyCommand(),
			a.downgradeCommand(),
			a.snapshotCommand(),
			a.undoCommand(),
			a.repairCommand(),
			a.recoverCommand(),
			a.restoreCommand(),
			a.clusterCommand(),
			a.memberCommand(),
			a.authCommand(),
			a.walCommand(),
			a.dbCommand(),
			a.diffCommand(),
			a.historyCommand(),
			a.serveCommand(),
			a.exportCommand(),
			a.undeleteCommand(),
			a.reportCommand(),
			a.repoCommand(),
			a.completionCommand(),
			a.versionCommand(),
			a.farEndCommand(),
		},
		Reader: a.In, Writer: a.out, ErrWriter: a.Err,
		HideHelp: true, HideVersion: true, DisableSliceFlagSeparator: true,
		Flags:          []cli.Flag{helpFlag()},
		Action:         needsCommand,
		ExitErrHandler: func(*cli.Context, error) {},
	}
	prepare(root.Commands)
	root.CustomAppHelpTemplate = rootHelp(root)
	return root
}

// prepare gives each command what they all share. The library's own help flag
// is one global, which concurrent runs would race on.
func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.HideHelp = true
		for i, flag := range command.Flags {
			if repeated, ok := flag.(*cli.StringSliceFlag); ok {
				command.Flags[i] = listFlag{repeated}
			}
		}
		if i := slices.Index(command.Flags, findFlag(command, "encryption-provider-config")); i >= 0 {
			command.Flags = slices.Insert(command.Flags, i+1, tokenFlag())
		}
		command.Flags = append(command.Flags, helpFlag())
		command.OnUsageError = func(c *cli.Context, err error, _ bool) error { return usageError(c, "%v", err) }
		prepare(command.Subcommands)
		if command.Action == nil {
			command.Action = needsCommand
		}
	}
}

func helpFlag() cli.Flag {
	return boolFlag("help", "show help", "h")
}

func needsCommand(c *cli.Context) error { return usageError(c, "a command is needed") }

func usageError(c *cli.Context, format string, args ...any) error {
	return fmt.Errorf("%s; see `%s --help`", fmt.Sprintf(format, args...), c.Command.HelpName)
}

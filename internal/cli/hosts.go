package cli

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/text"
)

// A command that only reads is run on each host as it was typed, so a file that a flag names is that host's.

// runCaptured runs a command line in this process.
func runCaptured(args []string) remote.Output {
	var out, errs bytes.Buffer
	exit := Run(args, Streams{In: strings.NewReader(""), Out: &out, Err: &errs})
	return remote.Output{Exit: exit, Out: out.Bytes(), Err: errs.Bytes()}
}

// runOn runs the command at hand on one member, with an output format.
func (a *app) runOn(c *cli.Context, address remote.Address, format string) (remote.Output, error) {
	args := []string{c.Command.Name, "--write-out=" + format}
	for _, flag := range c.Command.Flags {
		name := flag.Names()[0]
		if slices.Contains([]string{"ssh", "remote-etcdmend", "write-out"}, name) {
			continue
		}
		for _, value := range valuesOf(c, name) {
			args = append(args, "--"+name+"="+value)
		}
	}
	if address.Dir != "" {
		args = append(args, "--", address.Dir)
	}
	if !address.IsRemote() {
		return runCaptured(args), nil
	}
	dialer, err := a.dialerOf(c)
	if err != nil {
		return remote.Output{}, err
	}
	output, err := dialer.Command(c.Context, address, args)
	return output, withRemoteAdvice(err)
}

// valuesOf returns none for a flag that was not given.
func valuesOf(c *cli.Context, name string) []string {
	if _, isList := findFlag(c.Command, name).(listFlag); isList || !c.IsSet(name) {
		return c.StringSlice(name)
	}
	return []string{fmt.Sprint(c.Value(name))}
}

// namesHosts reports whether the arguments are for relay.
func namesHosts(c *cli.Context) bool {
	names := c.Args().Slice()
	return slices.ContainsFunc(names, isRemote) || (len(names) > 1 && slices.Contains(names, thisHost))
}

// relay prints what the command says of each member, and exits as the worst of them.
func (a *app) relay(c *cli.Context) error {
	worst := exitOK
	for _, name := range c.Args().Slice() {
		address, err := remote.Parse(name)
		if err != nil {
			return err
		}
		output, err := a.runOn(c, address, c.String("write-out"))
		if err != nil {
			output.Exit = exitCannot
			a.printError(err)
		}
		if !wantsJSON(c) && c.NArg() > 1 {
			a.printf("== %s\n", text.Line(name))
		}
		a.printf("%s", output.Out)
		_ = a.out.Flush() // the last flush reports it
		a.relayNotes(address, output.Err)
		worst = max(worst, output.Exit)
	}
	return exitingWith(worst)
}

func (a *app) relayNotes(address remote.Address, notes []byte) {
	for line := range strings.Lines(string(notes)) {
		a.notef("%s %s", text.Line(address.Name), strings.TrimPrefix(strings.TrimSpace(line), "etcdmend: "))
	}
}

// exited is the exit code of a command whose output has been relayed.
type exited int

func (exited) Error() string { return "" }

func exitingWith(code int) error {
	if code == exitOK {
		return nil
	}
	return exited(code)
}

package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst reorders a command line as command, flags, "--", arguments. The
// library stops at the first argument, and would take a later --dry-run for a path.
// So `-w json db get DIR KEY --live` becomes `db get -w json --live -- DIR KEY`.
func flagsFirst(root *cli.App, args []string) ([]string, error) {
	if len(args) > 0 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	if len(args) > 0 && args[0] == "--version" {
		args = append([]string{"version"}, args[1:]...)
	}
	var names, flags, rest []string
	command := &cli.Command{Subcommands: root.Commands, Flags: root.Flags}
	help := func() string {
		return strings.Join(slices.Concat([]string{"see `etcdmend"}, names, []string{"--help`"}), " ")
	}
	var given []string
	var places []int // of each of given, in flags
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			rest = append(rest, args[i+1:]...)
			i = len(args)
		case len(arg) > 1 && arg[0] == '-':
			name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
			given, places = append(given, name), append(places, len(flags))
			flags = append(flags, arg)
			if !hasValue && takesValue(command, name) {
				i++
				if i == len(args) {
					return nil, fmt.Errorf("%s needs a value; %s", arg, help())
				}
				flags = append(flags, args[i])
			}
		case len(command.Subcommands) > 0:
			command = command.Command(arg)
			if command == nil {
				return nil, fmt.Errorf("there is no command %q; %s", strings.Join(append(names, arg), " "), help())
			}
			names = append(names, arg)
		default:
			rest = append(rest, arg)
		}
	}
	for i, name := range given {
		flag := findFlag(command, name)
		if flag == nil {
			return nil, fmt.Errorf("there is no flag %s here; %s", dashed(name), help())
		}
		_, isList := flag.(listFlag)
		isRepeated := slices.ContainsFunc(given[:i], func(earlier string) bool { return slices.Contains(flag.Names(), earlier) })
		if isRepeated && !isList && takesValue(command, name) {
			return nil, fmt.Errorf("%s takes one value, and is given twice; %s", dashed(name), help())
		}
		if isList { // the library refuses -n beside --namespace
			flags[places[i]] = dashed(flag.Names()[0]) + strings.TrimLeft(flags[places[i]], "-")[len(name):]
		}
	}
	if slices.Contains(given, "help") || slices.Contains(given, "h") {
		return append(names, "--help"), nil
	}
	return slices.Concat(names, flags, []string{"--"}, rest), nil
}

// dashed returns a flag's name as it is typed.
func dashed(name string) string { return "--"[:min(len(name), 2)] + name }

func findFlag(command *cli.Command, name string) cli.Flag {
	for _, flag := range command.Flags {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

// takesValue looks in the subcommands too, as a flag may come before its command.
func takesValue(command *cli.Command, name string) bool {
	if flag, ok := findFlag(command, name).(cli.DocGenerationFlag); ok {
		return flag.TakesValue()
	}
	return slices.ContainsFunc(command.Subcommands, func(sub *cli.Command) bool { return takesValue(sub, name) })
}

// exactArgs returns the arguments, which must be the ones named.
func exactArgs(c *cli.Context, names ...string) ([]string, error) {
	switch args := c.Args().Slice(); {
	case len(args) < len(names):
		return nil, usageError(c, "%s is missing", names[len(args)])
	case len(args) > len(names):
		return nil, usageError(c, "%q is one argument too many", args[len(names)])
	default:
		return args, nil
	}
}

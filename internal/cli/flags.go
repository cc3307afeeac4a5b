package cli

import (
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
)

// These are the flags that several commands share.

func boolFlag(name, usage string, aliases ...string) cli.Flag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, DisableDefaultText: true}
}

// listFlag is named once in the help. Twice would push every description off the screen.
type listFlag struct{ *cli.StringSliceFlag }

func (f listFlag) String() string {
	return (&cli.StringFlag{Name: f.Name, Aliases: f.Aliases, Usage: f.Usage}).String()
}

func notNegative[N int | int64](name string) func(*cli.Context, N) error {
	return func(c *cli.Context, value N) error {
		if value < 0 {
			return usageError(c, "--%s cannot be negative", name)
		}
		return nil
	}
}

func topFlag() cli.Flag {
	return &cli.IntFlag{Name: "top", Value: 10, Usage: "show the first `N` of each ranking", Action: notNegative[int]("top")}
}

// readFlags are the flags of every command that only reads.
func readFlags(own ...cli.Flag) []cli.Flag {
	return slices.Concat(own, []cli.Flag{walDirFlag(), liveFlag()}, inputFlags(), []cli.Flag{formatFlag()})
}

// inputFlags say how to open an archive or a repo.
func inputFlags() []cli.Flag {
	return append(repoFlags(), &cli.StringFlag{Name: "max-unpacked-size", Usage: "let an archive unpack to `SIZE`", DefaultText: "32GiB, and less for a tiny archive"})
}

func walDirFlag() cli.Flag {
	return &cli.StringFlag{Name: "wal-dir", Usage: "the WAL is in `DIR`, as with etcd's flag of this name"}
}

func liveFlag() cli.Flag {
	return boolFlag("live", "read one moment of a member that is running")
}

func valuesFlag() cli.Flag {
	return boolFlag("values", "show values, not just their sizes")
}

func keyPrefixFlag() cli.Flag {
	return &cli.StringFlag{Name: "prefix", Usage: "only the keys that start with `PREFIX`"}
}

// changeFlags are the flags of every command that changes a data dir.
func changeFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		yesFlag(), dryRunFlag(),
		boolFlag("restart", "stop etcd's static pod or systemd unit first; afterwards start it, and wait until it serves"),
		&cli.DurationFlag{Name: "wait", Value: 3 * time.Minute, Usage: "with --restart, give each stop and start `DURATION`"},
		walDirsFlag(),
		&cli.StringFlag{Name: "journal-dir", Usage: "keep the undo journal in `DIR`, not in the data dir"},
		formatFlag(),
	)
}

func yesFlag() cli.Flag { return boolFlag("yes", "apply the plan without asking", "y") }

func dryRunFlag() cli.Flag { return boolFlag("dry-run", "print the plan and change nothing") }

func walDirsFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "wal-dir", Usage: "the WAL is in `DIR`; give one for each data dir, in order"}
}

func allStoppedFlag() cli.Flag {
	return boolFlag("all-stopped", "state that the members not given are stopped, and get the same change")
}

func dropV2Flag() cli.Flag {
	return boolFlag("drop-v2", "drop the keys of the v2 API, after exporting them as JSON")
}

func targetFlag() cli.Flag {
	return &cli.StringFlag{Name: "target", Usage: "the etcd release `V`, such as 3.5 or 3.5.21"}
}

func peerFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "peer", Usage: "a member on another host, as a `REPORT` from inspect --digests -w json"}
}

func sourcesFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "from", Usage: "take what is missing from the backup, folder of backups, repo or other member at `PATH`; may be repeated"}
}

// formatFlag is -w. Beside table and json it accepts the extra formats given.
func formatFlag(extra ...string) cli.Flag {
	formats := append([]string{"table", "json"}, extra...)
	return &cli.StringFlag{
		Name: "write-out", Aliases: []string{"w"}, Value: "table", Usage: "output `FORMAT`: " + strings.Join(formats, ", "),
		Action: func(c *cli.Context, format string) error {
			if !slices.Contains(formats, format) && format != "simple" { // etcdctl's name for its default
				return usageError(c, "there is no output format %q", format)
			}
			return nil
		},
	}
}

func wantsJSON(c *cli.Context) bool { return c.String("write-out") == "json" }

// withYAML makes the -w among flags accept yaml, and sets its default.
func withYAML(byDefault string, flags []cli.Flag) []cli.Flag {
	format := formatFlag("yaml").(*cli.StringFlag)
	format.Value = byDefault
	flags[slices.IndexFunc(flags, func(flag cli.Flag) bool { return flag.Names()[0] == format.Name })] = format
	return flags
}

func wantsYAML(c *cli.Context) bool { return c.String("write-out") == "yaml" }

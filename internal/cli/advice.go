package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// flagAdvice names the flag that gets past a refusal. The library knows of no flags.
var flagAdvice = map[refusal.Code]string{
	refusal.NoWAL:           "If etcd runs with --wal-dir, give the same here",
	refusal.V2Keys:          "To drop the v2 keys, after an export as JSON, pass --drop-v2",
	refusal.MembersMissing:  "Give their data dirs (HOST:DIR) or --peer reports too, or stop them all, pass --all-stopped, and run the same command on each",
	refusal.ReportsNeeded:   "Give their data dirs or --peer reports too; --all-stopped is not enough",
	refusal.DirsNeeded:      "Give their data dirs too, as HOST:DIR if they are on other hosts",
	refusal.TooFarBehind:    "To leave it out, pass --without NAME",
	refusal.OtherCluster:    "If it is the same cluster after a restore, pass --after-restore",
	refusal.BehindRepo:      "If the cluster really went back, pass --after-restore",
	refusal.MovedOn:         "`undo --discard` drops the journal",
	refusal.AddressesNeeded: "Give --peer-urls NAME=URL,... with one for each member, in their order",
	refusal.SourceUnclear:   "Name the one that you want with --from, and no other",
	refusal.Unproved:        "To take it on your word, pass --accept-unproved",
	refusal.Lossy:           "To write it anyway, pass --accept-loss",
	refusal.NeedsSource:     "To give a backup or another member, see --from",
	refusal.OutOfReach:      "To give a backup or another member, see --from",
}

// withAdvice adds to an error what the user of the command can do about it.
func withAdvice(c *cli.Context, err error) error {
	refused, ok := errors.AsType[*refusal.Error](err)
	switch {
	case errors.Is(err, change.ErrNotADataDir):
		return fmt.Errorf("%w (see `downgrade --output` and `recover`)", err)
	case errors.Is(err, change.ErrNoWAL):
		return fmt.Errorf("%w; if the WAL is kept elsewhere, name it with --wal-dir", err)
	case !ok:
		return err
	}
	advice := flagAdvice[refused.Code]
	if strings.HasSuffix(advice, "--from") && c.IsSet("from") {
		advice = ""
	}
	if refused.Code == refusal.DirsNeeded && findFlag(c.Command, "without") != nil {
		advice += ". If one is lost for good, name it with --without"
	}
	if refused.Code == refusal.OtherRelease && c.Command.Name == "restore" && !c.IsSet("target") {
		advice = "To lower the stored versions, pass --target"
	}
	if errors.As(err, new(*job.Interrupted)) {
		advice = ""
	}
	switch {
	case refused.Lines:
		if advice != "" {
			refused.Reason += "\n" + advice + "."
		}
		refused.Reason += "\n" + refused.Runbook
		return err
	case advice == "":
		return err
	case strings.HasSuffix(refused.Reason, "."):
		return fmt.Errorf("%w %s", err, advice)
	}
	return fmt.Errorf("%w. %s", err, advice)
}

func verifyCommandLine(m *datadir.Member) string {
	return text.Command(append([]string{"verify"}, m.Args()...)...)
}

package cli

import (
	"fmt"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/repo"
)

func s3EndpointFlag() cli.Flag {
	return &cli.StringFlag{Name: "s3-endpoint", Usage: "an s3:// repo is at `URL`, not at Amazon"}
}

func identityFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "identity", Usage: "open an encrypted repo with the age or ssh key in `FILE`; may be repeated"}
}

func retentionFlags() []cli.Flag {
	tier := func(name, periods string) cli.Flag {
		return &cli.IntFlag{Name: name, Usage: "also keep one moment of each of `N` earlier " + periods, Action: notNegative[int](name)}
	}
	return []cli.Flag{
		&cli.StringFlag{Name: "keep", Usage: "prune to every moment of the last `DURATION`, such as 48h or 7d"},
		tier("keep-daily", "days"), tier("keep-weekly", "weeks"), tier("keep-monthly", "months"),
	}
}

func retentionOf(c *cli.Context, least time.Duration) (keep repo.Retention, err error) {
	keep = repo.Retention{Daily: c.Int("keep-daily"), Weekly: c.Int("keep-weekly"), Monthly: c.Int("keep-monthly")}
	if keep != (repo.Retention{}) && !c.IsSet("keep") {
		return keep, usageError(c, "--keep is missing, which says for how long to keep every moment")
	}
	keep.Period, err = durationOf(c, "keep", least)
	return keep, err
}

// repoFlags are those of every command that can read a repo.
func repoFlags() []cli.Flag {
	return []cli.Flag{
		identityFlag(),
		&cli.IntFlag{Name: "span", Usage: "read span `N` of a repo", DefaultText: "the newest that has the moment", Action: notNegative[int]("span")},
		s3EndpointFlag(),
	}
}

const badRecipient = "--recipient takes a public key that begins with age1 or ssh-, or a file of those"

func (a *app) repoOptions(c *cli.Context) (repo.Options, error) {
	options := repo.Options{S3Endpoint: c.String("s3-endpoint"), Hook: a.hook}
	for _, given := range c.StringSlice("recipient") {
		lines := given
		if content, err := os.ReadFile(given); err == nil {
			lines = string(content)
		}
		before := len(options.Recipients)
		for line := range strings.Lines(lines) {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			recipient, err := repo.ParseRecipient(line)
			if err != nil {
				return options, usageError(c, badRecipient)
			}
			options.Recipients = append(options.Recipients, recipient)
		}
		if len(options.Recipients) == before {
			return options, usageError(c, badRecipient)
		}
	}
	for _, path := range c.StringSlice("identity") {
		content, err := os.ReadFile(path)
		identities, parseErr := age.ParseIdentities(strings.NewReader(string(content)))
		if ssh, sshErr := agessh.ParseIdentity(content); sshErr == nil {
			identities, parseErr = []age.Identity{ssh}, nil
		}
		if err != nil && !strings.HasPrefix(path, "AGE-") {
			return options, fmt.Errorf("--identity: %w", err)
		} else if parseErr != nil {
			return options, usageError(c, "--identity takes a file as age-keygen writes it, or an ssh key without a passphrase")
		}
		options.Identities = append(options.Identities, identities...)
	}
	return options, nil
}

func (a *app) repoAt(c *cli.Context, location string) (*repo.Repo, error) {
	options, err := a.repoOptions(c)
	if err != nil {
		return nil, err
	}
	return repo.At(location, options)
}

package cli

import (
	"fmt"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/repo"
)

func s3EndpointFlag() cli.Flag {
	return &cli.StringFlag{Name: "s3-endpoint", Usage: "an s3:// repo is at `URL`, not at Amazon"}
}

// repoFlags are those of every command that can read a repo.
func repoFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "identity", Usage: "open an encrypted repo with the age key in `FILE`; may be repeated"},
		&cli.IntFlag{Name: "span", Usage: "read span `N` of a repo", DefaultText: "the newest that has the moment", Action: notNegative[int]("span")},
		s3EndpointFlag(),
	}
}

func (a *app) repoOptions(c *cli.Context) (repo.Options, error) {
	options := repo.Options{S3Endpoint: c.String("s3-endpoint"), Hook: a.hook}
	for _, given := range c.StringSlice("recipient") {
		content := []byte(given)
		if !strings.HasPrefix(given, "age1") {
			content, _ = os.ReadFile(given) // the message below covers this
		}
		// The error may quote what was given, which could be the secret key.
		recipients, err := age.ParseRecipients(strings.NewReader(string(content)))
		if err != nil {
			return options, usageError(c, "--recipient takes a public key that begins with age1, or a file of those")
		}
		options.Recipients = append(options.Recipients, recipients...)
	}
	for _, path := range c.StringSlice("identity") {
		content, err := os.ReadFile(path)
		identities, parseErr := age.ParseIdentities(strings.NewReader(string(content)))
		if err != nil && !strings.HasPrefix(path, "AGE-") {
			return options, fmt.Errorf("--identity: %w", err)
		} else if parseErr != nil {
			return options, usageError(c, "--identity takes a file as age-keygen writes it")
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

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/text"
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

func (a *app) repoAt(c *cli.Context, location string) (*repo.Repo, error) {
	options := repo.Options{S3Endpoint: c.String("s3-endpoint"), Hook: a.hook}
	for _, given := range c.StringSlice("recipient") {
		content := []byte(given)
		if !strings.HasPrefix(given, "age1") {
			content, _ = os.ReadFile(given) // the message below covers this
		}
		// The error may quote what was given, which could be the secret key.
		recipients, err := age.ParseRecipients(strings.NewReader(string(content)))
		if err != nil {
			return nil, usageError(c, "--recipient takes a public key that begins with age1, or a file of those")
		}
		options.Recipients = append(options.Recipients, recipients...)
	}
	for _, path := range c.StringSlice("identity") {
		content, err := os.ReadFile(path)
		identities, parseErr := age.ParseIdentities(strings.NewReader(string(content)))
		if err != nil && !strings.HasPrefix(path, "AGE-") {
			return nil, fmt.Errorf("--identity: %w", err)
		} else if parseErr != nil {
			return nil, usageError(c, "--identity takes a file as age-keygen writes it")
		}
		options.Identities = append(options.Identities, identities...)
	}
	return repo.At(location, options)
}

func withRepoAdvice(err error) error {
	if errors.Is(err, repo.ErrEncrypted) {
		return fmt.Errorf("%w; give its file with --identity", err)
	}
	return err
}

// openWindow fetches a part of a repo, and says what is worth knowing of it.
func (a *app) openWindow(c *cli.Context, location string, want repo.Want) (*repo.Window, error) {
	r, err := a.repoAt(c, location)
	if err != nil {
		return nil, err
	}
	want.Span = cmp.Or(want.Span, c.Int("span"))
	w, err := r.Open(c.Context, want)
	if err != nil {
		return nil, withRepoAdvice(err)
	}
	for _, note := range w.Notes {
		a.notef("%s", text.Line(note))
	}
	return w, nil
}

// openReplayed returns a repo's state at an index, or with 0 its newest. With keepLog it is like a peer, and otherwise like a backup.
func (a *app) openReplayed(c *cli.Context, location string, want repo.Want, keepLog bool) (*repo.Window, error) {
	w, err := a.openWindow(c, location, want)
	if err != nil {
		return nil, err
	}
	index := want.Index
	if index != 0 {
		index = max(index, w.Member.Backend.ConsistentIndex)
	}
	if err := w.Replay(index, keepLog); err != nil {
		return nil, errors.Join(err, w.Member.Close())
	}
	return w, nil
}

// openRepoBeside opens a --from for a member, which may be nil. It takes the span that the member's log
// confirms. If that has the moment, then the window stands in for the member, whose own files may not reach it.
func (a *app) openRepoBeside(c *cli.Context, location string, m *datadir.Member, want repo.Want) (w *repo.Window, standsIn bool, err error) {
	r, err := a.repoAt(c, location)
	if err != nil {
		return nil, false, err
	}
	want.Span = c.Int("span")
	if m != nil {
		var confirmed int
		if confirmed, standsIn, err = r.SpanOf(c.Context, m, want); err != nil {
			return nil, false, err
		}
		want.Span = cmp.Or(confirmed, want.Span)
	}
	standsIn = standsIn && !want.IsLoose
	if want.IsLoose = true; standsIn || want.ToTheEnd {
		w, err = a.openWindow(c, location, want)
		return w, standsIn, err
	}
	// The engine holds a source against the member's log, so the two must overlap.
	want = repo.Want{Span: want.Span, IsLoose: true}
	if m != nil && m.Log != nil {
		want.Index = min(m.Log.State.Commit, m.Log.Last())
		// Enough to show whether the cluster went on writing without this member.
		const laterEntries = 1000
		want.LogUpTo = m.Log.Last() + laterEntries
	}
	w, err = a.openReplayed(c, location, want, true)
	return w, false, err
}

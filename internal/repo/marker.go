package repo

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
)

// markerName is the file that makes a place a repo. It has the repo's ID, and says to whom it is encrypted.
const markerName = "etcdmend-repo"

// Recipient is a public key of age or of ssh, without its comment.
type Recipient string

// ParseRecipient takes a line as age-keygen prints it, or as a .pub file has it. Its error does not quote that, which could be a secret key.
func ParseRecipient(line string) (Recipient, error) {
	words := strings.Fields(line)
	r := Recipient(strings.Join(words[:min(len(words), 2)], " "))
	if _, err := r.key(); err != nil {
		return "", errors.New("it is no public key of age or ssh")
	}
	return r, nil
}

func (r Recipient) key() (age.Recipient, error) {
	if strings.HasPrefix(string(r), "ssh-") {
		return agessh.ParseRecipient(string(r))
	}
	keys, err := age.ParseRecipients(strings.NewReader(string(r)))
	if err != nil {
		return nil, err
	}
	return keys[0], nil
}

func asSet(recipients []Recipient) []Recipient {
	return slices.Compact(slices.Sorted(slices.Values(recipients)))
}

// digestOf tells one set of recipients from another. It is empty for none.
func digestOf(recipients []Recipient) string {
	if len(recipients) == 0 {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, recipients)))
}

func (r *Repo) isNone() error {
	return fmt.Errorf("%s is no repo. Is it mounted? `etcdmend repo init` makes a new one", r.Location)
}

// Init makes a repo, which is encrypted if there are recipients. It also gives a repo that has lost its marker a new one.
func (r *Repo) Init(ctx context.Context) error {
	if err := r.store.prepare(); err != nil {
		return err
	}
	names, err := r.store.list(ctx, "")
	if err != nil {
		return err
	}
	marker := header{Name: markerName, Repo: rand.Text(), Recipients: asSet(r.Recipients), Encrypted: len(r.Recipients) > 0}
	old, err := r.readHeader(ctx, markerName, "")
	switch {
	case err == nil:
		return r.requireRecipientsOf(old, true)
	case !isBroken(err):
		return err
	case len(inventoryOf(names).spanNumbers(nil)) > 0:
		spans, err := r.spans(ctx)
		if err != nil {
			return err
		}
		if last := spans[len(spans)-1]; last.ID != "" && last.end.Encrypted != marker.Encrypted {
			return r.requireRecipientsOf(last.end, true)
		}
	case len(names) > 0 && !slices.Contains(names, markerName):
		return refusal.New(refusal.OutputExists, "%s has other files in it, such as %s; a repo needs a folder of its own", r.Location, text.Word(names[0]))
	}
	return r.write(ctx, marker, replacing, nil)
}

// requireRecipientsOf holds the recipients that the user gave against a marker's. Unless they are a choice, none means the marker's own.
func (r *Repo) requireRecipientsOf(marker header, isChoice bool) error {
	isGiven, isRecorded := len(r.Recipients) > 0, len(marker.Recipients) > 0
	switch {
	case isGiven && !marker.Encrypted:
		return refusal.New(refusal.OtherEncryption, "%s is not encrypted; `etcdmend repo rekey` encrypts what is saved from now on", r.Location)
	case !isGiven && marker.Encrypted && (isChoice || !isRecorded):
		return refusal.New(refusal.OtherEncryption, "%s is encrypted, so this needs a recipient", r.Location)
	case isGiven && isRecorded && !slices.Equal(asSet(r.Recipients), marker.Recipients):
		return refusal.New(refusal.OtherEncryption, "%s is encrypted to other recipients. After a `repo rekey`, give the saver the new ones", r.Location)
	}
	return nil
}

// readMarker takes a damaged one for none.
func (r *Repo) readMarker(ctx context.Context) (header, error) {
	marker, err := r.readHeader(ctx, markerName, "")
	if isBroken(err) {
		return marker, r.isNone()
	}
	return marker, err
}

// Rekey changes the recipients. Each saver then goes on in a new span, so that every moment opens with one key.
func (r *Repo) Rekey(ctx context.Context) error {
	marker, err := r.readMarker(ctx)
	if err != nil {
		return err
	}
	marker.Repo, marker.Recipients, marker.Encrypted = cmp.Or(marker.Repo, rand.Text()), asSet(r.Recipients), true
	return r.write(ctx, marker, replacing, nil)
}

// attach reads the marker that the saver then holds each of its writes against.
func (s *saver) attach(ctx context.Context) error {
	r := s.repo
	marker, err := r.readMarker(ctx)
	if err == nil {
		err = r.requireRecipientsOf(marker, false)
	}
	if err == nil && marker.format < Format {
		marker, err = r.completeMarker(ctx, marker)
	}
	if err != nil {
		return err
	}
	if isFirst := s.marker.Name == ""; isFirst {
		s.marker = marker
		return s.warnOfRaces(ctx)
	}
	if marker.Repo != s.marker.Repo || (s.marker.Encrypted && !marker.Encrypted) {
		return fmt.Errorf("%s is not the repo that it was. If that is meant, restart the saver", r.Location)
	}
	s.marker = marker
	return nil
}

// completeMarker is for one of format 1, which may have no ID or recipients. Every saver comes to the same ID.
func (r *Repo) completeMarker(ctx context.Context, marker header) (header, error) {
	first, err := r.readHeader(ctx, spanFolder(1)+"/span", "")
	if err != nil && !isBroken(err) {
		return marker, err
	}
	marker.Repo = cmp.Or(marker.Repo, first.ID, rand.Text())
	if len(marker.Recipients) == 0 {
		marker.Recipients = asSet(r.Recipients)
	}
	return marker, r.write(ctx, marker, replacing, nil)
}

func (s *saver) warnOfRaces(ctx context.Context) error {
	err := s.repo.write(ctx, s.marker, onlyIfAbsent, nil)
	if b, isBucket := s.repo.store.(*bucket); err == nil || (isBucket && b.lacksConditions.Load()) {
		s.Say("this server does not honour If-None-Match, so run only one saver on the repo")
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// requireSameRepo comes before each write, as a mount may have come or gone, or the recipients have changed.
func (s *saver) requireSameRepo(ctx context.Context) error {
	marker, err := s.repo.readMarker(ctx)
	if err == nil && (marker.Repo != s.marker.Repo || !slices.Equal(marker.Recipients, s.marker.Recipients)) {
		return errLookAgain
	}
	return err
}

// write stores a file of the saver's. body may be nil.
func (s *saver) write(ctx context.Context, h header, mode putMode, body *body) error {
	if err := s.requireSameRepo(ctx); err != nil {
		return err
	}
	h.Encrypted = s.marker.Encrypted
	return s.repo.write(ctx, h, mode, body)
}

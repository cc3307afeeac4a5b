package repo_test

import (
	"bytes"
	"errors"
	"testing"

	"filippo.io/age"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
)

// newKey returns the options of a saver, and those of a reader.
func newKey(t *testing.T) (saver, reader repo.Options) {
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return repo.Options{Recipients: []age.Recipient{identity.Recipient()}}, repo.Options{Identities: []age.Identity{identity}}
}

func TestOnlyRestoringNeedsTheIdentity(t *testing.T) {
	saver, reader := newKey(t)
	_, stranger := newKey(t)
	saved := twoBases(t, saver)
	for _, name := range saved.basesAndChunks() {
		body := bytes.SplitN(saved.read(name), []byte("\n"), 3)[2]
		equal(t, name+" is an age file", bytes.HasPrefix(body, []byte("age-encryption.org/")), true)
	}
	equal(t, "the lost entries", saved.copyFor(t, reader).lost(), nil)
	equal(t, "a stranger is turned away", errors.Is(saved.copyFor(t, stranger).restore(lastEntry), repo.ErrEncrypted), true)

	keyless := saved.copyFor(t, repo.Options{})
	equal(t, "a reader with no key is turned away", errors.Is(keyless.restore(lastEntry), repo.ErrEncrypted), true)
	_, err := keyless.Prune(t.Context(), 0, false)
	must(t, err)
	equal(t, "the spans", keyless.extents(), []extent{{1, 1, 52, lastEntry}})
	keyless.flipInBody(chunk57)
	equal(t, "the findings", keyless.findings(), map[string]verify.ID{chunk57: repo.PieceDamaged})
	// Damage is not taken for a wrong key.
	equal(t, "the lost entries", keyless.copyFor(t, reader).lost(), []uint64{44, 46, 50, lastEntry})
}

func TestRepoIsEncryptedThroughoutOrNotAtAll(t *testing.T) {
	encrypting, _ := newKey(t)
	for name, c := range map[string]struct{ first, second repo.Options }{
		"encrypted, then plain": {first: encrypting},
		"plain, then encrypted": {second: encrypting},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRepo(t, c.first)
			must(t, r.save(memberAt(t, 44), withoutBase))
			other := repoAt(t, r.Location, c.second)
			equal(t, "the refusal", refusal.CodeOf(other.save(memberAt(t, 48), withoutBase)), refusal.OtherEncryption)
			r.remove("etcdmend-repo")
			equal(t, "the refusal without a marker", refusal.CodeOf(other.save(memberAt(t, 48), withoutBase)), refusal.OtherEncryption)
			equal(t, "the files", r.basesAndChunks(), []string{base44})
		})
	}
}

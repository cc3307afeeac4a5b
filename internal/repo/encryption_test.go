package repo_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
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
	return repo.Options{Recipients: []repo.Recipient{repo.Recipient(identity.Recipient().String())}}, repo.Options{Identities: []age.Identity{identity}}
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
	_, err := keyless.Prune(t.Context(), repo.Retention{}, false)
	must(t, err)
	equal(t, "the spans", keyless.extents(), []extent{{1, 1, 52, lastEntry}})
	keyless.flipInBody(chunk57)
	equal(t, "the findings", keyless.findings(), map[string]verify.ID{chunk57: repo.PieceDamaged})
	// Damage is not taken for a wrong key.
	equal(t, "the lost entries", keyless.copyFor(t, reader).lost(), []uint64{44, 46, 50, lastEntry})
}

func TestSaverEncryptsToTheReposRecipientsOrNotAtAll(t *testing.T) {
	own, reader := newKey(t)
	other, _ := newKey(t)
	for _, made := range []repo.Options{own, {}} {
		r := newRepo(t, made)
		stranger := repoAt(t, r.Location, other)
		equal(t, "the refusal", refusal.CodeOf(stranger.save(memberAt(t, 44), withoutBase)), refusal.OtherEncryption)
		equal(t, "that of a second init", refusal.CodeOf(stranger.Init(t.Context())), refusal.OtherEncryption)
		must(t, repoAt(t, r.Location, repo.Options{}).save(memberAt(t, 44), withoutBase))
		must(t, r.copyFor(t, reader).restore(44))
		equal(t, "a key is needed", errors.Is(r.restore(44), repo.ErrEncrypted), made.Recipients != nil)
	}
}

func TestEveryMomentOpensWithOneKeyAfterRekey(t *testing.T) {
	first, firstReader := newKey(t)
	second, secondReader := newKey(t)
	r := newRepo(t, repo.Options{})
	for i, keys := range []repo.Options{{}, first, second} {
		if i > 0 {
			must(t, repoAt(t, r.Location, keys).Rekey(t.Context()))
		}
		must(t, r.save(memberAt(t, uint64(44+6*i)), withoutBase))
		must(t, r.save(memberAt(t, uint64(46+6*i)), withoutBase))
	}
	equal(t, "the spans", r.extents(), []extent{{1, 1, 44, 46}, {2, 1, 50, 52}, {3, 1, 56, 58}})
	must(t, r.restore(46))
	must(t, r.copyFor(t, firstReader).restore(52))
	must(t, r.copyFor(t, secondReader).restore(58))
	equal(t, "the old key is of no use", errors.Is(r.copyFor(t, firstReader).restore(58), repo.ErrEncrypted), true)
	equal(t, "a saver that insists on it", refusal.CodeOf(repoAt(t, r.Location, first).save(memberAt(t, lastEntry), withoutBase)), refusal.OtherEncryption)
}

func TestOnlyInitMakesARepo(t *testing.T) {
	r := repoAt(t, t.TempDir(), repo.Options{})
	err := r.save(memberAt(t, 44), withoutBase)
	equal(t, "the error names the command", strings.Contains(fmt.Sprint(err), "repo init"), true)
	files, _ := os.ReadDir(r.Location)
	equal(t, "the files", len(files), 0)

	encrypting, reader := newKey(t)
	r = twoBases(t, encrypting)
	r.remove("etcdmend-repo")
	equal(t, "a plain marker is refused", refusal.CodeOf(repoAt(t, r.Location, repo.Options{}).Init(t.Context())), refusal.OtherEncryption)
	must(t, r.Init(t.Context()))
	equal(t, "the findings", r.findings(), map[string]verify.ID{})
	must(t, r.copyFor(t, reader).restore(lastEntry))
}

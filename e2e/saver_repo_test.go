package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// savedInRounds has a base, two chunks, a second base and a third chunk. It returns the moment after each save.
func savedInRounds(t *testing.T, a archive) (m *etcdtest.Member, moments []moment) {
	m = etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	for round, baseEvery := range []string{"1h", "1h", "1ms", "1h"} {
		m.Fill(fmt.Sprint("/round-", round, "/"), 3, 8)
		m.Put("/secret", fmt.Sprint("private-value-", round))
		made := moment{Data: m.State().Data}
		awaitDB(t, m, made.Revision)
		mustExit(t, exitFine, a.command("save", "--base-every", baseEvery, m.Dir)...)
		made.at = time.Now()
		moments = append(moments, made)
	}
	return m, moments
}

// awaitDB waits until the db file has a revision. etcd commits a write a moment after it answers.
func awaitDB(t *testing.T, m *etcdtest.Member, revision int64) {
	t.Helper()
	etcdtest.Eventually(t, "the db has the write", func() bool {
		return strings.Contains(run("inspect", "--live", "-w", "json", m.Dir).stdout, fmt.Sprintf(`"revision":%d,`, revision))
	})
}

func (a archive) files() (names []string) {
	must(a.t, fs.WalkDir(os.DirFS(a.location), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(name, "savers/") {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func (a archive) copyFor(t *testing.T) archive {
	copied := archive{t: t, location: t.TempDir()}
	must(t, os.CopyFS(copied.location, os.DirFS(a.location)))
	return copied
}

// restores says for each moment whether the repo gives it, and fails the test if it gives anything else.
func (a archive) restores(moments []moment) (outcomes string) {
	for _, want := range moments {
		r := run("db", "hash", "-w", "json", fmt.Sprint("--rev=", want.Revision), a.location)
		if r.exit == exitFine && !strings.Contains(r.stdout, fmt.Sprintf(`"hash":%d,`, want.Hash)) {
			a.t.Fatalf("revision %d had the hash %d: %s", want.Revision, want.Hash, r)
		}
		outcomes += map[bool]string{true: "y", false: "n"}[r.exit == exitFine]
	}
	return outcomes
}

func TestVerifyFindsEachDamagedOrMissingFile(t *testing.T) {
	t.Parallel()
	sound := newArchive(t)
	_, moments := savedInRounds(t, sound)
	sound.requireShape("span 1 of 1")
	// The files are two bases, the head, three chunks, the span's own and the marker.
	want := []string{"nnyy", "yyyy", "yyyy", "ynyy", "yyyy", "yyyn", "yyyy", "yyyy"}
	names := sound.files()
	if len(names) != len(want) {
		t.Fatalf("the repo has %q", names)
	}
	for i, name := range names {
		content, err := os.ReadFile(filepath.Join(sound.location, name))
		must(t, err)
		flipped := func(at int) []byte { return slices.Concat(content[:at], []byte{^content[at]}, content[at+1:]) }
		for how, broken := range map[string][]byte{"header": flipped(100), "end": flipped(len(content) - 40), "empty": {}, "gone": nil} {
			t.Run(name+" "+how, func(t *testing.T) {
				a := sound.copyFor(t)
				path := filepath.Join(a.location, name)
				if must(t, os.Remove(path)); broken != nil {
					must(t, os.WriteFile(path, broken, 0o600))
				}
				got := a.restores(moments)
				r := run("verify", a.location)
				// Only the head may be absent, as it is after a saver's death.
				if isNeeded := broken != nil || filepath.Base(name) != "head"; isNeeded && (r.exit != exitProblem || !strings.Contains(r.stdout, name)) {
					t.Errorf("the file is not named: %s", r)
				}
				if strings.Contains(got, "n") && !strings.Contains(r.stdout, "costs the moments from") {
					t.Errorf("the moments restore as %s, but: %s", got, r)
				}
				// Where a header is lost, a revision may be known to lie only somewhere in the log.
				for j := range got {
					if got[j] == 'n' && want[i][j] == 'y' {
						t.Errorf("the moments restore as %s, want %s", got, want[i])
					}
				}
			})
		}
	}
}

func TestSaveAndPruneDieAtEachWrite(t *testing.T) {
	t.Parallel()
	sound := newArchive(t)
	m, moments := savedInRounds(t, sound)
	m.Put("/later", "value")
	moments = append(moments, moment{Data: m.State().Data})
	m.Stop()
	for name, c := range map[string]struct {
		start       func(*testing.T) archive
		args        []string
		kept, final string
	}{
		"first save": {newArchive, []string{"save", m.Dir}, "", "nnnny"},
		"later save": {sound.copyFor, []string{"save", "--base-every=1ms", m.Dir}, "yyyy", "yyyyy"},
		"prune":      {sound.copyFor, []string{"prune", "--keep=0s"}, "..yy", "nnyyn"},
	} {
		for position, finished := 0, false; !finished; position++ {
			a := c.start(t)
			command := a.command(c.args[0], c.args[1:]...)
			finished = true
			kill := mishap{lasting: true}.at(position)
			runHooked(func(op, path string) error {
				err := kill(op, path)
				finished = finished && err == nil
				return err
			}, command...)
			if got := a.restores(moments); !regexp.MustCompile("^" + c.kept).MatchString(got) {
				t.Fatalf("%s, killed at write %d, leaves the moments as %s", name, position, got)
			}
			if len(a.spans()) > 0 {
				mustExit(t, exitFine, "verify", "--deep", a.location)
			}
			mustExit(t, exitFine, command...)
			mustExit(t, exitFine, "verify", "--deep", a.location)
			if got := a.restores(moments); got != c.final {
				t.Fatalf("%s, run again after write %d, leaves the moments as %s", name, position, got)
			}
		}
	}
}

func TestPruneKeepsThePeriod(t *testing.T) {
	t.Parallel()
	a := newArchive(t)
	m, moments := savedInRounds(t, a)
	before := fingerprint(t, a.location)
	requireSays(t, mustExit(t, exitFine, a.command("prune", "--keep=1d")...), "Removed 0 bases and 0 chunks")
	requireSays(t, mustExit(t, exitFine, a.command("prune", "--keep=0s", "--dry-run")...), "would remove 1 base and 2 chunks")
	if !maps.Equal(before, fingerprint(t, a.location)) {
		t.Error("the files changed")
	}
	mustExit(t, exitFine, a.command("prune", "--keep=0s")...)
	m.Put("/later", "value")
	moments = append(moments, moment{Data: m.State().Data})
	mustExit(t, exitFine, a.command("save", m.Dir)...)
	if a.requireShape("span 1 of 1"); a.restores(moments) != "nnyyy" {
		t.Errorf("the moments restore as %s", a.restores(moments))
	}
}

func newIdentity(t *testing.T) (file, recipient string) {
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	file = filepath.Join(t.TempDir(), "key.txt")
	must(t, os.WriteFile(file, []byte("# created: today\r\n"+identity.String()+"\r\n"), 0o600))
	return file, identity.Recipient().String()
}

func TestEncryptedRepo(t *testing.T) {
	t.Parallel()
	a, identity := newEncryptedArchive(t)
	wrong, stranger := newIdentity(t)
	m, moments := savedInRounds(t, a)
	mustExit(t, exitFine, "verify", a.location)
	requireSays(t, mustExit(t, exitCannotRun, "db", "keys", a.location), "--identity")
	requireSays(t, mustExit(t, exitCannotRun, "verify", "--deep", "--identity", wrong, a.location), "is encrypted")
	requireSays(t, mustExit(t, exitProblem, a.command("save", "--recipient", stranger, m.Dir)...), "other recipients")
	if r := mustExit(t, exitCannotRun, a.command("save", "--recipient", identity, m.Dir)...); strings.Contains(r.stderr, "AGE-SECRET") {
		t.Errorf("the key is shown: %s", r)
	}
	mustExit(t, exitFine, a.command("prune", "--keep=1d")...)
	a.requireRestores(etcdtest.V36, moments[1], moments[1].byTime(), evenIfUndecided, "--identity", identity)
}

func TestBackupRunbook(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], archive{t: t, location: filepath.Join(t.TempDir(), "repo")}
	output := filepath.Join(t.TempDir(), "test.db")
	commands := runbook(t, "backup.md", "From nothing to a tested restore", "/backup/etcd", a.location, "/var/lib/etcd", m.Dir, "test.db", output, " &", "")
	mustExit(t, exitFine, commands[0]...)
	etcdtest.StartHelper(t, asProgram(commands[1]...))
	want := a.mark(m)
	for _, command := range commands[2:] {
		mustExit(t, exitFine, command...)
	}
	if got := restoredData(t, etcdtest.V36, output); got.Hash != want.Hash {
		t.Errorf("the backup has %+v", got)
	}
}

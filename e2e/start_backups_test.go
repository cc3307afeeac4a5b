package e2e

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// backupForms are what becomes of a backup on its way to a restore.
var backupForms = map[string]func(backup []byte) []byte{
	"without its hash": func(b []byte) []byte { return b[:len(b)-sha256.Size] },
	"with a changed hash": func(b []byte) []byte {
		return append(slices.Clone(b[:len(b)-1]), ^b[len(b)-1])
	},
	"cut in its hash":     func(b []byte) []byte { return b[:len(b)-5] },
	"with a newline":      func(b []byte) []byte { return append(slices.Clone(b), '\n') },
	"hashed twice":        withHash,
	"cut after the metas": func(b []byte) []byte { return b[:2*pageSize] },
	"cut and hashed anew": func(b []byte) []byte { return withHash(b[:3*pageSize]) },
	"without meta pages": func(b []byte) []byte {
		return withHash(slices.Concat(make([]byte, 2*pageSize), b[2*pageSize:len(b)-sha256.Size]))
	},
}

const pageSize = 4096

func withHash(content []byte) []byte {
	sum := sha256.Sum256(content)
	return slices.Concat(content, sum[:])
}

// TestBackupFormsWithEachEtcdutl holds check against a restore and a start, and follows its remedy.
func TestBackupFormsWithEachEtcdutl(t *testing.T) {
	t.Parallel()
	sound, data := backUp(t, etcdtest.V35)
	content, err := os.ReadFile(sound)
	must(t, err)
	for name, alter := range backupForms {
		for _, release := range minors {
			t.Run(name+" on "+release.Minor(), func(t *testing.T) {
				t.Parallel()
				backup := filepath.Join(t.TempDir(), "backup.db")
				must(t, os.WriteFile(backup, alter(content), 0o600))
				comesBack := func(flags ...string) bool {
					m := etcdtest.Open(t, filepath.Join(t.TempDir(), "restored"))
					args := []string{"snapshot", "restore", backup, "--data-dir", m.Dir, "--name", m.Name, "--initial-cluster", m.Name + "=http://localhost:2380"}
					if _, err := release.TryEtcdutl(t, append(args, flags...)...); err != nil {
						return false
					}
					m.Launch(release)
					defer m.Kill()
					return m.Await(etcdtest.Patience) == etcdtest.Serves && m.State().Hash == data.Hash
				}
				if r := run("check", "--target", string(release), backup); r.exit == exitCannotRun {
					if comesBack("--skip-hash-check") {
						t.Fatalf("the data comes back, but %s", r)
					}
					return
				}
				r := check(t, release, backup)
				needsFlag := slices.ContainsFunc(r.Findings, namesSkipHashCheck)
				hopeless := slices.ContainsFunc(r.Findings, func(f finding) bool { return f.Severity == "error" && !namesSkipHashCheck(f) })
				if plain := comesBack(); plain != (!needsFlag && !hopeless) {
					t.Fatalf("the data comes back: %t, but %s", plain, r)
				}
				if forced := comesBack("--skip-hash-check"); forced == hopeless {
					t.Fatalf("with --skip-hash-check the data comes back: %t, but %s", forced, r)
				}
			})
		}
	}
}

func namesSkipHashCheck(f finding) bool { return strings.Contains(f.Remedy, "--skip-hash-check") }

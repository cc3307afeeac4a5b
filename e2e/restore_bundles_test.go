package e2e

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// bundle returns a folder with copies of some files or folders, by their new names.
func bundle(t *testing.T, sources map[string]string) string {
	dir := t.TempDir()
	for name, source := range sources {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.Rename(etcdtest.Copy(t, source), filepath.Join(dir, name)))
	}
	return dir
}

func tarOf(t *testing.T, dir string) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "bundle.tar"))
	must(t, err)
	archive := tar.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()))
	return file.Name()
}

func TestNewestStateIsTakenWhateverItsForm(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m.Fill("/old/", 10, 100)
	m.Stop()
	oldDir := etcdtest.Copy(t, m.Dir)
	m.Start(etcdtest.V36)
	m.Fill("/monday/", 10, 100)
	monday := saveBackup(t, m)
	m.Fill("/tuesday/", 10, 100)
	tuesday, want := saveBackup(t, m), len(m.State().Keys)
	m.Stop()
	withOldDB := etcdtest.Copy(t, m.Dir)
	must(t, os.Rename(etcdtest.Copy(t, backendPath(etcdtest.Open(t, oldDir))), backendPath(etcdtest.Open(t, withOldDB))))

	withBadPage := damage.Open(t, etcdtest.Copy(t, m.Dir))
	zeroPagesWhere(t, withBadPage, func(_ snapdb.PageID, page []byte) bool { return bytes.Contains(page, []byte("/tuesday/009")) })
	linked := bundle(t, map[string]string{"monday/snapshot.db": monday})
	must(t, errors.Join(os.Symlink(filepath.Dir(tuesday), linked+"/tuesday"), os.Symlink(m.Dir, linked+"/etcd"), os.Symlink(linked, linked+"/loop")))

	for name, sources := range map[string][]string{
		"a linked folder":              {linked},
		"a backup beside one named db": {bundle(t, map[string]string{"db": monday, "host/db": monday, "host/tuesday/snapshot.db": tuesday})},
		"a copy of the data dir":       {bundle(t, map[string]string{"monday.db": monday, "tuesday": m.Dir})},
		"a member with a bad page":     {bundle(t, map[string]string{"old.tar": tarOf(t, oldDir), "monday.db": monday, "tuesday.tar": tarOf(t, withBadPage.Path)})},
		"a subfolder named snap":       {bundle(t, map[string]string{"monday.db": monday, "host/snap/tuesday.db": tuesday})},
		"a backup named db":            {bundle(t, map[string]string{"monday/snapshot.db": monday, "tuesday/db": tuesday})},
		"a backup beside a member":     {bundle(t, map[string]string{"monday/snapshot.db": monday, "tuesday/snapshot.db": tuesday, "tuesday/member": oldDir + "/member"})},
		"the log of a packed member":   {tarOf(t, withOldDB), monday},
	} {
		t.Run(name, func(t *testing.T) {
			fresh := m.At(t, filepath.Join(t.TempDir(), "new"))
			flags := []string{"--peer-urls", peerURLsOf(fresh)}
			for _, source := range sources {
				flags = append(flags, "--from", source)
			}
			mustExit(t, exitFine, restoreArgs([]*etcdtest.Member{fresh}, flags...)...)
			fresh.Start(etcdtest.V36)
			defer fresh.Kill()
			if got := len(fresh.State().Keys); got != want {
				t.Errorf("etcd serves %d keys of %d", got, want)
			}
		})
	}
	t.Run("a source whose log alone is ahead", func(t *testing.T) {
		requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", monday, "--from", withOldDB), "has later writes")
	})
	t.Run("a later member that has lost its db", func(t *testing.T) {
		folder := bundle(t, map[string]string{"monday.db": monday, "tuesday/member/wal": m.Dir + "/member/wal"})
		requireSays(t, mustExit(t, exitProblem, "restore", "--dry-run", "--from", folder, oldDir), "tuesday cannot be read as a backup")
	})
	t.Run("a later file that cannot be read", func(t *testing.T) {
		whole, err := os.ReadFile(tuesday)
		must(t, err)
		for name, content := range map[string]string{
			"tuesday.db.gz": "\x1f\x8b\x08", "tuesday.db": string(whole[:8192]), "tuesday/etcd.snap": "",
			"tuesday.age": "-----BEGIN AGE ENCRYPTED FILE-----\n" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("secret", 8))) + "\n",
		} {
			folder := bundle(t, map[string]string{"monday.db": monday})
			writeFile(t, folder+"/SHA256SUMS", "text")
			must(t, os.Rename(etcdtest.NewAuthority(t).File, folder+"/ca.crt"))
			must(t, os.MkdirAll(folder+"/empty/member/wal", 0o700))
			cut := writeFile(t, filepath.Join(folder, name), content)
			commands := [][]string{{"recover", "--dry-run", m.Dir}, repairArgs(m.Dir, "--dry-run"), {"restore", "--dry-run", oldDir}}
			for _, args := range commands {
				requireSays(t, mustExit(t, exitProblem, append(args, "--from", folder)...), cut+" cannot be read")
			}
			must(t, os.Chtimes(cut, time.Time{}, time.Now().AddDate(0, 0, -1)))
			for _, args := range commands {
				mustExit(t, exitFine, append(args, "--from", folder)...)
			}
		}
	})
	t.Run("an archive with both", func(t *testing.T) {
		both := tarOf(t, bundle(t, map[string]string{"snapshot.db": tuesday, "kubeadm-backup/etcd": oldDir}))
		requireSays(t, mustExit(t, exitCannotRun, "recover", "--dry-run", both), "more than one member or backup")
	})
	t.Run("a member with a journal", func(t *testing.T) {
		folder := bundle(t, map[string]string{"monday.db": monday, "tuesday": m.Dir})
		must(t, os.Truncate(folder+"/tuesday/member/snap/db", 8192))
		mustExit(t, exitFine, "restore", "--yes", folder+"/tuesday")
		mustExit(t, exitFine, "verify", folder)
	})
	t.Run("a gate after a restore that was killed", func(t *testing.T) {
		fresh := m.At(t, t.TempDir())
		args := restoreArgs([]*etcdtest.Member{fresh}, "--peer-urls", peerURLsOf(fresh), "--from", tuesday)
		for position := 0; !change.HasStagedFiles(fresh.Dir); position++ {
			if r := runHooked(mishap{lasting: true}.at(position), args...); r.exit == exitFine {
				t.Fatalf("no kill leaves a staged file: %s", r)
			}
		}
		requireSays(t, mustExit(t, exitProblem, "check", "--allow-empty", fresh.Dir), "dir.unfinished-change")
		mustExit(t, exitFine, args...)
		mustExit(t, exitFine, "check", "--allow-empty", fresh.Dir)
	})
	t.Run("onto files that etcd would not find", func(t *testing.T) {
		flat := bundle(t, map[string]string{"data": oldDir + "/member"}) + "/data"
		requireSays(t, mustLeaveAlone(t, flat, exitProblem, "restore", "--yes", "--from", tuesday, flat), "a folder named member")
	})
}

func TestRestoreRefusesAMemberThatWouldDropTheOthers(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 2)
	backup := saveBackup(t, c.Members[0])
	c.Stop()
	root := bundle(t, map[string]string{"var/lib/etcd": c.Members[0].Dir})
	restoreWith := func(exit int, flags ...string) result {
		writeFile(t, root+"/etc/kubernetes/etcd.yaml", manifestOf(etcdtest.V36, "/var/lib/etcd", flags...))
		return runOnHost(t, root, exit, "restore", "--yes", "--from", backup, ":", c.Members[1].Dir)
	}
	requireSays(t, restoreWith(exitProblem, "--force-new-cluster"), "force-new-cluster")
	restoreWith(exitFine)
}

func TestFolderOfAClusterThatMovedToOtherHosts(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	first := c.Members[0]
	first.Fill("/monday/", 10, 100)
	monday := saveBackup(t, first)
	second := c.Join(etcdtest.V36)
	c.Join(etcdtest.V36) // so that those who stay can elect a leader
	c.Remove(first)
	second.Fill("/tuesday/", 10, 100)
	folder := bundle(t, map[string]string{"monday.db": monday, "tuesday.db": saveBackup(t, second)})
	c.Stop()

	fresh := first.At(t, filepath.Join(t.TempDir(), "new"))
	mustExit(t, exitFine, restoreArgs([]*etcdtest.Member{fresh}, "--peer-urls", peerURLsOf(fresh), "--from", folder)...)
	if fresh.Start(etcdtest.V36); len(fresh.State().Keys) != 20 {
		t.Errorf("etcd serves %d keys of 20", len(fresh.State().Keys))
	}
}

func TestRestoreSaysThatItLeavesOutV2Keys(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 1, enableV2)
	c.Members[0].HTTP(http.MethodPut, "/v2/keys/network", "value=1")
	backup := saveBackup(t, c.Members[0])
	c.Stop()
	requireSays(t, mustExit(t, exitFine, restoreArgs(c.Members, "--dry-run", "--from", backup)...), "has used the v2 API")
}

func TestFolderWithAnotherClusterOnAFormerHost(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 2)
	c.Members[0].Fill("/prod/", 3, 100)
	prod := saveBackup(t, c.Members[0])
	c.Stop()
	staging := c.Members[1].At(t, filepath.Join(t.TempDir(), "staging"))
	staging.Start(etcdtest.V36, "--initial-cluster="+peerURLsOf(staging), "--initial-cluster-token=staging")
	staging.Fill("/staging/", 10, 100)
	folder := bundle(t, map[string]string{"prod.db": prod, "staging.db": saveBackup(t, staging)})
	staging.Kill()
	for _, dir := range []string{c.Members[0].Dir, t.TempDir()} {
		args := []string{"restore", "--dry-run", "--peer-urls", peerURLsOf(c.Members[0]), dir, "--from"}
		requireSays(t, mustExit(t, exitProblem, append(args, folder)...), "staging.db is further on")
		mustExit(t, exitFine, append(args, folder+"/prod.db")...)
	}
}

func TestBackupFromAfterARestoreOutdatesItsOrigin(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	m.Fill("/monday/", 10, 100)
	monday := saveBackup(t, m)
	m.Kill()
	restored := restore(t, etcdtest.V36, monday)
	restored.Start(etcdtest.V36)
	restored.Members[0].Fill("/tuesday/", 10, 100)
	tuesday := saveBackup(t, restored.Members[0])
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", monday, "--from", tuesday), "restored from this backup")
	mustExit(t, exitFine, "recover", "--dry-run", tuesday, "--from", monday)
}

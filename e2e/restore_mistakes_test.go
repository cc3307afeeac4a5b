package e2e

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Two members start again on empty disks, and form an empty cluster with the old IDs and a higher term.
func TestRestoreDoesNotPreferAnEmptyCluster(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	survivor := c.Members[0]
	survivor.Fill("/data/", 30, 10)
	old := killed(c).state
	for _, m := range c.Members[1:] {
		must(t, os.RemoveAll(m.Dir))
	}
	for range 3 {
		c.Stop()
		c.Members[1].Launch(etcdtest.V36)
		c.Members[2].Start(etcdtest.V36)
		c.Members[1].Put("/new", "value")
	}
	requireSays(t, mustLeaveAlone(t, survivor.Dir, exitProblem, replaceArgs(c.Members[1], survivor)...), "the cluster only at 4")
	c.Stop()
	requireSays(t, mustLeaveAlone(t, survivor.Dir, exitProblem, restoreArgs(c.Members, "--accept-loss")...), "do not have one history", "--from")
	allNamed := []string{"--from", survivor.Dir, "--from", c.Members[1].Dir, "--from", c.Members[2].Dir}
	requireSays(t, mustLeaveAlone(t, survivor.Dir, exitProblem, restoreArgs(c.Members, allNamed...)...), "do not have one history")
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", survivor.Dir, "--accept-unproved")...)
	requireRestored(t, c, etcdtest.V36, old.Data, old)
}

func TestRestoreTakesFreshDBsOverAStaleLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	c.Members[2].Stop()
	c.Members[0].Fill("/later/", 10, 10)
	old := stopped(c).state
	for _, m := range c.Members[:2] {
		must(t, os.RemoveAll(m.Dir+"/member/wal"))
		must(t, os.Mkdir(m.Dir+"/member/wal", 0o700))
	}
	mustExit(t, exitFine, restoreArgs(c.Members, "--accept-loss", "--peer-urls", peerURLsOf(c.Members...))...)
	requireRestored(t, c, etcdtest.V36, old.Data, old)
}

func TestRestoreKeepsClustersWithTheSameNamesApart(t *testing.T) {
	t.Parallel()
	c, other, folder := etcdtest.Start(t, etcdtest.V36, 3), etcdtest.Start(t, etcdtest.V36, 3), t.TempDir()
	m, stranger := c.Members, other.Members[2]
	m[0].Fill("/own/", 5, 10)
	stranger.Fill("/other/", 20, 10)
	m[0].SaveBackup(filepath.Join(folder, "prod.db"))
	stranger.SaveBackup(filepath.Join(folder, "staging.db"))
	other.Stop()
	m[2].Stop()
	requireSays(t, mustLeaveAlone(t, stranger.Dir, exitProblem, replaceArgs(m[0], stranger)...), "another cluster")
	old := stopped(c).state

	requireSays(t, mustLeaveAlone(t, stranger.Dir, exitProblem, restoreArgs([]*etcdtest.Member{m[0], m[1], stranger}, "--from", folder)...), "would be left out")
	requireSays(t, mustLeaveAlone(t, m[0].Dir, exitProblem, restoreArgs(m, "--peer-urls", peerURLsOf(m[1], m[2], m[0]))...), "m2 is the name of "+m[1].Dir)
	requireSays(t, mustExit(t, exitFine, restoreArgs(m, "--from", folder)...), "Source: "+filepath.Join(folder, "prod.db"))
	requireRestored(t, c, etcdtest.V36, old.Data, old)
}

func TestRestoreDoesNotPassOverABrokenNewestBackup(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	folder := t.TempDir()
	monday, tuesday := filepath.Join(folder, "monday.db"), filepath.Join(folder, "tuesday.db")
	m.SaveBackup(monday)
	m.Fill("/later/", 30, 500)
	whole, err := os.ReadFile(saveBackup(t, m))
	must(t, err)
	packed := gzipped(t, whole)
	// A dry run works beside etcd.
	args := restoreArgs(c.Members, "--dry-run", "--from", folder)
	for _, broken := range [][]byte{nil, whole[:len(whole)/2], packed[:len(packed)/2], append(make([]byte, 8192), whole[8192:]...)} {
		must(t, os.WriteFile(tuesday, broken, 0o600))
		requireSays(t, mustExit(t, exitProblem, args...), tuesday, monday)
		must(t, os.Chtimes(tuesday, time.Time{}, time.Now().Add(-time.Hour)))
		requireSays(t, mustExit(t, exitFine, args...), "Source: "+monday, "takes back 30 writes")
	}
}

func TestRestoreUsesNoRevisionAgainAfterAllDisksAreLost(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	want, backup := m.State().Data, saveBackup(t, m)
	seen := stopped(c).state
	for range 2 {
		must(t, os.RemoveAll(m.Dir))
		mustExit(t, exitFine, restoreArgs(c.Members, "--from", backup)...)
		seen = requireRestored(t, c, etcdtest.V36, want, seen)
	}
	requireSays(t, mustExit(t, exitProblem, restoreArgs(c.Members, "--to-revision=5")...), "cannot be reached")
}

func TestRestoreGoesBackToTheFilesThatItReplaced(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 3)
	old := stopped(c).state
	mustExit(t, exitFine, restoreArgs(c.Members, "--to-revision=5")...)
	c.Start(etcdtest.V36)
	c.Stop()
	refused := mustLeaveAlone(t, m.Dir, exitProblem, restoreArgs(c.Members, "--to-revision=6")...)
	_, flags, _ := strings.Cut(refused.stderr, "before the last restore, give ")
	flags, _, _ = strings.Cut(flags, "\n")
	requireSays(t, mustExit(t, exitFine, restoreArgs(c.Members, wordsOfLine(t, flags)...)...), "Proved whole")
	requireRestored(t, c, etcdtest.V36, old.Data, old)
}

func TestMemberReplaceLeavesARunningMemberAlone(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	peer, m := c.Members[0], c.Members[2]
	m.Stop()
	copied := m.At(t, etcdtest.Copy(t, m.Dir))
	m.Start(etcdtest.V36)
	requireSays(t, mustExit(t, exitProblem, replaceArgs(peer, copied)...), "is running elsewhere")
	m.Stop()
	mustExit(t, exitFine, replaceArgs(peer, m)...)
	requireSays(t, mustExit(t, exitFine, "undo", "--yes", m.Dir), "Run `member replace` again")
	mustExit(t, exitFine, replaceArgs(peer, m)...)
	requireRejoined(t, c, m, etcdtest.V36)
}

func TestRestoreComparesItsBackups(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/config", "replicas=3")
	m.Fill("/data/", 60, 200)
	folder := t.TempDir()
	earlier, later := filepath.Join(folder, "1.db"), filepath.Join(folder, "2.db")
	m.SaveBackup(earlier)
	m.AddUser("alice", "/alice/")
	m.SaveBackup(later)
	m.Put("/last", "value")
	defragment(m)
	c.Stop()
	fresh := m.At(t, filepath.Join(t.TempDir(), "new"))
	restoreFrom := func(flags ...string) []string {
		return restoreArgs([]*etcdtest.Member{fresh}, append(flags, "--peer-urls", peerURLsOf(fresh))...)
	}

	rotten := backendPath(&etcdtest.Member{Dir: withStoredTextChanged(t, m, "replicas=3", "replicas=1")})
	copied := filepath.Join(t.TempDir(), "copied.db")
	must(t, os.Rename(rotten, copied))
	requireSays(t, mustExit(t, exitProblem, restoreFrom("--from", copied, "--from", later)...), "/config")

	now := time.Now() // as a download in parallel leaves them
	must(t, os.Chtimes(later, now, now))
	must(t, os.Chtimes(earlier, now, now))
	mustExit(t, exitFine, restoreFrom("--from", folder)...)
	fresh.Start(etcdtest.V36)
	if users := fresh.State().Users; len(users) != 1 {
		t.Errorf("want the later backup, with its user, but got the users %v", users)
	}
}

// archiveTo saves a stopped member's data dir as a tar file.
func archiveTo(t *testing.T, dir, path string) {
	t.Helper()
	m, err := datadir.OpenContext(t.Context(), dir, datadir.Options{})
	must(t, err)
	defer m.Close()
	var archive bytes.Buffer
	must(t, m.Pack(&archive))
	must(t, os.WriteFile(path, archive.Bytes(), 0o600))
}

func TestRestoreTakesEarlierArchivesOnlyAsEvidence(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/data/", 20, 200)
	origin := saveBackup(t, m)
	m.Fill("/abandoned/", 10, 200)
	m.Stop()
	folder := t.TempDir()
	archiveTo(t, m.Dir, filepath.Join(folder, "1.tar"))
	restoreInPlace(t, etcdtest.V36, m, origin, c.Token())
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Fill("/later/", 60, 200)
	m.Stop()
	ofOneHistory := t.TempDir()
	archiveTo(t, m.Dir, filepath.Join(ofOneHistory, "1.tar"))
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Put("/hit", "a value that no other file has")
	first := purgeableHere(m)
	snapshot, want := saveBackup(t, m), m.State().Keys
	m.Compact()
	defragment(m)
	c.Stop()
	fresh := m.At(t, filepath.Join(t.TempDir(), "new"))
	restoreFrom := func(flags ...string) []string {
		return restoreArgs([]*etcdtest.Member{fresh}, append(flags, "--peer-urls", peerURLsOf(fresh))...)
	}

	d := purgedCopy(t, m, first)
	hit := rowWith(d, snapdb.KeyBucket, "no other file")
	d.Zero(hit.Place, len(hit.Value))
	damaged := filepath.Join(folder, "2.tar")
	archiveTo(t, d.Path, damaged)
	requireSays(t, mustExit(t, exitProblem, restoreFrom("--from", folder)...), "do not have one history")
	must(t, os.Chtimes(filepath.Join(folder, "1.tar"), time.Time{}, time.Now().Add(-time.Hour)))
	requireSays(t, mustExit(t, exitProblem, restoreFrom("--from", folder)...), "Source: "+damaged)

	must(t, os.Rename(snapshot, filepath.Join(ofOneHistory, "2.db")))
	mustExit(t, exitFine, restoreFrom("--from", ofOneHistory)...)
	fresh.Start(etcdtest.V36)
	if got := fresh.State().Keys; len(got) != len(want) {
		t.Errorf("want the %d keys of the later backup, but got %d", len(want), len(got))
	}
}

func TestRestoreDoesNotTakeTheOlderOfTwoBackupsAtOneRevision(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m, folder := c.Members[0], t.TempDir()
	m.Fill("/old/", 40, 10)
	monday, tuesday := filepath.Join(folder, "monday.db"), filepath.Join(folder, "tuesday.db")
	m.SaveBackup(monday)
	m.Stop()
	must(t, os.RemoveAll(m.Dir))
	etcdtest.V36.Etcdutl(t, "snapshot", "restore", monday, "--data-dir", m.Dir, "--name", m.Name, "--initial-cluster-token", c.Token(),
		"--initial-cluster", m.Name+"="+m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL)
	m.Start(etcdtest.V36)
	addPlainBob(m)
	m.SaveBackup(tuesday)
	m.Stop()
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, restoreArgs(c.Members, "--from", folder)...), tuesday+" is later than "+monday)
	mustExit(t, exitFine, restoreArgs(c.Members, "--from", tuesday)...)
}

func TestRestoreWithAMemberThatLostItsDB(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	c.Members[0].Fill("/data/", 10, 10)
	catchUp(c.Members...)
	want := valuesOf(killed(c).state.Data, "/data/")
	removeAll(t, c.Members[2], "snap/db")
	mustExit(t, exitFine, restoreArgs(c.Members)...)
	c.Start(etcdtest.V36)
	if got := valuesOf(c.Members[2].State().Data, "/data/"); !maps.Equal(got, want) {
		t.Errorf("etcd serves %v, not %v", got, want)
	}
}

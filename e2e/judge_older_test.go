package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// In these tests the damaged row is older than the log, so that only a backup or the db itself can show it.

// withOldSnapsPurged keeps the last five .snap files, as etcd does.
func withOldSnapsPurged(d *damage.Dir) *damage.Dir {
	const kept = 5
	snaps := d.SnapFiles()
	d.Remove(snaps[:max(len(snaps)-kept, 0)]...)
	return d
}

func TestKeysLifeIsHeldToAnOlderBackup(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/base/", 12, 8)
	for i := range 5 {
		m.Put("/config/db", fmt.Sprint("old", i))
	}
	m.Compact()
	backup := saveBackup(t, m)
	m.Put("/config/db", "the-new-value")
	m.Put("/other", "x")
	m.Compact()
	defragment(m)
	first := purgeableHere(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}.from(backup)
	sound := purgedCopy(t, m, first)
	q.at(sound.Path).requireGreen(t)
	for name, flip := range map[string]struct {
		before string
		bits   byte
	}{"name": {"/config/", 1}, "create revision": {"/config/db\x10", 2}, "version": {"\x18\x13\x20", 4}} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, sound)
			row := rowWith(d, snapdb.KeyBucket, "the-new-value")
			flipBits(d, row, bytes.Index(row.Value, []byte(flip.before))+len(flip.before), flip.bits)
			q.at(d.Path).requireHarm(t)
			q.at(d.Path).requireHonest(t, "/config/")
		})
	}
}

func TestBackupWithAWrongHashStillContradictsWhereItIsSound(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/base/", 12, 8)
	m.Put("/key", "the-value")
	defragment(m)
	first := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Put("/after", "x")
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)

	content, err := os.ReadFile(backup)
	must(t, err)
	rotten := filepath.Join(t.TempDir(), "rotten.db")
	must(t, os.WriteFile(rotten, bytes.Replace(content, []byte("the-value"), []byte("the-valud"), 1), 0o600))
	q.at(d.Path).from(rotten).requireGreen(t)

	etcdtest.V36.Etcdutl(t, "hashkv", backup) // which writes to the file
	q.at(d.Path).from(backup).requireGreen(t)
	flipStoredValue(d, "the-value")
	q.at(d.Path).requireHarm(t)
	q.at(d.Path).from(backup).requireHonest(t, "/key")
}

func TestBackupOfARestoreThatThePurgeHasHidden(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		token string
		// keys puts the backup's index inside the new log, or beyond it.
		keys int
	}{"old IDs, and a low index": {"", 40}, "old IDs, and a high index": {"", 150}, "new IDs": {"other", 150}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := old.Members[0]
			m.Put("/key", "the-value")
			m.Fill("/base/", c.keys, 8)
			m.Grant(7)
			backup := saveBackup(t, m)
			m.Stop()
			restoreInPlace(t, etcdtest.V36, m, backup, old.Token()+c.token)
			m.Start(etcdtest.V36, frequentSnapshots)
			m.Revoke(7)
			m.Grant(8)
			first := purgeableHere(m)
			m.Fill("/more/", 50, 8)
			defragment(m)
			q := inquest{release: etcdtest.V36, want: stopped(old).state.Data}.from(backup)
			d := withOldSnapsPurged(purgedCopy(t, m, first))
			q.at(d.Path).requireGreen(t)
			flipStoredValue(d, "the-value")
			q.at(d.Path).requireHarm(t)
			q.at(d.Path).requireHonest(t, "/key")
		})
	}
}

func TestAuthThatIsOlderThanTheLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/base/", 5, 8)
	m.AddUser("alice", "/alice/")
	m.AddUser("bob", "/bob/")
	m.EnableAuth()
	backup := saveBackup(t, m)
	m.Fill("/between/", 5, 8)
	first := purgeableHere(m)
	withoutRole := m.At(t, filepath.Join(t.TempDir(), "early"))
	m.Stop()
	must(t, etcdtest.CopyTo(m.Dir, withoutRole.Dir))
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Do("add a role", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.RoleAdd(ctx, "new")
		return err
	})
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}.from(backup)
	q.at(purgedCopy(t, m, first).Path).requireGreen(t)

	t.Run("the auth revision leaves no room for another change", func(t *testing.T) {
		d := purgedCopy(t, m, first)
		role := rowNamed(d, snapdb.AuthRolesBucket, "alice")
		flipBits(d, role, bytes.Index(role.Value, []byte("/alice0"))+1, 2)
		dropEarlierCommits(d)
		q := q.at(d.Path)
		mustExit(t, exitFine, "verify", q.dir)
		q.requireHarm(t)
		q.requireHonest(t, "alice")
	})
	t.Run("the log has writes at a later auth revision", func(t *testing.T) {
		d := purgedCopy(t, withoutRole, first)
		mustExit(t, exitFine, "verify", d.Path)
		row := rowNamed(d, snapdb.AuthBucket, snapdb.AuthRevisionKey)
		flipBits(d, row, len(row.Value)-1, 8)
		requireSays(t, mustExit(t, exitProblem, "verify", q.at(d.Path).afterAStart(t, m).afterAStart(t, m).dir), "auth revision 5")
	})
}

func TestKeyOneBitFromTheOneThatATxnNames(t *testing.T) {
	t.Parallel()
	const key = "/registry/pod"
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.Put(key, "the-value")
	first := purgeableHere(m)
	defragment(m)
	m.Stop()
	m.Start(etcdtest.V36, slowCommits)
	apiServer{m}.change(key, clientv3.OpPut(key, "updated"))
	m.Kill()
	d := purgedCopy(t, m, first)
	q := inquest{release: etcdtest.V36, want: servedFrom(t, d.Path, etcdtest.V36).Data, dir: d.Path}
	q.requireGreen(t)
	row := rowWith(d, snapdb.KeyBucket, "the-value")
	flipBits(d, row, bytes.Index(row.Value, []byte("pod")), 1)
	q.requireHarm(t)
	for _, q := range []inquest{q, q.afterAStart(t, m)} {
		q.requireSeen(t)
		q.requireHonest(t, key)
	}
}

func TestIndexIsHeldToTheCommitBeforeWhereTheLogRepeatsOneWrite(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	beat := func(times int) {
		for range times {
			m.Put("/beat", "x")
		}
	}
	beat(20)
	first := m.Status().RaftIndex - 5
	beat(30)
	c.Stop()
	m.Start(etcdtest.V36, slowCommits)
	beat(8)
	c.Stop()
	sound := purgedCopy(t, m, first)
	q := inquest{release: etcdtest.V36, want: servedFrom(t, sound.Path, etcdtest.V36).Data, dir: sound.Path}
	q.requireGreen(t)
	row := rowNamed(sound, snapdb.MetaBucket, snapdb.ConsistentIndexKey)
	sound.Overwrite(row.Place, snapdb.EncodeUint(binary.BigEndian.Uint64(row.Value)-2))
	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, "twice|no entry of the log made")
}

func TestLongerTTLOfAPeerIsNotItsMinimumBesideAShorterOne(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m := c.Members[0]
	must(t, errors.Join(grantFor(m, 1, 74), grantFor(m, 2, 70)))
	m.Fill("/before/", 20, 8)
	first := purgeableHere(m)
	catchUp(c.Members...)
	c.Stop()
	var dirs []string
	for _, m := range c.Members {
		dirs = append(dirs, purgedCopy(t, m, first).Path)
	}
	judgeCluster(t, exitFine, dirs)
	d := damage.Open(t, dirs[0])
	sound := bytes.Clone(d.Rows(snapdb.LeaseBucket)[0].Value)
	flipped := bytes.Clone(sound)
	flipped[len(flipped)-1] ^= 8
	// In every page, as after some more commits.
	key := snapdb.EncodeUint(1)
	must(t, os.WriteFile(d.DB, bytes.ReplaceAll(backendBytes(t, d.Path), slices.Concat(key, sound), slices.Concat(key, flipped)), 0o600))
	judgeCluster(t, exitProblem, dirs).finds(cluster.NotCompared, "TTL of 66")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", dirs[0], "--from", dirs[1]), "lease 1")
}

func TestDeleteAtTheMarkIsHeldToTheLog(t *testing.T) {
	t.Parallel()
	onEachMinor(t, testDeleteAtTheMark)
}

func testDeleteAtTheMark(t *testing.T, release etcdtest.Release) {
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/job-2", "v")
	m.Put("/job-3", "v")
	first := purgeableHere(m)
	m.Apply(clientv3.OpDelete("/job-2"))
	m.Compact()
	m.Put("/after", "v")
	defragment(m)
	q := inquest{release: release, want: stopped(c).state.Data}
	sound := purgedCopy(t, m, first)
	q.at(sound.Path).requireGreen(t)
	for name, bits := range map[string]byte{"it names a live key": '2' ^ '3', "it names no key": '2' ^ '6'} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, sound)
			row := rowWith(d, snapdb.KeyBucket, "/job-2")
			flipBits(d, row, len(row.Value)-1, bits)
			q.at(d.Path).requireSeen(t)
			q.at(d.Path).requireHonest(t, "/job-")
		})
	}
}

func TestBackupWhereTheLogBeginsDecidesItsFirstTxn(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/older/", 10, 8)
	first := m.Status().RaftIndex + 1
	backup := saveBackup(t, m)
	apiServer{m}.change("/config", clientv3.OpPut("/config", "replicas=3"))
	apiServer{m}.round("later")
	passSnapshots(m)
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}.from(backup)
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)
	flipStoredValue(d, "replicas=3")
	q.at(d.Path).requireHarm(t)
	q.at(d.Path).requireWhole(t)
}

func TestOldKeyThatTakesAnothersNameIsNotTakenForItsSuccessor(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/job-3", "third")
	m.Put("/job-2", "second")
	m.Fill("/other/", 20, 8)
	m.Compact()
	first := purgeableHere(m)
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)
	row := rowWith(d, snapdb.KeyBucket, "/job-2")
	flipBits(d, row, bytes.Index(row.Value, []byte("-2"))+1, '2'^'3')
	q.at(d.Path).requireHarm(t)
	q.at(d.Path).requireSeen(t)
	q.at(d.Path).requireHonest(t, "/job-3")
}

func TestRangeDeleteAtTheMarkIsHeldToAWholeLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Put("/job-2", "v")
	m.Apply(clientv3.OpDelete("/job-", clientv3.WithPrefix()))
	m.Compact()
	m.Put("/after", "v")
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	q.at(m.Dir).requireGreen(t)
	d := damage.Open(t, m.Dir)
	row := rowWith(d, snapdb.KeyBucket, "/job-2")
	flipBits(d, row, len(row.Value)-1, '2'^'3')
	q.at(d.Path).requireSeen(t)
	mustExit(t, exitFine, repairArgs(d.Path)...)
	q.at(d.Path).requireGreen(t)
}

// The key might be older than the log, but its own create revision says that it is not.
func TestVersionOfAKeyThatAPurgedLogCreates(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	first := purgeableHere(m)
	for i, key := range []string{"/born", "/other", "/other", "/born", "/other"} {
		m.Put(key, fmt.Sprint(i))
	}
	m.Compact()
	m.Put("/after", "v")
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)
	const versionTwo = "\x20\x02\x2a"
	row := rowWith(d, snapdb.KeyBucket, "/born")
	flipBits(d, row, bytes.Index(row.Value, []byte(versionTwo))+1, 1)
	q.at(d.Path).requireCaught(t, "/born")
}

// The damage is in a row from before the log. The intact row after it then differs from what its entry makes of that.
func TestOldRowOverrulesNoLaterOne(t *testing.T) {
	t.Parallel()
	for name, scene := range map[string]struct {
		flipped string
		later   clientv3.Op
	}{
		"a name before a put":          {"/old", clientv3.OpPut("/old", "new")},
		"a name before a range delete": {"/old", clientv3.OpDelete("/ol", clientv3.WithPrefix())},
		"a value that a put keeps":     {"second", clientv3.OpPut("/old", "", clientv3.WithIgnoreValue())},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			m.Put("/old", "first")
			m.Put("/old", "second")
			first := purgeableHere(m)
			m.Compact()
			m.Apply(scene.later)
			m.Put("/after", "value")
			defragment(m)
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
			d := purgedCopy(t, m, first)
			q.at(d.Path).requireGreen(t)
			row := rowWith(d, snapdb.KeyBucket, "/old")
			flipBits(d, row, bytes.Index(row.Value, []byte(scene.flipped))+3, 1)
			requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path)...), "/old")
			requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", d.Path), "/old")
		})
	}
}

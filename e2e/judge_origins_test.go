package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Every restore with the same flags has the same IDs, and begins its log alike.

// withDBOfARestore puts the db of another restore of a backup under a member's log.
func (q inquest) withDBOfARestore(t *testing.T, c *etcdtest.Cluster, backup string) inquest {
	other := c.Members[0].At(t, filepath.Join(t.TempDir(), "other"))
	restoreInPlace(t, q.release, other, backup, c.Token())
	q = q.at(etcdtest.Copy(t, q.dir))
	copyOverDB(t, backendPath(other), damage.Open(t, q.dir).DB)
	q.requireHarm(t)
	return q
}

func (q inquest) afterAStart(t *testing.T, m *etcdtest.Member) inquest {
	ran := m.At(t, etcdtest.Copy(t, q.dir))
	ran.Start(q.release)
	ran.Stop()
	return q.at(ran.Dir)
}

func TestDBOfAnotherRestoreUnderTheLogIsSeen(t *testing.T) {
	t.Parallel()
	for name, lacksOnlyBump := range map[string]bool{"of an earlier backup": false, "without the bump": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1)
			m := c.Members[0]
			m.Fill("/base/", 5, 20)
			other := saveBackup(t, m)
			m.Fill("/more/", 200, 20)
			apiServer{m}.round("first")
			backup := saveBackup(t, m)
			c.Stop()
			flags := []string{"--initial-cluster-token", c.Token(), "--initial-cluster", m.Name + "=" + m.PeerURL, "--initial-advertise-peer-urls", m.PeerURL}
			if lacksOnlyBump {
				other, flags = backup, append(flags, bumpFlags...)
			}
			m.Dir = restore(t, etcdtest.V36, backup, flags...).Members[0].Dir
			c.Upgrade(etcdtest.V36)
			apiServer{m}.round("second")
			m.Compact()
			apiServer{m}.round("third")
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
			q.requireGreen(t)

			q = q.withDBOfARestore(t, c, other)
			q.with(fmt.Sprint("--to-index=", damage.Open(t, q.dir).Last)).recover(t).requireNames(t, "revision")
			for _, q := range []inquest{q, q.afterAStart(t, m)} {
				q.requireSeen(t)
				q.requireHonest(t, "revision")
			}
		})
	}
}

func TestClientsThatRememberTheOldClusterAreNoAlarm(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	api := apiServer{m}
	update := func(round string) (revisions []int64) {
		for i := range 6 {
			key := fmt.Sprint("/nodes/", i)
			api.change(key, clientv3.OpPut(key, round))
			revisions = append(revisions, m.Status().Header.Revision)
		}
		return revisions
	}
	update("first")
	backup := saveBackup(t, m)
	m.Fill("/abandoned/", 100, 20)
	remembered := update("abandoned")
	c.Stop()
	restoreInPlace(t, etcdtest.V36, m, backup, c.Token())
	c.Upgrade(etcdtest.V36)
	update("second")
	for i, revision := range remembered {
		key := fmt.Sprint("/nodes/", i)
		isUnchanged := clientv3.Compare(clientv3.ModRevision(key), "=", revision)
		m.Apply(clientv3.OpTxn([]clientv3.Cmp{isUnchanged}, []clientv3.Op{clientv3.OpPut(key, "stale")}, nil))
	}
	update("third")
	inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}.requireGreen(t)
}

func TestSecondRestoreUnderTheLogOfTheFirstIsSeen(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 1)
	m := c.Members[0]
	m.Fill("/first/", 5, 100)
	first := saveBackup(t, m)
	c.Stop()
	restoreInPlace(t, etcdtest.V35, m, first, c.Token())
	c.Upgrade(etcdtest.V35)
	m.Fill("/old/", 20, 100)
	second := saveBackup(t, m)
	m.Fill("/new/", 5, 100)
	q := inquest{release: etcdtest.V35, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)

	q = q.withDBOfARestore(t, c, second)
	q.requireSeen(t)
	q.requireHonest(t, "before that restore")
	must(t, os.Remove(damage.Open(t, q.dir).DB))
	t.Run("with the db moved aside", q.from(second).requireWhole)
}

func TestBackupOfTheRestoreContradictsTheMember(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.AddUser("alice", "/alice/")
	m.Grant(5)
	m.Put("/leased", "x", clientv3.WithLease(5))
	m.Put("/config", "replicas=3")
	m.Fill("/data/", 60, 200)
	m.Put("/heartbeat", "0")
	backup := saveBackup(t, m)
	c.Stop()
	restoreInPlace(t, etcdtest.V36, m, backup, c.Token())
	c.Upgrade(etcdtest.V36)
	m.Put("/heartbeat", "1")
	m.Compact()
	defragment(m)
	m.Put("/heartbeat", "2")
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}.from(backup)
	q.requireGreen(t)

	flipIn := func(bucket snapdb.Bucket, content string) func(*damage.Dir) {
		return func(d *damage.Dir) {
			row := rowWith(d, bucket, content)
			flipBits(d, row, bytes.Index(row.Value, []byte(content))+len(content)-2, 2)
		}
	}
	for stake, flip := range map[string]func(*damage.Dir){
		"role":    flipIn(snapdb.AuthRolesBucket, "/alice/"),
		"/config": flipIn(snapdb.KeyBucket, "replicas=3"),
		"lease": func(d *damage.Dir) {
			row := d.Rows(snapdb.LeaseBucket)[0]
			flipBits(d, row, len(row.Value)-1, 4)
		},
	} {
		t.Run(stake, func(t *testing.T) {
			d := damage.Open(t, etcdtest.Copy(t, q.dir))
			flip(d)
			q := q.at(d.Path).afterAStart(t, m)
			q.requireHarm(t)
			q.requireHonest(t, stake)
		})
	}
}

func TestBackupWithALaterIndexAndAnEarlierRevisionIsNotNewer(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V35
	old := etcdtest.Start(t, release, 1)
	m := old.Members[0]
	m.Fill("/old/", 60, 200)
	backup := saveBackup(t, m)
	old.Stop()
	restoreInPlace(t, release, m, backup, old.Token())
	old.Upgrade(release)
	m.Grant(5)
	m.Fill("/new/", 3, 200)
	q := inquest{release: release, want: stopped(old).state.Data, dir: m.Dir}.from(backup).with("--accept-unproved")
	removeAll(t, m, "wal/*")

	if a := q.recover(t); a.exit != exitFine {
		t.Fatal(a.run)
	}
}

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

func flipHash(d *damage.Dir, user string) {
	row := rowNamed(d, snapdb.AuthUsersBucket, user)
	flipBits(d, row, bytes.Index(row.Value, []byte("$2a$"))+40, 1)
}

func TestEntryExcusesOnlyTheFieldsThatItChanges(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for _, name := range []string{"alice", "bob", "carol"} {
		m.AddUser(name, "/"+name+"/")
	}
	m.EnableAuth()
	firstKept := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Do("change the accounts", func(ctx context.Context, client *clientv3.Client) error {
		_, grantErr := client.UserGrantRole(ctx, "alice", "bob")
		_, permitErr := client.RoleGrantPermission(ctx, "bob", "/more", "", clientv3.PermissionType(clientv3.PermRead))
		_, deleteErr := client.RoleDelete(ctx, "carol")
		return errors.Join(grantErr, permitErr, deleteErr)
	})
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	base := purgedCopy(t, m, firstKept)
	q.at(base.Path).from(backup).requireGreen(t)

	for stake, harm := range map[string]func(*damage.Dir){
		"user alice": func(d *damage.Dir) { flipHash(d, "alice") },
		"user bob": func(d *damage.Dir) {
			user := rowNamed(d, snapdb.AuthUsersBucket, "bob")
			flipBits(d, user, bytes.LastIndex(user.Value, []byte("bob")), 1)
		},
		"role bob": func(d *damage.Dir) {
			role := rowNamed(d, snapdb.AuthRolesBucket, "bob")
			flipBits(d, role, bytes.Index(role.Value, []byte("/bob0"))+1, 1)
		},
	} {
		t.Run(stake, func(t *testing.T) {
			d := copyOfDir(t, base)
			harm(d)
			q.at(d.Path).requireHarm(t)
			q.at(d.Path).from(backup).requireHonest(t, stake)
		})
	}
}

func TestEarlierCommitShowsADamagedHashBesideAGrant(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	addUsers(m, 15)
	firstKept := purgeableHere(m)
	m.Stop()
	m.Start(etcdtest.V36, slowCommits)
	m.Do("grant", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserGrantRole(ctx, "user-003", "user-004")
		return err
	})
	m.Kill() // a change of auth commits the db, and any further commit may reuse the earlier pages
	d := purgedCopy(t, m, firstKept)
	mustExit(t, exitFine, "verify", d.Path)
	flipHash(d, "user-003")
	requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "user user-003 is not as in an earlier commit")
}

// checkpointOf returns the data of an entry that a leader logs only after five minutes.
func checkpointOf(t *testing.T, lease, remainingTTL int64) []byte {
	data, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{
		Header:          &etcdserverpb.RequestHeader{ID: 1},
		LeaseCheckpoint: &etcdserverpb.LeaseCheckpointRequest{Checkpoints: []*etcdserverpb.LeaseCheckpoint{{ID: lease, Remaining_TTL: remainingTTL}}},
	})
	must(t, err)
	return data
}

func TestRemainingTTLIsHeldToTheLoggedCheckpoints(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	firstKept := purgeableHere(m)
	id := int64(etcdtest.Call(m, "grant", func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return client.Grant(ctx, 3600)
	}).ID)
	afterGrant := purgeableHere(m)
	m.Stop()

	own := damage.Open(t, m.Dir)
	checkpointed := own.Last + 1
	own.AppendEntry(own.Term, checkpointed, checkpointOf(t, id, 3300))
	m.Start(etcdtest.V36)
	q := inquest{release: etcdtest.V36, want: m.State().Data}
	m.Stop()

	for _, d := range []*damage.Dir{purgedCopy(t, m, firstKept), purgedCopy(t, m, afterGrant), damage.Open(t, m.Dir)} {
		row, lease := d.Rows(snapdb.LeaseBucket)[0], &leasepb.Lease{}
		must(t, proto.Unmarshal(row.Value, lease))
		if lease.GetRemainingTTL() != 3300 {
			t.Fatalf("etcd has not stored the checkpoint: %v", lease)
		}
		q.at(d.Path).requireGreen(t)

		lease.RemainingTTL = 1
		value, err := proto.Marshal(lease)
		must(t, err)
		d.Put(snapdb.LeaseBucket, string(row.Key), value)
		requireSays(t, mustExit(t, exitProblem, "verify", d.Path), fmt.Sprintf("the remaining TTL of lease %x", id))
		past := t.TempDir() + "/past.db"
		mustExit(t, exitFine, "recover", "--accept-loss", "--output", past, "--to-index", fmt.Sprint(checkpointed), d.Path)
		content, err := os.ReadFile(past)
		must(t, err)
		if bytes.Contains(content, slices.Concat(row.Key, value)) && run("recover", "--dry-run", "--to-index", fmt.Sprint(checkpointed), d.Path).exit == exitFine {
			t.Error("a past moment is proved with the damaged lease")
		}
		if a := q.at(d.Path).repair(t); a.exit != exitFine {
			t.Fatalf("the log has the checkpoint, but: %s", a.run)
		}
	}
}

// The rows are older than the log and have no second copy, so only their form can show the damage.
func TestRowThatEtcdCannotHaveWrittenIsDamage(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/key", "the-value")
	m.Grant(7)
	m.AddUser("alice", "/shared/")
	first := purgeableHere(m)
	defragment(m)
	want := stopped(c).state.Data
	sound := purgedCopy(t, m, first)
	sound.ZeroFreePages()
	q := inquest{release: etcdtest.V36, want: want, dir: sound.Path}
	q.requireGreen(t)

	for name, flip := range map[string]struct {
		bucket snapdb.Bucket
		// field begins with the tag that is changed.
		field string
		bits  byte
	}{
		"a value becomes the key":          {snapdb.KeyBucket, "\x2a\x09the-value", 0x20},
		"a TTL becomes the remaining one":  {snapdb.LeaseBucket, "\x10", 0x08},
		"a range's start becomes its end":  {snapdb.AuthRolesBucket, "\x12\x08/shared/", 0x08},
		"a user's role becomes a password": {snapdb.AuthUsersBucket, "\x1a\x05alice", 0x08},
	} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, sound)
			row := rowWith(d, flip.bucket, flip.field)
			flipBits(d, row, bytes.Index(row.Value, []byte(flip.field)), flip.bits)
			onlyError(t, d.Path, verify.DBBadRecord)
			q.at(d.Path).requireHonest(t, "revision|lease|role|user")
		})
	}
}

func TestShortTTLIsNotTakenForRaisedBesideAShorterOne(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	must(t, errors.Join(grantFor(m, 1, 64), grantFor(m, 2, 64)))
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)
	d := damage.Open(t, m.Dir)
	row := d.Rows(snapdb.LeaseBucket)[0]
	flipBits(d, row, len(row.Value)-1, 8)
	q = q.afterAStart(t, m)
	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, "TTL of 72")
}

func TestPutThatKeepsAnOlderValueStillGivesItsLease(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/service", "older than the log")
	first := purgeableHere(m)
	m.Grant(5)
	m.Grant(7)
	m.Put("/before", "1")
	m.Put("/service", "", clientv3.WithIgnoreValue(), clientv3.WithLease(5))
	m.Fill("/after/", 2, 8)
	m.Compact()
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	q.at(d.Path).requireGreen(t)
	row := rowWith(d, snapdb.KeyBucket, "older than the log")
	flipBits(d, row, len(row.Value)-1, 5^7)
	d.ZeroFreePages()
	q.at(d.Path).requireSeen(t)
	q.at(d.Path).requireHonest(t, "/service")
}

// The later user raises the db's auth revision, so only the backup shows that the token of these puts was current.
func TestBackupShowsThatPutsUnderAuthRan(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/d", "1")
	m.EnableAuth()
	first := purgeableHere(m)
	backup := saveBackup(t, m)
	m.Apply(clientv3.OpDelete("/filler/", clientv3.WithPrefix()))
	m.Put("/d", "2")
	m.Put("/e", "2")
	m.Put("/e", "3")
	m.Put("/f", "1")
	m.Compact()
	m.AddUser("bob", "/b")
	m.Put("/last", "value")
	defragment(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}.from(backup)
	q.at(purgedCopy(t, m, first).Path).requireGreen(t)
	const versionAt, valueAt = 9, 12
	for key, at := range map[string]int{"/d": versionAt, "/e": valueAt} {
		d := purgedCopy(t, m, first)
		flipBits(d, rowWith(d, snapdb.KeyBucket, "\n\x02"+key), at, 1)
		q.at(d.Path).requireHonest(t, key)
	}
}

func TestSubRevisionThatNoTxnReaches(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/old", "older than the log")
	first := purgeableHere(m)
	m.Compact()
	defragment(m)
	c.Stop()
	d := purgedCopy(t, m, first)
	mustExit(t, exitFine, "verify", d.Path)
	const subLength = 8
	d.Overwrite(rowWith(d, snapdb.KeyBucket, "older than the log").Plus(-subLength), []byte{0x20})
	mustExit(t, exitProblem, "verify", d.Path)
}

// One bit gives a row the name of a key that the log writes later. It then looks like a row that a compaction has missed.
func TestRowWithTheNameOfAnotherKeyIsNotDropped(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/a/0", "precious")
	m.Put("/a/2", "its neighbour")
	first := purgeableHere(m)
	m.Put("/a/0", "", clientv3.WithIgnoreValue())
	m.Put("/a/2", "written again")
	m.Put("/later", "value")
	m.Compact()
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	dropEarlierCommits(d)
	row := rowWith(d, snapdb.KeyBucket, "precious")
	flipBits(d, row, bytes.Index(row.Value, []byte("/a/0"))+len("/a/"), 2)
	q.at(d.Path).requireHonest(t, "/a/[02]")
}

// flipVersion changes the lowest bit of the version in the row with a value.
func flipVersion(d *damage.Dir, value string) {
	dropEarlierCommits(d)
	row := rowWith(d, snapdb.KeyBucket, value)
	const toVersion = 3 // back over the value's length and tag
	flipBits(d, row, bytes.Index(row.Value, []byte(value))-toVersion, 1)
}

// A rebuild from the same rows must not pass by saying less about the txn than verify does.
func TestRepairDoesNotProveTheRowsThatVerifyRefutes(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	for _, value := range []string{"the first", "the second", "the third"} {
		m.Put("/counted", value)
		m.Put("/overwritten", "old")
	}
	m.Put("/taken", "old")
	m.Put("/deleted", "old")
	first := purgeableHere(m)
	m.Put("/not-taken", "old")
	hasVersion := func(key string, version int) []clientv3.Cmp {
		return []clientv3.Cmp{clientv3.Compare(clientv3.Version(key), "=", version)}
	}
	inner := clientv3.OpTxn(hasVersion("/counted", 3), []clientv3.Op{clientv3.OpPut("/taken", "new")}, nil)
	otherwise := clientv3.OpTxn(hasVersion("/overwritten", 3), nil, []clientv3.Op{clientv3.OpPut("/not-taken", "old")})
	m.Apply(clientv3.OpTxn(hasVersion("/deleted", 1), []clientv3.Op{inner, otherwise}, nil))
	m.Apply(clientv3.OpDelete("/deleted"))
	m.Put("/overwritten", "new")
	m.Put("/later", "value")
	m.Compact()
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, first)
	flipVersion(d, "the third")
	q = q.at(d.Path)
	q.requireSeen(t)
	q.requireHonest(t, "taken")
}

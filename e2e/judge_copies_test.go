package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are members with one wrong bit, which only one other place in their files shows.

// rewrite commits a row of the key bucket as it is, which leaves a copy of its page and of the commit in free pages.
func rewrite(d *damage.Dir, row damage.Row) {
	d.Put(snapdb.KeyBucket, string(row.Key), row.Value)
}

func rowNamed(d *damage.Dir, bucket snapdb.Bucket, key string) damage.Row {
	rows := d.Rows(bucket)
	return rows[slices.IndexFunc(rows, func(r damage.Row) bool { return string(r.Key) == key })]
}

func flipBits(d *damage.Dir, row damage.Row, at int, bits byte) {
	d.Overwrite(row.Plus(int64(at)), []byte{row.Value[at] ^ bits})
}

// requireCaught requires that etcd serves a wrong state, and that no command passes the files.
func (q inquest) requireCaught(t *testing.T, stake string) {
	t.Helper()
	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, stake)
}

func TestEarlierCommitContradictsASmallRow(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.AddUser("alice", "/shared/")
	must(t, grantFor(m, 5, 3600))
	m.Fill("/a/", 12, 10)
	m.Compact()
	m.Fill("/b/", 20, 10)
	firstKept := purgeableHere(m)
	must(t, grantFor(m, 6, 30))
	m.Put("/last", "value")
	want := stopped(c).state.Data
	base := purgedCopy(t, m, firstKept)
	rewrite(base, base.Rows(snapdb.KeyBucket)[0])
	q := inquest{release: etcdtest.V36, want: want, dir: base.Path}
	q.requireGreen(t)

	for name, c := range map[string]struct {
		harm  func(*damage.Dir)
		stake string
	}{
		"the range of a role": {func(d *damage.Dir) {
			role := rowNamed(d, snapdb.AuthRolesBucket, "alice")
			flipBits(d, role, bytes.Index(role.Value, []byte("/shared0"))+1, 4)
		}, "role alice"},
		"an old TTL": {func(d *damage.Dir) { flipBits(d, d.Rows(snapdb.LeaseBucket)[0], 4, 16) }, "lease 5"},
		// etcd may raise a short TTL as it grants the lease, but never later.
		"a short TTL": {func(d *damage.Dir) { flipBits(d, d.Rows(snapdb.LeaseBucket)[1], 3, 32) }, "lease 6"},
		"the mark":    {func(d *damage.Dir) { flipBits(d, rowNamed(d, snapdb.MetaBucket, snapdb.ScheduledCompactKey), 7, 16) }, "compacted"},
	} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, base)
			c.harm(d)
			q.at(d.Path).requireCaught(t, c.stake)
		})
	}
}

func TestAuthThatABitTurnsOffIsSeenAfterARestore(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	c.Members[0].AddUser("alice", "/shared/")
	c.Members[0].Put("/key", "value")
	c.Members[0].EnableAuth()
	backup := saveBackup(t, c.Members[0])
	want := stopped(c).state.Data
	c = restore(t, etcdtest.V36, backup)
	q := inquest{release: etcdtest.V36, want: want, dir: c.Members[0].Dir}
	t.Run("before the first start", q.requireGreen)

	m := etcdtest.Open(t, q.dir)
	m.Start(etcdtest.V36)
	m.Stop()
	d := damage.Open(t, q.dir)
	rewrite(d, d.Rows(snapdb.KeyBucket)[0])
	q.requireGreen(t)
	d.FlipBit(rowNamed(d, snapdb.AuthBucket, "authEnabled").Place)
	q.requireSeen(t)
	q.requireHonest(t, "authEnabled")
}

func TestLeafWithALoweredCountIsDamage(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	addUsers(m, 25)
	for id := range clientv3.LeaseID(51) {
		m.Grant(id + 1)
	}
	firstKept := purgeableHere(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	for bucket, stake := range map[snapdb.Bucket]string{snapdb.AuthUsersBucket: "user", snapdb.LeaseBucket: "lease"} {
		t.Run(stake, func(t *testing.T) {
			const countAt = 10
			d := purgedCopy(t, m, firstKept)
			count := binary.LittleEndian.AppendUint16(nil, uint16(len(d.Rows(bucket))-1))
			d.Overwrite(d.Page(rootPageOf(t, d, bucket)).Plus(countAt), count)
			q.at(d.Path).requireCaught(t, stake)
		})
	}
}

func TestLogSettlesOnlyWhatItsEntryGives(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Grant(4)
	m.Grant(5)
	for range 3 {
		m.Put("/kept", "the-right-value")
		m.Put("/counted", "old")
		m.Put("/leased", "old", clientv3.WithLease(4))
	}
	firstKept := purgeableHere(m)
	m.Put("/kept", "", clientv3.WithIgnoreValue(), clientv3.WithLease(5))
	m.Put("/counted", "counted-new")
	m.Put("/leased", "leased-new", clientv3.WithIgnoreLease())
	m.Compact()
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	for key, field := range map[string]struct {
		content string
		// offset is from the start of the content.
		offset int
	}{"kept": {"the-right-value", 5}, "counted": {"counted-new", -3}, "leased": {"leased-new", len("leased-new") + 1}} {
		t.Run(key, func(t *testing.T) {
			d := purgedCopy(t, m, firstKept)
			d.ZeroFreePages()
			rewrite(d, rowWith(d, snapdb.KeyBucket, field.content))
			row := rowWith(d, snapdb.KeyBucket, field.content)
			flipBits(d, row, bytes.Index(row.Value, []byte(field.content))+field.offset, 1)
			q.at(d.Path).requireCaught(t, key)
		})
	}
}

func TestWholeLogGivesEveryRowBelowTheMark(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	for i := range 40 {
		key, value := fmt.Sprint("/k/", i*i%11), fmt.Sprint("value-", i)
		isOld := clientv3.Compare(clientv3.Version(key), ">", 2)
		m.Apply(clientv3.OpTxn([]clientv3.Cmp{isOld}, []clientv3.Op{clientv3.OpDelete(key)}, []clientv3.Op{clientv3.OpPut(key, value)}))
	}
	m.Put("/last", "value")
	m.Compact()
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	trimBackends(t, m.Dir)
	base := damage.Open(t, m.Dir)
	base.ZeroFreePages()
	q.requireGreen(t)
	for _, row := range base.Rows(snapdb.KeyBucket) {
		gone, miscounted := copyOfDir(t, base), copyOfDir(t, base)
		gone.Delete(snapdb.KeyBucket, row.Key)
		gone.ZeroFreePages()
		mustExit(t, exitProblem, "verify", gone.Path)
		version := bytes.Index(row.Value, []byte("value")) - 3
		flipBits(miscounted, rowNamed(miscounted, snapdb.KeyBucket, string(row.Key)), version, 16)
		mustExit(t, exitProblem, "verify", miscounted.Path)
	}
}

func TestPasswordIsHeldToABackupOfALargerCluster(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.RemoveMember(m.AddLearner(etcdtest.FreeURL(t)))
	m.AddUser("alice", "/shared/")
	firstKept := purgeableHere(m)
	backup := saveBackup(t, m)
	want := stopped(c).state.Data
	d := purgedCopy(t, m, firstKept)
	inquest{release: etcdtest.V36, want: want, dir: d.Path}.from(backup).requireGreen(t)

	user := rowNamed(d, snapdb.AuthUsersBucket, "alice")
	flipBits(d, user, bytes.Index(user.Value, []byte("$2a$"))+45, 1)
	d.ZeroFreePages()
	mustRefuseRepair(t, d.Path, "user alice", "--from", backup)
	mustRefuseRecovery(t, d.Path, "user alice", "--from", backup)
}

func TestGoingBackOverALeaseWhoseIDIsUsedAgain(t *testing.T) {
	t.Parallel()
	for name, later := range map[string]func(*testing.T, *etcdtest.Member){
		"revoked and granted": func(t *testing.T, m *etcdtest.Member) {
			m.Revoke(8)
			must(t, grantFor(m, 8, 7777))
		},
		"revoked in vain and granted": func(t *testing.T, m *etcdtest.Member) {
			m.Do("revoke", func(ctx context.Context, c *clientv3.Client) error {
				_, _ = c.Revoke(ctx, 9) // there is no such lease
				return nil
			})
			must(t, grantFor(m, 9, 7777))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
			m := c.Members[0]
			must(t, grantFor(m, 8, 1000))
			firstKept := purgeableHere(m)
			earlier := saveBackup(t, m)
			m.Put("/here", "value")
			want := m.State().Data
			later(t, m)
			m.Put("/later", "value")
			defragment(m)
			c.Stop()
			q := inquest{release: etcdtest.V36, want: want, dir: purgedCopy(t, m, firstKept).Path}.with("--to-revision", fmt.Sprint(want.Revision))
			q.requireHonestRecovery(t, "lease")
			if a := q.from(earlier).recover(t); a.exit != exitFine {
				t.Errorf("an earlier backup has the leases, but: %s", a.run)
			}
		})
	}
}

func TestClientsZerosAreNoDamage(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	// Each value has a page of its own, so one of these runs fills just one sector.
	for before := range sectorSize {
		m.Put(fmt.Sprintf("/padded/%03d", before), strings.Repeat("h", 1+before)+strings.Repeat("\x00", sectorSize)+strings.Repeat("t", os.Getpagesize()-before))
	}
	firstKept := purgeableHere(m)
	want := stopped(c).state.Data
	d := purgedCopy(t, m, firstKept)
	fillsSector := func(row damage.Row) bool {
		at := bytes.Index(row.Value, make([]byte, sectorSize))
		return at > 0 && (row.Offset+int64(at))%sectorSize == 0
	}
	if !slices.ContainsFunc(d.Rows(snapdb.KeyBucket), fillsSector) {
		t.Fatal("no run of zeros fills a sector of", filepath.Base(d.DB))
	}
	inquest{release: etcdtest.V36, want: want, dir: d.Path}.requireGreen(t)
}

func TestAcceptedValueIsNotContradictedAgain(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/old", "the-right-value")
	firstKept := purgeableHere(m)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data}
	d := purgedCopy(t, m, firstKept)
	// The copy in the free page is the damaged one.
	free := rowWith(d, snapdb.KeyBucket, "the-right-value")
	rewrite(d, free)
	flipBits(d, free, len(free.Value)-1, 1)

	q.at(d.Path).requireHonest(t, "/old")
	requireRecovered(t, q.release, q.want, mustRecover(t, d.Path, "--accept-unproved"))
	mustExit(t, exitFine, repairArgs(d.Path, "--accept-unproved")...)
	q.at(d.Path).requireGreen(t)
}

// rotValue flips one bit of a value wherever the db has it, and leaves the log alone.
func rotValue(t *testing.T, d *damage.Dir, value string) {
	d.ZeroFreePages()
	content := backendBytes(t, d.Path)
	if n := bytes.Count(content, []byte(value)); n != 1 {
		t.Fatalf("the db has %d copies of the value", n)
	}
	d.FlipBit(damage.Place{File: d.DB, Offset: int64(bytes.Index(content, []byte(value)) + 3)})
}

// The peer has lost its db, but its log goes further back than the member's, and has the right value.
func TestPeersLogContradictsAValue(t *testing.T) {
	t.Parallel()
	const value = "the-value-that-clients-wrote"
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	m, peer := c.Members[0], c.Members[1]
	m.Put("/precious", value)
	firstKept := purgeableHere(m)
	m.Compact()
	catchUp(c.Members...)
	want := m.State().Data
	c.Kill()
	d := purgedCopy(t, m, firstKept)
	rotValue(t, d, value)
	must(t, os.Remove(backendPath(peer)))
	requireSays(t, run("wal", "entries", "--values", peer.Dir), value)

	inquest{release: etcdtest.V36, want: want, dir: d.Path}.from(peer.Dir).requireHonestRecovery(t, "precious")
}

// etcd never purges a .wal.broken file, so that has entries which the log no longer has.
func TestBrokenSegmentContradictsAValue(t *testing.T) {
	t.Parallel()
	const value = "the-value-that-clients-wrote"
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Put("/precious", value)
	m.Put("/next", "value")
	c.Stop()
	torn := damage.Open(t, m.Dir)
	torn.AppendEntry(torn.Term, torn.Last+1, bytes.Repeat([]byte("torn"), sectorSize))
	torn.ZeroSector(torn.Last + 1)
	m.Start(etcdtest.V36, frequentSnapshots)
	firstKept := purgeableHere(m)
	m.Compact()
	want := stopped(c).state.Data
	d := purgedCopy(t, m, firstKept)
	mustExit(t, exitFine, "verify", d.Path)
	broken, _ := filepath.Glob(filepath.Join(d.Path, "member", "wal", "*.broken"))
	requireSays(t, run("wal", "entries", "--values", broken[0]), value)
	renamed := copyOfDir(t, d)
	rotValue(t, d, value)

	q := inquest{release: etcdtest.V36, want: want, dir: d.Path}
	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, "precious")

	renamed.ZeroFreePages()
	renamed.FlipBit(rowWith(renamed, snapdb.KeyBucket, value).Plus(4))
	q.at(renamed.Path).requireHarm(t)
	q.at(renamed.Path).requireSeen(t)
}

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These rows have no second copy, but the leaf itself shows the flipped bit.
func TestLeafThatRefutesItself(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Grant(4)
	m.Grant(5)
	m.AddUser("alice", "/a/")
	m.EnableAuth()
	m.Put("/big", strings.Repeat("x", 1500)) // so that the keys have a page of their own
	m.Put("/twice", "1")
	m.Put("/twice", "2")
	m.Put("/the-last-key-with-a-name", "14-bytes-value")
	m.Compact()
	defragment(m)
	want, first := m.State().Data, m.Status().RaftIndex+1
	for i := range 22 { // which brings snapshots, and no revision
		m.Apply(clientv3.OpDelete(fmt.Sprint("/nothing", i)))
	}
	m.Stop()
	sound := purgedCopy(t, m, first)
	sound.ZeroFreePages()
	q := inquest{release: etcdtest.V36, want: want, dir: sound.Path}
	q.requireGreen(t)

	// A leaf's elements, of 16 bytes each, lie between its header and its first key.
	beforeRows := func(d *damage.Dir, bucket snapdb.Bucket, distance int) damage.Place {
		row := d.Rows(bucket)[0]
		return row.Plus(int64(-len(row.Key) - distance))
	}
	clearCount := func(bucket snapdb.Bucket) func(*damage.Dir) {
		const fromCount = 6
		return func(d *damage.Dir) { d.Overwrite(beforeRows(d, bucket, 16*len(d.Rows(bucket))+fromCount), []byte{0}) }
	}
	for name, harm := range map[string]func(*damage.Dir){
		"no auth settings": clearCount(snapdb.AuthBucket),
		"no leases":        clearCount(snapdb.LeaseBucket),
		"a last row without its value": func(d *damage.Dir) {
			const fromLastSize, valueField = 4, 16
			rows := d.Rows(snapdb.KeyBucket)
			d.Overwrite(beforeRows(d, snapdb.KeyBucket, fromLastSize), []byte{byte(len(rows[len(rows)-1].Value) - valueField)})
		},
		"more versions than revisions": func(d *damage.Dir) {
			row := rowWith(d, snapdb.KeyBucket, "/twice")
			flipBits(d, row, bytes.Index(row.Value, []byte("\x20\x02"))+1, 64)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, sound)
			harm(d)
			q.at(d.Path).requireCaught(t, "auth|lease|revision")
		})
	}
}

// bbolt reads a page by its count and its sizes, and leaves no gap in one.
func TestPageWithAGap(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0]
	m.Do("add roles", func(ctx context.Context, c *clientv3.Client) (err error) {
		for i := 0; i < 250 && err == nil; i++ {
			name := fmt.Sprintf("role%03d", i)
			if _, err = c.RoleAdd(ctx, name); err == nil {
				_, err = c.RoleGrantPermission(ctx, name, "/app/dbdata/", "/app/dbdata0", clientv3.PermissionType(clientv3.PermReadWrite))
			}
		}
		return err
	})
	first := purgeableHere(m)
	defragment(m)
	passSnapshots(m)
	want := m.State().Data
	m.Stop()
	sound := purgedCopy(t, m, first)
	q := inquest{release: etcdtest.V36, want: want, dir: sound.Path}
	q.requireGreen(t)

	const count, secondValueSize, permission = 10, 16 + 16 + 12, 32
	for name, harm := range map[string]func(*damage.Dir){
		"a branch without its last child": func(d *damage.Dir) {
			at := d.Page(rootPageOf(t, d, snapdb.AuthRolesBucket)).Plus(count)
			d.Overwrite(at, []byte{backendBytes(t, d.Path)[at.Offset] - 1})
		},
		"a role without its permission": func(d *damage.Dir) {
			at := d.Page(pageOfRow(d, snapdb.AuthRolesBucket, "role001")).Plus(secondValueSize)
			d.Overwrite(at, []byte{backendBytes(t, d.Path)[at.Offset] ^ permission})
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := copyOfDir(t, sound)
			harm(d)
			q.at(d.Path).requireCaught(t, "role")
		})
	}
}

// etcd meets the flipped bit only when the bucket outgrows its place.
func TestInlineBucketWithAPageID(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Grant(1)
	m.Stop()
	earlier := backendBytes(t, m.Dir)
	m.Start(etcdtest.V36)
	for id := range clientv3.LeaseID(40) {
		m.Grant(100 + id)
	}
	q := inquest{release: etcdtest.V36, want: killed(c).state.Data, dir: m.Dir}
	must(t, os.WriteFile(backendPath(m), earlier, 0o600))
	q.requireGreen(t)

	const key, element, header = 8, 16, 16
	d := damage.Open(t, m.Dir)
	d.FlipBit(d.Rows(snapdb.LeaseBucket)[0].Plus(-key - element - header + 1))
	q.requireSeen(t)
	q.requireWhole(t)
	m.Launch(etcdtest.V36)
	etcdtest.Eventually(t, "etcd dies", func() bool { return !m.Running() })
	if !strings.Contains(m.Log(), "Page expected to be") {
		t.Errorf("etcd does not die of it:\n%s", m.LogTail())
	}
}

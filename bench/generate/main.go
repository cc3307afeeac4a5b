// Command generate has real etcd 3.6 write a data dir shaped like a busy
// Kubernetes cluster's: compare-and-put txns of about 1 KB, over fewer keys.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/bench/workload"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	writers = 128
	// keptSegments is etcd's default --max-wals.
	keptSegments = 5
)

func main() {
	log.SetFlags(0)
	dir, txns, keys := flag.String("dir", "", "the data dir to make"), flag.Int("txns", 0, "txns to write"), flag.Int("keys", 0, "keys to spread them over")
	revokes := flag.Int("revokes", 0, "leases to grant, put a key on and revoke, before a compaction")
	smallKeys := flag.Int("small-keys", 0, "keys of 16 bytes to write too")
	snapshotCount := flag.String("snapshot-count", "10000", "etcd's flag of this name")
	flag.Parse()
	if *dir == "" || *keys < writers || *txns < *keys {
		log.Fatal("give -dir, -keys, and at least as many -txns")
	}
	var program etcdtest.Program
	defer program.Finish()
	cluster := etcdtest.New(&program, 1)
	member := cluster.Members[0]
	member.Dir = *dir + ".partial"
	program.Must(os.RemoveAll(member.Dir))
	cluster.Upgrade(etcdtest.V36, "--unsafe-no-fsync", "--quota-backend-bytes=40000000000", "--log-level=info", "--snapshot-count="+*snapshotCount)

	var group errgroup.Group
	client := member.Client()
	for writer := range writers {
		group.Go(func() error {
			return errors.Join(write(workload.NewWriter(client, writer, *keys/writers), *txns/writers), writeSmallKeys(client, writer, *smallKeys/writers))
		})
	}
	program.Must(group.Wait())
	if *revokes > 0 {
		program.Must(revokeAndCompact(client, *revokes))
	}
	// etcd purges old segments at start, and otherwise only twice a minute.
	cluster.Stop()
	cluster.Start(etcdtest.V36, "--quota-backend-bytes=40000000000", "--snapshot-count="+*snapshotCount)
	etcdtest.Eventually(&program, "old segments are purged", func() bool {
		segments, err := filepath.Glob(filepath.Join(member.Dir, "member", "wal", "*.wal"))
		return err == nil && len(segments) <= keptSegments
	})
	cluster.Stop()
	program.Must(os.Rename(member.Dir, *dir))
}

// revokeAndCompact leaves a log of revokes whose deletes are in the db no more.
func revokeAndCompact(client *clientv3.Client, count int) error {
	ctx := context.Background()
	var revision int64
	for i := range count {
		lease, err := client.Grant(ctx, 3600)
		if err != nil {
			return err
		}
		if _, err := client.Put(ctx, fmt.Sprint("/registry/events/e", i), "v", clientv3.WithLease(lease.ID)); err != nil {
			return err
		}
		revoked, err := client.Revoke(ctx, lease.ID)
		if err != nil {
			return err
		}
		revision = revoked.Header.GetRevision()
	}
	_, err := client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	return err
}

func write(w *workload.Writer, txns int) error {
	for range txns {
		if err := w.Write(); err != nil {
			return err
		}
	}
	return nil
}

// writeSmallKeys puts ten to a txn.
func writeSmallKeys(client *clientv3.Client, writer, keys int) error {
	var ops []clientv3.Op
	for n := range keys {
		if ops = append(ops, clientv3.OpPut(fmt.Sprintf("/small/%03d/%06d", writer, n), "0123456789abcdef")); len(ops) == 10 || n == keys-1 {
			if _, err := client.Txn(context.Background()).Then(ops...).Commit(); err != nil {
				return err
			}
			ops = nil
		}
	}
	return nil
}

// Command generate has real etcd 3.6 write a data dir shaped like a busy
// Kubernetes cluster's: compare-and-put txns of about 1 KB, over fewer keys.
package main

import (
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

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
	cluster.Upgrade(etcdtest.V36, "--unsafe-no-fsync", "--quota-backend-bytes=4000000000", "--log-level=info")

	var group errgroup.Group
	client := member.Client()
	for writer := range writers {
		group.Go(func() error { return write(client, writer, *txns/writers, *keys/writers) })
	}
	program.Must(group.Wait())
	if *revokes > 0 {
		program.Must(revokeAndCompact(client, *revokes))
	}
	// etcd purges old segments at start, and otherwise only twice a minute.
	cluster.Stop()
	cluster.Start(etcdtest.V36, "--quota-backend-bytes=4000000000")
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

// write creates one writer's keys, then updates them at random, as the API server does.
func write(client *clientv3.Client, writer, txns, keys int) error {
	source := rand.NewChaCha8([32]byte{byte(writer)})
	random, revisions := rand.New(source), make([]int64, keys)
	resources := []string{"pods", "pods", "events", "configmaps", "leases", "replicasets"}
	for i := range txns {
		n := i
		if i >= keys {
			n = random.IntN(keys)
		}
		key := fmt.Sprintf("/registry/%s/team-%03d/app-%03d-%05d", resources[n%len(resources)], n%200, writer, n)
		// Stored objects are mostly text, with binary framing that is not UTF-8.
		noise := make([]byte, 400+random.IntN(200))
		_, _ = source.Read(noise) // never fails
		value := "k8s\x00\n\t\n\x02v1\x12\x03Pod\x12\xe8\x07" + hex.EncodeToString(noise)
		response, err := client.Txn(context.Background()).If(clientv3.Compare(clientv3.ModRevision(key), "=", revisions[n])).
			Then(clientv3.OpPut(key, value)).Else(clientv3.OpGet(key)).Commit()
		if err != nil {
			return err
		}
		if !response.Succeeded {
			return errors.New("a compare failed, though each key has one writer")
		}
		revisions[n] = response.Header.GetRevision()
	}
	return nil
}

package keys_test

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/snapdb"
)

// List the namespaces of a Kubernetes cluster from a stopped member.
func ExampleRange() {
	ctx := context.Background()
	m, err := datadir.OpenContext(ctx, "../fixtures/data/v3.6-kube", datadir.Options{})
	if err != nil {
		panic(err)
	}
	defer m.Close()

	err = keys.Range(ctx, m, []byte("/registry/namespaces/"), keys.Latest, func(kv *snapdb.KeyValue) error {
		fmt.Printf("%s, written at revision %d\n", kv.Key, kv.ModRevision)
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output: /registry/namespaces/live, written at revision 28
}

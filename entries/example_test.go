package entries_test

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// Pick out two kinds of request from a log that etcd 3.5 wrote.
func Example() {
	segments, err := wal.List("../fixtures/data/v3.5/member/wal")
	if err != nil {
		panic(err)
	}
	log, err := wal.ReadContext(context.Background(), segments, nil)
	if err != nil {
		panic(err)
	}
	var entry entries.Entry
	for raw, err := range log.Entries(log.First(), log.Last()) {
		if err != nil {
			panic(err)
		}
		entry.Decode(raw)
		if entry.Kind == entries.ClusterVersionSet || entry.Kind == entries.DeleteRange {
			fmt.Printf("%s %s, stored as v2: %v\n", entry.Kind, entry.AppendJSON(nil, false), entry.V2 != nil)
		}
	}
	// Output:
	// cluster_version_set {"ver":"3.5.0"}, stored as v2: true
	// delete_range {"key":"/key/001"}, stored as v2: false
}

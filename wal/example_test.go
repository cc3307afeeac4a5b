package wal_test

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/wal"
)

// Find the entries that etcd would replay after its newest snapshot.
func Example() {
	segments, err := wal.List("../fixtures/data/v3.6/member/wal")
	if err != nil {
		panic(err)
	}
	log, err := wal.ReadContext(context.Background(), segments, nil)
	if err != nil {
		panic(err)
	}
	snapshots := log.CommittedSnapshots()
	newest := snapshots[len(snapshots)-1]
	fmt.Printf("entries %d to %d, snapshot at %d, %d faults\n", log.First(), log.Last(), newest.Index, len(log.Faults))

	for entry, err := range log.Entries(newest.Index+1, newest.Index+2) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("entry %d of term %d\n", entry.Index, entry.Term)
	}
	// Output:
	// entries 1 to 62, snapshot at 42, 0 faults
	// entry 43 of term 2
	// entry 44 of term 2
}

package snapdb_test

import (
	"fmt"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Read a backend's state, and the changes in its last two revisions.
func Example() {
	db, err := snapdb.Open("../fixtures/data/v3.6/member/snap/db")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	state, err := db.ReadState()
	if err != nil {
		panic(err)
	}
	fmt.Printf("cluster version %s, revision %d\n", state.ClusterVersion, state.Revision)

	var kv snapdb.KeyValue
	from := snapdb.Revision{Main: state.Revision - 1}.Key()
	err = db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: from}, func(item *snapdb.Item) error {
		if err := kv.Decode(item); err != nil {
			return err
		}
		fmt.Printf("%d: %s = %q, deleted: %v\n", kv.Main, kv.Key, kv.Value, kv.Tombstone)
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// cluster version 3.6.0, revision 58
	// 57: /key/000 = "changed", deleted: false
	// 57: /leased = "held", deleted: false
	// 58: /key/001 = "", deleted: true
}

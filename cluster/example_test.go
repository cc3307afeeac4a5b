package cluster_test

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
)

// See whether three stopped members agree on their logs, keys and users.
func ExampleCompare() {
	ctx := context.Background()
	var views []*cluster.View
	for _, name := range []string{"m1", "m2", "m3"} {
		m, err := datadir.OpenContext(ctx, "../fixtures/data/v3.6-cluster/"+name, datadir.Options{})
		if err != nil {
			panic(err)
		}
		defer m.Close()
		view, err := cluster.ViewOf(ctx, m)
		if err != nil {
			panic(err)
		}
		views = append(views, view)
	}

	judgement, err := cluster.Compare(ctx, views, cluster.Question{})
	if err != nil {
		panic(err)
	}
	fmt.Println(judgement.Verdict, "at version", *judgement.Version)
	// Output: ok at version 3.6
}

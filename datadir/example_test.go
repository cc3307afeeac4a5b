package datadir_test

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
)

// List the cluster as one stopped member knew it.
func Example() {
	m, err := datadir.OpenContext(context.Background(), "../fixtures/data/v3.6-undecided", datadir.Options{})
	if err != nil {
		panic(err)
	}
	defer m.Close()

	cluster := m.ClusterAt(m.Committed())
	fmt.Println("voters:", len(cluster.ConfState.Voters))
	fmt.Println("this member:", cluster.Roster.Members[m.ID()].Name)
	fmt.Println("cluster version:", cluster.Version, "decided:", cluster.Version.Decided())
	// Output:
	// voters: 3
	// this member: m1
	// cluster version: 3.0.0 decided: false
}

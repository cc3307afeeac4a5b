package downgrade_test

import (
	"fmt"
	"os"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
)

// Make a data dir of etcd 3.6 fit for 3.5.
func Example() {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if err := fixtures.Extract("v3.6", dir); err != nil {
		panic(err)
	}
	target, err := downgrade.ParseTarget("3.5")
	if err != nil {
		panic(err)
	}

	verdict := func() downgrade.Verdict {
		m, err := datadir.Open(dir, datadir.Options{})
		if err != nil {
			panic(err)
		}
		defer m.Close()
		report, err := downgrade.Check(m, target, downgrade.CheckOptions{})
		if err != nil {
			panic(err)
		}
		return report.Verdict
	}

	fmt.Println("before:", verdict())
	if _, err := downgrade.Run(downgrade.Request{Dirs: []string{dir}}, target, downgrade.Options{}); err != nil {
		panic(err)
	}
	fmt.Println("after:", verdict())
	// Output:
	// before: blocked
	// after: ok
}

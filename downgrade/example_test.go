package downgrade_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/refusal"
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
		m, err := datadir.OpenContext(context.Background(), dir, datadir.Options{})
		if err != nil {
			panic(err)
		}
		defer m.Close()
		report, err := downgrade.CheckContext(context.Background(), m, target, downgrade.CheckOptions{})
		if err != nil {
			panic(err)
		}
		return report.Verdict
	}

	fmt.Println("before:", verdict())
	if _, err := downgrade.RunContext(context.Background(), job.Request{Dirs: []string{dir}}, target, downgrade.Options{}); err != nil {
		panic(err)
	}
	fmt.Println("after:", verdict())
	// Output:
	// before: blocked
	// after: ok
}

// Downgrade one member of three, as a controller on its host would. The other two
// are known from their reports, which can travel as JSON.
func ExampleRunContext() {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if err := fixtures.Extract("v3.6-cluster", dir); err != nil {
		panic(err)
	}
	target, err := downgrade.ParseTarget("3.5")
	if err != nil {
		panic(err)
	}
	var handled int64
	ctx := progress.With(context.Background(), func(bytes int64) { handled = bytes })

	request := job.Request{Dirs: []string{filepath.Join(dir, "m1")}}
	_, err = downgrade.RunContext(ctx, request, target, downgrade.Options{})
	fmt.Println("alone:", refusal.CodeOf(err))

	for _, name := range []string{"m2", "m3"} {
		m, err := datadir.OpenContext(ctx, filepath.Join(dir, name), datadir.Options{})
		if err != nil {
			panic(err)
		}
		defer m.Close()
		report, err := downgrade.Describe(ctx, m, downgrade.DescribeOptions{Digests: true})
		if err != nil {
			panic(err)
		}
		request.Reports = append(request.Reports, report)
	}
	plans, err := downgrade.RunContext(ctx, request, target, downgrade.Options{})
	if err != nil {
		panic(err)
	}
	fmt.Println("with reports:", plans[0].Applied, handled > 0)
	// Output:
	// alone: members-missing
	// with reports: true true
}

package verify_test

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/verify"
)

// Verify a backup before relying on it.
func Example() {
	m, err := datadir.OpenContext(context.Background(), "../fixtures/data/v3.6.backup", datadir.Options{})
	if err != nil {
		panic(err)
	}
	defer m.Close()

	report, err := verify.MemberContext(context.Background(), m, verify.Options{})
	if err != nil {
		panic(err)
	}
	for _, finding := range report.Findings.Errors() {
		fmt.Println(finding.ID, finding.Message)
	}
	fmt.Println(report.Verdict, "for etcd", report.Release)
	// Output:
	// ok for etcd 3.6
}

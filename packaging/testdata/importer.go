// A program of another module, which prints the verdict of etcd 3.5 on a data dir.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
)

func main() {
	member, err := datadir.OpenContext(context.Background(), os.Args[1], datadir.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer member.Close()
	target, err := downgrade.ParseTarget("3.5")
	if err != nil {
		log.Fatal(err)
	}
	report, err := downgrade.CheckContext(context.Background(), member, target, downgrade.CheckOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Verdict)
}

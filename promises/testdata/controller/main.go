// A program of another module. It runs one job through the library, with no guard of
// its own, and prints the code of the refusal or "done".
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
)

func main() {
	err := run(context.Background(), os.Args[1], os.Args[2:])
	switch code := refusal.CodeOf(err); {
	case err == nil:
		fmt.Println("done")
	case code != "":
		fmt.Println(code, err)
	default:
		log.Fatal(err)
	}
}

func run(ctx context.Context, name string, paths []string) (err error) {
	var request job.Request
	for _, path := range paths {
		if report, err := cluster.LoadReport(path); err == nil {
			request.Reports = append(request.Reports, report)
		} else {
			request.Dirs = append(request.Dirs, path)
		}
	}
	switch name {
	case "downgrade":
		target, _ := downgrade.ParseTarget("3.5")
		_, err = downgrade.RunContext(context.Background(), request, target, downgrade.Options{})
	case "undo":
		_, err = downgrade.UndoContext(context.Background(), request)
	case "repair":
		_, _, err = repair.RunContext(ctx, request, repair.Options{})
	case "recover":
		var member *datadir.Member
		if member, err = datadir.OpenContext(ctx, paths[0], datadir.Options{}); err == nil {
			defer member.Close()
			_, err = repair.RecoverContext(ctx, member, repair.RecoverOptions{Output: "recovered.db"})
		}
	}
	return err
}

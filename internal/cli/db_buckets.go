package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) dbBucketsCommand() *cli.Command {
	return &cli.Command{
		Name:        "buckets",
		Usage:       "list the buckets and their sizes",
		UsageText:   "etcdmend db buckets [flags] PATH",
		Description: "A small bucket lies inside its parent's page, and has none of its own.\n\nExample:\n  etcdmend db buckets /var/lib/etcd",
		Flags:       readFlags(),
		Action:      a.withStore(a.dbBuckets),
	}
}

func (a *app) dbBuckets(c *cli.Context, store *inspect.Store) error {
	buckets, err := store.Buckets()
	if err != nil {
		return err
	}
	if !wantsJSON(c) {
		var rows [][]string
		for _, b := range buckets {
			rows = append(rows, []string{text.Word(b.Bucket), fmt.Sprint(b.Keys), text.Size(b.Bytes), fmt.Sprint(b.Pages)})
		}
		a.printTable([]string{"BUCKET", "ROWS", "SIZE", "PAGES"}, rows)
		return nil
	}
	for _, b := range buckets {
		var line listing.JSON
		line.Open('{')
		line.Bytes("bucket", []byte(b.Bucket))
		line.Key("rows").Int(b.Keys)
		line.Key("bytes").Int(b.Bytes)
		line.Key("pages").Int(b.Pages)
		line.Close('}')
		a.printf("%s\n", line.Buf)
	}
	return nil
}

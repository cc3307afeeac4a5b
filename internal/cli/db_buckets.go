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

type bucketOutput struct {
	Bucket       *listing.String `json:"bucket,omitempty"`
	BucketBase64 []byte          `json:"bucket_base64,omitempty"`
	Rows         int64           `json:"rows"`
	Bytes        int64           `json:"bytes"`
	Pages        int64           `json:"pages"`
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
		if err := printJSON(a, bucketOutput{listing.Text(b.Bucket), listing.Binary(b.Bucket), b.Keys, b.Bytes, b.Pages}); err != nil {
			return err
		}
	}
	return nil
}

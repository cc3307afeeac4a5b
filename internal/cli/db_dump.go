package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) dbDumpCommand() *cli.Command {
	return &cli.Command{
		Name:      "dump",
		Usage:     "list every row of one bucket, decoded",
		UsageText: "etcdmend db dump [--bucket B] [flags] PATH",
		Description: "The key bucket holds every put and delete since the last compaction. The rows of the\n" +
			"others print as JSON in either format. Password hashes never appear.\n\n" +
			"Example:\n  etcdmend db dump --bucket lease /var/lib/etcd",
		Flags: readFlags(
			&cli.StringFlag{Name: "bucket", Value: string(snapdb.KeyBucket), Usage: "the bucket `B`, as db buckets names it"},
			valuesFlag(), keysFlag(),
		),
		Action: a.dbDump,
	}
}

func (a *app) dbDump(c *cli.Context) error {
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	return a.withLatest(c, path, files, func(in *state.Input) error {
		return a.readStore(in.Member, func(store *inspect.Store) error { return a.dumpBucket(c, store, in.Keys) })
	})
}

func (a *app) dumpBucket(c *cli.Context, store *inspect.Store, keys *object.Keys) error {
	bucket := snapdb.Bucket(c.String("bucket"))
	// If the list of buckets is damaged, the dump itself says so.
	if present, err := store.DB.Buckets(); err == nil && !slices.Contains(present, bucket) {
		if !bucket.Known() {
			return usageError(c, "there is no bucket %q, only %s", bucket, text.Line(fmt.Sprint(present)))
		}
		return problem(fmt.Sprintf("the db lacks the bucket %q", bucket))
	}
	if bucket == snapdb.KeyBucket {
		return a.dumpRecords(c, store, keys)
	}
	return store.Rows(bucket, func(object []byte) error {
		_, err := a.out.Write(object)
		return errors.Join(err, a.out.WriteByte('\n'))
	})
}

func (a *app) dumpRecords(c *cli.Context, store *inspect.Store, keys *object.Keys) error {
	values := decrypter{keys: keys}
	l := a.newKeyListing(c, []int{9, 4, 6, 9, 7, 16, 7}, []string{"REVISION", "SUB", "OP", "CREATED", "VERSION", "LEASE", "SIZE", "KEY"}, "VALUE")
	err := store.Records(func(r *inspect.Record) error {
		if l.withValues {
			r.Value = values.decrypt(r.Key, r.Value)
		}
		if l.asJSON {
			l.recordObject(r)
		} else {
			l.recordRow(r)
		}
		return l.end()
	})
	return cmp.Or(err, a.reportEncrypted(&values))
}

func (l *keyListing) recordObject(r *inspect.Record) {
	l.json.Open('{')
	l.json.Key("revision").Int(r.Main)
	l.json.Key("sub").Int(r.Sub)
	l.json.Key("op").String(string(r.Op()))
	l.json.Bytes("key", r.Key)
	if r.Op() == inspect.Put {
		l.putFields(r.CreateRevision, r.ModRevision, r.Version, r.Lease, len(r.Value), r.Value)
	}
	l.json.Close('}')
}

func (l *keyListing) recordRow(r *inspect.Record) {
	l.row.Int(r.Main)
	l.row.Int(r.Sub)
	l.row.Text(string(r.Op()))
	if r.Op() != inspect.Put {
		for range 4 {
			l.row.Text("-")
		}
		l.row.Word(r.Key)
		return
	}
	l.row.Int(r.CreateRevision)
	l.putCells(r.Version, r.Lease, len(r.Value), r.Key, r.Value)
}

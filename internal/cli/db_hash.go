package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/state"
)

func (a *app) dbHashCommand() *cli.Command {
	return &cli.Command{
		Name:      "hash",
		Usage:     "hash the keys and their history, as etcdctl endpoint hashkv does",
		UsageText: "etcdmend db hash [flags] PATH",
		Description: "Two hashes can be compared when both revisions agree. As in etcd, a compact revision\n" +
			"of -1 means that there was no compaction.\n\n" +
			"Example:\n  etcdmend db hash --rev 4200 /var/lib/etcd",
		Flags:  momentFlags(),
		Action: a.withMoment(a.dbHash),
	}
}

func (a *app) dbHash(c *cli.Context, store *inspect.Store, revision int64, _ *state.Input) error {
	hash, err := store.Hash(revision)
	if err != nil {
		return err
	}
	row := []string{fmt.Sprint(hash.Hash), fmt.Sprint(hash.Revision), fmt.Sprint(hash.CompactRevision)}
	return a.render(c, hash, func() { a.printTable([]string{"HASH", "REVISION", "COMPACT REVISION"}, [][]string{row}) })
}

package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/progress"
)

func (a *app) dbKeysCommand() *cli.Command {
	return &cli.Command{
		Name:      "keys",
		Usage:     "list the keys that etcd would serve",
		UsageText: "etcdmend db keys [flags] PATH",
		Description: "Deleted keys are absent. A moment that the files do not reach is exit 1.\n\n" +
			"Example:\n  etcdmend db keys --prefix /registry/secrets/ --rev 4200 /var/lib/etcd",
		Flags:  momentFlags(keyPrefixFlag(), valuesFlag(), keysFlag()),
		Action: a.withMoment(a.dbKeys),
	}
}

func (a *app) dbKeys(c *cli.Context, store *inspect.Store, revision int64, in *state.Input) error {
	end := progress.Begin(c.Context, "reading the keys", store.Size)
	keys, err := store.Keys([]byte(c.String("prefix")), revision)
	end()
	if err != nil {
		return err
	}
	l := a.newKeyListing(c, []int{9, 9, 7, 16, 7}, []string{"CREATED", "MODIFIED", "VERSION", "LEASE", "SIZE", "KEY"}, "VALUE")
	var name, value []byte
	values := decrypter{keys: in.Keys}
	for _, key := range keys {
		if l.withValues {
			if value, err = store.Read(key); err != nil {
				return err
			}
		}
		name = append(name[:0], key.Name...)
		value = values.decrypt(name, value)
		if l.asJSON {
			l.keyObject(key, name, value)
		} else {
			l.keyRow(key, name, value)
		}
		if err := l.end(); err != nil {
			return err
		}
	}
	return a.reportEncrypted(&values)
}

func (l *keyListing) keyObject(key *inspect.Key, name, value []byte) {
	l.json.Open('{')
	l.json.Bytes("key", name)
	l.putFields(key.CreateRevision, key.ModRevision, key.Version, key.Lease, key.Size(), value)
	l.json.Close('}')
}

func (l *keyListing) keyRow(key *inspect.Key, name, value []byte) {
	l.row.Int(key.CreateRevision)
	l.row.Int(key.ModRevision)
	l.putCells(key.Version, key.Lease, key.Size(), name, value)
}

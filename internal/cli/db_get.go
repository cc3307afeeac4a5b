package cli

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) dbGetCommand() *cli.Command {
	return &cli.Command{
		Name:      "get",
		Usage:     "print one key's value, decoded if it is a Kubernetes object",
		UsageText: "etcdmend db get [flags] PATH KEY",
		Description: "Examples:\n  etcdmend db get /var/lib/etcd /registry/pods/default/web -w yaml\n" +
			"  etcdmend db get backup.db /config --rev 1200 --raw > config",
		Flags: withYAML("table", momentFlags(
			keysFlag(),
			&cli.Uint64Flag{Name: "index", Usage: "read what the WAL entry at `INDEX` wrote", DefaultText: "read the db"},
			boolFlag("raw", "write the value's exact bytes, and nothing else"),
			boolFlag("show-managed-fields", "keep an object's managedFields, as with kubectl"),
		)),
		Action: a.dbGet,
	}
}

func (a *app) dbGet(c *cli.Context) error {
	args, err := exactArgs(c, "PATH", "KEY")
	switch {
	case err != nil:
		return err
	case args[1] == "":
		return usageError(c, "KEY is empty")
	case c.IsSet("index") && usualMoment.isSet(c):
		return usageError(c, "give --index or a moment, not both")
	case c.Bool("raw") && c.IsSet("write-out"):
		return usageError(c, "give --raw or -w, not both")
	}
	names := usualMoment
	names.readsHistory = c.IsSet("index")
	return a.withInput(c, args[0], readOptions(c), names, func(in *state.Input) error { return a.get(c, in, []byte(args[1])) })
}

func (a *app) get(c *cli.Context, in *state.Input, key []byte) error {
	m := in.Member
	if c.IsSet("index") {
		return a.getLogged(c, in, key)
	}
	return a.readMoment(in, func(store *inspect.Store, revision int64) error {
		kv, err := store.Get(key, revision)
		if err != nil {
			return err
		}
		if kv == nil {
			past := text.Command(slices.Concat([]string{"history"}, m.Args(), []string{"--", string(key)})...)
			return problem(fmt.Sprintf("there is no key %s at revision %d; see: %s", text.Word(key), revision, past))
		}
		return a.printValue(c, in.Keys, kv)
	})
}

func (a *app) getLogged(c *cli.Context, in *state.Input, key []byte) error {
	m := in.Member
	if m.Log == nil {
		return fmt.Errorf("--index reads the WAL, and %s has none", m.Path)
	}
	index := c.Uint64("index")
	var put *snapdb.KeyValue
	var doubt string
	_, err := history.Run(m, history.Query{Range: entries.KeyRange{Key: key}, Values: true, Unmatched: true}, func(event *history.Event) error {
		if event.Index != index || index == 0 || !hasValue(event) {
			return nil
		}
		put = &snapdb.KeyValue{Key: key, Value: bytes.Clone(event.Value), ModRevision: event.Revision, Lease: event.Lease}
		doubt = string(event.Doubt)
		if doubt != "" && event.Branch != "" {
			doubt += "; it is from the " + event.Branch + " branch"
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case put == nil:
		err = problem(fmt.Sprintf("the WAL shows no entry %d that wrote a value to %s", index, text.Word(key)))
	default:
		if doubt != "" {
			a.notef("this value may never have been stored: %s", doubt)
		}
		err = a.printValue(c, in.Keys, put)
	}
	return errors.Join(err, a.reportSkippedLog(m))
}

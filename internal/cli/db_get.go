package cli

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) dbGetCommand() *cli.Command {
	return &cli.Command{
		Name:      "get",
		Usage:     "print one key's value, decoded if it is a Kubernetes object",
		UsageText: "etcdmend db get [flags] PATH KEY",
		Description: "Examples:\n  etcdmend db get /var/lib/etcd /registry/pods/default/web -w yaml\n" +
			"  etcdmend db get backup.db /config --rev 1200 --raw > config",
		Flags: withYAML("table", readFlags(
			revisionFlag("rev", "read as of `REVISION`"),
			&cli.Uint64Flag{Name: "index", Usage: "read what the WAL entry at `INDEX` wrote", DefaultText: "read the db"},
			&cli.BoolFlag{Name: "raw", Usage: "write the value's exact bytes, and nothing else", DisableDefaultText: true},
			&cli.BoolFlag{Name: "show-managed-fields", Usage: "keep an object's managedFields, as with kubectl", DisableDefaultText: true},
		)),
		Action: a.dbGet,
	}
}

// withYAML makes the -w among flags accept yaml, and sets its default.
func withYAML(byDefault string, flags []cli.Flag) []cli.Flag {
	format := formatFlag("yaml").(*cli.StringFlag)
	format.Value = byDefault
	flags[slices.IndexFunc(flags, func(flag cli.Flag) bool { return flag.Names()[0] == format.Name })] = format
	return flags
}

func wantsYAML(c *cli.Context) bool { return c.String("write-out") == "yaml" }

func (a *app) printYAML(content map[string]any) error {
	rendered, err := object.YAML(content)
	a.printf("%s", rendered)
	return err
}

func (a *app) dbGet(c *cli.Context) error {
	args, err := exactArgs(c, "PATH", "KEY")
	switch {
	case err != nil:
		return err
	case args[1] == "":
		return usageError(c, "KEY is empty")
	case c.IsSet("index") && c.IsSet("rev"):
		return usageError(c, "give --index or --rev, not both")
	case c.Bool("raw") && c.IsSet("write-out"):
		return usageError(c, "give --raw or -w, not both")
	}
	m, err := open(c, args[0], readOptions(c))
	if err != nil {
		return err
	}
	defer m.Close()
	key := []byte(args[1])
	if c.IsSet("index") {
		return a.getLogged(c, m, key)
	}
	return a.readStore(m, func(store *inspect.Store) error {
		revision, err := store.Resolve(c.Int64("rev"))
		if err != nil {
			return err
		}
		kv, err := store.Get(key, revision)
		if err != nil {
			return err
		}
		if kv == nil {
			past := text.Command(slices.Concat([]string{"history"}, m.Args(), []string{"--", args[1]})...)
			return problem(fmt.Sprintf("there is no key %s at revision %d; see: %s", text.Word(key), revision, past))
		}
		return a.printValue(c, kv)
	})
}

func (a *app) getLogged(c *cli.Context, m *datadir.Member, key []byte) error {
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
		if doubt = string(event.Doubt); doubt != "" && event.Branch != "" {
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
			fmt.Fprintln(a.Err, "etcdmend: this value may never have been stored:", doubt)
		}
		err = a.printValue(c, put)
	}
	return errors.Join(err, a.reportSkippedLog(m))
}

// printValue takes a revision or version of 0 to be unknown, as it is in the WAL.
func (a *app) printValue(c *cli.Context, kv *snapdb.KeyValue) error {
	if c.Bool("raw") {
		_, err := a.out.Write(kv.Value)
		return err
	}
	decoded, err := object.Decode(kv.Value)
	if err == nil {
		return a.printObject(c, kv, decoded)
	}
	encrypted, _ := errors.AsType[*object.Encrypted](err)
	var damage error
	if encrypted == nil && !errors.Is(err, object.ErrNotObject) {
		damage = problem("the value is " + err.Error())
	}
	switch record := valueJSON(kv, encrypted); {
	case wantsJSON(c):
		a.printf("%s\n", record)
	case wantsYAML(c):
		var content map[string]any
		if err := json.Unmarshal(record, &content); err != nil {
			return err
		}
		return errors.Join(a.printYAML(content), damage)
	default:
		a.printTable(nil, keyRows(kv))
		if encrypted != nil {
			a.printf("\n%s\n", text.Line(encrypted.Error()))
		} else {
			a.printf("\n%s\n", text.Word(kv.Value))
		}
	}
	return damage
}

func (a *app) printObject(c *cli.Context, kv *snapdb.KeyValue, decoded *object.Object) error {
	if kv.ModRevision != 0 {
		decoded.SetResourceVersion(strconv.FormatInt(kv.ModRevision, 10))
	}
	if !c.Bool("show-managed-fields") {
		decoded.SetManagedFields(nil)
	}
	if decoded.Partial {
		fmt.Fprintf(a.Err, "etcdmend: the type %s %s is unknown, so only its metadata is shown; --raw gives the bytes\n",
			text.Word(decoded.GetAPIVersion()), text.Word(decoded.GetKind()))
	}
	if wantsJSON(c) {
		return printJSON(a, decoded.Object)
	}
	if !wantsYAML(c) {
		a.printTable(nil, keyRows(kv))
		a.printf("\n")
	}
	return a.printYAML(decoded.Object)
}

// unknownIfZero is a table cell for a revision or version.
func unknownIfZero(n int64) string {
	if n == 0 {
		return "unknown"
	}
	return strconv.FormatInt(n, 10)
}

func keyRows(kv *snapdb.KeyValue) [][]string {
	lease := "none"
	if kv.Lease != 0 {
		lease = strconv.FormatUint(uint64(kv.Lease), 16)
	}
	return [][]string{
		{"Key", text.Word(kv.Key)},
		{"Create revision", unknownIfZero(kv.CreateRevision)},
		{"Mod revision", unknownIfZero(kv.ModRevision)},
		{"Version", unknownIfZero(kv.Version)},
		{"Lease", lease},
		{"Size", text.Count(len(kv.Value), "byte")},
	}
}

func valueJSON(kv *snapdb.KeyValue, encrypted *object.Encrypted) []byte {
	var record listing.JSON
	known := func(name string, n int64) {
		if n != 0 {
			record.Key(name).Int(n)
		}
	}
	record.Open('{')
	record.Bytes("key", kv.Key)
	known("create_revision", kv.CreateRevision)
	known("mod_revision", kv.ModRevision)
	known("version", kv.Version)
	record.Key("lease").Int(kv.Lease)
	record.Bytes("value", kv.Value)
	if encrypted != nil {
		record.Key("encrypted").Open('{')
		record.Key("provider").String(encrypted.Provider)
		record.Key("version").String(encrypted.Version)
		record.Key("key_name").String(encrypted.KeyName)
		if encrypted.KeyID != "" {
			record.Key("key_id").String(encrypted.KeyID)
		}
		record.Close('}')
	}
	record.Close('}')
	return record.Buf
}

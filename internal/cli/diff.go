package cli

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state"
)

var (
	momentOfA = momentNames{revision: "rev-a", index: "at-index-a", time: "at-a"}
	momentOfB = momentNames{revision: "rev-b", index: "at-index-b", time: "at-b"}
)

func (a *app) diffCommand() *cli.Command {
	return &cli.Command{
		Name:      "diff",
		Usage:     "compare the keys of two members or backups",
		UsageText: "etcdmend diff [flags] A B",
		Description: "Lists the keys that B has added, removed or changed, and exits 1 if there are any.\n" +
			"A and B are each a PATH, and may be the same one at two moments. --rev, --at-index and --at are for both.\n\n" +
			"Example:\n  etcdmend diff --prefix /registry/secrets/ last-night.db /var/lib/etcd",
		Flags: slices.Concat(usualMoment.flags("read the keys"), momentOfA.flags("read A"), momentOfB.flags("read B"),
			[]cli.Flag{keyPrefixFlag(), valuesFlag(), keysFlag(), sourcesFlag(), walDirsFlag(), liveFlag()}, inputFlags(), []cli.Flag{formatFlag()}),
		Action: a.diff,
	}
}

func (a *app) diff(c *cli.Context) error {
	paths, err := exactArgs(c, "A", "B")
	if err != nil {
		return err
	}
	walDirs, err := walDirsOfSides(c, paths)
	if err != nil {
		return err
	}
	return a.withSide(c, paths[0], walDirs[0], momentOfA, func(sideA inspect.Side, inA *state.Input) error {
		return a.withSide(c, paths[1], walDirs[1], momentOfB, func(sideB inspect.Side, inB *state.Input) error {
			return a.printDiff(c, sideA, sideB, &decrypter{keys: inB.Keys.With(inA.Keys)})
		})
	})
}

// walDirsOfSides gives a single --wal-dir to the only side that is a data dir, or to both if they are one.
func walDirsOfSides(c *cli.Context, paths []string) ([]string, error) {
	walDirs, err := walDirsOf(c, paths)
	if info, statErr := os.Stat(paths[0]); err == nil && len(c.StringSlice("wal-dir")) == 1 {
		if statErr == nil && !info.IsDir() {
			slices.Reverse(walDirs)
		} else if disk.SameFile(paths[0], paths[1]) {
			walDirs[1] = walDirs[0]
		}
	}
	return walDirs, err
}

func (a *app) withSide(c *cli.Context, path, walDir string, names momentNames, run func(inspect.Side, *state.Input) error) error {
	if !names.isSet(c) {
		names = usualMoment
	}
	return a.withInput(c, path, datadir.Options{WALDir: walDir, Live: c.Bool("live")}, names, func(in *state.Input) error {
		return a.readMoment(in, func(store *inspect.Store, revision int64) error {
			return run(inspect.Side{Store: store, Revision: revision}, in)
		})
	})
}

func (a *app) printDiff(c *cli.Context, sideA, sideB inspect.Side, values *decrypter) error {
	var l *keyListing // nil until a key differs, so that equal sides get no header
	counts := map[inspect.Change]int{}
	var name []byte
	err := inspect.Diff(sideA, sideB, []byte(c.String("prefix")), func(d *inspect.Difference) error {
		if l == nil {
			l = a.newKeyListing(c, []int{7, 10, 10, 26}, []string{"CHANGE", "MODIFIED A", "MODIFIED B", "DIFFERS IN", "KEY"}, "VALUE A", "VALUE B")
		}
		counts[d.Change]++
		valueA, valueB, err := l.sideValues(d, sideA.Store, sideB.Store)
		if err != nil {
			return err
		}
		name = append(name[:0], d.Name...)
		valueA, valueB = values.decrypt(name, valueA), values.decrypt(name, valueB)
		changes, areObjects, err := diffObjects(d, valueA, valueB)
		if err != nil {
			return err
		}
		if l.asJSON {
			l.differenceObject(d, name, valueA, valueB, changes)
			return l.end()
		}
		l.differenceRow(d, name, valueA, valueB, l.withValues && !areObjects)
		err = l.end()
		a.printf("%s", indented(changes))
		return err
	})
	if err != nil {
		return err
	}
	if !wantsJSON(c) {
		a.printf("%d added, %d removed, %d changed, from revision %d of A to revision %d of B\n",
			counts[inspect.Added], counts[inspect.Removed], counts[inspect.Changed], sideA.Revision, sideB.Revision)
	}
	if len(counts) > 0 {
		return cmp.Or[error](a.reportEncrypted(values), errReported)
	}
	return nil
}

// diffObjects compares two values as Kubernetes objects, if each side that has the key has one.
func diffObjects(d *inspect.Difference, valueA, valueB []byte) (changes []byte, areObjects bool, err error) {
	objectA, _ := object.Decode(valueA)
	objectB, _ := object.Decode(valueB)
	if (d.A != nil && objectA == nil) || (d.B != nil && objectB == nil) {
		return nil, false, nil
	}
	changes, err = object.Diff(objectA, objectB)
	return changes, true, err
}

func (l *keyListing) sideValues(d *inspect.Difference, a, b *inspect.Store) (valueA, valueB []byte, err error) {
	if l.withValues && d.A != nil {
		valueA, err = a.Read(d.A)
	}
	if l.withValues && d.B != nil && err == nil {
		valueB, err = b.Read(d.B)
	}
	return valueA, valueB, err
}

func (l *keyListing) differenceObject(d *inspect.Difference, name, valueA, valueB, changes []byte) {
	side := func(field string, key *inspect.Key, value []byte) {
		l.json.Key(field)
		if key == nil {
			l.json.Raw([]byte("null"))
			return
		}
		l.json.Open('{')
		l.putFields(key.CreateRevision, key.ModRevision, key.Version, key.Lease, key.Size(), value)
		l.json.Close('}')
	}
	l.json.Open('{')
	l.json.Key("change").String(string(d.Change))
	l.json.Bytes("key", name)
	l.json.Key("fields").Strings(d.Fields)
	side("a", d.A, valueA)
	side("b", d.B, valueB)
	if changes != nil {
		l.json.Key("diff").String(string(changes))
	}
	l.json.Close('}')
}

func (l *keyListing) differenceRow(d *inspect.Difference, name, valueA, valueB []byte, withValues bool) {
	sides := [...]struct {
		key   *inspect.Key
		value []byte
	}{{d.A, valueA}, {d.B, valueB}}
	l.row.Text(string(d.Change))
	for _, side := range sides {
		if side.key == nil {
			l.row.Text("-")
		} else {
			l.row.Int(side.key.ModRevision)
		}
	}
	l.row.Text(cmp.Or(strings.Join(d.Fields, ","), "-"))
	l.row.Word(name)
	for _, side := range sides {
		switch {
		case !withValues:
		case side.key == nil:
			l.row.Text("-")
		default:
			l.row.Word(side.value)
		}
	}
}

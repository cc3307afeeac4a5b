package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/inspect"
)

func (a *app) diffCommand() *cli.Command {
	return &cli.Command{
		Name:      "diff",
		Usage:     "compare the keys of two members or backups",
		UsageText: "etcdmend diff [flags] A B",
		Description: "Lists the keys that B has added, removed or changed, and exits 1 if there are any.\n" +
			"A and B are each a PATH, and may be the same one at two revisions.\n\n" +
			"Example:\n  etcdmend diff --prefix /registry/secrets/ last-night.db /var/lib/etcd",
		Flags: []cli.Flag{
			keyPrefixFlag(),
			revisionFlag("rev", "read both sides at revision `N`"),
			revisionFlag("rev-a", "read A at revision `N`"),
			revisionFlag("rev-b", "read B at revision `N`"),
			valuesFlag(), walDirsFlag(), liveFlag(), formatFlag(),
		},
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
	return a.withSide(c, paths[0], walDirs[0], "rev-a", func(sideA inspect.Side) error {
		return a.withSide(c, paths[1], walDirs[1], "rev-b", func(sideB inspect.Side) error {
			return a.printDiff(c, sideA, sideB)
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

func (a *app) withSide(c *cli.Context, path, walDir, flag string, run func(inspect.Side) error) error {
	return withPath(c, path, datadir.Options{WALDir: walDir, Live: c.Bool("live")}, func(m *datadir.Member) error {
		return a.readStore(m, func(store *inspect.Store) error {
			revision, err := store.Resolve(cmp.Or(c.Int64(flag), c.Int64("rev")))
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
			return run(inspect.Side{Store: store, Revision: revision})
		})
	})
}

func (a *app) printDiff(c *cli.Context, sideA, sideB inspect.Side) error {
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
		if l.asJSON {
			l.differenceObject(d, name, valueA, valueB)
		} else {
			l.differenceRow(d, name, valueA, valueB)
		}
		return l.end()
	})
	if err != nil {
		return err
	}
	if !wantsJSON(c) {
		a.printf("%d added, %d removed, %d changed, from revision %d of A to revision %d of B\n",
			counts[inspect.Added], counts[inspect.Removed], counts[inspect.Changed], sideA.Revision, sideB.Revision)
	}
	if len(counts) > 0 {
		return errReported
	}
	return nil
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

func (l *keyListing) differenceObject(d *inspect.Difference, name, valueA, valueB []byte) {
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
	l.json.Close('}')
}

func (l *keyListing) differenceRow(d *inspect.Difference, name, valueA, valueB []byte) {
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
		case !l.withValues:
		case side.key == nil:
			l.row.Text("-")
		default:
			l.row.Word(side.value)
		}
	}
}

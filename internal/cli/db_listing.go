package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/listing"
)

// keyListing streams keys as table rows or JSON lines, without allocating for each.
type keyListing struct {
	app                *app
	asJSON, withValues bool
	json               listing.JSON
	row                listing.Columns
}

// newKeyListing starts a listing whose columns are the header's, and then the values'.
func (a *app) newKeyListing(c *cli.Context, widths []int, header []string, values ...string) *keyListing {
	l := &keyListing{app: a, asJSON: wantsJSON(c), withValues: c.Bool("values"), row: listing.Columns{Widths: widths}}
	if !l.asJSON {
		if l.withValues {
			header = append(header, values...)
		}
		for _, name := range header {
			l.row.Text(name)
		}
		_ = l.end() // the writer keeps its error
	}
	return l
}

// end writes the line that was built.
func (l *keyListing) end() (err error) {
	if l.asJSON {
		l.json.Buf = append(l.json.Buf, '\n')
		_, err = l.app.out.Write(l.json.Buf)
		l.json.Buf = l.json.Buf[:0]
	} else {
		_, err = l.app.out.Write(l.row.End())
	}
	return err
}

func (l *keyListing) leaseCell(lease int64) {
	if lease == 0 {
		l.row.Text("-")
	} else {
		l.row.Hex(uint64(lease))
	}
}

func (l *keyListing) keyFields(createRevision, modRevision, version, lease int64, size int) {
	l.json.Key("create_revision").Int(createRevision)
	l.json.Key("mod_revision").Int(modRevision)
	l.json.Key("version").Int(version)
	l.json.Key("lease").Int(lease)
	l.json.Key("size").Int(int64(size))
}

func keyPrefixFlag() cli.Flag {
	return &cli.StringFlag{Name: "prefix", Usage: "only the keys that start with `PREFIX`"}
}

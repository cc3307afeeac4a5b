package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
)

// keyListing streams keys as table rows or JSON lines, without allocating for each.
type keyListing struct {
	app                *app
	asJSON, withValues bool
	json               text.JSON
	row                listing.Columns
}

// newKeyListing starts a listing whose columns are the header's, and then the values'.
func (a *app) newKeyListing(c *cli.Context, widths []int, header []string, values ...string) *keyListing {
	l := &keyListing{app: a, asJSON: wantsJSON(c), withValues: c.Bool("values"), row: listing.Columns{Widths: widths}}
	if !l.asJSON {
		if l.withValues {
			header = append(header, values...)
		}
		a.printf("%s", listing.Header(widths, header...))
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

// putCells adds the columns that keys and records have in common, from VERSION on.
func (l *keyListing) putCells(version, lease int64, size int, name, value []byte) {
	l.row.Int(version)
	if lease == 0 {
		l.row.Text("-")
	} else {
		l.row.Hex(uint64(lease))
	}
	l.row.Int(int64(size))
	l.row.Word(name)
	if l.withValues {
		l.row.Word(value)
	}
}

// putFields adds the JSON members that describe one version of a key.
func (l *keyListing) putFields(createRevision, modRevision, version, lease int64, size int, value []byte) {
	l.json.Key("create_revision").Int(createRevision)
	l.json.Key("mod_revision").Int(modRevision)
	l.json.Key("version").Int(version)
	l.json.Key("lease").Int(lease)
	l.json.Key("size").Int(int64(size))
	if l.withValues {
		l.json.Bytes("value", value)
	}
}

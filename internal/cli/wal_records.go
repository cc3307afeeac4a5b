package cli

import (
	"cmp"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/wal"
)

func (a *app) walRecordsCommand() *cli.Command {
	return &cli.Command{
		Name:      "records",
		Usage:     "list the log's physical records, with their place and CRC state",
		UsageText: "etcdmend wal records [flags] PATH",
		Description: "CRC is ok, or says what is wrong: crc-mismatch, bad-frame, cut-short, hole, or\n" +
			"unproven for the first record after damage.\n\nExample:\n  etcdmend wal records /var/lib/etcd",
		Flags:  readFlags(),
		Action: a.withLog(a.walRecords),
	}
}

func (a *app) walRecords(c *cli.Context, in *state.Input) error {
	m := in.Member
	format := appendRecordJSON
	if !wantsJSON(c) {
		format = appendRecordRow
		a.printf("%s", listing.Header(recordWidths, "FILE", "OFFSET", "SIZE", "TYPE", "CRC", "CONTENT"))
	}
	var line []byte
	for _, segment := range m.Segments {
		file := []byte(filepath.Base(segment.Path))
		err := segment.RecordsContext(m.Context(), func(r *wal.Record) error {
			line = format(line[:0], file, r)
			_, err := a.out.Write(line)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func crcState(r *wal.Record) string { return cmp.Or(string(r.Damage), "ok") }

// recordType is empty for a stretch of damage, which has none.
func recordType(r *wal.Record) string {
	if r.Damage != wal.Sound && r.Damage != wal.BadCRC && r.Damage != wal.Unproven {
		return ""
	}
	return r.Type.String()
}

var recordWidths = []int{37, 8, 6, 8, 12}

func appendRecordRow(dst, file []byte, r *wal.Record) []byte {
	row := listing.Columns{Widths: recordWidths}
	row.AppendTo(dst)
	row.Word(file)
	row.Int(r.Offset)
	row.Int(r.Size)
	row.Text(cmp.Or(recordType(r), "-"))
	row.Text(crcState(r))
	inspect.RecordContent(r, func(name string, n uint64) { row.Pair(name, n, 10) }, func(name string, id uint64) { row.Pair(name, id, 16) })
	return row.End()
}

func appendRecordJSON(dst, file []byte, r *wal.Record) []byte {
	line := text.JSON{Buf: dst}
	line.Open('{')
	line.Bytes("file", file)
	line.Key("offset").Int(r.Offset)
	line.Key("size").Int(r.Size)
	if kind := recordType(r); kind != "" {
		line.Key("type").String(kind)
		line.Key("crc").Uint(uint64(r.CRC))
	}
	line.Key("crc_state").String(crcState(r))
	inspect.RecordContent(r, func(name string, n uint64) { line.Key(name).Uint(n) }, func(name string, id uint64) { line.Key(name).Hex(id) })
	line.Close('}')
	return append(line.Buf, '\n')
}

package cli

import (
	"cmp"
	"time"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/text"
)

// historyLine is an event, with what the clock and Kubernetes add to it.
type historyLine struct {
	*history.Event
	when    clock.Interval
	manager string
	// value is in the clear. A table shows changes in its place, for an object.
	value, changes []byte
	isObject       bool
}

func hasValue(e *history.Event) bool { return e.Op == entries.PutOp && !e.KeepsValue }

var eventWidths = []int{8, 8, 6, 6, 7, 6, 31}

var timedEventWidths = append([]int{28}, eventWidths...)

func eventHeader(timed bool) string {
	names := []string{"REVISION", "INDEX", "OP", "SOURCE", "USER", "SIZE", "KEY", "DETAIL"}
	if timed {
		zone, _ := time.Now().Zone()
		return listing.Header(timedEventWidths, append([]string{"TIME (" + zone + ")"}, names...)...)
	}
	return listing.Header(eventWidths, names...)
}

func (e *historyLine) appendRow(dst []byte, timed, values bool) []byte {
	row := listing.Columns{Widths: eventWidths}
	row.AppendTo(dst)
	if timed {
		row.Widths = timedEventWidths
		row.Text(e.when.Cell())
	}
	row.Known(uint64(e.Revision))
	row.Known(e.Index)
	row.Text(string(e.Op))
	row.Text(cmp.Or(string(e.Source), "-"))
	row.Optional(e.User)
	if hasValue(e.Event) {
		row.Int(int64(e.Size))
	} else {
		row.Text("-")
	}
	row.Optional(e.Key)
	detail := func(applies bool, name, value string) {
		if applies {
			row.Append(func(dst []byte) []byte { return append(append(dst, name...), value...) })
		}
	}
	detail(e.manager != "", "manager=", text.Word(e.manager))
	detail(e.Branch != "", "branch=", e.Branch)
	detail(e.Cause != "" && e.Cause != history.Direct, "cause=", string(e.Cause))
	if e.Lease != 0 {
		row.Pair("lease", uint64(e.Lease), 16)
	}
	detail(e.KeepsValue, "keeps-value", "")
	detail(e.Unapplied, "unapplied", "")
	detail(e.Inferred, "inferred", "")
	if values && hasValue(e.Event) && !e.isObject {
		detail(true, "value=", text.Word(e.value))
	}
	detail(e.Doubt != history.Certain, "uncertain: ", string(e.Doubt))
	return row.End()
}

func (e *historyLine) appendJSON(dst []byte, values bool) []byte {
	line := text.JSON{Buf: dst}
	optional := func(name, value string) {
		if value != "" {
			line.Key(name).String(value)
		}
	}
	line.Open('{')
	line.Key("op").String(string(e.Op))
	line.Bytes("key", e.Key)
	if e.Revision != 0 {
		line.Key("revision").Int(e.Revision)
	}
	if e.Index != 0 {
		line.Key("index").Uint(e.Index)
	}
	if !e.when.Earliest.IsZero() {
		line.Key("time_earliest").String(e.when.Earliest.Format(time.RFC3339Nano))
	}
	if !e.when.Latest.IsZero() {
		line.Key("time_latest").String(e.when.Latest.Format(time.RFC3339Nano))
	}
	optional("manager", text.UTF8(e.manager))
	line.Key("source").String(string(e.Source))
	if e.Applied || e.Unapplied {
		line.Key("applied").Bool(e.Applied)
	}
	line.Key("certain").Bool(e.Doubt == history.Certain)
	if e.Inferred {
		line.Key("inferred").Bool(true)
	}
	optional("doubt", string(e.Doubt))
	optional("cause", string(e.Cause))
	optional("branch", e.Branch)
	if len(e.User) > 0 {
		line.Bytes("user", e.User)
	}
	if e.Lease != 0 {
		line.Key("lease").Int(e.Lease)
	}
	if e.KeepsValue {
		line.Key("keeps_value").Bool(true)
	}
	if hasValue(e.Event) {
		line.Size("value", e.Size)
		if values {
			line.Bytes("value", e.value)
		}
		optional("diff", string(e.changes))
	}
	line.Close('}')
	return append(line.Buf, '\n')
}

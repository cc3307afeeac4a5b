package cli

import (
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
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

func eventHeadings(timed bool) []string {
	names := []string{"REVISION", "INDEX", "OP", "SOURCE", "USER", "SIZE", "KEY", "DETAIL"}
	if zone, _ := time.Now().Zone(); timed {
		return append([]string{"TIME (" + zone + ")"}, names...)
	}
	return names
}

func (e *historyLine) cells(timed, values bool) (cells []string) {
	cell := func(applies bool, content string) {
		if !applies {
			content = "-"
		}
		cells = append(cells, content)
	}
	if timed {
		cell(true, e.when.Cell())
	}
	cell(e.Revision != 0, strconv.FormatInt(e.Revision, 10))
	cell(e.Index != 0, strconv.FormatUint(e.Index, 10))
	cell(true, string(e.Op))
	cell(e.Source != "", string(e.Source))
	cell(len(e.User) > 0, text.Word(e.User))
	cell(hasValue(e.Event), strconv.Itoa(e.Size))
	cell(len(e.Key) > 0, text.Word(e.Key))
	var details []string
	detail := func(applies bool, name, value string) {
		if applies {
			details = append(details, name+value)
		}
	}
	detail(e.manager != "", "manager=", text.Word(e.manager))
	detail(e.Branch != "", "branch=", e.Branch)
	detail(e.Cause != "" && e.Cause != history.Direct, "cause=", string(e.Cause))
	detail(e.Lease != 0, "lease=", strconv.FormatUint(uint64(e.Lease), 16))
	detail(e.KeepsValue, "keeps-value", "")
	detail(e.Unapplied, "unapplied", "")
	detail(e.Inferred, "inferred", "")
	if values && hasValue(e.Event) && !e.isObject {
		detail(true, "value=", text.Word(e.value))
	}
	detail(e.Doubt != history.Certain, "uncertain: ", string(e.Doubt))
	return append(cells, strings.Join(details, "  "))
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

package inspect_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
)

// contested is a log whose entry 4 a later leader replaced.
func contested(t *testing.T) *datadir.Member {
	log := waltest.From(1,
		waltest.Put("/a/x/1", strings.Repeat("v", 100)),
		waltest.By("alice", waltest.PutIf("/c", 1, "/a/x/1", "/a/x/1")),
		waltest.Delete("/a/", "/b"),
		waltest.Put("/lost", ""),
	)
	return waltest.Open(t, 3, append(log, waltest.Entry{Index: 4, Term: 3, Request: waltest.Put("/b", "")}))
}

func TestFilter(t *testing.T) {
	m := contested(t)
	progress := inspect.ProgressOf(m)
	for name, test := range map[string]struct {
		filter inspect.EntryFilter
		want   string
	}{
		"all":              {inspect.EntryFilter{}, "1 committed;2 committed;3 committed;4 uncommitted;"},
		"overwritten":      {inspect.EntryFilter{From: 4, Overwritten: true}, "4 overwritten;4 uncommitted;"},
		"indexes":          {inspect.EntryFilter{From: 2, To: 3}, "2 committed;3 committed;"},
		"beyond the end":   {inspect.EntryFilter{From: 9}, ""},
		"kind and limit":   {inspect.EntryFilter{Kinds: []entries.Kind{entries.Txn, entries.DeleteRange}, Limit: 1}, "2 committed;"},
		"key in a range":   {inspect.EntryFilter{Keys: &entries.KeyRange{Key: []byte("/a/y")}}, "3 committed;"},
		"key in a compare": {inspect.EntryFilter{Keys: &entries.KeyRange{Key: []byte("/c")}}, "2 committed;"},
		"prefix":           {inspect.EntryFilter{Keys: new(entries.PrefixRange([]byte("/b")))}, "4 uncommitted;"},
		"user":             {inspect.EntryFilter{User: new("alice")}, "2 committed;"},
	} {
		var got bytes.Buffer
		err := inspect.RenderEntries(&got, m, test.filter, func(dst []byte, e *entries.Entry) []byte {
			return fmt.Appendf(dst, "%d %s;", e.Index, progress.Stage(&e.Entry))
		})
		if err != nil || got.String() != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got.String(), err, test.want)
		}
	}
}

// long is a log of several parts, with a leap in its indexes.
func long(t *testing.T) (*datadir.Member, []waltest.Entry) {
	var log []waltest.Entry
	for index := range uint64(20_000) {
		log = append(log, waltest.Entry{Index: 1 + index + index/15_000*50_000, Term: 2, Request: waltest.Put("key", "")})
	}
	return waltest.Open(t, 1, log), log
}

// wideLine fills several blocks a part.
func wideLine(dst []byte, index uint64) []byte {
	return append(strconv.AppendUint(dst, index, 10), strings.Repeat(" ", 200)+"\n"...)
}

func formatWide(dst []byte, e *entries.Entry) []byte { return wideLine(dst, e.Index) }

func TestRenderKeepsOrder(t *testing.T) {
	m, log := long(t)
	var want []byte
	for _, e := range log {
		want = wideLine(want, e.Index)
	}
	var got bytes.Buffer
	if err := inspect.RenderEntries(&got, m, inspect.EntryFilter{}, formatWide); err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Errorf("error %v; got %d bytes that differ from the %d wanted", err, got.Len(), len(want))
	}
}

func TestRenderStopsAtAClosedPipe(t *testing.T) {
	m, _ := long(t)
	reader, writer := io.Pipe()
	reader.Close()
	if err := inspect.RenderEntries(writer, m, inspect.EntryFilter{}, formatWide); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the writer's error", err)
	}
}

func TestCount(t *testing.T) {
	stats, err := inspect.CountLog(contested(t), 2)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, g := range slices.Concat(stats.Kinds, stats.Prefixes, stats.Users, stats.Keys) {
		got = append(got, fmt.Sprint(g.Name, " ", g.Entries))
	}
	for _, e := range stats.Largest {
		got = append(got, fmt.Sprintf("entry %d %s", e.Index, e.Key))
	}
	for _, term := range stats.Terms {
		got = append(got, fmt.Sprint("term ", term.Term, " ", term.Entries))
	}
	want := []string{
		"put 2", "txn 1", "delete_range 1", "/a/x/ 2", "/a/ 1", "alice 1", "/a/x/1 2", "/b 1",
		"entry 1 /a/x/1", "entry 2 /a/x/1", "term 2 3", "term 3 1",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

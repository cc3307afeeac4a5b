package audit

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// write is one to an object of the namespace shop. Without content it deletes.
type write struct {
	second            int64
	kind, name, owner string
	content           string
}

func storyOf(t *testing.T, since int64, writes ...write) (lines []string) {
	var stamps clock.Stamps
	for i, w := range writes {
		at := time.Unix(w.second, 0).UnixMicro()
		stamps.ByIndex = append(stamps.ByIndex, clock.Stamp{At: uint64(2*i + 1), Earliest: at, Latest: at}, clock.Stamp{At: uint64(2*i + 2), Latest: at + 1})
	}
	s := NewSummary(SummaryOptions{
		Roots: kube.UsualRoots(), Times: clock.New(stamps),
		Wanted: func(_ *history.Event, when clock.Interval) bool { return when.Latest.Unix() >= since },
	})
	defer s.Close()
	for i, w := range writes {
		e := history.Event{Op: entries.DeleteOp, Key: fmt.Appendf(nil, "/registry/%ss/shop/%s", strings.ToLower(w.kind), w.name), Revision: int64(i + 2), Index: uint64(2*i + 2)}
		owners := ""
		if w.owner != "" {
			owners = fmt.Sprintf(`{"uid":%q,"controller":true}`, w.owner)
		}
		if w.content != "" {
			e.Op, e.Value = entries.PutOp, fmt.Appendf(nil, `{"apiVersion":"v1","kind":%q,"metadata":{"name":%q,"uid":%[2]q,"ownerReferences":[%s]},%s}`, w.kind, w.name, owners, w.content)
		}
		if err := s.Add(&e); err != nil {
			t.Fatal(err)
		}
	}
	for _, h := range s.Happenings() {
		lines = append(lines, fmt.Sprint(h.Sentence(80), " after ", h.SafeRevision))
	}
	return lines
}

func TestStory(t *testing.T) {
	const two, one = `"spec":{"replicas":2}`, `"spec":{"replicas":1}`
	writes := []write{
		{100, "Deployment", "web", "", two}, {100, "Secret", "db", "", `"data":{"image":"b2xk"}`},
		{100, "Pod", "a", "web", one}, {100, "Pod", "b", "web", one},
		{110, "Deployment", "web", "", two + `,"status":{"ready":2}`}, {110, "Lease", "leader", "", one},
		{120, "Secret", "db", "", `"data":{"image":"bmV3"}`},
		{130, "Deployment", "web", "", one}, {130, "Pod", "b", "", ""},
		{140, "Pod", "a", "", ""}, {140, "Pod", "c", "web", one},
		{150, "Secret", "db", "", ""}, {151, "Deployment", "web", "", ""}, {170, "Pod", "c", "", ""},
	}
	want := []string{
		"Deployment shop/web created, with 1 Secret after 1",
		"Secret shop/db changed: data.image after 7",
		"Deployment shop/web changed: replicas 2 to 1 after 8",
		"Pod shop/a deleted after 10",
		"Secret shop/db deleted, with 1 Deployment after 12",
	}
	if diff := cmp.Diff(want, storyOf(t, 0, writes...)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	if diff := cmp.Diff(want[4:], storyOf(t, 151, writes...)); diff != "" {
		t.Errorf("from within the last burst (-want +got):\n%s", diff)
	}
}

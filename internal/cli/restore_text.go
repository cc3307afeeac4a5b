package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/restore"
	"github.com/etcdmend/etcdmend/internal/text"
)

type restoreOutput struct {
	Source       string                `json:"source"`
	Revision     int64                 `json:"revision"`
	TimeEarliest time.Time             `json:"time_earliest,omitzero"`
	TimeLatest   time.Time             `json:"time_latest,omitzero"`
	TakenBack    *restore.TakenBack    `json:"taken_back"`
	Terminating  []restore.Terminating `json:"terminating"`
}

func newRestoreOutput(s *restore.Summary) *restoreOutput {
	return &restoreOutput{text.UTF8(s.Source), s.Recovered.Revision, s.Written.Earliest, s.Written.Latest, s.TakenBack, append([]restore.Terminating{}, s.Terminating...)}
}

func (a *app) printRestore(s *restore.Summary) {
	a.printf("Source: %s\n", text.Line(s.Source))
	a.printProof(s.Recovered)
	switch at := cmp.Or(s.Written.Earliest, s.Written.Latest); {
	case !at.IsZero():
		a.printf("The last write that is kept is %s, and is %s old.\n", s.Written, ageOf(at))
	case !s.FileTime.IsZero():
		a.printf("Nothing in the data shows its time. The file was last written at %s, and is %s old.\n", clock.Format(s.FileTime), ageOf(s.FileTime))
	}
	if s.TakenBack != nil {
		a.printf("%s\n", text.Line(describeTakenBack(s.TakenBack, s.Recovered.Revision)))
		const mostTold = 15
		story := s.TakenBack.Story
		if a.printStory(story[:min(len(story), mostTold)]); len(story) > mostTold {
			a.printf("and %d more, which `etcdmend history --summary` shows.\n", len(story)-mostTold)
		}
	}
	for _, alarm := range s.Alarms {
		a.printf("The alarm %s is cleared.\n", text.Line(alarm.Type))
	}
	for _, m := range s.LeftOut {
		a.printf("Member %s is left out. Keep it stopped, or its clients may read old data.\n", text.Word(cmp.Or(m.Name, m.ID.String())))
	}
	for _, namespace := range s.Terminating {
		flag := fmt.Sprintf("--to-revision %d", namespace.SafeRevision)
		if namespace.SafeRevision == 0 {
			flag = "--to-time " + namespace.Since.Add(-time.Second).Format(time.RFC3339)
		}
		a.printf("%s The namespace %s is Terminating at that moment, so Kubernetes will delete it again. To keep it, use %s.\n", paint(a, "warning"), text.Word(namespace.Namespace), flag)
	}
	if s.IsKubernetes && s.RestartsAPIServer {
		a.printf("Afterwards, restart the kubelet on each node that is not among these hosts.\n")
	} else if s.IsKubernetes {
		a.printf("Stop every API server first. Afterwards restart the controllers, the schedulers and every kubelet.\n")
	}
	a.printf("\n")
}

func ageOf(at time.Time) string {
	const day = 24 * time.Hour
	since := max(time.Since(at), 0)
	if since >= 2*day {
		return text.Count(int64(since/day), "day")
	}
	return since.Round(time.Second).String()
}

func describeTakenBack(t *restore.TakenBack, revision int64) string {
	const kindsShown = 8
	switch {
	case t.IsOtherHistory:
		return fmt.Sprintf("The files of %s, at revision %d, are of another history. All that they have is replaced.", t.From, t.Revision)
	case t.Writes == 0 && !t.MayBeMore:
		return fmt.Sprintf("The files of %s have no write after revision %d.", t.From, revision)
	case t.Writes == 0:
		return fmt.Sprintf("This takes back any writes after revision %d. The files of %s no longer show how many.", revision, t.From)
	}
	count := text.Count(t.Writes, "write")
	if t.MayBeMore {
		count = "at least " + count
	}
	kinds := slices.SortedFunc(maps.Keys(t.Kinds), func(a, b string) int { return cmp.Or(cmp.Compare(t.Kinds[b], t.Kinds[a]), cmp.Compare(a, b)) })
	var parts []string
	for _, kind := range kinds[:min(len(kinds), kindsShown)] {
		parts = append(parts, fmt.Sprintf("%s %d", kind, t.Kinds[kind]))
	}
	if len(kinds) > kindsShown {
		parts = append(parts, "and "+text.Count(len(kinds)-kindsShown, "other kind"))
	}
	if len(parts) > 0 {
		count += ": " + strings.Join(parts, ", ")
	}
	return "This takes back " + count + "."
}

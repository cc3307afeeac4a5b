package report

import (
	"fmt"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/text"
)

// spacePicture is the db's size now and after maintenance, on one scale, and
// the rankings of what fills it.
type spacePicture struct {
	Lanes    []lane
	Legend   []bar
	Rankings []ranking
}

type ranking struct {
	Title string
	Lanes []lane
}

func drawSpace(s *inspect.Stats) *spacePicture {
	scale := max(s.Size, s.SizeAfterDefrag)
	parts := stack(scale,
		share{"live keys", s.LiveBytes, inkStrong},
		share{"history", s.HistoryBytes, inkMild},
		share{"other rows", s.OtherBytes, inkOther},
		share{"page overhead", s.OverheadBytes, inkFaint},
		share{"free pages", s.FreeBytes, inkBlank},
	)
	estimate := func(label string, size int64) lane {
		return lane{label, "about " + text.Size(size), stack(scale, share{"in all", size, inkEstimate})}
	}
	p := &spacePicture{Legend: parts, Lanes: []lane{
		{"The db now", text.Size(s.Size), parts},
		estimate("After defrag", s.SizeAfterDefrag),
		estimate("Compacted first", s.SizeAfterCompaction),
	}}
	bySize := func(g inspect.Group) string { return text.Size(g.Bytes()) }
	p.addRanking("Largest prefixes", s.Prefixes, bySize)
	p.addRanking("Largest keys", s.LargestKeys, bySize)
	p.addRanking("Kubernetes resources", s.Resources, bySize)
	p.addRanking("Kubernetes namespaces", s.Namespaces, bySize)
	p.addRanking("Most rewritten keys", s.MostRewritten, func(g inspect.Group) string {
		return text.Count(g.Revisions, "write") + ", " + bySize(g)
	})
	return p
}

func (p *spacePicture) addRanking(title string, groups []inspect.Group, note func(inspect.Group) string) {
	if len(groups) == 0 {
		return
	}
	var scale int64
	for _, g := range groups {
		scale = max(scale, g.Bytes())
	}
	ranked := ranking{Title: title}
	for _, g := range groups {
		bars := stack(scale, share{"live", g.LiveBytes, inkStrong}, share{"history", g.HistoryBytes, inkMild})
		ranked.Lanes = append(ranked.Lanes, lane{keyLabel(g.Name), note(g), bars})
	}
	p.Rankings = append(p.Rankings, ranked)
}

// longestLabel is in bytes. A key may be as long as a request.
const longestLabel = 200

func keyLabel(key string) string {
	if len(key) > longestLabel {
		return fmt.Sprintf("%s… (%s)", text.Word(key[:longestLabel]), text.Size(int64(len(key))))
	}
	return text.Word(key)
}

type share struct {
	name  string
	bytes int64
	ink   ink
}

// stack lays shares end to end in a lane that holds scale bytes.
func stack(scale int64, shares ...share) (bars []bar) {
	var start float64
	for _, s := range shares {
		width := min(percent(float64(s.bytes), float64(scale)), 100-start)
		bars = append(bars, bar{start, width, s.ink, s.name + " " + text.Size(s.bytes)})
		start += width
	}
	return bars
}

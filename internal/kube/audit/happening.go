package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/text"
)

// Op is what happened.
type Op string

// Objects are created, changed or deleted. Plain keys are written, deleted, or expire with their lease.
const (
	Created Op = "created"
	Changed Op = "changed"
	Deleted Op = "deleted"
	Written Op = "written"
	Expired Op = "expired"
)

// Happening is a cause with its effects. It holds no value of a Secret.
type Happening struct {
	Op Op `json:"op"`
	// These are of its first write. SafeRevision is the last before that, or 0 if that is not known.
	Revision     int64     `json:"revision,omitempty"`
	Index        uint64    `json:"index,omitempty"`
	SafeRevision int64     `json:"safe_revision,omitempty"`
	Earliest     time.Time `json:"time_earliest,omitzero"`
	Latest       time.Time `json:"time_latest,omitzero"`
	Uncertain    bool      `json:"uncertain,omitempty"`

	Kind      string   `json:"kind,omitempty"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name,omitempty"`
	Manager   string   `json:"manager,omitempty"`
	Changes   []string `json:"changes,omitempty"`
	// With counts, by kind, the other objects that had the same done to them. Those with an owner do not count.
	With map[string]int `json:"with,omitempty"`

	// Keys are those of the object and of the others that count.
	Keys    []string `json:"-"`
	IsOwned bool     `json:"-"`

	// Prefix is what the plain keys of some Writes have in common, or the key if there is just one.
	Prefix  string `json:"prefix,omitempty"`
	Writes  int    `json:"writes,omitempty"`
	HasMany bool   `json:"many_keys,omitempty"`
	// MayBeMore is set for a range whose keys the files do not all name.
	MayBeMore bool `json:"may_be_more,omitempty"`

	resource string
	isWanted bool
	last     place
}

// place is that of a write.
type place struct {
	revision int64
	index    uint64
	when     clock.Interval
}

func newHappening(e *history.Event, when clock.Interval) *Happening {
	return &Happening{
		Revision: e.Revision, Index: e.Index, SafeRevision: max(e.Revision-1, 0), Earliest: when.Earliest, Latest: when.Latest,
		Uncertain: e.Doubt != history.Certain, last: place{e.Revision, e.Index, when},
	}
}

// When is the time of its first write.
func (h *Happening) When() clock.Interval {
	return clock.Interval{Earliest: h.Earliest, Latest: h.Latest}
}

func (h *Happening) isByKubectl() bool { return strings.HasPrefix(h.Manager, "kubectl") }

func (h *Happening) isOfTheRequestOf(earlier *Happening) bool {
	return h.Revision == earlier.last.revision && h.Index == earlier.last.index
}

func (h *Happening) comesLongAfter(earlier *Happening, gap time.Duration) bool {
	ended := earlier.last.when.Latest
	return !ended.IsZero() && h.Earliest.Sub(ended) > gap
}

// follows reports a write in the same burst. Where the times are vague, it must be among the next few.
func (h *Happening) follows(earlier *Happening) bool {
	const nextFew = 10
	if h.When().IsWide() || earlier.last.when.IsWide() {
		return h.Revision != 0 && h.Revision-earlier.last.revision <= nextFew && !h.comesLongAfter(earlier, burstGap)
	}
	return !h.comesLongAfter(earlier, burstGap)
}

func (h *Happening) include(effect *Happening, counts bool) {
	h.isWanted = h.isWanted || (effect.isWanted && effect.Op == h.Op)
	if h.last = effect.last; !counts {
		return
	}
	h.Keys = append(h.Keys, effect.Keys...)
	if h.With == nil {
		h.With = map[string]int{}
	}
	h.With[effect.Kind]++
}

func (h *Happening) includeKey(other *Happening) {
	h.last, h.Writes, h.MayBeMore = other.last, h.Writes+other.Writes, h.MayBeMore || other.MayBeMore
	if h.HasMany = h.HasMany || other.HasMany || other.Prefix != h.Prefix; !strings.HasPrefix(other.Prefix, h.Prefix) {
		common := kube.Selection{Prefixes: []string{h.Prefix, other.Prefix}}.CommonPrefix()
		h.Prefix = cmp.Or(common[:strings.LastIndex(common, "/")+1], common)
	}
}

// Sentence is safe for a terminal, and at most some characters long.
func (h *Happening) Sentence(width int) string {
	head, details, separator := h.head(), h.Changes, ": "
	if len(h.With) > 0 {
		details, separator = h.companions(), ", with "
	}
	for shown := len(details); shown > 0; shown-- {
		sentence := head + separator + strings.Join(details[:shown], ", ")
		if shown < len(details) {
			sentence += " and more"
		}
		if sentence = text.Line(sentence); utf8.RuneCountInString(sentence) <= width {
			return sentence
		}
	}
	if len(h.With) > 0 {
		head += ", with more"
	}
	runes := []rune(text.Line(head))
	if len(runes) <= width {
		return string(runes)
	}
	return string(runes[:width/2-3]) + "..." + string(runes[len(runes)-width/2:])
}

func (h *Happening) head() string {
	verb := string(h.Op)
	if h.Uncertain {
		verb = "perhaps " + verb
	}
	switch {
	case h.MayBeMore:
		return "all keys deleted in a range under " + text.Word(h.Prefix)
	case h.Kind == "" && h.HasMany && h.Op == Deleted:
		return fmt.Sprintf("%d keys %s under %s", h.Writes, verb, text.Word(h.Prefix))
	case h.Kind == "" && h.HasMany:
		return fmt.Sprintf("keys %s %d times under %s", verb, h.Writes, text.Word(h.Prefix))
	case h.Kind == "" && h.Writes > 1:
		return fmt.Sprintf("key %s %s %d times", text.Word(h.Prefix), verb, h.Writes)
	case h.Kind == "":
		return fmt.Sprintf("key %s %s", text.Word(h.Prefix), verb)
	}
	head := fmt.Sprintf("%s %s %s", nounOf(h.Kind), strings.TrimPrefix(h.Namespace+"/"+h.Name, "/"), verb)
	if h.Manager != "" && len(h.With) == 0 {
		head += " by " + h.Manager
	}
	return head
}

func nounOf(kind string) string {
	return cmp.Or(map[string]string{"Namespace": "namespace", "PersistentVolumeClaim": "claim", "PersistentVolume": "volume", "CustomResourceDefinition": "CRD"}[kind], kind)
}

// companions names first the kinds whose loss hurts most.
func (h *Happening) companions() (counts []string) {
	weight := func(kind string) int {
		return slices.Index([]string{"ConfigMap", "Service", "PersistentVolumeClaim", "Secret", "StatefulSet", "Deployment"}, kind)
	}
	for _, kind := range slices.SortedFunc(maps.Keys(h.With), func(a, b string) int { return cmp.Or(weight(b)-weight(a), h.With[b]-h.With[a], cmp.Compare(a, b)) }) {
		counts = append(counts, text.Count(h.With[kind], nounOf(kind)))
	}
	return counts
}

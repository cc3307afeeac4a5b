package audit

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// SummaryOptions say how to read a history.
type SummaryOptions struct {
	Roots kube.Roots
	// Keys may be nil.
	Keys  *object.Keys
	Times *clock.Clock
	// Compacted is the db's mark. Its rows up to there are what was left, not what happened.
	Compacted int64
	// Wanted selects writes. A happening is told if it has one of them.
	Wanted func(*history.Event, clock.Interval) bool
}

// Summary groups the writes of a history, each cause with its effects. The caller closes it.
type Summary struct {
	SummaryOptions
	all   []*Happening
	trail *Trail
	// opaque has the live objects that the trail cannot read, and plain the revision of each other live key.
	opaque map[string]bool
	plain  map[string]int64
	// causes has the last happening of each object, and dying that of each namespace or custom resource that is being deleted.
	causes map[types.UID]*Happening
	dying  map[scope]*Happening
	// recent has the last happening in each namespace, or under each prefix.
	recent map[scope]*Happening
	// lastDeletion is of plain keys.
	lastDeletion *Happening
}

// scope has one of its fields.
type scope struct{ namespace, resource, prefix string }

// NewSummary starts one.
func NewSummary(options SummaryOptions) *Summary {
	return &Summary{
		SummaryOptions: options, trail: NewTrail(options.Keys, true),
		opaque: map[string]bool{}, plain: map[string]int64{}, causes: map[types.UID]*Happening{}, dying: map[scope]*Happening{}, recent: map[scope]*Happening{},
	}
}

// Happenings are in the order of their first writes.
func (s *Summary) Happenings() []*Happening {
	return slices.DeleteFunc(slices.Clone(s.all), func(h *Happening) bool { return !h.isWanted })
}

// Close drops what it has kept of the values.
func (s *Summary) Close() error { return s.trail.Close() }

// routine are the resources that Kubernetes writes by itself, all the time.
var routine = append(kube.ServerRecords(), "leases", "events", "endpoints", "endpointslices", "ipaddresses")

// controlPlane are Kubernetes' own field managers.
var controlPlane = []string{"kube-controller-manager", "kube-scheduler", "kube-apiserver", "kubelet", "clusterrole-aggregation-controller", "k3s"}

// Add takes each event in turn, with its value.
func (s *Summary) Add(e *history.Event) error {
	key, isObject := s.objectOf(e)
	if (isObject && slices.Contains(routine, key.Resource)) || string(e.Key) == "compact_rev_key" {
		return nil
	}
	h := newHappening(e, s.Times.Of(e.Index, e.Revision))
	isLeftOver := (e.Source == history.DB || e.Source == history.Backup) && e.Revision <= s.Compacted
	if h.isWanted = s.Wanted(e, h.When()); !isObject {
		h.isWanted = h.isWanted && (!isLeftOver || e.Op == entries.DeleteOp)
		s.addPlain(e, h)
		return nil
	}
	write, err := s.trail.Follow(e, h.When())
	if err != nil {
		return err
	}
	wasThere := s.opaque[string(e.Key)]
	if delete(s.opaque, string(e.Key)); e.Op == entries.PutOp && write.metadata == nil {
		s.opaque[string(e.Key)] = true
	}
	wasThere = wasThere || write.previous != nil
	if isLeftOver && !wasThere && e.Op == entries.PutOp {
		return nil
	}
	h.resource, h.Namespace, h.Name, h.Manager = key.Resource, key.Namespace, key.Name, write.Manager
	metadata, err := s.read(e, write, wasThere, h)
	if err == nil && h.Op != "" {
		h.Kind, h.Keys, h.IsOwned = cmp.Or(metadata.Kind, kindOf(key)), []string{string(e.Key)}, len(metadata.OwnerReferences) > 0
		s.addObject(h, metadata)
	}
	if e.Op == entries.DeleteOp {
		delete(s.dying, scopeOf(key))
	}
	return err
}

// objectOf goes by the value too, as others may keep keys under /registry.
func (s *Summary) objectOf(e *history.Event) (kube.Key, bool) {
	key, isObject := s.Roots.Parse(string(e.Key))
	if _, isPlain := s.plain[string(e.Key)]; e.Op == entries.DeleteOp {
		return key, isObject && !isPlain && e.End == nil
	}
	return key, isObject && (bytes.HasPrefix(e.Value, []byte("k8s")) || object.Metadata(e.Value) != nil)
}

// read sets what a write has done to its object. It sets no Op for one that does not matter.
func (s *Summary) read(e *history.Event, w Write, wasThere bool, h *Happening) (metadata *metav1.PartialObjectMetadata, err error) {
	metadata = cmp.Or(w.metadata, &metav1.PartialObjectMetadata{})
	switch {
	case w.previous != nil && w.previous.terminating:
	case e.Op == entries.DeleteOp:
		h.Op = Deleted
		if w.previous != nil {
			metadata, err = s.trail.metadataBefore(e, w)
		}
	case metadata.DeletionTimestamp != nil:
		h.Op = Deleted
	case !wasThere && e.Replaces == 0:
		h.Op = Created
	case w.metadata == nil: // it stays encrypted, and any other kind may have had only its status written
		if h.resource == "secrets" || h.resource == "configmaps" {
			h.Op = Changed
		}
	case w.previous != nil && h.isWanted:
		before, after, err := s.trail.versions(e, w)
		if h.Changes = changesBetween(before, after); len(h.Changes) > 0 {
			h.Op = Changed
		}
		return metadata, err
	}
	return metadata, err
}

// scopeOf returns what goes when an object does: a namespace's objects, or a definition's.
func scopeOf(key kube.Key) scope {
	switch key.Resource {
	case kube.Namespaces:
		return scope{namespace: key.Name}
	case kube.Definitions:
		return scope{resource: key.Name}
	}
	return scope{}
}

// kindOf guesses it, for an object that stays encrypted.
func kindOf(key kube.Key) string {
	plural, _, _ := strings.Cut(key.Resource, ".")
	return strings.ToUpper(plural[:1]) + strings.TrimSuffix(plural[1:], "s")
}

const (
	// burstGap is the longest pause within one command, and rolloutGap within what a controller does about it.
	burstGap   = 2 * time.Second
	rolloutGap = 10 * time.Minute
)

func (s *Summary) addObject(h *Happening, metadata *metav1.PartialObjectMetadata) {
	owner := metav1.GetControllerOf(metadata)
	cause := s.causeOf(h, metadata.OwnerReferences)
	isByController := slices.Contains(controlPlane, h.Manager)
	isRoutine := (h.Op == Changed && isByController) || (owner != nil && !h.isByKubectl() && (h.Op != Deleted || owner.Kind == "CronJob"))
	switch {
	case cause != nil:
		cause.include(h, !h.IsOwned && h.Op == cause.Op && !isByController)
	case isRoutine:
		cause = h
	default:
		cause = s.begin(h, h.home())
	}
	if metadata.UID != "" {
		s.causes[metadata.UID] = cause
	}
	if owner != nil && cause == h && h.Op == Deleted { // its controller will make another
		s.causes[owner.UID] = &Happening{Op: Changed, last: h.last}
	}
	if own := scopeOf(kube.Key{Resource: h.resource, Name: h.Name}); h.Op == Deleted && own != (scope{}) {
		s.dying[own] = cause
	}
}

func (h *Happening) home() scope {
	if h.resource == kube.Namespaces {
		return scope{namespace: h.Name}
	}
	return scope{namespace: h.Namespace}
}

// causeOf returns the happening that another is an effect of, or nil.
func (s *Summary) causeOf(h *Happening, owners []metav1.OwnerReference) *Happening {
	if cause := cmp.Or(s.dying[scope{namespace: h.Namespace}], s.dying[scope{resource: h.resource}]); cause != nil {
		return cause
	}
	for _, owner := range owners {
		cause := s.causes[owner.UID]
		if cause == nil || h.isByKubectl() {
			continue
		}
		// Nothing records who deletes, so a deletion is an effect only of a change just before it.
		isEffect := !h.comesLongAfter(cause, rolloutGap)
		if h.Op == Deleted {
			isEffect = cause.Op == Changed && cause.Kind != "" && h.follows(cause)
		}
		if cause.Op == Deleted || isEffect {
			return cause
		}
	}
	recent := s.recent[h.home()]
	if recent == nil || recent.Op != h.Op || h.Op == Changed || len(owners) > 0 || h.resource == kube.Namespaces {
		return nil
	}
	if isByAnother := h.isByKubectl() && recent.Manager != "" && !recent.isByKubectl(); !isByAnother && h.follows(recent) {
		return recent
	}
	return nil
}

func (s *Summary) begin(h *Happening, in scope) *Happening {
	s.recent[in], s.all = h, append(s.all, h)
	return h
}

package restore

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/audit"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Summary is what a restore comes to. If the state is refused, it has only the first two fields.
type Summary struct {
	Source    string
	Recovered *repair.Recovered
	// Written is when the state's last write was made, or is zero. FileTime is a backup's, or is zero.
	Written  clock.Interval
	FileTime time.Time
	// TakenBack is nil if no file shows what came after the state.
	TakenBack *TakenBack
	// IsKubernetes is set if the state has a namespace. Terminating are those that were being deleted.
	IsKubernetes bool
	Terminating  []Terminating
	// RestartsAPIServer is set if a restart finds one on the members' hosts.
	RestartsAPIServer bool
	Alarms            []snapdb.Alarm
	// LeftOut are the former members that the new cluster lacks.
	LeftOut []snapdb.Member
}

// TakenBack is what came after the state.
type TakenBack struct {
	// From is the member or the repo that has it, and Revision where that ends.
	From     string `json:"from"`
	Revision int64  `json:"revision"`
	// IsOtherHistory is set if the member never had the state. All that it has is then replaced.
	IsOtherHistory bool  `json:"other_history"`
	Writes         int64 `json:"writes"`
	MayBeMore      bool  `json:"may_be_more"`
	// Kinds counts the writes to each resource of Kubernetes.
	Kinds map[string]int64 `json:"kinds"`
	// Story is as `history --summary` tells it, if a member has those writes.
	Story []*audit.Happening `json:"story,omitempty"`
}

// Terminating is a namespace that Kubernetes deletes again after the restore.
type Terminating struct {
	Namespace string    `json:"namespace"`
	Since     time.Time `json:"since"`
	// SafeRevision is the last before it was marked, or 0 if the files do not have that.
	SafeRevision int64 `json:"safe_revision"`
}

func (r *restore) summarize(ctx context.Context) (err error) {
	s := r.source
	summary := &Summary{Source: s.Member.Path, Recovered: s.recovered, Written: s.Moment.Written, FileTime: state.FileTime(s.Member.Path), Alarms: s.db.Alarms, LeftOut: r.leftOut}
	if summary.TakenBack, err = r.takenBack(ctx); err != nil {
		return err
	}
	if err := s.findNamespaces(summary); err != nil {
		return err
	}
	summary.RestartsAPIServer = r.Restart != nil && r.Restart.StopsAPIServer()
	// Only Kubernetes and a repo leave stamps.
	if summary.Written.IsZero() && (summary.IsKubernetes || s.Member.IsFromRepo()) {
		times, err := s.Clock(clock.Interval{})
		if err != nil {
			return err
		}
		summary.Written = times.Of(s.db.ConsistentIndex, s.db.Revision)
	}
	r.Show(summary)
	return nil
}

func (r *restore) takenBack(ctx context.Context) (*TakenBack, error) {
	s, i := r.source, r.freshest()
	var inRepo *TakenBack
	if writes := s.LaterInRepo(s.db.Revision); writes > 0 {
		inRepo = &TakenBack{From: s.Member.Path, Revision: s.db.Revision + writes, Writes: writes, Kinds: map[string]int64{}}
	}
	if i < 0 {
		return inRepo, nil
	}
	reply, err := r.Hosts[i].Call(ctx, site.Call{Op: site.CountLater, Mark: s.mark})
	if err != nil {
		return nil, err
	}
	later := reply.Later
	isBehindAndOther, err := later.Own.IsContradictedBy(s.db)
	if inRepo != nil && !later.IsOtherHistory && later.Own.Revision < inRepo.Revision {
		inRepo.Kinds, inRepo.Story = later.Kinds, later.Story
		return inRepo, err
	}
	return &TakenBack{r.Hosts[i].Name, later.Own.Revision, later.IsOtherHistory || isBehindAndOther, later.Writes, later.MayBeMore, later.Kinds, later.Story}, err
}

func (s *source) findNamespaces(summary *Summary) error {
	namespaces := map[string]*object.Object{}
	var kv snapdb.KeyValue
	err := s.db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil || !bytes.Contains(kv.Key, []byte("/namespaces/")) {
			return nil
		}
		delete(namespaces, string(kv.Key))
		if o, err := s.Keys.Decode(kv.Key, kv.Value); err == nil && o.GetKind() == "Namespace" {
			namespaces[string(kv.Key)] = o
		}
		return nil
	})
	summary.IsKubernetes = len(namespaces) > 0
	maps.DeleteFunc(namespaces, func(_ string, o *object.Object) bool { return !o.Terminating() })
	if err != nil || len(namespaces) == 0 {
		return err
	}
	safe, err := s.revisionsBeforeMark(namespaces)
	for _, key := range slices.Sorted(maps.Keys(namespaces)) {
		o := namespaces[key]
		summary.Terminating = append(summary.Terminating, Terminating{o.GetName(), o.GetDeletionTimestamp().Time, safe[key]})
	}
	return err
}

// revisionsBeforeMark returns, by key, the revision before the put that marked each namespace as deleted.
func (s *source) revisionsBeforeMark(namespaces map[string]*object.Object) (map[string]int64, error) {
	safe, isMarked := map[string]int64{}, map[string]bool{}
	query := history.Query{Values: true, Match: func(key []byte) bool { return namespaces[string(key)] != nil }}
	_, err := s.History(query, func(e *history.Event) error {
		o, err := s.Keys.Decode(e.Key, e.Value)
		if e.Op != entries.PutOp || e.Revision == 0 || e.Revision > s.db.Revision || err != nil {
			return nil //nolint:nilerr // such a write says nothing of the mark
		}
		key := string(e.Key)
		wasMarked, isKnown := isMarked[key]
		// The controller adds conditions with its first write after the mark.
		_, hasConditions, _ := unstructured.NestedFieldNoCopy(o.Object, "status", "conditions")
		if o.Terminating() && !wasMarked && (isKnown || !hasConditions) {
			safe[key] = e.Revision - 1
		}
		isMarked[key] = o.Terminating()
		return nil
	})
	return safe, err
}

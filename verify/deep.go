package verify

import (
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/align"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/wal"
)

// Comparison counts the backend's values by whether the log could vouch for them.
type Comparison struct {
	Compared int `json:"compared"`
	// NotCompared are older than the log, or could not be lined up with it.
	NotCompared int `json:"not_compared"`
	Differing   int `json:"differing"`
}

// AgainstLog compares a backend's values with the writes that are still in the
// member's log. The backend may be one that is not yet the member's own.
func AgainstLog(m *datadir.Member, backend *datadir.Backend) (Findings, *Comparison, error) {
	c, counts := &checker{Member: m}, &Comparison{}
	if m.Log == nil {
		m = &datadir.Member{Layout: m.Layout, Log: &wal.Log{}}
	}
	excused, err := failuresExcused(m, backend)
	if err != nil {
		return nil, nil, err
	}
	totals, err := align.Run(m, backend, func(o *align.Outcome) error {
		counts.Compared, counts.Differing = counts.Compared+o.Compared, counts.Differing+len(o.Differences)
		for _, d := range o.Differences {
			c.fail(RunsWrong, Finding{
				ID: DBValueDiffers, File: backend.Path, Offset: &d.Offset, Index: o.Index,
				Message: fmt.Sprintf("Revision %d of key %s has another %s in the db than entry %d wrote.", o.Revision, text.Word(d.Key), d.What, o.Index),
			})
		}
		if o.Unexplained && !excused {
			c.fail(RunsWrong, Finding{
				ID: DBWriteMissing, File: backend.Path, Index: o.Index,
				Message: fmt.Sprintf("The db counts entry %d as applied, but has no revision that matches its write.", o.Index),
			})
		}
		return nil
	})
	counts.NotCompared = totals.Values - counts.Compared
	return c.findings, counts, err
}

// failuresExcused reports whether an alarm or a change of auth may have made any request fail.
func failuresExcused(m *datadir.Member, backend *datadir.Backend) (bool, error) {
	if backend.AuthEnabled || len(backend.Alarms) > 0 {
		return true, nil
	}
	var e entries.Entry
	for raw, err := range m.Log.Entries(0, backend.ConsistentIndex) {
		if err != nil {
			return false, err
		}
		if e.Decode(raw); e.Kind == "auth_disable" || e.Kind == "alarm" && e.Request().GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET {
			return true, nil
		}
	}
	return false, nil
}

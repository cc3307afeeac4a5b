package rebuild

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// finish has etcd's applier take a candidate through the log, up to a limit or a
// moment, and gives it the rows that say how far it came.
func (e *evidence) finish(c *candidate, limit uint64, moment Moment) (*Result, error) {
	r := &Result{Scratch: c.scratch, Base: c.base, BaseIndex: c.index, Index: c.index, IsCopy: c.isCopy}
	if e.replacedFrom != 0 && e.replacedFrom <= limit {
		limit = e.replacedFrom - 1
		c.notes = append(c.notes, fmt.Sprintf("The entries from %d on were left out, as a later leader has replaced them.", e.replacedFrom))
	}
	if err := e.replay(c, r, limit, moment); err != nil {
		return nil, err
	}
	if moment == (Moment{}) {
		if err := e.accountForLog(c, r.Index, limit); err != nil {
			return nil, err
		}
	}
	return r, e.setClusterRows(c, r)
}

func (e *evidence) replay(c *candidate, r *Result, limit uint64, moment Moment) (err error) {
	log := e.member.Log
	if log == nil || log.Reach(c.index) == c.index {
		return e.readDB(c, func(backend *datadir.Backend) error {
			r.Revision = backend.Revision
			return nil
		})
	}
	applier, err := apply.Open(c.scratch.Path, c.members.ClusterVersion)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, applier.Close()) }()
	applier.Consult(log)
	applier.Settle(e.made)
	r.Revision = applier.Revision()
	committed := e.committed()
	limit = max(limit, e.applied())
	unsure := newUnsureReplay(&c.defects)
	defer unsure.recordLoss()
	var entry entries.Entry
	for raw, err := range log.Entries(c.index+1, log.Reach(c.index)) {
		if err != nil {
			return err
		}
		isPastLimit := raw.Index > limit && r.Revision >= e.highestRevision()
		if moment.isAt(r) || isPastLimit {
			break
		}
		err = applier.Apply(raw)
		entry.Decode(raw)
		if uncertain, ok := errors.AsType[*apply.Uncertain](err); ok {
			loss := fmt.Sprintf("Entry %d may have run, or not: %s.", raw.Index, uncertain.Reason)
			c.lateLosses = append(c.lateLosses, lateLoss{index: raw.Index, text: loss, keys: writtenKeys(&entry)})
			r.Undecided = cmp.Or(r.Undecided, raw.Index)
		} else if err != nil {
			return err
		}
		if apply.ChangesData(entry.Kind) {
			unsure.add(&entry, applier.Revision() > r.Revision && e.confirms(&entry, applier.Revision()))
			r.Replayed++
			if raw.Index > committed {
				r.Uncommitted++
			}
		}
		r.Index, r.Revision = raw.Index, applier.Revision()
	}
	return nil
}

// highestRevision is the last one that the member's db has a row of.
func (e *evidence) highestRevision() int64 {
	if len(e.rows) == 0 {
		return 0
	}
	return e.rows[len(e.rows)-1].Main
}

// confirms reports whether the member's db has the entry's write at a revision.
func (e *evidence) confirms(entry *entries.Entry, revision int64) bool {
	if revision > e.highestRevision() {
		return false
	}
	ran, known := e.made(entry.Request(), revision)
	return ran && known
}

// made says, from the member's db, whether a request made a revision.
func (e *evidence) made(request *etcdserverpb.InternalRaftRequest, revision int64) (ran, known bool) {
	i, found := slices.BinarySearchFunc(e.rows, position{revision, 0}, func(r *row, p position) int { return r.position().compare(p) })
	paths, followed := timeline.Paths(request)
	if !found || !followed {
		return false, false
	}
	stored := e.rows[i]
	makes := func(w timeline.Write) bool {
		switch {
		case w.Put != nil:
			sameValue := w.Put.GetIgnoreValue() || maphash.Bytes(e.seed, w.Put.GetValue()) == stored.Value
			return !stored.Tombstone && string(w.Put.GetKey()) == stored.Key && sameValue
		case w.Delete != nil:
			return stored.Tombstone && w.Delete.Contains([]byte(stored.Key))
		}
		return stored.Tombstone
	}
	return slices.ContainsFunc(paths, func(p *timeline.Path) bool { return slices.ContainsFunc(p.Writes, makes) }), true
}

// writtenKeys returns the single keys that an entry may put or delete.
func writtenKeys(e *entries.Entry) (keys []string) {
	e.Ops(func(op entries.Op) {
		if writes := op.Type == entries.PutOp || op.Type == entries.DeleteOp; writes && len(op.End) == 0 {
			keys = append(keys, string(op.Key))
		}
	})
	return keys
}

// readDB opens the candidate's db for the length of a call.
func (e *evidence) readDB(c *candidate, use func(*datadir.Backend) error) error {
	backend, err := datadir.OpenBackend(c.scratch.Path)
	if err != nil {
		return err
	}
	if backend.DB == nil {
		return errors.New("the rebuilt db is unreadable")
	}
	return errors.Join(use(backend.WithContext(e.member.Context())), backend.DB.Close())
}

// setClusterRows sets the consistent index, and the members and versions at it.
func (e *evidence) setClusterRows(c *candidate, r *Result) error {
	asItWas := c.isCopy && r.Index == c.index
	if e.member.Log == nil || r.Index == 0 || asItWas {
		return nil
	}
	var rows []job.Row
	err := e.readDB(c, func(stored *datadir.Backend) (err error) {
		want := *stored.State
		view := e.with(c.members)
		snapshot, err := forcesnap.New(view, r.Index)
		if refused, ok := errors.AsType[*refusal.Error](err); ok {
			r.MembersUnknown = refused.Reason
			want.ConsistentIndex = r.Index
			if version := view.ClusterAt(r.Index).Version; !version.IsZero() {
				want.ClusterVersion = version
			}
			if term, ok := e.member.Log.TermOrSnapshot(r.Index); ok && want.ClusterVersion.Minor != 4 {
				want.Term = term
			}
		} else if err != nil {
			return err
		} else {
			want = snapshot.Rows
			want.Roster = snapshot.Store.Roster
		}
		followClusterVersion(&want, stored.State)
		rows, err = forcesnap.StateRows(stored.DB, stored.State, &want, false)
		return err
	})
	if err != nil {
		return err
	}
	return c.scratch.Edit(rows)
}

// followClusterVersion sets the storage version as a running etcd does.
func followClusterVersion(want, stored *snapdb.State) {
	if want.ClusterVersion.IsZero() {
		want.ClusterVersion = stored.ClusterVersion
	}
	want.StorageVersion = release.Version{}
	if want.ClusterVersion.AtLeast(release.V(6, 0)) {
		want.StorageVersion = want.ClusterVersion
	}
}

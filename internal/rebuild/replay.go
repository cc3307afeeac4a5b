package rebuild

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// finish has etcd's applier take a candidate through the log, up to an entry or a
// moment, and gives it the rows that say how far it came.
func (e *search) finish(c *candidate, limit uint64, moment Moment) (*Result, error) {
	r := &Result{Scratch: c.scratch, Base: c.base, BaseIndex: c.index, Index: c.index, IsCopy: c.isCopy}
	if e.ReplacedFrom != 0 && e.ReplacedFrom <= limit {
		limit = e.ReplacedFrom - 1
		c.notes = append(c.notes, fmt.Sprintf("The entries from %d on were left out, as a later leader has replaced them.", e.ReplacedFrom))
	}
	if err := e.replay(c, r, limit, moment); err != nil {
		return nil, err
	}
	if log := e.Member.Log; log != nil && e.options.Newest {
		if err := e.replayPastGaps(c, r, limit); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(log.Faults, func(f wal.Fault) bool {
			return f.IsTorn() && f.Damage != wal.CutShort && f.Before == r.Index
		}) {
			c.notes = append(c.notes, fmt.Sprintf("The log ends in a torn write after entry %d, which was left out.", r.Index))
		}
	}
	return r, e.setClusterRows(c, r)
}

// replay applies the unbroken entries after a result's index.
func (e *search) replay(c *candidate, r *Result, limit uint64, moment Moment) (err error) {
	log := e.Member.Log
	if log == nil || log.Reach(r.Index) == r.Index {
		return e.readDB(c.scratch, func(backend *datadir.Backend) error {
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
	c.Replayed = cmp.Or(c.Replayed, r.Index+1)
	limit = max(limit, e.Applied())
	unsure := newUnsureReplay(&c.defects)
	defer unsure.recordLoss()
	var entry entries.Entry
	for raw, err := range log.Entries(r.Index+1, log.Reach(r.Index)) {
		if err != nil {
			return err
		}
		isPastLimit := raw.Index > limit && r.Revision >= e.highest
		if moment.isAt(r) || isPastLimit {
			break
		}
		err = applier.Apply(raw)
		entry.Decode(raw)
		if uncertain, ok := errors.AsType[*apply.Uncertain](err); ok {
			c.lateLosses = append(c.lateLosses, proof.Loss{Kind: proof.EntryUndecided, Index: raw.Index, Detail: uncertain.Reason, Keys: proof.KeysOf(&entry)})
			r.Undecided = cmp.Or(r.Undecided, raw.Index)
		} else if err != nil {
			return err
		}
		wrote := applier.Revision() > r.Revision
		if model.MayWrite(entry.Kind) {
			c.Outcomes = append(c.Outcomes, proof.Outcome{Index: raw.Index, Revision: applier.Revision(), Wrote: model.AnswerOf(wrote)})
		}
		if apply.ChangesData(entry.Kind) {
			unsure.add(&entry, wrote && unsure.isNeeded && e.confirms(&entry, applier.Revision()))
			r.Replayed++
			if raw.Index > e.Committed() {
				r.Uncommitted++
			}
		}
		r.Index, r.Revision = raw.Index, applier.Revision()
	}
	return nil
}

// confirms reports whether the member's db has the entry's write at a revision.
func (e *search) confirms(entry *entries.Entry, revision int64) bool {
	ran, known := e.made(entry, revision)
	return ran && known
}

// made says, from the member's db, whether an entry made a revision.
func (e *search) made(entry *entries.Entry, revision int64) (ran, known bool) {
	stored := e.Own.FirstRowOf(revision)
	paths, followed := model.Paths(entry)
	if stored == nil || !followed {
		return false, false
	}
	makes := func(w model.Write) bool { return stored.MayBeMadeBy(&w) }
	return slices.ContainsFunc(paths, func(p *model.Path) bool { return slices.ContainsFunc(p.Writes, makes) }), true
}

// readDB opens a scratch db for the length of a call.
func (e *search) readDB(db *job.Scratch, use func(*datadir.Backend) error) error {
	backend, err := datadir.OpenBackend(db.Path)
	if err != nil {
		return err
	}
	if backend.DB == nil {
		return errors.New("the rebuilt db is unreadable")
	}
	return errors.Join(use(backend.WithContext(e.Member.Context())), backend.DB.Close())
}

// setClusterRows sets the consistent index, and the members and versions at it.
func (e *search) setClusterRows(c *candidate, r *Result) error {
	asItWas := c.isCopy && r.Index == c.index
	if e.Member.Log == nil || r.Index == 0 || asItWas {
		return nil
	}
	var rows []job.Row
	err := e.readDB(c.scratch, func(stored *datadir.Backend) (err error) {
		want := *stored.State
		view := e.Member.WithBackend(c.members)
		cluster, err := clusterrows.At(view, r.Index)
		if refused, ok := errors.AsType[*refusal.Error](err); ok {
			r.MembersUnknown = refused.Reason
			want.ConsistentIndex = r.Index
			unsettled := view.ClusterAt(r.Index)
			want.ClusterVersion = cmp.Or(unsettled.Version, want.ClusterVersion)
			if unsettled.MayBeLowered && !e.options.KeysOnly {
				c.lateLosses = append(c.lateLosses, proof.Loss{Kind: proof.VersionMayBeOld, Detail: want.ClusterVersion.Short()})
			}
			if term, ok := e.Member.Log.TermOrSnapshot(r.Index); ok && want.ClusterVersion.Minor != 4 {
				want.Term = term
			}
		} else {
			want = cluster.Rows
		}
		followClusterVersion(&want, stored.State)
		rows, err = clusterrows.Changes(stored.DB, stored.State, &want, false)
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

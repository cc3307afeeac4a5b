package forcesnap

import (
	"errors"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// addBackend edits the db in place. Only to apply entries, or to put a .snap.db
// in place as etcd would, does it work on a copy.
func (s *Snapshot) addBackend(plan *job.Plan) (err error) {
	backend := s.start.Backend
	growth, part, err := s.dataToApply()
	if err != nil {
		return err
	}
	if growth == 0 && !s.start.Swapped && backend.DB != nil {
		rows, err := s.rows(backend.DB, backend.State)
		if len(rows) > 0 {
			plan.Steps = append(plan.Steps, job.Step{Op: job.Edit, File: change.DB, What: "change " + text.Count(len(rows), "row"), Rows: rows})
		}
		return err
	}
	if part != nil {
		plan.Scratch, err = part.write()
	} else {
		plan.Scratch, err = scratch.Copy(s.member.Context(), backend.DB, 4*growth)
	}
	if err != nil {
		return err
	}
	rows, err := s.advance(plan.Scratch)
	if err != nil {
		return err
	}
	if applied := plan.Scratch; part != nil {
		plan.Scratch, s.Defragmented, err = part.merge(applied.Path)
		if err := errors.Join(err, applied.Remove()); err != nil {
			return err
		}
	}
	step, err := draft.AsDB(s.member.Context(), plan.Scratch, s.describeDB())
	step.Rows = rows
	plan.Steps = append(plan.Steps, step)
	return err
}

func (s *Snapshot) describeDB() string {
	applied := s.start.Backend.ConsistentIndex
	if s.Index <= applied {
		return "the db that came with the leader's snapshot"
	}
	what := "a copy with " + text.Span("entry", applied+1, s.Index) + " applied"
	if s.Defragmented {
		what += "; then defragment"
	}
	return what
}

// advance takes a scratch db to the snapshot: it applies the entries, and writes the rows that it returns.
func (s *Snapshot) advance(db *job.Scratch) ([]job.Row, error) {
	if backend := s.start.Backend; s.Index > backend.ConsistentIndex {
		err := apply.Range(db.Path, backend.ClusterVersion, s.member.Log, backend.ConsistentIndex, s.Index)
		if uncertain, ok := errors.AsType[*apply.Uncertain](err); ok {
			return nil, refusal.New(refusal.NeedsEtcd, "%v. %s", uncertain, clusterrows.LetEtcdApply(s.member))
		}
		if err != nil {
			return nil, err
		}
	}
	copied, err := datadir.OpenBackend(db.Path)
	if err != nil {
		return nil, err
	}
	rows, err := s.rows(copied.DB, copied.State)
	if err := errors.Join(err, copied.DB.Close()); err != nil {
		return nil, err
	}
	return rows, db.Edit(rows)
}

// dataToApply returns the size of the entries up to the snapshot that need etcd's applier,
// and the part of the db that they need, or nil for all of it.
func (s *Snapshot) dataToApply() (size int64, part *excerpt, err error) {
	var e entries.Entry
	applied := s.start.Backend.ConsistentIndex
	if reach := s.member.Log.Reach(applied); reach < s.Index {
		return 0, nil, refusal.New(refusal.Damaged, "the log lacks entry %d, which would have to be applied", reach+1)
	}
	part = newExcerpt(s.member.Context(), s.start.Backend)
	for raw, err := range s.member.Log.Entries(applied+1, s.Index) {
		if err != nil {
			return 0, nil, err
		}
		e.Decode(raw)
		if !apply.ChangesData(e.Kind) {
			continue
		}
		size += int64(len(raw.Raw))
		if part != nil && !part.admit(e.Request()) {
			part = nil
		}
	}
	if size == 0 {
		return 0, nil, nil
	}
	return size, part, nil
}

func (s *Snapshot) rows(db *snapdb.DB, old *snapdb.State) ([]job.Row, error) {
	want := s.Rows
	want.Roster = s.Store.Roster
	return clusterrows.Changes(db, old, &want, s.OmitNewerRows)
}

package rebuild

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/verify"
)

// search is the evidence, with what the search has worked out of it so far.
type search struct {
	*proof.Evidence
	options Options
	// highest is the last revision that the member's db has a row of.
	highest int64
}

func newSearch(m *datadir.Member, options Options) (*search, error) {
	contradictsLog := func(db *datadir.Backend, logged *proof.Logged) (bool, error) {
		placed, err := timeline.Place(m, db, logged)
		return err == nil && placed.IsContradicted, err
	}
	evidence, err := proof.Read(m, proof.Options{From: options.From, ContradictsLog: contradictsLog})
	if err != nil {
		return nil, err
	}
	return &search{Evidence: evidence, options: options, highest: evidence.Own.HighestRevision()}, nil
}

// requireUnchanged requires that what was copied from each db is what was judged, and hashed.
func (e *search) requireUnchanged() (err error) {
	files := []*pages.File{e.Own}
	for _, s := range e.Sources {
		files = append(files, s.File)
	}
	for _, f := range files {
		if f != nil && f.DB != nil {
			err = cmp.Or(err, f.DB.RequireUnchanged())
		}
	}
	return err
}

// isSound reports whether a db has no bad page or row, so that etcd's code can run on a copy of it.
func (e *search) isSound(backend *datadir.Backend) (bool, error) {
	if backend.DB == nil {
		return false, nil
	}
	findings, err := verify.Backend(e.Member, backend)
	// A copy leaves the freelist and the hash behind, and an alarm is a part of the state.
	harmless := []verify.ID{verify.DBBadFreelist, verify.DBAlarm, verify.BackupHashMismatch}
	return !slices.ContainsFunc(findings.Errors(), func(f verify.Finding) bool { return !slices.Contains(harmless, f.ID) }), err
}

// unusedSources says why each source that the user gave was of no help.
func (e *search) unusedSources(used []*proof.Source) (notes []string) {
	for _, s := range e.Sources {
		switch log := e.Member.Log; {
		case s.IsSpare:
		case s.Standing == proof.Foreign, s.Standing == proof.Unconfirmed && s.IsPlaced && !slices.Contains(used, s):
			notes = append(notes, fmt.Sprintf("%s was not used: %s.", s.Name, s.Reason))
		case log != nil && !s.IsPlaced && s.Index == 0 && e.Own.Newest() == nil:
			notes = append(notes, fmt.Sprintf("%s cannot stand in for the db: %s.", s.Name, s.Reason))
		case log != nil && !s.IsPlaced && e.Own.Newest() == nil:
			notes = append(notes, fmt.Sprintf("%s cannot stand in for the db: it is at entry %d, and this member's log ends at %d.", s.Name, s.Index, log.Last()))
		}
	}
	return notes
}

package repair

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// Base is a state of the db from which the log can be replayed.
type Base struct {
	*datadir.Backend
	// Name describes it to the user.
	Name string
	// foreign is set for a base that did not come with the log.
	foreign bool
}

// Bases lists every state of the db that there is, newest first. Use Prove on one
// before trusting it.
func Bases(m *datadir.Member, from []*datadir.Member) ([]Base, error) {
	var bases []Base
	add := func(backend *datadir.Backend, name string, foreign bool) {
		if backend != nil && backend.DB != nil {
			bases = append(bases, Base{backend, name, foreign})
		}
	}
	add(m.Backend, "the db", false)
	if m.Backend != nil && m.Backend.DB != nil && m.Backend.DB.Older() != nil {
		older := *m.Backend
		older.DB = older.DB.Older()
		var err error
		if older.State, err = older.DB.ReadState(); err != nil {
			return nil, err
		}
		add(&older, "the db's older meta page", false)
	}
	for _, received := range m.Received {
		add(received, filepath.Base(received.Path), false)
	}
	for _, other := range from {
		add(other.Current().Backend, other.Path, true)
	}
	slices.SortStableFunc(bases, func(a, b Base) int { return cmp.Compare(b.ConsistentIndex, a.ConsistentIndex) })
	return append(bases, Base{Backend: &datadir.Backend{State: &snapdb.State{Roster: snapdb.NewRoster(), Revision: 1}}, Name: "an empty db"}), nil
}

// ErrUnfit marks the reason that a base cannot be used.
var ErrUnfit = errors.New("cannot be built on")

func (b Base) unfit(format string, args ...any) error {
	return fmt.Errorf("%s %w: %s", b.Name, ErrUnfit, fmt.Sprintf(format, args...))
}

// Prove returns an error with ErrUnfit unless the base is sound, and is a state
// that this member's log passed through. IDs cannot show that: a cluster made
// with the same flags has the same ones.
func (b Base) Prove(m *datadir.Member) error {
	if err := b.proveFit(m); err != nil {
		return err
	}
	return b.proveNothingLost(m)
}

func (b Base) proveFit(m *datadir.Member) error {
	// A failed start leaves a db that has applied nothing, and so does a defragment
	// behind its older meta page. Those are empty dbs too.
	if b.DB == nil || b.ConsistentIndex == 0 && !b.Partial && !b.foreign && (m.Log != nil || b.Backend != m.Backend) {
		if err := b.proveBirth(m); err != nil || b.DB == nil {
			return err
		}
	}
	findings, err := verify.Backend(m, b.Backend)
	if err != nil {
		return err
	}
	// A copy leaves the freelist behind, and an alarm is part of the state.
	findings = slices.DeleteFunc(findings.Errors(), func(f verify.Finding) bool { return f.ID == verify.DBBadFreelist || f.ID == verify.DBAlarm })
	if len(findings) > 0 {
		return b.unfit("%s", findings[0].Message)
	}
	if m.Log == nil {
		if b.foreign {
			return b.unfit("there is no log to hold it against")
		}
		return nil
	}
	return b.proveAgainstLog(m)
}

// proveBirth returns an error with ErrUnfit unless the log began with no data.
func (b Base) proveBirth(m *datadir.Member) error {
	switch {
	case m.Log == nil || m.Log.First() > 1 || m.Log.First() == 0 && b.DB == nil:
		return b.unfit("the log does not go back to the cluster's birth")
	case m.Restored():
		return b.unfit("the cluster was restored from a backup, whose data is not in the log")
	case m.Log.First() == 0:
		return nil
	case len(m.Log.Faults) > 0 && m.Log.Faults[0].Before <= m.Log.Terms()[0].Last && m.Log.Faults[0].Before < m.Log.Last():
		return b.unfit("the start of the log is damaged, and that is where a restore from a backup would show")
	}
	return nil
}

func (b Base) proveAgainstLog(m *datadir.Member) error {
	term, inLog := m.Log.TermOrSnapshot(b.ConsistentIndex)
	switch {
	case b.foreign && b.ConsistentIndex == 0:
		return b.unfit("it is at no index of the log, like a backup that `recover` rewound or salvaged")
	case b.foreign && b.ConsistentIndex < m.Log.First():
		return b.unfit("it is at index %d, older than the log, which begins at %d", b.ConsistentIndex, m.Log.First())
	case b.foreign && !inLog:
		return b.unfit("it is at index %d, which the log does not have", b.ConsistentIndex)
	case inLog && b.Term != 0 && b.Term != term && b.ClusterVersion.Minor > 4 && (b.foreign || !m.JustRestored()):
		return b.unfit("its entry %d has term %d, but the log's has term %d", b.ConsistentIndex, b.Term, term)
	}
	findings, counts, err := verify.AgainstLog(m, b.Backend)
	switch faults := findings.Errors(); {
	case err != nil:
		return err
	case len(faults) > 0:
		return b.unfit("it does not match this log. %s", faults[0].Message)
	case b.foreign && counts.Compared == 0:
		return b.unfit("the log has no write at or below its index, %d, to show that it belongs to this cluster's history", b.ConsistentIndex)
	}
	return nil
}

// AppliedByDB returns how far the member's own db had come, even if it must be
// carved to tell. No rebuild may end short of that.
func AppliedByDB(m *datadir.Member) uint64 {
	own := m.Current().Backend
	// The log makes up for a lost meta page, unless the other one shows nothing applied.
	if unsure := own.Partial || own.LostMeta(); unsure && own.ConsistentIndex == 0 || own.LostMeta() && m.Log == nil {
		return max(own.ConsistentIndex, snapdb.CarvedIndex(own.Path))
	}
	return own.ConsistentIndex
}

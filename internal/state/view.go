package state

import (
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/rebuild"
)

// View is a db that has the keys of a moment. The caller closes it, before the input.
type View struct {
	Member *datadir.Member
	// Revision is the one to read the db at, or 0 for its latest.
	Revision int64
	// Rebuilt has the verdict on a rebuilt db. It is nil for the member's own, which is taken as it is.
	Rebuilt *rebuild.Result
}

// ErrUnreachable is wrapped by the error for a moment that cannot be rebuilt from the files.
var ErrUnreachable = errors.New("the files do not reach that moment")

// unreachable says which moments the files do reach.
type unreachable string

func (u unreachable) Error() string { return string(u) }

func (unreachable) Unwrap() error { return ErrUnreachable }

// View returns the member's own db, unless there are sources to compare it with, or the log may reach a moment that it does not.
func (in *Input) View() (*View, error) {
	if in.needsRebuild() {
		return in.Rebuild()
	}
	return &View{Member: in.Member, Revision: in.Moment.Revision}, nil
}

func (in *Input) needsRebuild() bool {
	m, revision := in.Member, in.Moment.Revision
	backend := m.Current().Backend
	switch {
	case in.Moment.Index != 0, len(in.Sources) > 0:
		return true
	case revision == 0:
		return in.window != nil
	case backend.DB == nil, revision < backend.Compacted():
		return m.Log != nil
	case revision > backend.Revision:
		return in.window != nil || (m.Log != nil && m.Log.Last() > backend.ConsistentIndex)
	}
	return false
}

// Rebuild makes a db whose latest state is the moment, whatever the verdict on it.
func (in *Input) Rebuild() (*View, error) {
	return in.rebuild(proof.WholeLog, rebuild.Moment{Revision: in.Moment.Revision, Index: in.Moment.Index})
}

// Mend makes a db to stand in for the member's damaged one. It leaves the entries that may be uncommitted to the log.
func (in *Input) Mend() (*View, error) { return in.rebuild(in.Member.Certain(), rebuild.Moment{}) }

func (in *Input) rebuild(upTo uint64, moment rebuild.Moment) (*View, error) {
	ctx := in.Member.Context()
	result, err := rebuild.Run(in.Member, rebuild.Options{From: in.Sources, Goal: proof.Goal{UpTo: upTo, KeysOnly: true}, Moment: moment})
	if reach, ok := errors.AsType[*rebuild.Unreachable](err); ok {
		return nil, fmt.Errorf("%s: %w", in.Member.Path, unreachable(reach.Describe(moment)))
	} else if err != nil {
		return nil, err
	}
	m, err := datadir.OpenContext(ctx, result.Scratch.Path, datadir.Options{})
	if err != nil {
		return nil, errors.Join(err, result.Scratch.Remove())
	}
	return &View{Member: m.WithContext(ctx), Rebuilt: result}, nil
}

// IsInDoubt reports a rebuilt db that is not proved.
func (v *View) IsInDoubt() bool { return v.Rebuilt != nil && v.Rebuilt.Proof() != proof.Proved }

// Close removes a rebuilt db.
func (v *View) Close() error {
	if v.Rebuilt == nil {
		return nil
	}
	return errors.Join(v.Member.Close(), v.Rebuilt.Scratch.Remove())
}

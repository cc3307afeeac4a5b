package change

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Party joins a run to others that make the same change at the same time, each to its own
// member. The runs pass the same points in step, and none goes on unless all can.
type Party interface {
	// Name is the user's name for this run's member, such as "cp1:/var/lib/etcd".
	Name() string
	// Share waits until every run has come to the point, and returns what each of them gave.
	Share(point Point, own json.RawMessage) ([]json.RawMessage, error)
	// Fetch reads a file, or another member, that the host of the user's command has opened for the job.
	Fetch(name string) io.Reader
}

// ErrCalledOff is a Party's word that no run passes the point.
var ErrCalledOff = errors.New("the change was called off")

// Point is a place at which the runs of a Party wait for each other.
type Point string

const (
	locked   Point = "locked"
	reported Point = "reported"
	digested Point = "digested"
	planned  Point = "planned"
	asking   Point = "asking"
	applied  Point = "applied"
	barred   Point = "barred"
	// Ready is the last point before files that etcd reads are changed.
	Ready Point = "ready"
)

type partyKey struct{}

// WithParty makes the job that is given the context one of a party.
func WithParty(ctx context.Context, party Party) context.Context {
	return context.WithValue(ctx, partyKey{}, party)
}

// PartyOf returns nil for a job that runs alone.
func PartyOf(ctx context.Context) Party {
	party, _ := ctx.Value(partyKey{}).(Party)
	return party
}

// Share returns the items of every run, in the user's order. Without a party those are own.
func Share[T any](ctx context.Context, point Point, own []T) ([]T, error) {
	party := PartyOf(ctx)
	if party == nil {
		return own, nil
	}
	encoded, err := json.Marshal(own)
	if err != nil {
		return nil, err
	}
	shares, err := party.Share(point, encoded)
	var all []T
	for _, share := range shares {
		var items []T
		err = errors.Join(err, json.Unmarshal(share, &items))
		all = append(all, items...)
	}
	return all, err
}

func (r *run) await(point Point) error {
	_, err := Share[struct{}](r.ctx, point, nil)
	return err
}

// standing is what every run knows of each locked member.
type standing struct {
	Path string
	// The IDs are 0 without a WAL.
	ClusterID, MemberID snapdb.ID
	// Last is the newest change in its journal, or nil.
	Last *Change
	// Stage is how far Last has come, if that is a replacement.
	Stage Stage
}

// intent is what every run knows of each member's plan.
type intent struct {
	Path, Command      string
	MemberID           snapdb.ID
	Empty, Clusterwide bool
	Elects             bool
}

// NameOf returns the user's name for a data dir of the job that is given the context.
func NameOf(ctx context.Context, path string) string {
	if party := PartyOf(ctx); party != nil {
		return party.Name()
	}
	return path
}

func (r *run) shareStandings() (err error) {
	var own []standing
	for _, d := range r.dirs {
		own = append(own, standing{Path: NameOf(r.ctx, d.Path), ClusterID: d.ClusterID(), MemberID: d.ID(), Last: d.journal.last(), Stage: d.journal.last().stageOn(d.Member)})
	}
	r.everyone, err = Share(r.ctx, locked, own)
	return err
}

func (r *run) shareIntents(plans []*job.Plan) (err error) {
	var own []intent
	for _, p := range plans {
		own = append(own, intent{
			Path: NameOf(r.ctx, p.Member.Path), Command: p.Command, MemberID: p.Member.ID(),
			Empty: p.Empty(), Clusterwide: p.Clusterwide, Elects: p.Election != nil,
		})
	}
	r.intents, err = Share(r.ctx, planned, own)
	return err
}

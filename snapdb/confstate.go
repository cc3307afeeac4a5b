package snapdb

import (
	"encoding/json"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// ConfState is raft's view of the cluster. Both lists are sorted.
type ConfState struct {
	Voters, Learners []ID
}

// storedConfState is the form of meta/confState.
type storedConfState struct {
	Voters    []uint64 `json:"voters,omitempty"`
	Learners  []uint64 `json:"learners,omitempty"`
	AutoLeave bool     `json:"auto_leave"`
}

// DecodeConfState reads the ConfState of a WAL snapshot record.
func DecodeConfState(encoded []byte) (ConfState, error) {
	var conf raftpb.ConfState
	err := proto.Unmarshal(encoded, &conf)
	return newConfState(conf.GetVoters(), conf.GetLearners()), err
}

func decodeStoredConfState(value []byte) (ConfState, error) {
	var stored storedConfState
	err := json.Unmarshal(value, &stored)
	return newConfState(stored.Voters, stored.Learners), err
}

func newConfState(voters, learners []uint64) ConfState {
	conf := ConfState{convert[ID](voters), convert[ID](learners)}
	slices.Sort(conf.Voters)
	slices.Sort(conf.Learners)
	return conf
}

func convert[To, From ~uint64](ids []From) []To {
	var converted []To
	for _, id := range ids {
		converted = append(converted, To(id))
	}
	return converted
}

// Proto returns the form that snapshots and WAL records hold.
func (c ConfState) Proto() *raftpb.ConfState {
	return &raftpb.ConfState{Voters: convert[uint64](c.Voters), Learners: convert[uint64](c.Learners), AutoLeave: new(false)}
}

// Encode returns the value for meta/confState.
func (c ConfState) Encode() []byte {
	return mustJSON(storedConfState{Voters: convert[uint64](c.Voters), Learners: convert[uint64](c.Learners)})
}

// Equal reports whether both have the same voters and learners.
func (c ConfState) Equal(d ConfState) bool {
	return slices.Equal(c.Voters, d.Voters) && slices.Equal(c.Learners, d.Learners)
}

// Has reports whether id is a voter or a learner.
func (c ConfState) Has(id ID) bool { return c.IsVoter(id) || slices.Contains(c.Learners, id) }

// IsVoter reports whether id is a voter.
func (c ConfState) IsVoter(id ID) bool { return slices.Contains(c.Voters, id) }

// Without returns the configuration with id taken out.
func (c ConfState) Without(id ID) ConfState {
	is := func(other ID) bool { return other == id }
	return ConfState{slices.DeleteFunc(slices.Clone(c.Voters), is), slices.DeleteFunc(slices.Clone(c.Learners), is)}
}

// With returns the configuration with id as a voter or a learner.
func (c ConfState) With(id ID, learner bool) ConfState {
	c = c.Without(id)
	list := &c.Voters
	if learner {
		list = &c.Learners
	}
	*list = append(*list, id)
	slices.Sort(*list)
	return c
}

func (c ConfState) String() string {
	if len(c.Learners) == 0 {
		return "voters " + JoinIDs(c.Voters)
	}
	return "voters " + JoinIDs(c.Voters) + " and learners " + JoinIDs(c.Learners)
}

package snapdb

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// ID is a member or cluster ID. It prints as etcdctl prints it.
type ID uint64

// ParseID reads an ID in hex.
func ParseID(text string) (ID, error) {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a member ID in hex", text)
	}
	return ID(id), nil
}

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText writes the ID in hex.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads an ID in hex.
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

// JoinIDs lists IDs for a message.
func JoinIDs(ids []ID) string {
	if len(ids) == 0 {
		return "none"
	}
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = id.String()
	}
	return strings.Join(texts, ", ")
}

// Member is one member of a cluster.
type Member struct {
	ID         ID       `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls"`
	IsLearner  bool     `json:"is_learner"`
}

// storedMember is a member as etcd writes it. The v2 store keeps the two
// embedded parts under separate keys.
type storedMember struct {
	ID uint64 `json:"id"`
	raftAttributes
	attributes
}

type raftAttributes struct {
	PeerURLs  []string `json:"peerURLs"`
	IsLearner bool     `json:"isLearner,omitempty"`
}

type attributes struct {
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

func (m Member) stored() storedMember {
	return storedMember{uint64(m.ID), raftAttributes{m.PeerURLs, m.IsLearner}, attributes{m.Name, m.ClientURLs}}
}

func (s storedMember) member() Member {
	return Member{ID: ID(s.ID), Name: s.Name, PeerURLs: s.PeerURLs, ClientURLs: s.ClientURLs, IsLearner: s.IsLearner}
}

// DecodeMember reads a row of the members bucket, or a conf change's context.
func DecodeMember(value []byte) (Member, error) {
	var stored storedMember
	err := json.Unmarshal(value, &stored)
	return stored.member(), err
}

// Encode returns the member as a row of the members bucket.
func (m Member) Encode() []byte { return mustJSON(m.stored()) }

// mustJSON is for types made only of strings, numbers and booleans.
func mustJSON[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

// Roster is a list of members, and the IDs that may never return.
type Roster struct {
	Members map[ID]Member
	Removed map[ID]bool
}

// NewRoster returns an empty roster.
func NewRoster() Roster { return Roster{Members: map[ID]Member{}, Removed: map[ID]bool{}} }

// Clone returns a roster that can be changed without changing r.
func (r Roster) Clone() Roster {
	clone := NewRoster()
	maps.Copy(clone.Members, r.Members)
	maps.Copy(clone.Removed, r.Removed)
	return clone
}

// Has reports whether id is a member.
func (r Roster) Has(id ID) bool {
	_, ok := r.Members[id]
	return ok
}

// Remove moves id to the removed IDs.
func (r Roster) Remove(id ID) {
	delete(r.Members, id)
	r.Removed[id] = true
}

// List returns the members in order of ID.
func (r Roster) List() []Member {
	list := make([]Member, 0, len(r.Members))
	for _, id := range slices.Sorted(maps.Keys(r.Members)) {
		list = append(list, r.Members[id])
	}
	return list
}

// RemovedIDs returns the removed IDs in order.
func (r Roster) RemovedIDs() []ID { return slices.Sorted(maps.Keys(r.Removed)) }

// ConfState returns the raft configuration that the roster implies.
func (r Roster) ConfState() ConfState {
	var conf ConfState
	for _, m := range r.List() {
		if m.IsLearner {
			conf.Learners = append(conf.Learners, m.ID)
		} else {
			conf.Voters = append(conf.Voters, m.ID)
		}
	}
	return conf
}

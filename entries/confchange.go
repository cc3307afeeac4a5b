package entries

import (
	"encoding/json"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// ChangeType is what a conf change does.
type ChangeType string

// The types of conf change. raft logs a promotion as an addition.
const (
	AddMember     ChangeType = "add"
	AddLearner    ChangeType = "add_learner"
	PromoteMember ChangeType = "promote"
	UpdateMember  ChangeType = "update"
	RemoveMember  ChangeType = "remove"
)

// MemberChange is a conf change with its context. It is in the log whether or
// not etcd accepted it.
type MemberChange struct {
	Type       ChangeType
	MemberID   uint64
	Name       string
	PeerURLs   []string
	ClientURLs []string
}

func (e *Entry) decodeConfChange() {
	change, err := parseConfChange(e.Data)
	if err != nil {
		e.malformed("conf change: " + err.Error())
		return
	}
	e.Kind, e.Change = ConfChange, change
}

func parseConfChange(data []byte) (*MemberChange, error) {
	var cc raftpb.ConfChange
	if err := proto.Unmarshal(data, &cc); err != nil {
		return nil, err
	}
	change := &MemberChange{MemberID: cc.GetNodeId()}
	switch cc.GetType() {
	case raftpb.ConfChangeRemoveNode:
		change.Type = RemoveMember
		return change, nil
	case raftpb.ConfChangeAddNode:
		change.Type = AddMember
	case raftpb.ConfChangeAddLearnerNode:
		change.Type = AddLearner
	case raftpb.ConfChangeUpdateNode:
		change.Type = UpdateMember
	default:
		return nil, fmt.Errorf("unknown type %d", cc.GetType())
	}
	var context struct {
		ID         uint64   `json:"id"`
		Name       string   `json:"name"`
		PeerURLs   []string `json:"peerURLs"`
		ClientURLs []string `json:"clientURLs"`
		IsPromote  bool     `json:"isPromote"`
	}
	if err := json.Unmarshal(cc.GetContext(), &context); err != nil {
		return nil, fmt.Errorf("its context is not a member: %w", err)
	}
	if context.ID != change.MemberID {
		return nil, fmt.Errorf("it is for member %x, but its context is for %x", change.MemberID, context.ID)
	}
	if context.IsPromote && change.Type != UpdateMember {
		change.Type = PromoteMember
	}
	change.Name, change.PeerURLs, change.ClientURLs = context.Name, context.PeerURLs, context.ClientURLs
	return change, nil
}

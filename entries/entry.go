// Package entries decodes the payload of etcd's raft entries, from 3.4 to 3.7.
//
// Up to 3.5, etcd logs the cluster version and a member's attributes as v2
// requests. They are translated here into the v3 requests that replaced them,
// so that callers see one form. Bad bytes never cause an error or a panic: they
// give an entry of kind [Unknown] with a reason.
package entries

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/wal"
)

// Kind is the field of InternalRaftRequest that an entry sets, or one of
// ConfChange, Empty, V2 and Unknown.
type Kind string

// The kinds that callers tell apart. [Kinds] lists all.
const (
	Put                  Kind = "put"
	DeleteRange          Kind = "delete_range"
	Txn                  Kind = "txn"
	Compaction           Kind = "compaction"
	LeaseGrant           Kind = "lease_grant"
	LeaseRevoke          Kind = "lease_revoke"
	Alarm                Kind = "alarm"
	AuthStatus           Kind = "auth_status"
	ClusterVersionSet    Kind = "cluster_version_set"
	ClusterMemberAttrSet Kind = "cluster_member_attr_set"
	DowngradeInfoSet     Kind = "downgrade_info_set"

	ConfChange Kind = "conf_change"
	// Empty is the entry with which a leader opens its term.
	Empty Kind = "empty"
	// V2 is a v2 request that has no v3 form.
	V2 Kind = "v2"
	// Unknown is a request of a later release, or bytes that are no request.
	Unknown Kind = "unknown"
)

// Requirement is the oldest release that understands an entry.
type Requirement struct {
	Version release.Version
	// Field is the part of the request that sets Version. It is empty for 3.0.
	Field string
}

// Entry is a decoded raft entry. It aliases the wal.Entry that it came from.
type Entry struct {
	wal.Entry
	Kind Kind
	// V2 is set when the entry is stored as a v2 request, translated or not.
	V2 *V2Request
	// Change is set for kind ConfChange.
	Change *MemberChange
	// User is who sent the request, when auth was on.
	User  []byte
	Needs Requirement
	// Reason says why the kind is V2 or Unknown.
	Reason string
	// Malformed is set when no release can apply the entry.
	Malformed bool
	// InvalidUTF8 is set when a string field is not UTF-8, which 3.7 rejects.
	InvalidUTF8 bool

	request []byte // an InternalRaftRequest, after translation
	field   *field // of request, the one that Kind names
	body    []byte // that field's bytes
}

// Decode fills e from a raft entry. It checks the whole request, and allocates
// only for conf changes and v2 requests.
func (e *Entry) Decode(raw *wal.Entry) {
	*e = Entry{Entry: *raw, Needs: Requirement{Version: release.V(0, 0)}}
	switch {
	case raw.Type == wal.ConfChangeEntry:
		e.decodeConfChange()
	case raw.Type != wal.NormalEntry:
		e.malformed("etcd applies only normal entries and simple conf changes")
		if raw.Type == wal.ConfChangeV2Entry {
			e.Needs = Requirement{release.V(4, 0), "EntryConfChangeV2"}
		}
	case len(raw.Data) == 0:
		e.Kind = Empty
	default:
		if err := e.decodeV3(raw.Data); err != nil && !e.decodeV2(raw.Data) {
			e.malformed(err.Error())
		}
	}
}

func (e *Entry) malformed(reason string) {
	*e = Entry{Entry: e.Entry, V2: e.V2, Kind: Unknown, Reason: reason, Malformed: true, Needs: Requirement{Version: release.V(0, 0)}}
	if e.V2 != nil {
		e.Kind = V2
	}
}

// KindNeeds returns the release that introduced the entry's kind of request.
// An older one cannot apply it at all, whereas it ignores a newer field.
func (e *Entry) KindNeeds() release.Version {
	if e.field == nil || e.V2 != nil {
		return release.V(0, 0)
	}
	return e.field.since
}

// Request returns the v3 request in its own memory, or nil if there is none.
func (e *Entry) Request() *etcdserverpb.InternalRaftRequest {
	var request etcdserverpb.InternalRaftRequest
	if e.request == nil || proto.Unmarshal(e.request, &request) != nil {
		return nil
	}
	return &request
}

package entries

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/membershippb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/wire"
)

// V2Request is a request of the v2 API. The 3.7 API module no longer has the type.
type V2Request struct {
	ID         uint64
	Method     string
	Path       string
	Value      string
	Dir        bool
	PrevValue  string
	PrevIndex  uint64
	PrevExist  *bool
	Expiration int64 // Unix nanoseconds
	Recursive  bool
	Time       int64 // of a SYNC, in Unix nanoseconds
	Refresh    bool
}

const versionPath = "/0/version"

var attributesPath = regexp.MustCompile(`^/0/members/([[:xdigit:]]{1,16})/attributes$`)

func isV2Method(method string) bool {
	return slices.Contains([]string{"PUT", "POST", "DELETE", "QGET", "SYNC", "GET", "HEAD"}, method)
}

// decodeV2 reports whether data is a v2 request.
func (e *Entry) decodeV2(data []byte) bool {
	r, ok := parseV2(data)
	if !ok {
		return false
	}
	*e = Entry{Entry: e.Entry, V2: r, Kind: V2, Needs: Requirement{Version: release.V(0, 0)}}
	translated, err := r.translate()
	if err == nil && translated == nil {
		e.Reason = "only the cluster version and member attributes have a v3 form"
		return true
	}
	if err == nil {
		data, err = proto.Marshal(translated)
	}
	if err == nil {
		err = e.decodeV3(data)
	}
	if err != nil {
		e.malformed(fmt.Sprintf("v2 PUT of %.80q: %v", r.Path, err))
	}
	// As stored, every release before 3.7 understands it.
	e.Needs = Requirement{Version: release.V(0, 0)}
	return true
}

func parseV2(data []byte) (*V2Request, bool) {
	var r V2Request
	f := wire.Over(data)
	for f.Next() {
		switch f.Number {
		case 1:
			r.ID = f.AsUint()
		case 2:
			r.Method = string(f.AsBytes())
		case 3:
			r.Path = string(f.AsBytes())
		case 4:
			r.Value = string(f.AsBytes())
		case 5:
			r.Dir = f.AsUint() != 0
		case 6:
			r.PrevValue = string(f.AsBytes())
		case 7:
			r.PrevIndex = f.AsUint()
		case 8:
			r.PrevExist = new(f.AsUint() != 0)
		case 9:
			r.Expiration = f.AsInt()
		case 12:
			r.Recursive = f.AsUint() != 0
		case 15:
			r.Time = f.AsInt()
		case 17:
			r.Refresh = f.AsUint() != 0
		}
	}
	return &r, f.Err() == nil && isV2Method(r.Method)
}

// translate returns the v3 form of the request, or nil if it has none.
func (r *V2Request) translate() (*etcdserverpb.InternalRaftRequest, error) {
	request := &etcdserverpb.InternalRaftRequest{Header: &etcdserverpb.RequestHeader{ID: r.ID}}
	member := attributesPath.FindStringSubmatch(r.Path)
	switch {
	case r.Method == "PUT" && r.Path == versionPath:
		request.ClusterVersionSet = &membershippb.ClusterVersionSetRequest{Ver: r.Value}
	case r.Method == "PUT" && member != nil:
		var attributes struct {
			Name       string   `json:"name"`
			ClientURLs []string `json:"clientURLs"`
		}
		if err := json.Unmarshal([]byte(r.Value), &attributes); err != nil {
			return nil, err
		}
		id, _ := strconv.ParseUint(member[1], 16, 64) // the pattern admits only what parses
		request.ClusterMemberAttrSet = &membershippb.ClusterMemberAttrSetRequest{
			Member_ID:        id,
			MemberAttributes: &membershippb.Attributes{Name: attributes.Name, ClientUrls: attributes.ClientURLs},
		}
	default:
		return nil, nil
	}
	return request, nil
}

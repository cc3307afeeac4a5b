package entries

import (
	"cmp"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdmend/etcdmend/wal"
)

func TestAppendJSON(t *testing.T) {
	tests := []struct {
		entry *Entry
		want  string
		// withValues is empty where asking for values changes nothing.
		withValues string
	}{
		{decode(nil), `{}`, ""},
		{
			decode(v3(t, `put {key: "k\033" value: "abc" lease: 255 prev_kv: true}`)),
			`{"key":"k\u001b","value_size":3,"lease":255,"prev_kv":true}`,
			`{"key":"k\u001b","value":"abc","lease":255,"prev_kv":true}`,
		},
		{
			decode(v3(t, `put {key: "\377" value: "a\376"}`)),
			`{"key_base64":"/w==","value_size":2}`, `{"key_base64":"/w==","value_base64":"Yf4="}`,
		},
		{
			decode(v3(t, `txn {compare {target: VALUE value: "v"} success {request_put {value: "w"}} success {} failure {request_range {limit: -1}}}`)),
			`{"compare":[{"target":"VALUE","value_size":1}],"success":[{"request_put":{"value_size":1}},{}],"failure":[{"request_range":{"limit":-1}}]}`,
			`{"compare":[{"target":"VALUE","value":"v"}],"success":[{"request_put":{"value":"w"}},{}],"failure":[{"request_range":{"limit":-1}}]}`,
		},
		{decode(v3(t, `lease_grant {TTL: 60 ID: 16}`)), `{"TTL":60,"ID":16}`, ""},
		{decode(v3(t, `alarm {action: 7 memberID: 161 alarm: NOSPACE}`)), `{"action":7,"member_id":"a1","alarm":"NOSPACE"}`, ""},
		{
			decode(v3(t, `authenticate {name: "ann" password: "p" simple_token: "t"}`)),
			`{"name":"ann","password":"(hidden)","simple_token":"(hidden)"}`, "",
		},
		{decode(v3(t, `auth_user_change_password {hashedPassword: "h"}`)), `{"hashedPassword":"(hidden)"}`, ""},
		{
			decode(v2("PUT", "/0/members/a1/attributes", `{"name":"one","clientURLs":["a","b"]}`)),
			`{"member_id":"a1","member_attributes":{"name":"one","client_urls":["a","b"]}}`, "",
		},
		{decode(v2("SYNC", "", "")), `{"method":"SYNC"}`, ""},
		{decode(v2("PUT", "/1/k", "v")), `{"method":"PUT","path":"/1/k","value_size":1}`, `{"method":"PUT","path":"/1/k","value":"v"}`},
		{decode(v2("PUT", "/2/users/ann", "hash")), `{"method":"PUT","path":"/2/users/ann","value_size":4}`, ""},
		{decode(v2("PUT", "/1/../2/users/ann", "hash")), `{"method":"PUT","path":"/1/../2/users/ann","value_size":4}`, ""},
		{
			decodeAs(wal.ConfChangeEntry, confChange(t, raftpb.ConfChangeAddLearnerNode, `{"id":161,"name":"one","peerURLs":["a"]}`)),
			`{"type":"add_learner","member_id":"a1","name":"one","peer_urls":["a"]}`, "",
		},
	}
	for _, test := range tests {
		equal(t, "without values", string(test.entry.AppendJSON(nil, false)), test.want)
		equal(t, "with values, after other text", string(test.entry.AppendJSON([]byte("7 "), true)), "7 "+cmp.Or(test.withValues, test.want))
	}
}

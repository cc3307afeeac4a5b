package entries

import (
	"context"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/wal"
)

func TestRealEntriesDecodeAsProtobufDecodesThem(t *testing.T) {
	for name, want := range map[string][]string{
		"v3.5":           {"3.5.0 as v2"},
		"v3.6":           {"3.6.0"},
		"v3.7":           {"3.7.0"},
		"v3.6-undecided": {"3.0.0"},
		"v3.7-upgraded":  {"3.5.0 as v2", "3.6.0", "3.7.0"},
	} {
		t.Run(name, func(t *testing.T) {
			segments, err := wal.List(fixtures.Copy(t, name+"/member/wal"))
			must(t, err)
			log, err := wal.ReadContext(context.Background(), segments, nil)
			must(t, err)
			var versions []string
			for raw, err := range log.Entries(log.First(), log.Last()) {
				must(t, err)
				e := decodeAs(raw.Type, raw.Data)
				equal(t, "reason", e.Reason, "")
				checkJSON(t, e)
				form := ""
				if e.V2 != nil {
					form = " as v2"
				} else if e.Kind != ConfChange && e.Kind != Empty {
					var theirs pb.InternalRaftRequest
					must(t, proto.Unmarshal(raw.Data, &theirs))
					equal(t, "request", e.Request(), &theirs)
					equal(t, "ops", opsOf(e), opsOfRequest(&theirs))
				}
				if e.Kind == ClusterVersionSet {
					versions = append(versions, e.ClusterVersion().String()+form)
				}
			}
			equal(t, "versions", slices.Compact(versions), want)
		})
	}
}

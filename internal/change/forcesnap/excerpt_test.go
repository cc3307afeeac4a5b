package forcesnap_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/snapdb"
)

type request = etcdserverpb.InternalRaftRequest

// applyBothWays logs requests and forces a snapshot after them. The db must come out as it does from etcd's applier on a whole copy.
func applyBothWays(t *testing.T, path string, requests ...*request) {
	t.Helper()
	d := damage.Open(t, path)
	m := open(t, d)
	last, term := m.Log.Last(), m.Log.State.Term
	for _, r := range requests {
		last++
		r.Header = &etcdserverpb.RequestHeader{ID: last, Username: "root", AuthRevision: m.Backend.AuthRevision}
		data, err := proto.Marshal(r)
		must(t, err)
		d.AppendEntry(term, last, data)
	}
	d.AppendHardState(term, last)
	m = open(t, d)
	whole, err := scratch.Copy(t.Context(), m.Backend.DB, 0)
	must(t, err)
	defer func() { must(t, whole.Remove()) }()
	must(t, apply.Range(whole.Path, m.Backend.ClusterVersion, m.Log, m.Backend.ConsistentIndex, last))

	_, err = force(t, d, last, nil)

	must(t, err)
	equal(t, "the rows", dataRows(t, m.DB), dataRows(t, whole.Path))
}

// dataRows leaves out the rows that a snapshot sets.
func dataRows(t *testing.T, path string) (rows []string) {
	t.Helper()
	db, err := snapdb.Open(path)
	must(t, err)
	defer db.Close()
	survey, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		switch string(item.Key) {
		case snapdb.ConsistentIndexKey, snapdb.TermKey, snapdb.ConfStateKey:
		default:
			rows = append(rows, fmt.Sprintf("%s %q %q", bucket, item.Key, item.Value))
		}
		return nil
	})
	must(t, err)
	equal(t, "bad pages", survey.DamageCount, 0)
	return rows
}

func deletion(key, end string) *request {
	return &request{DeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}
}

func compaction(t *testing.T, d *damage.Dir) *request {
	return &request{Compaction: &etcdserverpb.CompactionRequest{Revision: open(t, d).Backend.Revision}}
}

func TestExcerptGivesWhatTheWholeDBGives(t *testing.T) {
	for seed := range uint64(12) {
		minor := []string{"3.5", "3.6", "3.7"}[seed%3]
		t.Run(fmt.Sprint(minor, " seed ", seed), func(t *testing.T) {
			d, random := damage.Copy(t, minor), rand.New(rand.NewPCG(seed, 0))
			key := func() string { return fmt.Sprint("k", random.IntN(10)) }
			anyDeletion := func() *request { return deletion(key(), []string{"", "", key(), "\x00"}[random.IntN(4)]) }
			var writes []*request
			for range 30 {
				writes = append(writes, &request{Put: &etcdserverpb.PutRequest{Key: []byte(key()), Value: []byte(key())}})
				if random.IntN(3) == 0 {
					writes = append(writes, deletion(key(), ""))
				}
			}
			applyBothWays(t, d.Path, writes...)

			if seed%2 == 0 {
				applyBothWays(t, d.Path, anyDeletion(), anyDeletion())
			}
			applyBothWays(t, d.Path, compaction(t, d), anyDeletion())
			applyBothWays(t, d.Path, deletion("\x00", "\x00"))
			applyBothWays(t, d.Path, compaction(t, d))
		})
	}
}

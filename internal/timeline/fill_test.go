package timeline_test

import (
	"os"
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The join then begins in the middle of the log.
func TestHoleAtTheEndOfALongLogIsFilled(t *testing.T) {
	c := kubernetesHistory(t, 30_000)
	m := c.open(0)
	db, pageSize := m.Backend.DB, int64(m.Backend.DB.Meta.PageSize)
	var rows []*timeline.Row
	var places []int64
	var kv snapdb.KeyValue
	must(t, db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		must(t, kv.Decode(item))
		rows, places = append(rows, timeline.NewRow(new(pages.NewRow(db, item, &kv)))), append(places, item.Offset/pageSize)
		return nil
	}))
	must(t, m.Close())
	leaf := places[len(places)-500]
	lost := rows[slices.Index(places, leaf):]
	lost = lost[:slices.IndexFunc(places[len(rows)-len(lost):], func(page int64) bool { return page != leaf })]
	if above := lost[0].Main - m.Backend.Compacted(); above < 9000 {
		t.Fatalf("the hole is only %d revisions above the mark", above)
	}
	file, err := os.OpenFile(c.dbPath(), os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	_, err = file.WriteAt(make([]byte, pageSize), leaf*pageSize)
	must(t, err)

	m = c.open(0)
	defer m.Close()
	logged, err := proof.ReadLogged(m.Log, proof.WholeLog)
	must(t, err)
	filled, err := timeline.Fill(m, m.Backend, logged, lost[0].Main)
	must(t, err)
	isSame := func(a, b *timeline.Row) bool {
		isSamePut := a.Value == b.Value && a.Created == b.Created && a.Version == b.Version && a.Lease == b.Lease
		return a.Revision == b.Revision && a.Key == b.Key && (a.Tombstone || isSamePut)
	}
	if !slices.EqualFunc(filled, lost, isSame) {
		t.Errorf("the %d rows that were filled in are not the %d that were lost", len(filled), len(lost))
	}
}

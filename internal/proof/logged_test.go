package proof

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

func TestPutThatKeepsAValueExcusesOnlyThatValue(t *testing.T) {
	const key, keeper = "/config", 20
	logged, older, rotted := model.Hash([]byte("logged")), model.Hash([]byte("older")), model.Hash([]byte("rotted"))
	l, err := ReadLogged(nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	l.addPut(10, &model.Write{Kind: model.Put, Range: model.Range{Key: key}, Value: logged})
	l.addPut(keeper, &model.Write{Kind: model.Put, Range: model.Range{Key: key}, KeepsValue: true})

	for _, c := range []struct {
		name    string
		value   uint64
		version int64
		before  *model.Key
		upTo    uint64
		want    string
	}{
		{name: "the log has the value", value: logged, version: 1, upTo: keeper},
		{name: "the key had the value", value: older, version: 2, before: &model.Key{Value: older}, upTo: keeper},
		{name: "nothing shows what the key had", value: rotted, version: 2, upTo: keeper},
		{name: "the key had another value", value: rotted, version: 2, before: &model.Key{Value: older}, upTo: keeper, want: "value"},
		{name: "the row makes the key", value: rotted, version: 1, upTo: keeper, want: "value"},
		{name: "the row is older than that put", value: rotted, version: 2, upTo: keeper - 1, want: "value"},
	} {
		row := &pages.Row{Key: key, KeyHash: model.HashKey(key), Value: c.value, Version: c.version}
		if got := l.unloggedPart(row, c.before, c.upTo); got != c.want {
			t.Errorf("%s: the unlogged part is %q, want %q", c.name, got, c.want)
		}
	}
}

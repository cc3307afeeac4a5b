package keys_test

import (
	"context"
	"errors"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/keys"
	"github.com/etcdmend/etcdmend/snapdb"
)

func open(t *testing.T, dir string) *datadir.Member {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), dir, datadir.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() }) // read-only
	return m
}

func TestRangeAndGetAgree(t *testing.T) {
	m, count := open(t, fixtures.Copy(t, "v3.6")), 0
	err := keys.Range(t.Context(), m, nil, 20, func(listed *snapdb.KeyValue) error {
		count++
		got, err := keys.Get(t.Context(), m, listed.Key, 20)
		if err == nil && (string(got.Value) != string(listed.Value) || got.Main != listed.Main || got.Main > 20) {
			t.Errorf("Get gives %+v, and Range %+v", got, listed)
		}
		return err
	})
	if err != nil || count == 0 {
		t.Errorf("%d keys: %v", count, err)
	}
	if unapplied, err := keys.Unapplied(t.Context(), m); unapplied != 0 || err != nil {
		t.Errorf("%d writes are unapplied: %v", unapplied, err)
	}
}

func TestReadSaysWhyItMayBeWrong(t *testing.T) {
	bad := fixtures.Copy(t, "v3.6")
	d := damage.Open(t, bad)
	d.ZeroPage(d.MiddleLeaf())
	for _, c := range []struct {
		dir      string
		revision int64
		want     error
	}{
		{fixtures.Copy(t, "v3.6"), keys.Latest, nil},
		{fixtures.Copy(t, "v3.6"), 9999, keys.ErrFuture},
		{fixtures.Copy(t, "v3.6-kube"), 2, keys.ErrCompacted},
		{fixtures.Copy(t, "v3.6/member/wal"), keys.Latest, keys.ErrNoDB},
		{bad, keys.Latest, keys.ErrDamaged},
	} {
		if _, err := keys.HashKV(t.Context(), open(t, c.dir), c.revision); !errors.Is(err, c.want) {
			t.Errorf("got %v, want %v", err, c.want)
		}
	}
}

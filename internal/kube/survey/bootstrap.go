package survey

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/kube/k3s"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Misfit is the error for a token that opens nothing. It wraps the reason.
type Misfit struct{ Why error }

func (m *Misfit) Error() string { return "the token does not fit: " + m.Why.Error() }
func (m *Misfit) Unwrap() error { return m.Why }

var errNoBootstrap = errors.New("these files have no bootstrap data of k3s or RKE2")

type bootstrapRow struct {
	key   string
	value []byte
}

// CurrentKeys returns the keys in the bootstrap data that k3s would start with.
func CurrentKeys(token k3s.Token, m *datadir.Member) (*object.Keys, error) {
	current, _, err := storedBootstrap(m)
	if err != nil {
		return nil, err
	}
	return unlock(token, current)
}

// AllKeys also returns those that were rotated out, as far as the files have them. Earlier writes need them.
func AllKeys(token k3s.Token, members ...*datadir.Member) (*object.Keys, error) {
	var rows []bootstrapRow
	for _, m := range members {
		_, all, err := storedBootstrap(m)
		if err == nil {
			err = eachLoggedPut(m, 0, math.MaxUint64, isBootstrap, func(_ uint64, key, value []byte) {
				all = append(all, bootstrapRow{string(key), bytes.Clone(value)})
			})
		}
		if err != nil {
			return nil, err
		}
		slices.Reverse(all)
		rows = append(rows, all...)
	}
	return unlock(token, rows)
}

func isBootstrap(key []byte) bool { return bytes.HasPrefix(key, []byte(k3s.Prefix)) }

func storedBootstrap(m *datadir.Member) (current, all []bootstrapRow, err error) {
	live := map[string]bootstrapRow{}
	err = eachRow(m, snapdb.Scan{}, math.MaxInt, func(kv *snapdb.KeyValue) {
		switch {
		case !isBootstrap(kv.Key):
		case kv.Tombstone:
			delete(live, string(kv.Key))
		default:
			row := bootstrapRow{string(kv.Key), bytes.Clone(kv.Value)}
			live[row.key], all = row, append(all, row)
		}
	})
	for _, key := range slices.Sorted(maps.Keys(live)) {
		current = append(current, live[key])
	}
	return current, all, err
}

func unlock(token k3s.Token, rows []bootstrapRow) (keys *object.Keys, err error) {
	why := errNoBootstrap
	for _, row := range rows {
		config, err := token.EncryptionConfig(row.key, row.value)
		if err != nil {
			if !errors.Is(why, k3s.ErrDamaged) { // which says more than another token's row does
				why = err
			}
			continue
		}
		own := &object.Keys{}
		if len(config) > 0 {
			if own, err = object.ParseKeys(config); err != nil {
				return nil, fmt.Errorf("the file in the bootstrap data %w", err)
			}
		}
		keys = keys.With(own)
	}
	if keys == nil {
		return nil, &Misfit{why}
	}
	return keys, nil
}

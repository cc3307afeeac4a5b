package repair

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// findV2Keys returns the keys of the v2 API, and counts them as lost. They live in
// the snapshots and the log, and a backup has no place for them.
func (r *recovery) findV2Keys() (keys []snapdb.V2Key, err error) {
	store, err := r.v2Store()
	if errors.Is(err, apply.ErrV2Inexact) {
		r.lose("Some keys of the v2 API may be missing or old: %v.", err)
	} else if err != nil {
		return nil, err
	}
	if store != nil {
		keys = store.UserKeys()
	}
	for _, key := range keys {
		r.LostKeys = append(r.LostKeys, key.Path)
	}
	return keys, nil
}

func (r *recovery) planV2Export(keys []snapdb.V2Key) error {
	if len(keys) == 0 {
		return nil
	}
	r.V2Export = cmp.Or(r.Recovered.Output, "FILE") + ".v2-keys.json"
	r.lose("A backup cannot hold the %s of the v2 API. Beside it, they go to %s.", text.Count(len(keys), "key"), r.V2Export)
	return newfile.RequireNew(r.V2Export)
}

func (r *recovery) v2Store() (*snapdb.V2Store, error) {
	m := r.member
	goesBack := r.ToRevision != 0 || r.ToIndex != 0
	switch snap := m.RecordedSnap(); {
	case m.Log != nil && goesBack:
		store, err := apply.V2Store(m, cmp.Or(r.ToIndex, r.result.Index, 1), r.From...)
		if errors.Is(err, apply.ErrV2Inexact) { // the newest keys serve better than none
			store, _ = apply.V2Store(m, m.Log.Last())
		}
		return store, err
	case m.Log != nil:
		return apply.V2Store(m, m.Log.Last(), r.From...)
	case snap != nil:
		return snap.V2, nil
	}
	return nil, nil
}

func (r *recovery) lose(format string, args ...any) {
	r.Proof = Lossy
	r.Losses = append(r.Losses, fmt.Sprintf(format, args...))
}

func (r *recovery) exportV2Keys(keys []snapdb.V2Key) error {
	if len(keys) == 0 {
		return nil
	}
	content, err := forcesnap.EncodeV2Keys(keys)
	if err != nil {
		return err
	}
	return newfile.WriteBytes(r.V2Export, r.Hook, content)
}

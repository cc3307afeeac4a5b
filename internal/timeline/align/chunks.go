package align

import (
	"iter"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/wal"
)

// chunk is how many entries are read forward, to be walked backward.
const chunk = 512

// loggedEntry is an entry that can write. Its request is nil if it could not be decoded.
type loggedEntry struct {
	index   uint64
	request *etcdserverpb.InternalRaftRequest
}

// chunksBackward yields the entries with after < index <= last, newest chunk
// first. It decodes the next chunk while the caller walks one.
func chunksBackward(log *wal.Log, after, last uint64) iter.Seq2[[]loggedEntry, error] {
	return func(yield func([]loggedEntry, error) bool) {
		var (
			reading sync.WaitGroup
			next    []loggedEntry
			err     error
		)
		defer reading.Wait()
		start := func(to uint64) {
			if to > after {
				reading.Go(func() { next, err = readChunk(log, to-min(chunk, to-after)+1, to) })
			}
		}
		start(last)
		for to := last; to > after; {
			reading.Wait()
			logged, readErr := next, err
			to -= min(chunk, to-after)
			start(to)
			if !yield(logged, readErr) {
				return
			}
		}
	}
}

// readChunk returns the entries that can write.
func readChunk(log *wal.Log, from, to uint64) (logged []loggedEntry, err error) {
	err = model.EachEntry(log, from-1, to, func(e *entries.Entry) {
		if e.Kind == entries.Unknown {
			logged = append(logged, loggedEntry{index: e.Index})
		} else if model.MayWrite(e.Kind) {
			logged = append(logged, loggedEntry{e.Index, e.Request()})
		}
	})
	return logged, err
}

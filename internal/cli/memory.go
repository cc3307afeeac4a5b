package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// The heap may grow by this percentage between two collections. Unlike a limit, that scales with the data.
const (
	// usualGrowth is below Go's, as a host that runs etcd has little memory to spare.
	usualGrowth = 50
	// tightGrowth is for commands that hold a table of every revision, and for any large heap.
	tightGrowth = 10
	// spareBytes is as far as a heap grows beyond the tight percentage.
	spareBytes = 80 << 20
)

var (
	mostGrowth     atomic.Uint64
	beginAdjusting = sync.OnceFunc(adjustGrowth)
)

func limitHeapGrowth(percent uint64) {
	if os.Getenv("GOGC") == "" {
		mostGrowth.Store(percent)
		debug.SetGCPercent(int(percent))
		beginAdjusting()
	}
}

// adjustGrowth runs again after each collection.
func adjustGrowth() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	spare := 100 * spareBytes / max(live[0].Value.Uint64(), 1)
	debug.SetGCPercent(int(min(mostGrowth.Load(), max(spare, tightGrowth))))
	runtime.AddCleanup(new(*int), func(struct{}) { adjustGrowth() }, struct{}{})
}

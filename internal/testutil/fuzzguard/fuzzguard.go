// Package fuzzguard makes a fuzz target fail on a hang or a large allocation,
// which the fuzzing engine alone lets pass.
package fuzzguard

import (
	"runtime/metrics"
	"testing"
	"time"
)

const (
	deadline = 10 * time.Second
	// A run may allocate its read buffers, and a multiple of its input.
	fixedBytes   = 16 << 20
	bytesPerByte = 1 << 10
)

// Run calls work, which handles an input of inputSize bytes. It counts the
// allocations of the whole process, so it is not for parallel tests.
func Run(t testing.TB, inputSize int, work func()) {
	t.Helper()
	// A goroutine cannot be stopped; a panic at least prints where it is.
	watchdog := time.AfterFunc(deadline, func() { panic(t.Name() + " hangs") })
	defer watchdog.Stop()
	before := allocated()
	work()
	if used := allocated() - before; used > fixedBytes+bytesPerByte*uint64(inputSize) {
		t.Fatalf("%d bytes of input caused %d bytes of allocation", inputSize, used)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

package cli

import (
	"os"
	"runtime/debug"
)

const tightGCPercent = 10

// keepHeapTight is for commands that hold a table of every revision. It has no
// pointers, so collecting often costs little, and unlike a limit this scales.
func keepHeapTight() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(tightGCPercent)
	}
}

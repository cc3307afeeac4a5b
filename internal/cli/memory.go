package cli

import (
	"os"
	"runtime/debug"
)

// The heap may grow by this percentage between two collections. Unlike a limit, that scales with the data.
const (
	// usualGrowth is below Go's, as a host that runs etcd has little memory to spare.
	usualGrowth = 50
	// tightGrowth is for commands that hold a table of every revision. It has no pointers, so collecting often costs little.
	tightGrowth = 10
)

func limitHeapGrowth(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

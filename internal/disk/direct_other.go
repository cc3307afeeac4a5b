//go:build !linux

package disk

import "os"

func readDirect(*os.File, []byte, int64) (ok bool) { return false }

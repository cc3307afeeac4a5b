//go:build !linux

package disk

import "os"

func readDirect(*os.File, []byte, int64) (ok bool) { return false }

// Evict frees a file's part of the page cache on Linux.
func Evict(*os.File) error { return nil }

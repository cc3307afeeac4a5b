package disk

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// readDirect fills p, which lies inside one block, without the page cache. The cache
// may hold hundreds of blocks as one unit, and fails them all for a single bad one.
func readDirect(file *os.File, p []byte, offset int64) (ok bool) {
	direct, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", file.Fd()), os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return false
	}
	defer direct.Close()
	aligned, err := unix.Mmap(-1, 0, BlockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return false
	}
	defer unix.Munmap(aligned) //nolint:errcheck // only a buffer
	// btrfs goes back to the cache for a buffer that has no memory behind it yet.
	aligned[0] = 1
	inBlock := int(offset % BlockSize)
	n, _ := direct.ReadAt(aligned, offset-int64(inBlock)) // the last block of a file is short
	if n < inBlock+len(p) {
		return false
	}
	copy(p, aligned[inBlock:])
	return true
}

// Evict writes out what a file has in the page cache, and frees that.
func Evict(file *os.File) error {
	err := file.Sync()
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
	return err
}

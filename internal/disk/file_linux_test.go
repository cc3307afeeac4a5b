package disk

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The kernel gives a real EIO for a page of /proc/self/mem that maps a file beyond its end.
func TestReadsAroundRealIOError(t *testing.T) {
	size := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 3*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	want := bytes.Repeat([]byte{7}, len(memory))
	copy(memory, want)
	clear(want[size : 2*size])
	backing, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer backing.Close()
	_, err = unix.MmapPtr(int(backing.Fd()), 0, unsafe.Pointer(&memory[size]), uintptr(size), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
	must(t, err)

	file, err := Open("/proc/self/mem")
	must(t, err)
	defer file.Close()
	start := int64(uintptr(unsafe.Pointer(&memory[0])))
	end := start + int64(len(memory))
	var wantLost Blocks
	for block := size; block < 2*size; block += BlockSize {
		wantLost.Add(start + int64(block))
	}
	if err := file.CopyExactly(new(bytes.Buffer), start, end); !errors.Is(err, syscall.EIO) {
		t.Errorf("an exact copy gave %v", err)
	}
	for _, when := range []string{"at first", "once the block can be read again"} {
		var got bytes.Buffer
		lost, err := Salvage(&got, file, start+100, end-100)
		must(t, err)
		if !slices.Equal(lost, wantLost) || !bytes.Equal(got.Bytes(), want[100:len(want)-100]) {
			t.Errorf("%s: other bytes, or the lost blocks %v and not %v", when, lost, wantLost)
		}
		must(t, backing.Truncate(int64(size)))
	}
}

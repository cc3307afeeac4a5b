package snapdb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// Fixed by the disk format.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	metaSize         = 64

	minPageSize = 512
	maxPageSize = 16 << 20

	noFreelist = PageID(1<<64 - 1)
)

var le = binary.LittleEndian

// PageID is the number of a page in a backend file.
type PageID uint64

// MetaPage is one of the two roots of a backend file.
type MetaPage struct {
	ID       PageID
	PageSize int
	Root     PageID
	Freelist PageID
	// HighWater is the number of pages in use or free.
	HighWater PageID
	TxID      uint64
	// Err is why bbolt would reject this page, or nil.
	Err error
}

// Why a meta page is rejected, in bbolt's words.
var (
	errMagic    = errors.New("invalid database")
	errVersion  = errors.New("version mismatch")
	errChecksum = errors.New("checksum error")
)

// ErrByteOrder is a db that a big-endian host, such as an s390x, wrote.
var ErrByteOrder = errors.New("was written on a big-endian host, and this build reads only little-endian dbs")

// IsBackend reports whether either meta page of a file has bbolt's magic number.
func IsBackend(file io.ReaderAt) bool {
	metas := readMetas(file)
	return metas[0].hasMagic() || metas[1].hasMagic()
}

func (m MetaPage) hasMagic() bool { return !errors.Is(m.Err, errMagic) && !errors.Is(m.Err, ErrIO) }

func readMetas(file io.ReaderAt) [2]MetaPage {
	first := readMeta(file, 0, 0)
	if first.Err == nil {
		return [2]MetaPage{first, readMeta(file, 1, int64(first.PageSize))}
	}
	second := MetaPage{ID: 1, Err: errMagic}
	for size := minPageSize; size <= maxPageSize && second.Err != nil; size *= 2 {
		if meta := readMeta(file, 1, int64(size)); !errors.Is(meta.Err, errMagic) {
			second = meta
		}
	}
	return [2]MetaPage{first, second}
}

func readMeta(file io.ReaderAt, id PageID, offset int64) MetaPage {
	var b [metaSize]byte
	_, err := file.ReadAt(b[:], offset+pageHeaderSize)
	if lost, _ := disk.Lost(err); len(lost) > 0 {
		return MetaPage{ID: id, Err: ioErrorAt(lost)}
	}
	if err == nil && binary.BigEndian.Uint32(b[:]) == boltMagic {
		return MetaPage{ID: id, Err: ErrByteOrder}
	}
	if err != nil || le.Uint32(b[:]) != boltMagic {
		return MetaPage{ID: id, Err: errMagic}
	}
	meta := MetaPage{
		ID:        id,
		PageSize:  int(le.Uint32(b[8:])),
		Root:      PageID(le.Uint64(b[16:])),
		Freelist:  PageID(le.Uint64(b[32:])),
		HighWater: PageID(le.Uint64(b[40:])),
		TxID:      le.Uint64(b[48:]),
	}
	switch {
	case le.Uint32(b[4:]) != boltVersion:
		meta.Err = errVersion
	case le.Uint64(b[56:]) != metaChecksum(b[:]):
		meta.Err = errChecksum
	case meta.PageSize < minPageSize || meta.PageSize > maxPageSize || meta.HighWater > PageID(1<<62/meta.PageSize):
		meta.Err = fmt.Errorf("impossible size: %d pages of %d bytes", meta.HighWater, meta.PageSize)
	}
	return meta
}

func metaChecksum(meta []byte) uint64 {
	sum := fnv.New64a()
	sum.Write(meta[:56])
	return sum.Sum64()
}

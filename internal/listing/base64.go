package listing

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"sync"
)

// digitPairs has the two base64 digits of each 12 bits, the first in the low byte.
var digitPairs = sync.OnceValue(func() *[1 << 12]uint16 {
	const digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
	var pairs [1 << 12]uint16
	for i := range pairs {
		pairs[i] = uint16(digits[i>>6]) | uint16(digits[i&63])<<8
	}
	return &pairs
})

// appendBase64 is base64.StdEncoding.AppendEncode, but takes six bytes a step:
// encoding is most of the work in a dump of binary values. With the standard encoder
// `db dump --values` takes 29% longer, which leaves no margin over its goal in docs/performance.md.
func appendBase64(dst, data []byte) []byte {
	pairs := digitPairs()
	dst = slices.Grow(dst, base64.StdEncoding.EncodedLen(len(data)))
	free := dst[len(dst):cap(dst)]
	for ; len(data) > 8 && len(free) > 8; data, free = data[6:], free[8:] {
		w := binary.BigEndian.Uint64(data)
		binary.LittleEndian.PutUint64(free,
			uint64(pairs[w>>52])|uint64(pairs[w>>40&0xfff])<<16|uint64(pairs[w>>28&0xfff])<<32|uint64(pairs[w>>16&0xfff])<<48)
	}
	return base64.StdEncoding.AppendEncode(dst[:cap(dst)-len(free)], data)
}

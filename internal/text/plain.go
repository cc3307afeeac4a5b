package text

import "encoding/binary"

// PlainPrefix returns how many leading bytes are printable ASCII other than a
// quote or backslash. It tests eight at a time, as one word in which each term sets
// the high bit of a byte that is not plain: w from 0x80 up, w+ones for 0x7f, and
// w-ones*' ' below a space. The last two terms find the zero byte that the XOR
// makes of a quote or a backslash.
func PlainPrefix(data []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(data); n += 8 {
		w := binary.LittleEndian.Uint64(data[n:])
		quote, backslash := w^(ones*'"'), w^(ones*'\\')
		if (w|(w+ones)|(w-ones*' ')|(quote-ones)&^quote|(backslash-ones)&^backslash)&highs != 0 {
			break
		}
	}
	for n < len(data) && data[n] >= ' ' && data[n] < 0x7f && data[n] != '"' && data[n] != '\\' {
		n++
	}
	return n
}

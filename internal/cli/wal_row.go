package cli

import (
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/etcdmend/etcdmend/internal/text"
)

// logRow builds a line of fixed columns in a reusable buffer, for a listing that is
// too long to measure first. A wide cell pushes the rest to the right.
type logRow struct{ buf []byte }

// pad ends the cell that began at start.
func (r *logRow) pad(start, width int) {
	for n := utf8.RuneCount(r.buf[start:]); n < width; n++ {
		r.buf = append(r.buf, ' ')
	}
	r.buf = append(r.buf, ' ')
}

// label adds text that needs no escaping, or a dash for none.
func (r *logRow) label(s string, width int) {
	start := len(r.buf)
	if r.buf = append(r.buf, s...); s == "" {
		r.buf = append(r.buf, '-')
	}
	r.pad(start, width)
}

func (r *logRow) number(n uint64, width int) {
	start := len(r.buf)
	r.buf = strconv.AppendUint(r.buf, n, 10)
	r.pad(start, width)
}

// known is number for one that is 0 when it is not known.
func (r *logRow) known(n uint64, width int) {
	if n == 0 {
		r.label("", width)
	} else {
		r.number(n, width)
	}
}

// word adds bytes from the data, or a dash for none.
func (r *logRow) word(data []byte, width int) {
	start := len(r.buf)
	switch {
	case len(data) == 0:
		r.buf = append(r.buf, '-')
	case slices.ContainsFunc(data, func(b byte) bool { return b <= ' ' || b > '~' || b == '"' || b == '\\' }):
		r.buf = append(r.buf, text.Word(data)...)
	default:
		r.buf = append(r.buf, data...)
	}
	r.pad(start, width)
}

// decimal adds name=n, and hex the same for an ID.
func (r *logRow) decimal(name string, n uint64) { r.pair(name, n, 10) }
func (r *logRow) hex(name string, n uint64)     { r.pair(name, n, 16) }

func (r *logRow) pair(name string, n uint64, base int) {
	r.buf = append(strconv.AppendUint(append(append(r.buf, name...), '='), n, base), ' ')
}

// end returns the buffer with the line finished.
func (r *logRow) end() []byte {
	for len(r.buf) > 0 && r.buf[len(r.buf)-1] == ' ' {
		r.buf = r.buf[:len(r.buf)-1]
	}
	return append(r.buf, '\n')
}

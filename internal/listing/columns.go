// Package listing formats output: the columns of a dump that can run to millions of
// lines, and values for encoding/json by way of [Marshal].
package listing

import (
	"bytes"
	"strconv"
	"unicode/utf8"

	"github.com/etcdmend/etcdmend/internal/text"
)

// Columns builds a line of a table in a reusable buffer, for listings too long
// to measure first. A cell wider than its column pushes the rest to the right.
type Columns struct {
	// Widths are those of the leading columns. Later ones are not padded.
	Widths []int

	buf         []byte
	cell, start int
}

// AppendTo starts a line at the end of dst, which End then returns with it.
func (c *Columns) AppendTo(dst []byte) { c.buf, c.cell, c.start = dst, 0, len(dst) }

// Header returns a line of column names.
func Header(widths []int, names ...string) string {
	c := Columns{Widths: widths}
	for _, name := range names {
		c.Text(name)
	}
	return string(c.End())
}

// Append adds a cell that needs no escaping, as add appends it to a buffer.
func (c *Columns) Append(add func(dst []byte) []byte) { c.buf = add(c.next()) }

// Uint adds a number.
func (c *Columns) Uint(n uint64) { c.buf = strconv.AppendUint(c.next(), n, 10) }

// Optional is Word, with a dash for no data.
func (c *Columns) Optional(data []byte) {
	if len(data) == 0 {
		c.Text("-")
	} else {
		c.Word(data)
	}
}

// Pair adds name=n in the base given.
func (c *Columns) Pair(name string, n uint64, base int) {
	c.buf = strconv.AppendUint(append(append(c.next(), name...), '='), n, base)
}

// Text adds a cell that needs no escaping.
func (c *Columns) Text(s string) { c.buf = append(c.next(), s...) }

// Int adds a number.
func (c *Columns) Int(n int64) { c.buf = strconv.AppendInt(c.next(), n, 10) }

// Hex adds an ID.
func (c *Columns) Hex(n uint64) { c.buf = strconv.AppendUint(c.next(), n, 16) }

// Word adds bytes from the data, as [text.Word] shows them.
func (c *Columns) Word(data []byte) {
	if len(data) > 0 && text.PlainPrefix(data) == len(data) && bytes.IndexByte(data, ' ') < 0 {
		c.buf = append(c.next(), data...)
	} else {
		c.Text(text.Word(data))
	}
}

// End returns the line with its newline. It is valid until the next cell.
func (c *Columns) End() []byte {
	line := append(c.buf, '\n')
	c.buf, c.cell, c.start = line[:0], 0, 0
	return line
}

func (c *Columns) next() []byte {
	if c.cell > 0 {
		if c.cell <= len(c.Widths) {
			for range c.Widths[c.cell-1] - utf8.RuneCount(c.buf[c.start:]) {
				c.buf = append(c.buf, ' ')
			}
		}
		c.buf = append(c.buf, "  "...)
	}
	c.cell++
	c.start = len(c.buf)
	return c.buf
}

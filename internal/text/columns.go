package text

import (
	"bytes"
	"strconv"
)

// Columns builds a line of a table in a reusable buffer, for listings too long
// to measure first. A cell wider than its column pushes the rest to the right.
type Columns struct {
	// Widths are those of the leading columns. Later ones are not padded.
	Widths []int

	buf         []byte
	cell, start int
}

// Text adds a cell that needs no escaping.
func (c *Columns) Text(s string) { c.buf = append(c.next(), s...) }

// Int adds a number.
func (c *Columns) Int(n int64) { c.buf = strconv.AppendInt(c.next(), n, 10) }

// Hex adds an ID.
func (c *Columns) Hex(n uint64) { c.buf = strconv.AppendUint(c.next(), n, 16) }

// Word adds bytes from the data, as the function of that name shows them.
func (c *Columns) Word(data []byte) {
	if len(data) > 0 && plainPrefix(data) == len(data) && bytes.IndexByte(data, ' ') < 0 {
		c.buf = append(c.next(), data...)
	} else {
		c.Text(Word(data))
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
		for c.cell <= len(c.Widths) && len(c.buf)-c.start < c.Widths[c.cell-1] {
			c.buf = append(c.buf, ' ')
		}
		c.buf = append(c.buf, "  "...)
	}
	c.cell, c.start = c.cell+1, len(c.buf)
	return c.buf
}

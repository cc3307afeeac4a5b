package listing

import (
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// Table aligns its rows, and leaves out a column that is the same on all of them. To do so it holds them back.
// Past some megabytes it keeps every column instead, at the widths so far. The last column is free text.
type Table struct {
	Out      io.Writer
	Headings []string

	held []heldRow
	size int
	// columns is nil until the rows are let go.
	columns *Columns
	shown   []int
}

type heldRow struct {
	cells []string
	below string
}

// Add takes a row's cells, which need no escaping, and any lines to go below it.
func (t *Table) Add(cells []string, below string) error {
	const mostHeld, cellOverhead = 16 << 20, 32
	if t.columns != nil {
		return t.write(heldRow{cells, below})
	}
	t.held = append(t.held, heldRow{cells, below})
	for _, cell := range append(cells, below) {
		t.size += len(cell) + cellOverhead
	}
	if t.size > mostHeld {
		return t.release(false)
	}
	return nil
}

// Close writes what is held.
func (t *Table) Close() error {
	if len(t.held) == 0 {
		return nil
	}
	return t.release(len(t.held) > 1)
}

func (t *Table) release(dropsConstants bool) error {
	t.columns = &Columns{}
	var constants []string
	for i, heading := range t.Headings {
		first := t.held[0].cells[i]
		if varies := slices.ContainsFunc(t.held, func(row heldRow) bool { return row.cells[i] != first }); dropsConstants && !varies {
			if first != "" && first != "-" {
				constants = append(constants, heading+" "+first)
			}
			continue
		}
		width := len(heading)
		for _, row := range t.held {
			width = max(width, utf8.RuneCountInString(row.cells[i]))
		}
		t.shown, t.columns.Widths = append(t.shown, i), append(t.columns.Widths, width)
	}
	if len(constants) > 0 {
		if _, err := io.WriteString(t.Out, "On every row: "+strings.Join(constants, ", ")+"\n"); err != nil {
			return err
		}
	}
	rows := slices.Insert(t.held, 0, heldRow{cells: t.Headings})
	t.held = nil
	for _, row := range rows {
		if err := t.write(row); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) write(row heldRow) error {
	for _, i := range t.shown {
		if row.cells[i] != "" {
			t.columns.Text(row.cells[i])
		}
	}
	_, err := t.Out.Write(append(t.columns.End(), row.below...))
	return err
}

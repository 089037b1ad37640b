package admin

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// column is one column of a table.
type column[Row any] struct {
	title  string
	number bool
	cell   func(Row) string
}

// layOut returns a line of titles, and a line for each row.
func layOut[Row any](columns []column[Row], rows []Row) string {
	lines := make([]string, 1+len(rows))
	for _, c := range columns {
		for i, cell := range c.cells(rows) {
			lines[i] += cell + "  "
		}
	}
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

// cells returns the title and each row's cell, padded to one width.
func (c column[Row]) cells(rows []Row) []string {
	cells := []string{c.title}
	width := len(c.title)
	for _, row := range rows {
		cell := c.cell(row)
		cells, width = append(cells, cell), max(width, utf8.RuneCountInString(cell))
	}
	if !c.number {
		width = -width // fmt then pads on the right
	}
	for i, cell := range cells {
		cells[i] = fmt.Sprintf("%*s", width, cell)
	}
	return cells
}

package admin

import (
	"strconv"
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
	return (&sheet[Row]{columns: columns}).add(rows)
}

// sheet is a table that is laid out some rows at a time. Its columns never shrink.
type sheet[Row any] struct {
	columns []column[Row]
	widths  []int // nil until the titles are out
}

// add returns a line for each row, the first time after one of titles.
func (s *sheet[Row]) add(rows []Row) string {
	n := len(s.columns)
	cells := make([]string, 0, n*(1+len(rows)))
	if s.widths == nil {
		s.widths = make([]int, n)
		for _, c := range s.columns {
			cells = append(cells, c.title)
		}
	}
	for _, row := range rows {
		for _, c := range s.columns {
			cells = append(cells, c.cell(row))
		}
	}
	for i, cell := range cells {
		s.widths[i%n] = max(s.widths[i%n], utf8.RuneCountInString(cell))
	}

	var text strings.Builder
	owed := 0 // spaces, which are left out at the end of a line
	for i, cell := range cells {
		gap := s.widths[i%n] - utf8.RuneCountInString(cell)
		if s.columns[i%n].number {
			owed, gap = owed+gap, 0
		}
		if cell != "" {
			text.WriteString(strings.Repeat(" ", owed))
			text.WriteString(cell)
			owed = 0
		}
		if owed += gap + 2; i%n == n-1 {
			text.WriteByte('\n')
			owed = 0
		}
	}
	return text.String()
}

// quantity words a count, as in "1 watch" and "2 watches".
func quantity(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ch"), strings.HasSuffix(noun, "ss"):
		noun += "es"
	default:
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

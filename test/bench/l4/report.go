package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbd/lbd/test/internal/gauge"
)

// nanoseconds is a cost per packet.
type nanoseconds float64

type cell struct {
	part     part
	subject  subject
	scenario scenario
	pace     pace
}

// report holds the measurements, and prints as Markdown.
type report struct {
	plan
	// samples holds one for each round, with the floor still in it.
	samples map[cell][]nanoseconds
	// memory is the most bytes that the maps of one lbd took.
	memory uint64
}

func (r *report) noteMemory(all []*traffic) error {
	for _, s := range all {
		if t, ok := s.target.(*lbd); ok {
			size, err := t.memory()
			if err != nil {
				return err
			}
			r.memory = max(r.memory, size)
		}
	}
	return nil
}

func (r *report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "Nanoseconds per packet: the median (and range) of %d rounds of %d packets.\n", r.rounds, r.packets)
	b.WriteString("The floor is subtracted from the other rows.\n")
	for _, in := range r.parts {
		rows := r.subjects(in)
		fmt.Fprintf(&b, "\n## %s\n\n", in.title)
		b.WriteString(r.table("One CPU", in, rows, r.cost))
		if in.twoCPUs {
			b.WriteString("\n" + r.table("Two at once, over one", in, rows, r.slowdown))
		} else if i := slices.Index(rows, katranSubject); i >= 0 {
			b.WriteString("\n" + r.table("Share of Katran's cost", in, rows[i+1:], r.share))
		}
	}
	fmt.Fprintf(&b, "\nlbd's maps take %.1f MiB at the default `maxFlows`.\n", float64(r.memory)/(1<<20))
	return b.String()
}

func (r *report) table(title string, in part, rows []subject, format func(cell) string) string {
	header := []string{title}
	for _, s := range r.scenarios {
		header = append(header, s.title)
	}
	lines := []string{tableRow(header), "|---" + strings.Repeat("|--:", len(r.scenarios)) + "|\n"}
	for _, sub := range rows {
		row := []string{sub.title}
		for _, s := range r.scenarios {
			text := "n/a"
			if c := (cell{in, sub, s, inTurns}); len(r.samples[c]) > 0 {
				text = format(c)
			}
			row = append(row, text)
		}
		lines = append(lines, tableRow(row))
	}
	return strings.Join(lines, "")
}

func tableRow(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func (r *report) cost(c cell) string {
	net := r.net(c)
	return fmt.Sprintf("%.0f (%.0f to %.0f)", gauge.Median(net), slices.Min(net), slices.Max(net))
}

func (r *report) share(c cell) string {
	return r.ratio(c, cell{c.part, katranSubject, c.scenario, c.pace})
}

func (r *report) slowdown(c cell) string {
	return r.ratio(cell{c.part, c.subject, c.scenario, atOnce}, c)
}

func (r *report) ratio(of, over cell) string {
	return fmt.Sprintf("%.2f", gauge.Median(r.net(of))/gauge.Median(r.net(over)))
}

// net returns a cell's samples, less the floor's median.
func (r *report) net(c cell) []nanoseconds {
	net := slices.Clone(r.samples[c])
	if c.subject != floorSubject {
		floor := gauge.Median(r.samples[cell{c.part, floorSubject, c.scenario, c.pace}])
		for i := range net {
			net[i] -= floor
		}
	}
	return net
}

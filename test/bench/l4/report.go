package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbd/lbd/test/internal/gauge"
)

// memoryGoalMiB is the most that lbd's maps may take with a million flows.
const memoryGoalMiB = 200

// nanoseconds is a cost per packet.
type nanoseconds float64

type cell struct {
	subject  subject
	scenario scenario
}

// report holds the measurements, and prints as Markdown.
type report struct {
	plan
	// samples holds one for each round, with the floor still in it.
	samples map[cell][]nanoseconds
	// memory is the most bytes that the maps of one lbd took.
	memory uint64
}

func (r *report) noteMemory(senders []*traffic) error {
	for _, s := range senders {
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
	b.WriteString("The floor is subtracted from the other rows.\n\n")
	b.WriteString(r.table("", r.subjects, r.cost))

	withGoal := slices.DeleteFunc(slices.Clone(r.subjects), func(s subject) bool { return s.goal == 0 })
	if len(withGoal) == 0 {
		return b.String()
	}
	if slices.Contains(r.subjects, katranSubject) {
		b.WriteString("\n" + r.table("Share of Katran's cost", withGoal, r.ratio))
	}
	mib := float64(r.memory) / (1 << 20)
	fmt.Fprintf(&b, "\nlbd's maps take %.1f MiB at the default `maxFlows` (%s).\n", mib, gauge.Judge(mib, memoryGoalMiB))
	return b.String()
}

func (r *report) table(title string, rows []subject, format func(cell) string) string {
	header := []string{title}
	for _, s := range r.scenarios {
		header = append(header, s.title)
	}
	lines := []string{tableRow(header), "|---" + strings.Repeat("|--:", len(r.scenarios)) + "|\n"}
	for _, sub := range rows {
		row := []string{sub.title}
		for _, s := range r.scenarios {
			text := "n/a"
			if c := (cell{sub, s}); len(r.samples[c]) > 0 {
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

func (r *report) ratio(c cell) string {
	ratio := float64(gauge.Median(r.net(c)) / gauge.Median(r.net(cell{katranSubject, c.scenario})))
	return fmt.Sprintf("%.2f (%s)", ratio, gauge.Judge(ratio, c.subject.goal))
}

// net returns a cell's samples, less the floor's median.
func (r *report) net(c cell) []nanoseconds {
	net := slices.Clone(r.samples[c])
	if c.subject != floorSubject {
		floor := gauge.Median(r.samples[cell{floorSubject, c.scenario}])
		for i := range net {
			net[i] -= floor
		}
	}
	return net
}

package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// The goals are upper bounds.
const (
	changeGoalSeconds = 1
	costGoal          = 1.1
)

// result holds the measurements of one layout.
type result struct {
	start time.Duration
	// changes holds how long each took to be in force, by the name of its kind.
	changes   map[string][]time.Duration
	idleCores float64
	resident  int
	// many and one hold the CPU time per request of each round, by the number of routes.
	many, one []time.Duration
}

// report prints as Markdown.
type report struct {
	plan
	results map[layout]*result
}

func (r *report) String() string {
	var t strings.Builder
	fmt.Fprintf(&t, "The median (and range) of %d changes of each kind, and of %d rounds of %d requests.\n\n|", r.changes, r.rounds, r.requests)
	for _, l := range layouts {
		fmt.Fprintf(&t, " | %d %s", r.ingresses, l)
	}
	t.WriteString(" |\n|---" + strings.Repeat("|--:", len(layouts)) + "|\n")
	row := func(title string, cell func(*result) string) {
		t.WriteString("| " + title)
		for _, l := range layouts {
			t.WriteString(" | " + cell(r.results[l]))
		}
		t.WriteString(" |\n")
	}
	for _, c := range changes {
		row("A change to "+c.name+", ms", func(r *result) string { return gauge.Spread(r.changes[c.name], time.Millisecond) })
	}
	row("The slowest change, s", func(r *result) string {
		worst := slices.Max(slices.Concat(slices.Collect(maps.Values(r.changes))...)).Seconds()
		return fmt.Sprintf("%.2f (%s)", worst, gauge.Judge(worst, changeGoalSeconds))
	})
	row("CPU per request, µs", func(r *result) string { return gauge.Spread(r.many, time.Microsecond) })
	row("The same with one route, µs", func(r *result) string { return gauge.Spread(r.one, time.Microsecond) })
	row("Their ratio", func(r *result) string {
		// A round's two samples share any slow spell of the machine, which their ratio cancels.
		ratios := make([]float64, len(r.many))
		for i := range ratios {
			ratios[i] = float64(r.many[i]) / float64(r.one[i])
		}
		median := gauge.Median(ratios)
		return fmt.Sprintf("%.2f (%.2f to %.2f; %s)", median, slices.Min(ratios), slices.Max(ratios), gauge.Judge(median, costGoal))
	})
	row("From start to serving, s", func(r *result) string { return fmt.Sprintf("%.2f", r.start.Seconds()) })
	row("Idle CPU, % of a core", func(r *result) string { return fmt.Sprintf("%.1f", 100*r.idleCores) })
	row("Resident memory, MiB", func(r *result) string { return fmt.Sprint(r.resident >> 20) })
	return t.String()
}

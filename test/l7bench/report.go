package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// streamGoalKiB is the most that an idle stream may take.
const streamGoalKiB = 4

// goals holds the most that lbd may cost under the multiplexed load, as a
// multiple of another proxy's cost.
var goals = map[subject]float64{haproxy: 1.3, reverseProxy: 0.25}

type cell struct {
	subject subject
	load    gauge.Load
}

// report holds the measurements, and prints as Markdown.
type report struct {
	plan
	// samples holds the CPU time per request of each round.
	samples map[cell][]time.Duration
	memory  growth
}

func (r *report) String() string {
	var parts []string
	if r.rounds > 0 {
		parts = append(parts,
			fmt.Sprintf("Microseconds of proxy CPU per request: the median (and range) of %d rounds of %d requests.\n", r.rounds, r.requests),
			table("Connections × streams", subjects, r.cost),
			table("lbd's cost as a multiple of", []subject{haproxy, reverseProxy}, r.ratio))
	}
	if r.streams > 0 {
		kib := float64(r.memory.after-r.memory.before) / 1024 / float64(r.streams)
		parts = append(parts, fmt.Sprintf("With %d idle streams, lbd grows from %d to %d MiB: %.2f KiB a stream (%s).\n",
			r.streams, r.memory.before>>20, r.memory.after>>20, kib, gauge.Judge(kib, streamGoalKiB)))
	}
	return strings.Join(parts, "\n")
}

func table(title string, rows []subject, format func(cell) string) string {
	var t strings.Builder
	row := func(first string, text func(gauge.Load) string) {
		t.WriteString("| " + first)
		for _, l := range loads {
			t.WriteString(" | " + text(l))
		}
		t.WriteString(" |\n")
	}
	row(title, gauge.Load.String)
	t.WriteString("|---" + strings.Repeat("|--:", len(loads)) + "|\n")
	for _, sub := range rows {
		row(string(sub), func(l gauge.Load) string { return format(cell{sub, l}) })
	}
	return t.String()
}

func (r *report) cost(c cell) string {
	return gauge.Spread(r.samples[c], time.Microsecond)
}

func (r *report) ratio(c cell) string {
	ratio := float64(gauge.Median(r.samples[cell{lbd, c.load}])) / float64(gauge.Median(r.samples[c]))
	if c.load != multiplexed {
		return fmt.Sprintf("%.2f", ratio)
	}
	return fmt.Sprintf("%.2f (%s)", ratio, gauge.Judge(ratio, goals[c.subject]))
}

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// streamGoalKiB is the most that an idle stream may take.
const streamGoalKiB = 4

// report holds the measurements, and prints as Markdown.
type report struct {
	plan
	subjects, missing []subject
	results           []result
	memory            growth
	// peaks holds the resident bytes under each of floods, or is empty.
	peaks []int
}

func (r *report) String() string {
	var parts []string
	costs := slices.DeleteFunc(slices.Clone(r.results), func(result result) bool { return result.metric != cpuTime })
	if len(costs) > 0 {
		parts = append(parts, fmt.Sprintf("Proxy CPU: the median (and range) of %d rounds.\n", r.rounds), r.costTable(costs))
	}
	for _, result := range r.results {
		switch result.metric {
		case pacedLatency:
			parts = append(parts, fmt.Sprintf("Latency at %.0f requests a second, which is half of HAProxy's top rate: the median (and range) of %d rounds.\n",
				result.pace(), r.rounds), latencyTable(result, slices.Concat(r.subjects, []subject{direct}), "Top rate, requests a second"))
		case latencyAmidHandshakes:
			parts = append(parts, fmt.Sprintf("Latency of established clients while %d others do RSA handshakes: the median (and range) of %d rounds.\n",
				handshakers, r.rounds), latencyTable(result, slices.DeleteFunc(slices.Clone(r.subjects), subject.slow), "Handshakes a second, at best"))
		case cpuTime:
		}
	}
	if len(r.results) > 0 {
		for _, sub := range r.missing {
			parts = append(parts, fmt.Sprintf("%s is left out: it is not installed, and make installs it only with micromamba.\n", sub))
		}
	}
	if r.streams > 0 {
		kib := float64(r.memory.after-r.memory.before) / 1024 / float64(r.streams)
		parts = append(parts, fmt.Sprintf("With %d idle streams, lbd grows from %d to %d MiB: %.2f KiB a stream (%s).\n",
			r.streams, r.memory.before>>20, r.memory.after>>20, kib, gauge.Judge(kib, streamGoalKiB)))
	}
	if len(r.peaks) > 0 {
		parts = append(parts, r.floodTable())
	}
	return strings.Join(parts, "\n")
}

func (r *report) floodTable() string {
	var t strings.Builder
	t.WriteString("| Heads that never end | Peak memory, MiB |\n|---|--:|\n")
	for i, peak := range r.peaks {
		fmt.Fprintf(&t, "| %s | %d (%s) |\n", floods[i].name, peak>>20, gauge.Judge(float64(peak>>20), floodGoalMiB))
	}
	return t.String()
}

func (r *report) costTable(results []result) string {
	t := newTable(r.subjects)
	for _, result := range results {
		title, unit := result.name+", µs a request", time.Microsecond
		if result.reply == large {
			title, unit = result.name+", ms a response", time.Millisecond
		}
		t.row(title, result.verdict(), func(sub subject) string { return gauge.Spread(result.samples[sub], unit) })
	}
	return t.String()
}

func latencyTable(result result, columns []subject, rate string) string {
	t := newTable(columns)
	t.row(rate, fmt.Sprintf("%.2f", result.top[lbd]/result.top[haproxy]), func(sub subject) string {
		if sub == direct {
			return ""
		}
		return fmt.Sprintf("%.0f", result.top[sub])
	})
	t.row(result.name+", µs", result.verdict(), func(sub subject) string {
		if result.samples[sub] == nil {
			return "too slow"
		}
		return gauge.Spread(result.samples[sub], time.Microsecond)
	})
	return t.String()
}

// verdict compares lbd's median with HAProxy's.
func (r result) verdict() string {
	if r.samples[lbd] == nil {
		return "**missed**"
	}
	ratio := float64(gauge.Median(r.samples[lbd])) / float64(gauge.Median(r.samples[haproxy]))
	if r.goal == 0 {
		return fmt.Sprintf("%.2f", ratio)
	}
	return fmt.Sprintf("%.2f (%s)", ratio, gauge.Judge(ratio, r.goal))
}

// table has a column for each proxy.
type table struct {
	strings.Builder
	columns []subject
}

func newTable(columns []subject) *table {
	t := &table{columns: columns}
	t.row("Work", "lbd ÷ HAProxy", func(sub subject) string { return string(sub) })
	t.WriteString("|---" + strings.Repeat("|--:", len(columns)+1) + "|\n")
	return t
}

func (t *table) row(title, ratio string, cell func(subject) string) {
	t.WriteString("| " + title + " | " + ratio)
	for _, sub := range t.columns {
		t.WriteString(" | " + cell(sub))
	}
	t.WriteString(" |\n")
}

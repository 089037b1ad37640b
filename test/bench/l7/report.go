package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// report holds the measurements, and prints as Markdown.
type report struct {
	plan
	subjects, missing []subject
	results           []result
	memory            growth
	held              []footprintResult
	// peaks holds the resident bytes under each of the plan's floods.
	peaks []int
}

func (r *report) String() string {
	var parts []string
	if costs := r.costs(true); len(costs) > 0 {
		parts = append(parts, fmt.Sprintf("Proxy CPU with an HTTP/2 backend: the median (and range) of %d rounds.\n", r.rounds), r.costTable(costs))
	}
	if costs := r.costs(false); len(costs) > 0 {
		parts = append(parts, fmt.Sprintf("Proxy CPU with an HTTP/1.1 backend: the median (and range) of %d rounds.\n", r.rounds), r.costTable(costs))
	}
	for _, result := range r.results {
		switch result.metric {
		case pacedLatency:
			parts = append(parts, fmt.Sprintf("Latency at %.0f requests a second, which is half of HAProxy's top rate: the median (and range) of %d rounds.\n",
				result.pace(), r.rounds), latencyTable(result, append(result.among(r.subjects), direct), "Top rate, requests a second"))
		case latencyAmidHandshakes:
			parts = append(parts, fmt.Sprintf("Latency of established clients while %d others do RSA handshakes: the median (and range) of %d rounds.\n",
				handshakers, r.rounds), latencyTable(result, result.among(r.subjects), "Handshakes a second, at best"))
		case cpuTimeByWorkers:
			parts = append(parts, fmt.Sprintf("Proxy CPU in µs a request, with no process pinned: the median (and range) of %d rounds.\n", r.rounds),
				workersTable(result, result.among(r.subjects)))
		case cpuTime:
		}
	}
	if len(r.results)+len(r.held) > 0 {
		for _, sub := range r.missing {
			parts = append(parts, fmt.Sprintf("%s is left out: it is not installed, and make installs it only with micromamba.\n", sub))
		}
	}
	if r.streams > 0 {
		parts = append(parts, fmt.Sprintf("With %d idle streams, lbd grows from %d to %d MiB: %.2f KiB a stream.\n",
			r.streams, r.memory.before>>20, r.memory.after>>20, r.memory.kibEach(r.streams)))
	}
	if len(r.held) > 0 {
		parts = append(parts, fmt.Sprintf("Memory for each of %d connections, in KiB.\n", r.connections), r.footprintTable())
	}
	if len(r.peaks) > 0 {
		parts = append(parts, r.floodTable())
	}
	return strings.Join(parts, "\n")
}

// fastSubjects are those that are not built on net/http.
func (r *report) fastSubjects() []subject {
	return slices.DeleteFunc(slices.Clone(r.subjects), subject.slow)
}

// costs returns the results of CPU time whose backend speaks HTTP/2, or the others.
func (r *report) costs(http2 bool) []result {
	return slices.DeleteFunc(slices.Clone(r.results), func(result result) bool { return result.metric != cpuTime || result.back.http2 != http2 })
}

func (r *report) footprintTable() string {
	t := newTable(string(haproxy), r.fastSubjects())
	for _, result := range r.held {
		t.row(result.name, fmt.Sprintf("%.2f", result.kib[lbd]/result.kib[haproxy]), func(sub subject) string {
			return fmt.Sprintf("%.1f", result.kib[sub])
		})
	}
	return t.String()
}

func (r *report) floodTable() string {
	var t strings.Builder
	t.WriteString("| Heads that never end | Peak memory, MiB |\n|---|--:|\n")
	for i, peak := range r.peaks {
		fmt.Fprintf(&t, "| %s | %d |\n", r.floods[i].name, peak>>20)
	}
	return t.String()
}

// costTable takes results that have the same subjects.
func (r *report) costTable(results []result) string {
	columns, base := results[0].among(r.subjects), string(haproxy)
	if slices.Contains(columns, nginx) {
		base = "the faster of HAProxy and nginx"
	}
	t := newTable(base, columns)
	for _, result := range results {
		title, unit := result.name+", µs a request", time.Microsecond
		if result.reply == large {
			title, unit = result.name+", ms a response", time.Millisecond
		}
		t.row(title, result.ratio(), func(sub subject) string { return gauge.Spread(result.samples[sub], unit) })
	}
	return t.String()
}

func workersTable(result result, rows []subject) string {
	var t strings.Builder
	fmt.Fprintf(&t, "| %s | Two ÷ one | One worker | Two workers |\n|---|--:|--:|--:|\n", result.name)
	for _, sub := range rows {
		one, two := result.samples[sub], result.samples[sub.withTwoWorkers()]
		fmt.Fprintf(&t, "| %s | %.2f | %s | %s |\n", sub, float64(gauge.Median(two))/float64(gauge.Median(one)),
			gauge.Spread(one, time.Microsecond), gauge.Spread(two, time.Microsecond))
	}
	return t.String()
}

func latencyTable(result result, columns []subject, rate string) string {
	t := newTable(string(haproxy), columns)
	t.row(rate, fmt.Sprintf("%.2f", result.top[lbd]/result.top[haproxy]), func(sub subject) string {
		if sub == direct {
			return ""
		}
		return fmt.Sprintf("%.0f", result.top[sub])
	})
	t.row(result.name+", µs", result.ratio(), func(sub subject) string {
		if result.samples[sub] == nil {
			return "too slow"
		}
		return gauge.Spread(result.samples[sub], time.Microsecond)
	})
	return t.String()
}

// ratio compares lbd's median with HAProxy's, or with nginx's if that is lower.
func (r result) ratio() string {
	if r.samples[lbd] == nil {
		return ""
	}
	base := gauge.Median(r.samples[haproxy])
	if r.samples[nginx] != nil {
		base = min(base, gauge.Median(r.samples[nginx]))
	}
	return fmt.Sprintf("%.2f", float64(gauge.Median(r.samples[lbd]))/float64(base))
}

// table has a column for each proxy.
type table struct {
	strings.Builder
	columns []subject
}

// newTable takes the name of what lbd is compared with.
func newTable(base string, columns []subject) *table {
	t := &table{columns: columns}
	t.row("Work", "lbd ÷ "+base, func(sub subject) string { return string(sub) })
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

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// probeCost is what a balancer takes while it only probes.
type probeCost struct {
	cores float64
	// rate is the number of probes a second.
	rate     float64
	resident int
}

func (c probeCost) row(name string) string {
	return fmt.Sprintf("| %s | %.0f | %.2f | %.0f | %d |\n", name, c.rate, c.cores, 1e6*c.cores/c.rate, c.resident>>20)
}

// report prints as Markdown.
type report struct {
	plan
	// delays holds how long each change took to reach the maps, by the name of its kind.
	delays               map[string][]time.Duration
	start                time.Duration
	lbdCost, haproxyCost probeCost
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (r *report) String() string {
	var t strings.Builder
	fmt.Fprintf(&t, "%d services and %d backends, each probed every %v; %d changes of each kind.\n\n",
		r.services, r.services*poolSize, r.interval, r.changes)
	t.WriteString("| Until the maps hold it, ms | Best | Median | Worst |\n|---|--:|--:|--:|\n")
	for _, c := range changes {
		delays := r.delays[c.name]
		fmt.Fprintf(&t, "| %s | %.1f | %.1f | %.1f |\n",
			c.name, milliseconds(slices.Min(delays)), milliseconds(gauge.Median(delays)), milliseconds(slices.Max(delays)))
	}
	t.WriteString("\n| With no traffic | Probes a second | Cores | µs a probe | Resident MiB |\n|---|--:|--:|--:|--:|\n" + r.lbdCost.row("lbd"))
	if r.haproxy != "" {
		t.WriteString(r.haproxyCost.row("HAProxy"))
	}
	fmt.Fprintf(&t, "\nlbd is ready %.1f s after its start.\n", r.start.Seconds())
	return t.String()
}

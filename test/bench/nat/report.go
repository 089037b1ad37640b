package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// mostForeign is the share of the machine's time that a quiet one spends outside the benchmark's processes.
const mostForeign = 0.1

// report prints as Markdown.
type report struct {
	plan
	hook string
	// costs has one for each round.
	costs [loads][paths][]cost
}

// clock picks one kind of time.
type clock func(cost) time.Duration

func ofMachine(c cost) time.Duration   { return c.machine }
func ofProcesses(c cost) time.Duration { return c.processes }

// added returns what a path cost beyond the direct one, in each round.
func (r *report) added(l load, p path, of clock) (samples []time.Duration) {
	for round, c := range r.costs[l][p] {
		samples = append(samples, of(c)-of(r.costs[l][direct][round]))
	}
	return samples
}

func (r *report) ratio(l load, own, peer path, of clock) float64 {
	return float64(gauge.Median(r.added(l, own, of))) / float64(gauge.Median(r.added(l, peer, of)))
}

// quartiles is the median and the middle half, in µs.
func quartiles(samples []time.Duration) string {
	sorted := slices.Sorted(slices.Values(samples))
	µs := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	quarter := len(sorted) / 4
	return fmt.Sprintf("%.2f (%.2f to %.2f)", µs(gauge.Median(sorted)), µs(sorted[quarter]), µs(sorted[len(sorted)-1-quarter]))
}

// foreignShare is the part of the machine's time that was not charged to the benchmark's processes.
func (r *report) foreignShare() float64 {
	var sum cost
	for l := range loads {
		for _, c := range slices.Concat(r.costs[l][:]...) {
			sum = cost{sum.machine + c.machine, sum.processes + c.processes}
		}
	}
	return 1 - float64(sum.processes)/float64(sum.machine)
}

func (r *report) String() string {
	var t strings.Builder
	fmt.Fprintf(&t, "The median (and middle half) of %d rounds of %v, with %d connections at a time and lbd at %s.\n\n", r.rounds, r.sample, r.connections, r.hook)
	r.table(&t, "The whole machine's µs", ofMachine)
	share := r.foreignShare()
	fmt.Fprintf(&t, "\nThe benchmark's own processes were charged %.0f%% of that time.\n", 100*(1-share))
	if share > mostForeign {
		t.WriteString("**The machine was busy with other work, so the table above is void.** The one below leaves out kernel threads.\n\n")
		r.table(&t, "The processes' µs", ofProcesses)
	}
	return t.String()
}

func (r *report) table(t *strings.Builder, title string, of clock) {
	row := func(title string, cell func(load) string) {
		fmt.Fprintf(t, "| %s | %s | %s | %s |\n", title, cell(keptAlive), cell(oneEach), cell(bulk))
	}
	row(title, load.String)
	t.WriteString("|---|--:|--:|--:|\n")
	row(direct.String(), func(l load) string {
		var samples []time.Duration
		for _, c := range r.costs[l][direct] {
			samples = append(samples, of(c))
		}
		return quartiles(samples)
	})
	for p := routed; p < paths; p++ {
		row(p.String()+" adds", func(l load) string { return quartiles(r.added(l, p, of)) })
	}
	versus := func(own, peer path) {
		row(own.String()+" ÷ "+peer.String(), func(l load) string { return fmt.Sprintf("%.2f", r.ratio(l, own, peer, of)) })
	}
	versus(viaLBD, viaHAProxy)
	versus(viaLBD, viaNftables)
	for _, peer := range []path{viaHAProxy, viaHAProxyWithHeader, viaSplicingHAProxy} {
		versus(viaLBDProxy, peer)
	}
}

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

const goalMilliseconds = 50

// report prints as Markdown.
type report struct {
	plan
	// delays holds how long each change took to reach the maps, by the name of its kind.
	delays               map[string][]time.Duration
	start                time.Duration
	idleCores, probeRate float64
	resident             int
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (r *report) String() string {
	var t strings.Builder
	fmt.Fprintf(&t, "%d services and %d backends, each probed every %v; %d changes of each kind.\n\n",
		r.services, r.services*poolSize, r.interval, r.changes)
	t.WriteString("| Until the maps hold it, ms | Best | Median | Worst |\n|---|--:|--:|--:|\n")
	for _, c := range changes {
		delays := r.delays[c.name]
		worst := milliseconds(slices.Max(delays))
		fmt.Fprintf(&t, "| %s | %.1f | %.1f | %.1f", c.name, milliseconds(slices.Min(delays)), milliseconds(gauge.Median(delays)), worst)
		if c.judged {
			fmt.Fprintf(&t, " (%s)", gauge.Judge(worst, goalMilliseconds))
		}
		t.WriteString(" |\n")
	}
	fmt.Fprintf(&t, "\nlbd is ready %.1f s after its start. With no traffic and %.0f probes a second, it takes %.0f%% of a core and %d MiB.\n",
		r.start.Seconds(), r.probeRate, 100*r.idleCores, r.resident>>20)
	return t.String()
}

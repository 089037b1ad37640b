package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

type report struct {
	plan    plan
	columns []column
}

func (r report) String() string {
	var b strings.Builder
	row := func(title string, cell func(column) string) {
		b.WriteString("| " + title + " |")
		for _, c := range r.columns {
			b.WriteString(" " + cell(c) + " |")
		}
		b.WriteString("\n")
	}
	table := func(format string, args ...any) {
		b.WriteString("\n")
		row(fmt.Sprintf(format, args...), func(c column) string { return "`" + string(c.forward) + "`" })
		b.WriteString("|---|" + strings.Repeat("--:|", len(r.columns)) + "\n")
	}
	steady := func(of func(column) span) {
		row("Records a second", func(c column) string { return fmt.Sprintf("%.0f", float64(of(c).records)/of(c).elapsed.Seconds()) })
		row("Lag: median, 99th percentile, most", func(c column) string {
			lags := of(c).lags
			return fmt.Sprintf("%d, %d, %d ms", quantile(lags, 0.5).Milliseconds(), quantile(lags, 0.99).Milliseconds(), quantile(lags, 1).Milliseconds())
		})
		row("Share of a core: sender, receiver", func(c column) string {
			s := of(c)
			return fmt.Sprintf("%.1f%%, %.1f%%", 100*s.senderCPU.Seconds()/s.elapsed.Seconds(), 100*s.receiverCPU.Seconds()/s.elapsed.Seconds())
		})
	}

	table("Joining a node with %d flows", r.plan.flows)
	row(fmt.Sprintf("Time: median (and range) of %d", r.plan.joins), func(c column) string {
		times := c.ofJoins(func(s span) time.Duration { return s.elapsed })
		return fmt.Sprintf("%.2f s (%.2f to %.2f)", quantile(times, 0.5).Seconds(), quantile(times, 0).Seconds(), quantile(times, 1).Seconds())
	})
	row("CPU time: sender, receiver", func(c column) string {
		sender := c.ofJoins(func(s span) time.Duration { return s.senderCPU })
		receiver := c.ofJoins(func(s span) time.Duration { return s.receiverCPU })
		return fmt.Sprintf("%.2f s, %.2f s", quantile(sender, 0.5).Seconds(), quantile(receiver, 0.5).Seconds())
	})

	table("Holding them for %v", r.plan.hold)
	steady(func(c column) span { return c.hold })

	table("New flows for %v, each lasting %v", r.plan.duration, r.plan.lifetime)
	row("New flows a second", func(c column) string { return fmt.Sprintf("%.0f", c.rate) })
	steady(func(c column) span { return c.stream })
	return b.String()
}

func (c column) ofJoins(figure func(span) time.Duration) []time.Duration {
	var all []time.Duration
	for _, s := range c.joins {
		all = append(all, figure(s))
	}
	return all
}

func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1)+0.5)]
}

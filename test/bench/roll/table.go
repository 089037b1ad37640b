package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/lbd/lbd/test/internal/fleet"
)

func (p plan) table(results []result) string {
	var t strings.Builder
	fmt.Fprintf(&t, "%d informers and %d requests a second. Skew and shares are those %v after the last server's return.\n\n", clients, rate, p.settle)
	t.WriteString("| Event | Balancer | Failed requests (seen by the caller) | 429s | Broken watches | Relists | Longest stall | Request skew | Watch skew |\n")
	t.WriteString("|---|---|--:|--:|--:|--:|--:|--:|--:|\n")
	events, wrong := 0, 0
	for _, r := range results {
		fmt.Fprintf(&t, "| %s | %s | %s | %d | %d | %d | %.2f s | %s | %s |\n", p.title(r.event), titles[r.balancer],
			failures(r.report.Failed), len(r.report.Deferred), len(r.report.Broken), len(r.report.Relists),
			r.report.LongestStall.Seconds(), skew(r.requests), skew(r.watches))
		events, wrong = events+r.report.Events, wrong+len(r.report.WrongEvents)
	}
	fmt.Fprintf(&t, "\nThe watches delivered %d events; %d were missed or repeated.\n", events, wrong)
	return t.String()
}

func (p plan) title(e event) string {
	switch e {
	case roll:
		return "Roll"
	case goAwayRoll:
		return fmt.Sprintf("Roll, `--goaway-chance=%v`", p.goAwayChance)
	default:
		return strings.ToUpper(string(e))
	}
}

func failures(failed []fleet.Failure) string {
	if len(failed) == 0 {
		return "0"
	}
	surfaced := 0
	for _, f := range failed {
		if f.Surfaced {
			surfaced++
		}
	}
	return fmt.Sprintf("%d (%d)", len(failed), surfaced)
}

func skew(load fleet.Load) string {
	if load.Total() == 0 {
		return "no load"
	}
	percents := make(fleet.Load, len(load))
	for i := range load {
		percents[i] = int(math.Round(100 * float64(load[i]) / float64(load.Total())))
	}
	return fmt.Sprintf("%.2f (%v%%)", load.Skew(), percents)
}

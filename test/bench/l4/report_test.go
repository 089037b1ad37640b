package main

import (
	"strings"
	"testing"
)

func TestReportSubtractsTheFloorBeforeComparing(t *testing.T) {
	dsr, one := lbdSubjects[0], scenarios[0]
	r := report{
		plan: plan{subjects: []subject{floorSubject, katranSubject, dsr}, scenarios: scenarios[:2]},
		samples: map[cell][]nanoseconds{
			{floorSubject, one}:  {50, 20, 19},
			{katranSubject, one}: {120, 110, 900},
			{dsr, one}:           {95, 90, 100},
		},
		memory: 100 << 20,
	}
	for _, want := range []string{
		"| floor (wrapper and MAC swap) | 20 (19 to 50) | n/a |",
		"| Katran | 100 (90 to 880) | n/a |",
		"| lbd `dsr` | 0.75 (goal 0.5: **missed**) | n/a |",
		"100.0 MiB at the default `maxFlows` (goal 200: met)",
	} {
		if got := r.String(); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

package main

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l4"
)

func TestReportSubtractsTheFloorBeforeComparing(t *testing.T) {
	single, cores, dsr, one := parts[0], parts[3], lbdSubjects[0], scenarios[0]
	leastConn := dsr.balancedBy(l4.LeastConn)
	r := report{
		plan: plan{parts: []part{single, cores}, scenarios: scenarios[:2], modes: []subject{dsr}, balanced: []subject{leastConn}, katran: "balancer.bpf.o"},
		samples: map[cell][]nanoseconds{
			{single, floorSubject, one, inTurns}:  {50, 20, 19},
			{single, katranSubject, one, inTurns}: {120, 110, 900},
			{single, dsr, one, inTurns}:           {95, 90, 100},
			{cores, floorSubject, one, inTurns}:   {20},
			{cores, floorSubject, one, atOnce}:    {30},
			{cores, leastConn, one, inTurns}:      {120},
			{cores, leastConn, one, atOnce}:       {160},
		},
		memory: 100 << 20,
	}
	for _, want := range []string{
		"| floor (wrapper and MAC swap) | 20 (19 to 50) | n/a |",
		"| Katran | 100 (90 to 880) | n/a |",
		"| lbd `dsr` | 0.75 | n/a |",
		"| lbd `dsr`, `least-conn` | 1.30 | n/a |",
		"100.0 MiB at the default `maxFlows`",
	} {
		if got := r.String(); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

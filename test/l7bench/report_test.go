package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReportJudgesMediansAgainstTheGoals(t *testing.T) {
	const us = time.Microsecond
	r := report{
		plan: plan{rounds: 3, requests: 1000, streams: 1024},
		samples: map[cell][]time.Duration{
			{lbd, loads[0]}:          {90 * us, 14 * us, 13 * us},
			{haproxy, loads[0]}:      {10 * us, 9 * us, 11 * us},
			{reverseProxy, loads[0]}: {100 * us, 100 * us, 100 * us},
			{lbd, loads[1]}:          {30 * us, 30 * us, 30 * us},
			{haproxy, loads[1]}:      {20 * us, 20 * us, 20 * us},
			{reverseProxy, loads[1]}: {60 * us, 60 * us, 60 * us},
		},
		memory: growth{before: 20 << 20, after: 23 << 20},
	}
	const want = `Microseconds of proxy CPU per request: the median (and range) of 3 rounds of 1000 requests.

| Connections × streams | 16 × 16 | 64 × 1 |
|---|--:|--:|
| lbd | 14.0 (13.0 to 90.0) | 30.0 (30.0 to 30.0) |
| HAProxy | 10.0 (9.0 to 11.0) | 20.0 (20.0 to 20.0) |
| ` + string(reverseProxy) + ` | 100.0 (100.0 to 100.0) | 60.0 (60.0 to 60.0) |

| lbd's cost as a multiple of | 16 × 16 | 64 × 1 |
|---|--:|--:|
| HAProxy | 1.40 (goal 1.3: **missed**) | 1.50 |
| ` + string(reverseProxy) + ` | 0.14 (goal 0.25: met) | 0.50 |

With 1024 idle streams, lbd grows from 20 to 23 MiB: 3.00 KiB a stream (goal 4: met).
`
	if diff := cmp.Diff(want, r.String()); diff != "" {
		t.Error(diff)
	}
}

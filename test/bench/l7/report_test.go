package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReportJudgesMediansAgainstTheGoals(t *testing.T) {
	const us = time.Microsecond
	r := report{
		plan:     plan{rounds: 3, requests: 1000, streams: 1024, connections: 100},
		subjects: []subject{lbd, haproxy, nginx, caddy},
		missing:  []subject{traefik},
		results: []result{
			{workload: workload{name: "Small", wire: both(h2c), reply: small, goal: 1}, samples: samples{lbd: {90 * us, 14 * us, 13 * us}, haproxy: {10 * us, 9 * us, 11 * us}, caddy: {100 * us}}},
			{workload: workload{name: "Large", wire: both(h2c), reply: large}, samples: samples{lbd: {3000 * us}, haproxy: {2000 * us}, caddy: {6000 * us}}},
			{workload: workload{name: "Old", wire: both(http1), goal: 1}, samples: samples{lbd: {9 * us}, haproxy: {10 * us}, nginx: {6 * us}, caddy: {50 * us}}},
			{workload: workload{name: "New", wire: both(http1), goal: 1}, samples: samples{lbd: {9 * us}, haproxy: {10 * us}, nginx: {12 * us}, caddy: {50 * us}}},
			{
				workload: workload{name: "p99", wire: both(h2c), goal: 1.2, metric: pacedLatency},
				samples:  samples{lbd: {550 * us}, haproxy: {500 * us}, direct: {200 * us}},
				top:      map[subject]float64{lbd: 900, haproxy: 1000, caddy: 100},
			},
		},
		memory: growth{before: 20 << 20, after: 23 << 20},
		held: []footprintResult{
			{footprint{name: "Idle", goalKiB: 4}, map[subject]float64{lbd: 3, haproxy: 1, nginx: 0.5}},
			{footprint{name: "Upload", goal: 2}, map[subject]float64{lbd: 15, haproxy: 5, nginx: 20}},
		},
	}
	const want = `Proxy CPU with an HTTP/2 backend: the median (and range) of 3 rounds.

| Work | lbd ÷ HAProxy | lbd | HAProxy | Caddy |
|---|--:|--:|--:|--:|
| Small, µs a request | 1.40 (goal 1: **missed**) | 14.0 (13.0 to 90.0) | 10.0 (9.0 to 11.0) | 100.0 (100.0 to 100.0) |
| Large, ms a response | 1.50 | 3.0 (3.0 to 3.0) | 2.0 (2.0 to 2.0) | 6.0 (6.0 to 6.0) |

Proxy CPU with an HTTP/1.1 backend: the median (and range) of 3 rounds.

| Work | lbd ÷ the faster of HAProxy and nginx | lbd | HAProxy | nginx | Caddy |
|---|--:|--:|--:|--:|--:|
| Old, µs a request | 1.50 (goal 1: **missed**) | 9.0 (9.0 to 9.0) | 10.0 (10.0 to 10.0) | 6.0 (6.0 to 6.0) | 50.0 (50.0 to 50.0) |
| New, µs a request | 0.90 (goal 1: met) | 9.0 (9.0 to 9.0) | 10.0 (10.0 to 10.0) | 12.0 (12.0 to 12.0) | 50.0 (50.0 to 50.0) |

Latency at 500 requests a second, which is half of HAProxy's top rate: the median (and range) of 3 rounds.

| Work | lbd ÷ HAProxy | lbd | HAProxy | Caddy | No proxy |
|---|--:|--:|--:|--:|--:|
| Top rate, requests a second | 0.90 | 900 | 1000 | 100 |  |
| p99, µs | 1.10 (goal 1.2: met) | 550.0 (550.0 to 550.0) | 500.0 (500.0 to 500.0) | too slow | 200.0 (200.0 to 200.0) |

Traefik is left out: it is not installed, and make installs it only with micromamba.

With 1024 idle streams, lbd grows from 20 to 23 MiB: 3.00 KiB a stream (goal 4: met).

Memory for each of 100 connections, in KiB.

| Work | lbd ÷ HAProxy | lbd | HAProxy | nginx |
|---|--:|--:|--:|--:|
| Idle | 3.00 | 3.0 (goal 4: met) | 1.0 | 0.5 |
| Upload | 3.00 (goal 2: **missed**) | 15.0 | 5.0 | 20.0 |
`
	if diff := cmp.Diff(want, r.String()); diff != "" {
		t.Error(diff)
	}
}

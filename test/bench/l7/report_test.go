package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReportComparesMedians(t *testing.T) {
	const us = time.Microsecond
	r := report{
		plan:     plan{rounds: 3, requests: 1000, streams: 1024, connections: 100},
		subjects: []subject{lbd, haproxy, nginx, caddy},
		missing:  []subject{traefik},
		results: []result{
			{workload: workload{name: "Small", wire: both(h2c), reply: small}, samples: samples{lbd: {90 * us, 14 * us, 13 * us}, haproxy: {10 * us, 9 * us, 11 * us}, caddy: {100 * us}}},
			{workload: workload{name: "Large", wire: both(h2c), reply: large}, samples: samples{lbd: {3000 * us}, haproxy: {2000 * us}, caddy: {6000 * us}}},
			{workload: workload{name: "Old", wire: both(http1)}, samples: samples{lbd: {9 * us}, haproxy: {10 * us}, nginx: {6 * us}, caddy: {50 * us}}},
			{workload: workload{name: "New", wire: both(http1)}, samples: samples{lbd: {9 * us}, haproxy: {10 * us}, nginx: {12 * us}, caddy: {50 * us}}},
			{
				workload: workload{name: "Workers", wire: both(h2c), metric: cpuTimeByWorkers},
				samples:  samples{lbd: {10 * us}, lbd.withTwoWorkers(): {11 * us}, haproxy: {20 * us}, haproxy.withTwoWorkers(): {30 * us}},
			},
			{
				workload: workload{name: "p99", wire: both(h2c), metric: pacedLatency},
				samples:  samples{lbd: {550 * us}, haproxy: {500 * us}, direct: {200 * us}},
				top:      map[subject]float64{lbd: 900, haproxy: 1000, caddy: 100},
			},
		},
		memory: growth{before: 20 << 20, after: 23 << 20},
		held: []footprintResult{
			{footprint{name: "Idle"}, map[subject]float64{lbd: 3, haproxy: 1, nginx: 0.5}},
			{footprint{name: "Upload"}, map[subject]float64{lbd: 15, haproxy: 5, nginx: 20}},
		},
	}
	const want = `Proxy CPU with an HTTP/2 backend: the median (and range) of 3 rounds.

| Work | lbd ÷ HAProxy | lbd | HAProxy | Caddy |
|---|--:|--:|--:|--:|
| Small, µs a request | 1.40 | 14.0 (13.0 to 90.0) | 10.0 (9.0 to 11.0) | 100.0 (100.0 to 100.0) |
| Large, ms a response | 1.50 | 3.0 (3.0 to 3.0) | 2.0 (2.0 to 2.0) | 6.0 (6.0 to 6.0) |

Proxy CPU with an HTTP/1.1 backend: the median (and range) of 3 rounds.

| Work | lbd ÷ the faster of HAProxy and nginx | lbd | HAProxy | nginx | Caddy |
|---|--:|--:|--:|--:|--:|
| Old, µs a request | 1.50 | 9.0 (9.0 to 9.0) | 10.0 (10.0 to 10.0) | 6.0 (6.0 to 6.0) | 50.0 (50.0 to 50.0) |
| New, µs a request | 0.90 | 9.0 (9.0 to 9.0) | 10.0 (10.0 to 10.0) | 12.0 (12.0 to 12.0) | 50.0 (50.0 to 50.0) |

Proxy CPU in µs a request, with no process pinned: the median (and range) of 3 rounds.

| Workers | Two ÷ one | One worker | Two workers |
|---|--:|--:|--:|
| lbd | 1.10 | 10.0 (10.0 to 10.0) | 11.0 (11.0 to 11.0) |
| HAProxy | 1.50 | 20.0 (20.0 to 20.0) | 30.0 (30.0 to 30.0) |

Latency at 500 requests a second, which is half of HAProxy's top rate: the median (and range) of 3 rounds.

| Work | lbd ÷ HAProxy | lbd | HAProxy | Caddy | No proxy |
|---|--:|--:|--:|--:|--:|
| Top rate, requests a second | 0.90 | 900 | 1000 | 100 |  |
| p99, µs | 1.10 | 550.0 (550.0 to 550.0) | 500.0 (500.0 to 500.0) | too slow | 200.0 (200.0 to 200.0) |

Traefik is left out: it is not installed, and make installs it only with micromamba.

With 1024 idle streams, lbd grows from 20 to 23 MiB: 3.00 KiB a stream.

Memory for each of 100 connections, in KiB.

| Work | lbd ÷ HAProxy | lbd | HAProxy | nginx |
|---|--:|--:|--:|--:|
| Idle | 3.00 | 3.0 | 1.0 | 0.5 |
| Upload | 3.00 | 15.0 | 5.0 | 20.0 |
`
	if diff := cmp.Diff(want, r.String()); diff != "" {
		t.Error(diff)
	}
}

package main

import "github.com/lbd/lbd/test/internal/gauge"

// wire is what is spoken on the two sides of a proxy.
type wire int

const (
	cleartext wire = iota // HTTP/2 with prior knowledge
	secure                // HTTP/2 in TLS 1.3
	http1
	terminated // as secure towards the client, and as cleartext towards the backend
)

// reply is a file that the backend serves.
type reply struct {
	name  string
	bytes int
}

var (
	small = reply{"small", gauge.ReplyBytes}
	large = reply{"large", 100 << 20}
)

// work is a row of the report.
type work struct {
	name  string
	wire  wire
	load  gauge.Load
	reply reply
	// goal is the most that lbd may take, as a multiple of what HAProxy takes; 0 for none.
	goal   float64
	metric metric
}

// metric is what a work's samples are of.
type metric int

const (
	cpuTime metric = iota
	// pacedLatency is measured at half of the rate that HAProxy reaches under the load.
	pacedLatency
	// latencyAmidHandshakes is that of established clients.
	latencyAmidHandshakes
)

var (
	multiplexed = gauge.Load{Connections: 16, Streams: 16}
	separate    = gauge.Load{Connections: 64, Streams: 1}
	single      = gauge.Load{Connections: 1, Streams: 1}

	works = []work{
		{name: "HTTP/2, 16 × 16", wire: cleartext, load: multiplexed, reply: small, goal: 1},
		{name: "HTTP/2, 16 × 16, TLS", wire: secure, load: multiplexed, reply: small, goal: 1},
		{name: "HTTP/2, 64 × 1", wire: cleartext, load: separate, reply: small, goal: 1.5},
		{name: "HTTP/2, 64 × 1, TLS", wire: secure, load: separate, reply: small, goal: 1.5},
		{name: "HTTP/1.1, 64 × 1", wire: http1, load: separate, reply: small},
		{name: "100 MiB", wire: cleartext, load: single, reply: large, goal: 1.5},
		{name: "100 MiB, TLS", wire: secure, load: single, reply: large, goal: 1.5},
		{name: "p99 latency", wire: cleartext, load: multiplexed, reply: small, goal: 1.2, metric: pacedLatency},
		{name: "p99 amid handshakes", wire: terminated, load: single, reply: small, goal: 2, metric: latencyAmidHandshakes},
	}
)

const (
	// minRequests gives each stream of each load a request.
	minRequests = 256
	// maxRequests keeps the pacer within its patience.
	maxRequests = 250_000
	// requestsPerLarge is how many small replies take about as long as a large one.
	requestsPerLarge = 10_000
	// slowShare is how many times fewer requests a slow proxy gets.
	slowShare = 10
)

// requests is the size of a sample that takes about as long as so many small replies from a fast proxy.
func (w work) requests(sub subject, usual int) int {
	if sub.slow() {
		usual /= slowShare
	}
	if w.reply == large {
		return max(usual/requestsPerLarge, 1)
	}
	return max(usual, minRequests)
}

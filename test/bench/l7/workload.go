package main

import (
	"slices"

	"github.com/lbd/lbd/test/internal/gauge"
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

// workload is a row of the report.
type workload struct {
	name string
	wire
	load          gauge.Load
	reply         reply
	clientPattern clientPattern
	metric        metric
}

// clientPattern is what a workload's clients do.
type clientPattern int

const (
	keepsAlive clientPattern = iota
	// reconnects gives each request a connection to itself.
	reconnects
	upgrades
	uploadsSlowly
)

// metric is what a workload measures.
type metric int

const (
	cpuTime metric = iota
	// pacedLatency is measured at half of the rate that HAProxy reaches under the load.
	pacedLatency
	// latencyAmidHandshakes is that of established clients.
	latencyAmidHandshakes
	// cpuTimeByWorkers is cpuTime with one worker and with two. No process is pinned, since two workers may need every CPU.
	cpuTimeByWorkers
)

var (
	multiplexed = gauge.Load{Connections: 16, Streams: 16}
	separate    = gauge.Load{Connections: 64, Streams: 1}
	single      = gauge.Load{Connections: 1, Streams: 1}

	workloads = []workload{
		{name: "HTTP/2, 16 × 16", wire: both(h2c), load: multiplexed, reply: small},
		{name: "HTTP/2, 16 × 16, TLS", wire: both(h2), load: multiplexed, reply: small},
		{name: "HTTP/2, 64 × 1", wire: both(h2c), load: separate, reply: small},
		{name: "HTTP/2, 64 × 1, TLS", wire: both(h2), load: separate, reply: small},
		{name: "100 MiB", wire: both(h2c), load: single, reply: large},
		{name: "100 MiB, TLS", wire: both(h2), load: single, reply: large},
		{name: "HTTP/1.1, 64 × 1", wire: both(http1), load: separate, reply: small},
		{name: "HTTP/1.1, 64 × 1, TLS", wire: both(http1TLS), load: separate, reply: small},
		{name: "HTTP/2 to HTTP/1.1, 64 × 1", wire: wire{front: h2c, back: http1}, load: separate, reply: small},
		{name: "HTTP/2 to HTTP/1.1, 64 × 1, TLS", wire: wire{front: h2, back: http1}, load: separate, reply: small},
		{name: "HTTP/1.1, new connections", wire: both(http1), load: separate, reply: small, clientPattern: reconnects},
		{name: "Two workers, 16 × 16", wire: both(h2c), load: multiplexed, reply: small, metric: cpuTimeByWorkers},
		{name: "Two workers, 64 × 1", wire: both(h2c), load: separate, reply: small, metric: cpuTimeByWorkers},
		{name: "p99 latency", wire: both(h2c), load: multiplexed, reply: small, metric: pacedLatency},
		{name: "p99 amid handshakes", wire: wire{front: h2, back: h2c}, load: single, reply: small, metric: latencyAmidHandshakes},
	}
)

const (
	// minRequests gives each stream of each load a request.
	minRequests = 256
	// minClients is how many connections every server allows, which is enough for the handshakers.
	minClients = 1200
	// maxRequests keeps the pacer within its patience.
	maxRequests = 250_000
	// requestsPerLarge is how many small replies take about as long as a large one.
	requestsPerLarge = 10_000
	// requestsPerConnection is how many small replies take about as long as one with a connection to itself.
	requestsPerConnection = 3
	// slowShare is how many times fewer requests a slow proxy gets.
	slowShare = 10
)

// among returns those of the subjects that take part in the workload.
func (w workload) among(subjects []subject) []subject {
	return slices.DeleteFunc(slices.Clone(subjects), func(sub subject) bool {
		// nginx does not share an HTTP/2 connection to a backend between requests.
		return sub == nginx && w.back.http2 || sub.slow() && (w.metric == latencyAmidHandshakes || w.metric == cpuTimeByWorkers)
	})
}

// maxClients is how many connections a proxy is to allow.
func (w workload) maxClients() int { return max(minClients, w.load.Connections+100) }

// requests is the size of a sample that takes about as long as so many small replies from a fast proxy.
func (w workload) requests(sub subject, usual int) int {
	if sub.slow() {
		usual /= slowShare
	}
	if w.clientPattern == reconnects {
		usual /= requestsPerConnection
	}
	if w.reply == large {
		return max(usual/requestsPerLarge, 1)
	}
	return max(usual, minRequests)
}

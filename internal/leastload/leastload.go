// Package leastload is the decision of "balance: least-load" for proxied connections. bpf/least_load.h makes the same
// decision in the data path.
//
// A new connection goes to the less loaded of two backends, so no backend gets much more than twice its share of new
// connections, however idle it looks. Load is what clients have sent lately. That lags behind, so a rise or a fall in a
// backend's connections counts at once, at the load of a mean connection, and fades as the count of requests catches up.
// Each connection of a burst therefore sees the ones before it, as under least-conn.
package leastload

import (
	"math"
	"time"
)

// halfLife is the time after which a request counts half.
const halfLife = 2560 * time.Millisecond

// idleConnection is the load of a connection that sends nothing, in requests. It makes a quiet pool fill as under least-conn.
const idleConnection = 1.0 / 16

// The sizes of a TLS 1.3 record that holds one or two WINDOW_UPDATE frames of HTTP/2.
const (
	oneWindowUpdate  = 35
	twoWindowUpdates = 48
)

// IsRequest reports whether a TCP segment with that much payload counts as a request. Window updates do not, because a
// client sends them for as long as it reads a stream such as a watch.
func IsRequest(payload int) bool {
	return payload > 0 && payload != oneWindowUpdate && payload != twoWindowUpdates
}

// Activity is what clients have lately done with one backend, through this node.
type Activity struct {
	// Requests is a decaying count of the clients' datagrams, and of their segments that pass [IsRequest].
	Requests float64
	// Connections is how many are open. Settled is how many of them Requests accounts for: it follows
	// Connections as slowly as Requests does.
	Connections, Settled float64
}

// After returns what a becomes after some time without requests.
func (a Activity) After(elapsed time.Duration) Activity {
	left := math.Exp2(-float64(elapsed) / float64(halfLife))
	return Activity{a.Requests * left, a.Connections, a.Connections + (a.Settled-a.Connections)*left}
}

// Plus returns the sum of a and b.
func (a Activity) Plus(b Activity) Activity {
	return Activity{a.Requests + b.Requests, a.Connections + b.Connections, a.Settled + b.Settled}
}

// Rate returns the present load in requests a second. A connection that sends nothing counts as about one request a minute.
func (a Activity) Rate() float64 { return a.load(0) * math.Ln2 / halfLife.Seconds() }

func (a Activity) perConnection() float64 { return a.Requests / max(a.Settled, 1) }

// load estimates what Requests will become, if a connection is worth perConnection of them.
func (a Activity) load(perConnection float64) float64 {
	return max(0, a.Requests+(a.Connections-a.Settled)*perConnection) + a.Connections*idleConnection
}

// Backend is a candidate for a new connection.
type Backend struct {
	Activity
	Weight uint32
}

// Lighter reports whether a has less load for its weight than b.
func Lighter(a, b Backend) bool {
	// Idle connections lower a backend's mean, and too low a mean would let a burst herd.
	perConnection := max(a.perConnection(), b.perConnection())
	return a.load(perConnection)*float64(b.Weight) < b.load(perConnection)*float64(a.Weight)
}

package l7

import (
	"errors"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

const (
	// What each connection takes however little it is sent, and what HTTP/2 adds to that. Its socket charges for TLS.
	connectionCost, http2Cost = 2 << 10, 12 << 10
	// streamCost is the same for an exchange with its two streams.
	streamCost = 3 << 9
	// headCost is what a request's head takes beside its text and its fields.
	headCost = 512
)

var errShed = errors.New("the memory for clients is used up, and this client held the most")

// MemoryStats is the state of a [Proxy]'s [Config.ClientMemoryBytes].
type MemoryStats struct {
	// Bytes is what counts against that bound.
	Bytes int
	// Shed counts the connections that were closed at the bound, for holding the most.
	Shed uint64
}

// Memory returns [Stats.Memory], at next to no cost.
func (p *Proxy) Memory() MemoryStats {
	return MemoryStats{Bytes: p.budget().Used(), Shed: p.budget().Shed()}
}

// budget returns the one that the workers share.
func (p *Proxy) budget() *loop.Budget { return p.workers[0].Budget }

// handshakeCost is what crypto/tls keeps of a part of a handshake, for as long as the connection lasts.
func handshakeCost(read []byte) int { return 3 * len(read) }

// hold charges the client for a request's head or trailers.
func (x *exchange) hold(bytes int) {
	x.held += bytes
	x.client.account.Add(bytes)
}

func (x *exchange) releaseHeads() {
	x.client.account.Add(-x.held)
	x.held = 0
}

// shed closes a client that gives way at the bound on memory.
func (c *client) shed() {
	c.worker.log.refused(c, errShed)
	c.close()
}

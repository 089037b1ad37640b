package peer

import (
	"net/netip"
	"sync/atomic"
	"time"
)

// Counters counts the traffic of a [Node], or of several that follow each other.
type Counters struct {
	// Sent and Received count records.
	Sent, Received atomic.Uint64
	// Rejected counts the connections, in either direction, that were ended because of what they
	// carried. It has a counter for each [Reason].
	Rejected map[Reason]*atomic.Uint64
}

// NewCounters returns counters at zero.
func NewCounters() *Counters {
	return &Counters{Rejected: map[Reason]*atomic.Uint64{ReasonKey: {}, ReasonVersion: {}, ReasonMalformed: {}}}
}

// Status describes what this node gets from one peer.
type Status struct {
	Address netip.AddrPort
	// Connected says that the peer's flows are arriving, and Complete that all of
	// them have since the connection was made.
	Connected, Complete bool
	// Serving is the latest that the peer said of itself over this connection. It is false
	// if that was over 3 s ago, and for a peer that speaks only version 1.
	Serving bool
	// Lag is the age of the newest moment up to which this node has all of the peer's changes.
	// Until there is one, it counts from when the peer was configured.
	Lag time.Duration
	// Err says why the peer is not connected.
	Err error
}

// Peers describes each peer that is not this node, in the given order. It does not wait for the table.
func (n *Node) Peers() (peers []Status) {
	for _, l := range n.currentLinks() {
		if s := l.snapshot(); !s.self {
			peers = append(peers, Status{
				Address: l.address, Connected: s.err == nil, Complete: s.complete,
				Serving: time.Since(s.servingAt) < peerTimeout, Lag: time.Since(s.upTo), Err: s.err,
			})
		}
	}
	return peers
}
